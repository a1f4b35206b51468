"""Randomised phones: their flash and pose, and the room."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.flash import Flash
from svcap.rendering.brdf import Maps, anisotropic_lobe, dot, roughness_to_alpha2, tangent_frame, to_local, unit
from svcap.rendering.filters import blur, grey
from svcap.rendering.point import towards
from svcap.rendering.tensors import constant
from svcap.training.synthesis.dice import Dice

PAPER_DISTANCE = 2.414  # a 45° field of view, as in the data of Deschaintre et al. 2018
FRAME_DISTANCE = 1.5  # a phone's main camera, in half-widths of its frame


class Pose(NamedTuple):
    """Each is (B, n), in half-widths of the sample."""

    camera: Tensor
    aim: Tensor  # where the camera's axis meets the sample's plane
    posed: Tensor  # whether estimation is told these

    @classmethod
    def random(cls, dice: Dice) -> "Pose":
        """A whole frame; a window of one, whose corners give its pose; or a photo that was cropped beforehand."""
        whole, window, _ = dice.one_of(0.3, 0.22, 0.48)
        distance = torch.where(window, dice.log_uniform(1.5, 5), dice.log_uniform(1.7, 8.5))
        distance = torch.where(whole, dice.log_uniform(1.35, 2.1), distance)
        offset = dice.normal(1, 2) * dice.sometimes(0.3, 0.55, 0.19)
        # A window may lie anywhere in the frame, and the camera may be tilted by up to 45°.
        off_centre = dice.between(-1, 1, 2) * (distance / FRAME_DISTANCE - 1).clamp(min=0) * dice.uniform()
        tilt = F.normalize(dice.normal(1, 2), dim=1) * (dice.uniform() ** 3 * (math.pi / 4)).tan() * distance
        # Whoever cropped a photo may have aimed at the sample, or held the phone level.
        aim = torch.where(window, off_centre, torch.where(whole, 0, offset * dice.between(-0.5, 1.5).clamp(0, 1)))
        camera = torch.cat([torch.where(window, aim + tilt, offset), distance], 1)
        return cls(camera.flatten(1), (aim + dice.normal(0.025, 2) * distance).flatten(1), window.flatten(1))


class Lighting(NamedTuple):
    """The light that reaches the sensor. Positions are (B, n), and the rest broadcast over images."""

    camera: Tensor
    light: Tensor
    aim: Tensor | None = None  # the sample's centre by default
    vignette: Tensor | float = 0  # as in `Flash`
    cone: Tensor | float = 1  # the power of the vignette's logarithm: above 1, a cone with a flat top and an edge
    room: Tensor | float = 0
    tint: Tensor | float = 1  # the flash's colour, after white balance
    # Real highlights are not one round lobe. The maps cannot hold that, but the network must not be misled by it.
    stretch: Tensor | float = 1  # the highlight's length over its width
    along: Tensor | None = None  # the direction of that length; x by default
    haze: Tensor | float = 0  # the share of a second, wider lobe
    glow: Tensor | float = 0  # the strength of a lobe that has diffuse's hue, as light scattered under a varnish does
    # Nor is the light quite round, or of one colour.
    uneven: Tensor | None = None  # (B, 4, 1, 1): in log brightness, times x, y, x² − y² and xy
    cast: Tensor | float = 0  # in each colour's logarithm, times the squared distance from the aim

    @classmethod
    def random(cls, dice: Dice, pose: Pose, grain: Tensor, matte: Tensor) -> "Lighting":
        """Highlights stretch across the `grain`, as wood's do; `matte` samples get a strong cone. See `Swatch`."""
        distance, real = pose.camera[:, 2:, None, None], dice.chance(0.72) | matte
        gap = F.pad((dice.normal(0.017, 2) * distance).flatten(1), (0, 1))
        vignette = dice.uniform() ** torch.where(matte, 0.6, 1.5) * torch.where(distance < 2.1, 7.5, 4)
        warmth = (dice.normal(0.15) * constant((1, 0, -1), gap).view(3, 1, 1)).exp()
        lined = (grain.norm(dim=1, keepdim=True) * 2 - 0.3).clamp(0, 1)
        stretch = dice.sometimes(
            0.65, dice.log_uniform(1, 3) ** lined, dice.sometimes(0.5, dice.log_uniform(1, 1.5), 1.0)
        )
        angle = torch.atan2(grain[:, 1:], grain[:, :1]) / 2
        return cls(
            pose.camera,
            pose.camera + gap,
            pose.aim,
            vignette * real * dice.chance(0.9),
            dice.between(0.8, 1.2),
            dice.between(0, 0.3).square() * warmth * real * dice.chance(0.7),
            (dice.normal(0.04, 3) * real).exp(),
            torch.where(real, stretch, 1),
            torch.cat([angle.cos(), angle.sin(), torch.zeros_like(angle)], 1),
            dice.sometimes(0.35, dice.between(0.1, 0.55)) * real,
            dice.sometimes(0.25, dice.log_uniform(0.1, 1)) * real,
            dice.normal(0.07, 4) * dice.uniform() / distance.sqrt() * real,
            dice.normal(0.08, 3) * dice.uniform() / distance.square().clamp(min=3) * real,
        )

    def radiance(self, maps: Maps, points: Tensor) -> Tensor:
        """The light is so near the lens that Fresnel's term is the specular map itself."""
        (wi, falloff), wo = towards(self.light, points), unit(self.camera[..., None, None] - points)
        frame = tangent_frame(
            maps.normal, constant((1, 0, 0), points).view(3, 1, 1) if self.along is None else self.along
        )
        wi_local, wo_local = to_local(wi, frame), to_local(wo, frame)

        def lobe(roughness: Tensor) -> Tensor:
            alpha2 = roughness_to_alpha2(roughness)
            return anisotropic_lobe(wi_local, wo_local, alpha2 * self.stretch, alpha2 / self.stretch)

        core, wide = lobe(maps.roughness * (1 - 0.3 * self.haze)), lobe((maps.roughness * 1.5).clamp(max=1))
        aim = torch.zeros_like(self.camera[..., :2]) if self.aim is None else self.aim
        ones = torch.ones_like(aim[..., :1])
        log_vignette = Flash(self.camera, aim, ones, 0 * ones, ones).log_vignette(points) * self.vignette
        irradiance = wi_local[2] * falloff * (-((-log_vignette) ** self.cone)).exp()
        hue = maps.diffuse / (maps.diffuse.amax(-3, keepdim=True) + 0.003)
        gloss = (core + (wide - core) * self.haze + wide * self.glow * hue) * math.pi * irradiance
        room = self.room * (0.3 * log_vignette).exp()  # the lens shades it, but the flash's cone does not
        offset = points[..., :2, :, :] - aim[..., None, None]
        tint = (self.cast * dot(offset, offset)).exp() * self.tint
        if self.uneven is not None:
            x, y, _ = points.split(1, -3)
            tint = tint * dot(self.uneven, torch.cat([x, y, (x * x - y * y) / 2, x * y], -3)).exp()
        return (maps.diffuse * (irradiance + room) + maps.specular * (gloss + room)) * tint


def meter(radiance: Tensor, level: Tensor | float) -> Tensor:
    """Auto-exposure: the gain, (..., 1, 1, 1), that brings the clipped mean to `level`, within what a phone can do."""
    sparse = radiance[..., ::4, ::4].contiguous()
    gain = torch.ones_like(sparse[..., :1, :1, :1])
    for _ in range(5):
        gain = gain * level / (sparse * gain).clamp(max=1).mean((-3, -2, -1), keepdim=True).clamp(min=1e-6)
    return gain.clamp(0.4, 24)


def local_tone(exposed: Tensor, strength: Tensor) -> Tensor:
    """Local tone mapping as a smooth gain, at an eighth of the size, that evens out bright and dark regions."""
    level = blur(F.avg_pool2d(grey(exposed), 8).clamp(0.02, 1.5).log(), exposed.shape[-1] / 80)
    return (strength * (level.mean((2, 3), keepdim=True) - level)).exp()

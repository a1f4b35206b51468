"""Randomised phone cameras: pose, flash and ambient light, auto-exposure and local tone mapping."""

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
from svcap.training.synthesis.sampler import Sampler

PAPER_DISTANCE = 2.414  # a 45° field of view, as in the data of Deschaintre et al. 2018
FRAME_DISTANCE = 1.5  # distance of a phone's main camera, in half-widths of its field of view


class Pose(NamedTuple):
    """The poses of B cameras. Lengths are in half-widths of the material sample, which lies in the plane z = 0."""

    camera: Tensor  # (B, 3): position
    aim: Tensor  # (B, 2): where the camera's axis meets the sample's plane
    known: Tensor  # (B, 1): true where estimation is given the pose

    @classmethod
    def random(cls, sampler: Sampler) -> "Pose":
        """Draw a mix of whole frames, regions marked by their corners (so of known pose), and pre-cropped photos."""
        whole, marked, _ = sampler.one_of(0.3, 0.22, 0.48)
        distance = torch.where(marked, sampler.log_uniform(1.5, 5), sampler.log_uniform(1.7, 8.5))
        distance = torch.where(whole, sampler.log_uniform(1.35, 2.1), distance)
        offset = sampler.normal(1, 2) * sampler.sometimes(0.3, 0.55, 0.19)
        # A marked region may lie anywhere in the frame, and the camera may be tilted by up to 45°.
        off_centre = sampler.between(-1, 1, 2) * (distance / FRAME_DISTANCE - 1).clamp(min=0) * sampler.uniform()
        tilt = F.normalize(sampler.normal(1, 2), dim=1) * (sampler.uniform() ** 3 * (math.pi / 4)).tan() * distance
        # Whoever cropped a photo may have aimed at the sample, or held the phone level.
        aim = torch.where(marked, off_centre, torch.where(whole, 0, offset * sampler.between(-0.5, 1.5).clamp(0, 1)))
        camera = torch.cat([torch.where(marked, aim + tilt, offset), distance], 1)
        return cls(camera.flatten(1), (aim + sampler.normal(0.025, 2) * distance).flatten(1), marked.flatten(1))


class Lighting(NamedTuple):
    """The flash, ambient light and lens effects that turn material maps into radiance at the sensor.

    Positions are (B, n), in half-widths of the sample. The other fields broadcast over (B, C, H, W) images.
    """

    camera: Tensor
    light: Tensor
    aim: Tensor | None = None  # where the camera's axis meets the sample's plane; the origin by default
    vignette: Tensor | float = 0  # strength of the falloff of the flash's cone and the lens, as in `Flash`
    cone: Tensor | float = 1  # exponent on the log vignette; above 1, the cone has a flat top and a steeper edge
    room: Tensor | float = 0  # ambient light, relative to the flash
    tint: Tensor | float = 1  # the flash's colour, after white balance
    # Real highlights are not one isotropic lobe. The maps cannot represent these effects, so the network must learn to
    # ignore them.
    stretch: Tensor | float = 1  # anisotropy: the highlight's length over its width
    along: Tensor | None = None  # the direction of the highlight's long axis; x by default
    haze: Tensor | float = 0  # blend weight of a second, wider lobe
    glow: Tensor | float = 0  # strength of a wide lobe in the diffuse hue, as from scattering under a varnish
    # Real flashes are neither radially symmetric nor uniform in colour.
    uneven: Tensor | None = None  # (B, 4, 1, 1): coefficients of x, y, (x² − y²) / 2 and xy in log brightness
    cast: Tensor | float = 0  # colour shading: log gain per channel, per squared distance from `aim`

    @classmethod
    def random(cls, sampler: Sampler, pose: Pose, grain: Tensor, matte: Tensor) -> "Lighting":
        """Draw lighting for the given poses. `grain` and `matte` are the fields of `Swatch`.

        Highlights are stretched across the grain, as on wood. Matte samples get a stronger vignette.
        """
        distance, imperfect = pose.camera[:, 2:, None, None], sampler.chance(0.72) | matte
        flash_offset = F.pad((sampler.normal(0.017, 2) * distance).flatten(1), (0, 1))
        vignette = sampler.uniform() ** torch.where(matte, 0.6, 1.5) * torch.where(distance < 2.1, 7.5, 4)
        warmth = (sampler.normal(0.15) * constant((1, 0, -1), flash_offset).view(3, 1, 1)).exp()
        directionality = (grain.norm(dim=1, keepdim=True) * 2 - 0.3).clamp(0, 1)
        across_the_grain = sampler.log_uniform(1, 3) ** directionality
        stretch = sampler.sometimes(0.65, across_the_grain, sampler.sometimes(0.5, sampler.log_uniform(1, 1.5), 1.0))
        angle = torch.atan2(grain[:, 1:], grain[:, :1]) / 2
        return cls(
            pose.camera,
            pose.camera + flash_offset,
            pose.aim,
            vignette * imperfect * sampler.chance(0.9),
            sampler.between(0.8, 1.2),
            sampler.between(0, 0.3).square() * warmth * imperfect * sampler.chance(0.7),
            (sampler.normal(0.04, 3) * imperfect).exp(),
            torch.where(imperfect, stretch, 1),
            torch.cat([angle.cos(), angle.sin(), torch.zeros_like(angle)], 1),
            sampler.sometimes(0.35, sampler.between(0.1, 0.55)) * imperfect,
            sampler.sometimes(0.25, sampler.log_uniform(0.1, 1)) * imperfect,
            sampler.normal(0.07, 4) * sampler.uniform() / distance.sqrt() * imperfect,
            sampler.normal(0.08, 3) * sampler.uniform() / distance.square().clamp(min=3) * imperfect,
        )

    def radiance(self, maps: Maps, points: Tensor) -> Tensor:
        """Render the maps at `points`, (..., 3, H, W), to linear RGB before exposure.

        The flash is so near the lens that the Fresnel term equals F0, the specular map.
        """
        (wi, falloff), wo = towards(self.light, points), unit(self.camera[..., None, None] - points)
        along = constant((1, 0, 0), points).view(3, 1, 1) if self.along is None else self.along
        frame = tangent_frame(maps.normal, along)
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
        room = self.room * (0.3 * log_vignette).exp()  # vignetted by the lens, but not by the flash's cone
        offset = points[..., :2, :, :] - aim[..., None, None]
        tint = (self.cast * dot(offset, offset)).exp() * self.tint
        if self.uneven is not None:
            x, y, _ = points.split(1, -3)
            tint = tint * dot(self.uneven, torch.cat([x, y, (x * x - y * y) / 2, x * y], -3)).exp()
        return (maps.diffuse * (irradiance + room) + maps.specular * (gloss + room)) * tint


def auto_exposure(radiance: Tensor, level: Tensor | float) -> Tensor:
    """Auto-exposure: the gain, (..., 1, 1, 1), that brings the clipped image's mean to `level`.

    The gain is limited to the range that a phone can reach.
    """
    sparse = radiance[..., ::4, ::4].contiguous()
    gain = torch.ones_like(sparse[..., :1, :1, :1])
    for _ in range(5):
        gain = gain * level / (sparse * gain).clamp(max=1).mean((-3, -2, -1), keepdim=True).clamp(min=1e-6)
    return gain.clamp(0.4, 24)


def local_tone(exposed: Tensor, strength: Tensor) -> Tensor:
    """Local tone mapping: a smooth gain, (B, 1, H / 8, W / 8), that evens out bright and dark regions."""
    level = blur(F.avg_pool2d(grey(exposed), 8).clamp(0.02, 1.5).log(), exposed.shape[-1] / 80)
    return (strength * (level.mean((2, 3), keepdim=True) - level)).exp()

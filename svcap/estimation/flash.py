"""What the flash does to a pixel: the forward model that every step of the estimate shares."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import Observed, offset_log
from svcap.estimation.tone import undo_tone
from svcap.rendering.brdf import Maps, dot, retro_lobe, retro_lobe_log_derivative, roughness_to_alpha2
from svcap.rendering.filters import grey
from svcap.rendering.point import towards


class Flash(NamedTuple):
    """The light, taken to be at the lens, and how the camera scaled it."""

    position: Tensor  # (B, 3)
    aim: Tensor  # (B, 2): where the camera's axis meets the sample's plane
    vignette: Tensor  # (B, 1): the flash's cone and the lens's shading together; see `log_vignette`
    spill: Tensor  # (B, 1): how soon that falloff levels off, as stray light fills the frame's corners
    brightness: Tensor  # (B, 1): the mean of the photo's light over MEAN_LEVEL
    tone: Tensor | None = None  # (B, 3); see `svcap.estimation.tone`
    # (B, 2): how the highlight is drawn out, as wood's is. The maps cannot hold that, so it must not get into them.
    # It is sinh(log(length / width)), at twice the angle of the length.
    stretch: Tensor | None = None

    def log_vignette(self, points: Tensor) -> Tensor:
        """−u / (1 + spill × u), where u is vignette × tan² of the angle from the axis of a level camera."""
        aim = F.pad(self.aim, (0, 1))
        strength = self.vignette / (self.position - aim).square().sum(-1, keepdim=True)
        offset = points - aim[..., None, None]
        falloff = strength[..., None, None] * dot(offset, offset)
        return -falloff / (1 + self.spill[..., None, None] * falloff)

    def incident(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Directions to the flash, and its strength at each point."""
        direction, falloff = towards(self.position, points)
        return direction, falloff * self.log_vignette(points).exp()

    def gloss_cos(self, cos: Tensor, offset: Tensor) -> Tensor:
        """The cosine at which a round highlight is as bright as this one is at `cos`.

        `offset`, (B, 2, H, W), is the direction to the flash less the normal.
        """
        if self.stretch is None:
            return cos
        (x, y), (p, q) = offset.split(1, -3), self.stretch[..., None, None].split(1, -3)
        along = (p * (x * x - y * y) + 2 * q * x * y) / (x * x + y * y + 1e-9)
        return cos * torch.rsqrt(cos * cos + (1 - cos * cos) * (torch.sqrt(1 + p * p + q * q) - along))

    def levelled(self, pixels: Tensor) -> Tensor:
        """The light in a photo's pixels, at the normalised exposure."""
        return (pixels if self.tone is None else undo_tone(pixels, self.tone)) / self.brightness[..., None, None]

    def log_pixels(self, photo: Observed) -> Tensor:
        return offset_log(self.levelled(photo.pixels))


class Lobes(NamedTuple):
    """The radiance of unit albedos, cosine included."""

    matte: Tensor
    gloss: Tensor

    def radiance(self, diffuse: Tensor, specular: Tensor) -> Tensor:
        return torch.addcmul(diffuse * self.matte, specular, self.gloss)


def lobes(cos: Tensor, alpha2: Tensor, strength: Tensor | float = 1, gloss_cos: Tensor | None = None) -> Lobes:
    """Under a light at the lens, for the cosine between it and the normal. See `Flash.gloss_cos`."""
    return Lobes(cos * strength, retro_lobe(cos if gloss_cos is None else gloss_cos, alpha2) * strength)


def flat_lobes(flash: Flash, points: Tensor, alpha2: Tensor) -> Lobes:
    """Of a flat surface. `alpha2` may have more leading axes than the flash."""
    direction, strength = flash.incident(points)
    offset, cos = direction.split((2, 1), -3)
    return lobes(cos, alpha2, strength, flash.gloss_cos(cos, offset))


class Shading(NamedTuple):
    """A re-rendering under the flash, in parts."""

    direction: Tensor  # to the flash
    irradiance: Tensor  # what multiplies diffuse albedo
    highlight: Tensor  # the specular part of the radiance
    radiance: Tensor
    specular_share: Tensor  # one channel, in [0, 1]
    sensitivity: Tensor  # d log(grey radiance) / d slope; two channels


def shade(maps: Maps, flash: Flash, points: Tensor) -> Shading:
    direction, strength = flash.incident(points)
    cos = dot(maps.normal, direction).clamp(0.1, 1)  # light from neighbours keeps steep faces from going black
    alpha2, gloss_cos = roughness_to_alpha2(maps.roughness), flash.gloss_cos(cos, (direction - maps.normal)[:, :2])
    unit = lobes(cos, alpha2, strength, gloss_cos)
    highlight, radiance = maps.specular * unit.gloss, unit.radiance(maps.diffuse, maps.specular)
    share = grey(highlight) / (grey(radiance) + 1e-6)
    per_cos = (1 - share) / cos + share * retro_lobe_log_derivative(gloss_cos, alpha2)
    cos_per_slope = (direction[:, :2] - cos * maps.normal[:, :2]) * maps.normal[:, 2:]
    return Shading(direction, unit.matte, highlight, radiance, share, per_cos * cos_per_slope)


def censored_residual(log_pixels: Tensor, radiance: Tensor, unclipped: Tensor) -> tuple[Tensor, Tensor]:
    """log(photo / rendering), and how much of it counts: a clipped pixel is only a lower bound."""
    residual = log_pixels - offset_log(radiance)
    return residual, torch.maximum(unclipped, residual.detach().sign())


def squash(vector: Tensor, knee: float) -> Tensor:
    """The same direction, with a length that levels off at 1 beyond `knee`."""
    return vector * torch.rsqrt(dot(vector, vector) + knee**2)

"""What the flash does to a pixel: the forward model that every step of the estimate shares."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import Observed, offset_log
from svcap.rendering.brdf import Maps, dot, retro_lobe, retro_lobe_log_derivative, roughness_to_alpha2
from svcap.rendering.filters import grey
from svcap.rendering.point import towards


class Flash(NamedTuple):
    """The light, taken to be at the lens, and how the camera scaled it."""

    position: Tensor  # (B, 3)
    aim: Tensor  # (B, 2): where the camera's axis meets the sample's plane
    vignette: Tensor  # (B, 1): the flash's cone and the lens's shading together; see `log_vignette`
    spill: Tensor  # (B, 1): how soon that falloff levels off, as stray light fills the frame's corners
    brightness: Tensor  # (B, 1): the photo's mean over MEAN_LEVEL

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

    def levelled(self, pixels: Tensor) -> Tensor:
        """A photo's pixels at the working level."""
        return pixels / self.brightness[..., None, None]

    def log_pixels(self, photo: Observed) -> Tensor:
        return offset_log(self.levelled(photo.pixels))


class Lobes(NamedTuple):
    """The radiance of unit albedos, cosine included."""

    matte: Tensor
    gloss: Tensor

    def radiance(self, diffuse: Tensor, specular: Tensor) -> Tensor:
        return torch.addcmul(diffuse * self.matte, specular, self.gloss)


def lobes(cos: Tensor, alpha2: Tensor, strength: Tensor | float = 1) -> Lobes:
    """Under a light at the lens, for the cosine between it and the normal."""
    return Lobes(cos * strength, retro_lobe(cos, alpha2) * strength)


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
    alpha2 = roughness_to_alpha2(maps.roughness)
    unit = lobes(cos, alpha2, strength)
    highlight, radiance = maps.specular * unit.gloss, unit.radiance(maps.diffuse, maps.specular)
    share = grey(highlight) / (grey(radiance) + 1e-6)
    per_cos = (1 - share) / cos + share * retro_lobe_log_derivative(cos, alpha2)
    cos_per_slope = (direction[:, :2] - cos * maps.normal[:, :2]) * maps.normal[:, 2:]
    return Shading(direction, unit.matte, highlight, radiance, share, per_cos * cos_per_slope)


def censored_residual(log_pixels: Tensor, radiance: Tensor, unclipped: Tensor) -> tuple[Tensor, Tensor]:
    """log(photo / rendering), and how much of it counts: a clipped pixel is only a lower bound."""
    residual = log_pixels - offset_log(radiance)
    return residual, torch.maximum(unclipped, residual.detach().sign())


def squash(vector: Tensor, knee: float) -> Tensor:
    """The same direction, with a length that levels off at 1 beyond `knee`."""
    return vector * torch.rsqrt(dot(vector, vector) + knee**2)

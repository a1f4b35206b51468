"""The flash and the camera's response: the forward model that every step of the estimate shares."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import PhotoPlanes, offset_log
from svcap.estimation.shading import Incidence, Shading
from svcap.estimation.tone_curve import undo_tone
from svcap.rendering.brdf import Maps, dot
from svcap.rendering.point import towards


class Flash(NamedTuple):
    """The flash, taken to be at the lens, and the camera's response, for B photos."""

    position: Tensor  # (B, 3)
    aim: Tensor  # (B, 2): where the camera's axis meets the sample's plane
    vignette: Tensor  # (B, 1): the flash's cone and the lens's shading together; see `log_vignette`
    spill: Tensor  # (B, 1): how soon that falloff levels off, as stray light fills the frame's corners
    brightness: Tensor  # (B, 1), or (B, 3) with a white balance: the photo's light over the normalised exposure
    tone: Tensor | None = None  # (B, 3); see `svcap.estimation.tone_curve`
    # (B, 2): the highlight's elongation, as on wood. The maps are isotropic, so it is modelled as part of the light.
    # Its length is sinh(log(length / width)), and its angle is twice that of the long axis.
    stretch: Tensor | None = None

    def log_vignette(self, points: Tensor) -> Tensor:
        """The log of the falloff from the flash's cone and the lens's shading, (B, 1, H, W).

        It is −u / (1 + spill × u), where u is vignette × tan² of the angle from the axis of a level camera.
        """
        aim = F.pad(self.aim, (0, 1))[..., None, None]
        axis, offset = self.position[..., None, None] - aim, points - aim
        scaled = self.vignette[..., None, None] * dot(offset, offset)  # u, times the axis's length squared
        return -scaled / torch.addcmul(dot(axis, axis), self.spill[..., None, None], scaled)

    def incidence(self, points: Tensor) -> Incidence:
        direction, falloff = towards(self.position, points)
        return Incidence(direction, falloff * self.log_vignette(points).exp(), stretch=self.stretch)

    def normalised(self, pixels: Tensor) -> Tensor:
        """Linear pixels with the tone curve undone, scaled to the normalised exposure."""
        return (pixels if self.tone is None else undo_tone(pixels, self.tone)) / self.brightness[..., None, None]

    def log_pixels(self, photo: PhotoPlanes) -> Tensor:
        return offset_log(self.normalised(photo.pixels))

    def record(self) -> dict[str, Any]:
        """The first photo's camera model, for material.json."""
        fields = {name: getattr(self, name) for name in ("aim", "vignette", "spill", "tone", "stretch")}
        return {name: for_json(value[0].squeeze()) for name, value in fields.items() if value is not None}


def for_json(values: Tensor) -> Any:
    """A tensor as nested lists of rounded numbers."""
    return values.cpu().double().round(decimals=4).tolist()


def shade(maps: Maps, flash: Flash, points: Tensor) -> Shading:
    return flash.incidence(points).shade(maps)


def censored_residual(log_pixels: Tensor, radiance: Tensor, unclipped: Tensor) -> Tensor:
    """log(photo / rendering), weighted by `censoring`."""
    residual = log_pixels - offset_log(radiance)
    return residual * censoring(residual, unclipped)


def censoring(residual: Tensor, unclipped: Tensor) -> Tensor:
    """Weights for log(photo / rendering). A clipped pixel is a lower bound, and counts only if rendered darker."""
    return torch.maximum(unclipped, residual.detach().sign())


def soft_normalise(vector: Tensor, knee: float) -> Tensor:
    """Vectors along axis −3 whose length becomes |v| / `knee` if they are short, and tends to 1 if they are long."""
    return vector * torch.rsqrt(dot(vector, vector) + knee**2)

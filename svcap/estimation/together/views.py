"""The aligned photos at every octave, and the lights that they were taken under."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.flash import Flash, censored_residual
from svcap.estimation.planes import Observed, offset_log
from svcap.estimation.pyramid import Pyramid, resample, without_room
from svcap.network.signals import MEAN_LEVEL
from svcap.photo.capture import Capture
from svcap.photo.series import Series
from svcap.rendering.filters import blur
from svcap.rendering.grid import Grid

JOINT_PIXELS = 91 * 91  # at most, in the octave where lights and maps are solved together
FEATHER = 8  # pixels of `Capture.seen`, over which a photo fades in from its edge


class Lights(NamedTuple):
    """For N photos."""

    position: Tensor  # (N, 3)
    vignette: Tensor  # (): they share one flash
    log_gain: Tensor  # (N, 3): exposure and white balance, as the photo over the working level
    room: Tensor  # (N, 3): how much of the photo without flash each contains
    # (N, 3, H, W) at `Views.joint`: a smooth log gain for what the model misses, which must not become slopes.
    drift: Tensor

    @property
    def flash(self) -> Flash:
        ones = torch.ones_like(self.position[:, :1])
        return Flash(self.position, torch.zeros_like(self.position[:, :2]), self.vignette * ones, 0 * ones, ones)


class Seen(NamedTuple):
    pixels: Tensor  # (N, 3, H, W): the flash's light alone, at the working level
    clipped: Tensor  # (N, 3, H, W)
    weight: Tensor  # (N, 1, H, W): 0 where a photo does not reach

    def misfit(self, radiance: Tensor) -> tuple[Tensor, Tensor]:
        """Log residuals, and how much each counts: dark pixels less, and clipped ones only as lower bounds."""
        residual, counts = censored_residual(offset_log(self.pixels), radiance, (1 - self.clipped).square())
        level = ((self.pixels + radiance.detach()) / (2 * MEAN_LEVEL) + 0.05).clamp(max=5) ** 0.7
        return residual, level * self.weight * counts


class Views:
    def __init__(self, series: Series, coarsest: int, device: torch.device) -> None:
        self.captures, self.without_flash, self.device = series.captures, series.room, device
        self.pyramids = [Pyramid(capture, coarsest, device) for capture in series.captures]
        self.room = series.room and Pyramid(series.room, coarsest, device)
        self.grids, self.whole = self.pyramids[0].grids, self.pyramids[0].whole
        self.joint = self.pyramids[0].octave_within(JOINT_PIXELS)

    def finest(self, capture: Capture) -> int:
        """The last octave in which a photo has detail of its own."""
        return max(len(self.grids) - 1 - max(math.floor(0.3 - math.log2(capture.resolution)), 0), self.joint)

    def reach(self, capture: Capture, grid: Grid) -> Tensor:
        """(1, 1, H, W): 1 where the photo shows the sample."""
        if capture.seen is None:
            return torch.ones(1, 1, *grid.shape, device=self.device)
        mask = torch.from_numpy(capture.seen).to(self.device)
        feathered = (blur(mask, FEATHER) * 2 - 1).clamp(min=0).square() * mask
        return resample(feathered[None, None], self.whole.resized(*mask.shape), grid)

    def read(self, octave: int, part: Grid | None = None) -> tuple[Observed, Tensor, Tensor]:
        """The N photos; their weights; and the pixels of the one without flash, or zeros."""
        grid = part or self.grids[octave]
        photos = Observed(torch.cat([pyramid.photo(octave, grid).tensor for pyramid in self.pyramids]))
        weight = torch.cat([self.reach(c, grid) * (octave <= self.finest(c)) for c in self.captures])
        return photos, weight, self.room.photo(octave, grid).pixels if self.room else weight.new_zeros(())

    def observe(self, octave: int, lights: Lights, part: Grid | None = None) -> Seen:
        photos, weight, room = self.read(octave, part)
        pixels = without_room(photos, room, lights.room).pixels
        drift = resample(lights.drift.flatten(0, 1)[None], self.grids[self.joint], part or self.grids[octave])
        return Seen(
            pixels * (-lights.log_gain[..., None, None] - drift.reshape(pixels.shape)).exp(), photos.clipped, weight
        )

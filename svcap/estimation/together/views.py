"""The aligned photos at every octave."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from svcap.estimation.flash import censored_residual
from svcap.estimation.planes import Observed, offset_log
from svcap.estimation.pyramid import Pyramid, tiles, without_room
from svcap.estimation.together.lights import Lights
from svcap.network.signals import MEAN_LEVEL
from svcap.photo.capture import Capture
from svcap.photo.series import Series
from svcap.rendering.filters import blur
from svcap.rendering.grid import Grid

JOINT_PIXELS = 91 * 91  # at most, in the octave where lights and maps are solved together
LEAST_SHIFT = 0.1  # pixels: less is not worth the blur of resampling
FEATHER = 8  # pixels of `Capture.seen`, over which a photo fades in from its edge


class Seen(NamedTuple):
    pixels: Tensor  # (N, 3, H, W): the flash's or lamp's light alone, at the normalised exposure
    log_pixels: Tensor
    unclipped: Tensor  # (N, 3, H, W)
    weight: Tensor  # (N, 1, H, W): 0 where a photo does not reach

    @classmethod
    def of(cls, pixels: Tensor, clipped: Tensor, weight: Tensor) -> "Seen":
        return cls(pixels, offset_log(pixels), (1 - clipped).square_(), weight)

    def residual(self, radiance: Tensor) -> tuple[Tensor, Tensor]:
        """Log residuals, and how much each counts: dark pixels less, and clipped ones only as lower bounds."""
        residual, confidence = censored_residual(self.log_pixels, radiance, self.unclipped)
        level = (self.pixels + radiance).detach().add_(0.1 * MEAN_LEVEL).div_(2 * MEAN_LEVEL).clamp_(max=5).sqrt_()
        return residual, confidence.mul_(level).mul_(level.sqrt_()).mul_(self.weight)


class Views:
    def __init__(self, series: Series, coarsest: int, device: torch.device) -> None:
        self.captures, self.without_flash, self.device = series.captures, series.room, device
        self._coarsest, self._masks = coarsest, [_feathered(capture.seen, device) for capture in series.captures]
        self.pyramids = [Pyramid(capture, coarsest, device) for capture in series.captures]
        self.room = series.room and Pyramid(series.room, coarsest, device)
        self.grids, self.whole = self.pyramids[0].grids, self.pyramids[0].whole
        self.joint = 0 if series.lamps else self.pyramids[0].octave_within(JOINT_PIXELS)

    def straighten(self, shifts: Tensor) -> None:
        """Resample the photos in place. `shifts`, (N, 2, H, W) on octave 0, say how far right and up each is."""
        for index, (capture, shift) in enumerate(zip(self.captures, shifts / self.whole.dx, strict=True)):
            if shift.abs().max() > LEAST_SHIFT:
                _resample(capture, shift.cpu(), self.grids[0], self.whole)
                self.pyramids[index] = Pyramid(capture, self._coarsest, self.device)

    def finest(self, capture: Capture) -> int:
        """The last octave in which a photo has detail of its own."""
        return max(len(self.grids) - 1 - max(math.floor(0.3 - math.log2(capture.resolution)), 0), self.joint)

    def reach(self, index: int, grid: Grid) -> Tensor:
        """(1, 1, H, W): 1 where a photo shows the sample."""
        if (mask := self._masks[index]) is None:
            return torch.ones(1, 1, *grid.shape, device=self.device)
        return _magnified(mask[None, None], self.whole.resized(*mask.shape), grid)

    def read(self, octave: int, part: Grid | None = None) -> tuple[Observed, Tensor, Tensor]:
        """The N photos; their weights; and the pixels of the one without flash, or zeros."""
        grid = part or self.grids[octave]
        photos = Observed(torch.cat([pyramid.photo(octave, grid).tensor for pyramid in self.pyramids]))
        weight = torch.cat([self.reach(n, grid) * (octave <= self.finest(c)) for n, c in enumerate(self.captures)])
        return photos, weight, self.room.photo(octave, grid).pixels if self.room else weight.new_zeros(())

    def observe(self, octave: int, lights: Lights, part: Grid | None = None) -> Seen:
        photos, weight, room = self.read(octave, part)
        pixels = without_room(photos, room, lights.room).pixels if self.room else photos.pixels
        scale = (-lights.log_gain[..., None, None] - lights.drift).exp()
        scale = _magnified(scale, self.grids[self.joint], part or self.grids[octave])
        return Seen.of(scale.mul_(pixels), photos.clipped, weight)


def _feathered(seen: np.ndarray | None, device: torch.device) -> Tensor | None:
    if seen is None or seen.all():
        return None
    mask = torch.from_numpy(seen).to(device)
    return (blur(mask, FEATHER) * 2 - 1).clamp(min=0).square() * mask


def _magnified(images: Tensor, source: Grid, target: Grid) -> Tensor:
    """Bilinear, by two matrix products: several times faster than `grid_sample` for many small images."""

    def tents(count: int, start: float, step: float, sources: int) -> Tensor:
        at = (start + (torch.arange(count, device=images.device) + 0.5) * step - 0.5).clamp(0, sources - 1)
        return (1 - (at[:, None] - torch.arange(sources, device=images.device)).abs()).clamp(min=0)

    down = tents(target.height, (source.top - target.top) / source.dy, target.dy / source.dy, source.height)
    across = tents(target.width, (target.left - source.left) / source.dx, target.dx / source.dx, source.width)
    return down @ images @ across.T


def _resample(capture: Capture, shift: Tensor, grid: Grid, whole: Grid) -> None:
    """In place, by `shift`, which is in pixels."""
    pixels = torch.from_numpy(capture.pixels)
    source, clipped = pixels.to(torch.float32, copy=True).numpy(), capture.clipped.copy()
    for tile, _ in tiles(whole, shift.device):
        (right, up), (rows, columns) = _magnified(shift, grid, tile), whole.window(tile)
        x, y = torch.arange(columns.start, columns.stop) + right, torch.arange(rows.start, rows.stop)[:, None] - up
        moved = cv2.remap(source, x.numpy(), y.numpy(), cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        pixels[rows, columns] = torch.from_numpy(moved).clamp_(min=0)
        capture.clipped[rows, columns] = cv2.remap(clipped, x.numpy(), y.numpy(), cv2.INTER_LINEAR)

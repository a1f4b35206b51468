"""The aligned photos at every octave."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from svcap.estimation.flash import censoring
from svcap.estimation.planes import PhotoPlanes, offset_log
from svcap.estimation.pyramid import Pyramid, resample, tiles
from svcap.estimation.series.lights import Lights
from svcap.estimation.tone_curve import undo_tone
from svcap.network.signals import MEAN_LEVEL
from svcap.photo.capture import Capture
from svcap.photo.series.handheld import Series
from svcap.rendering.filters import blur
from svcap.rendering.grid import Grid

JOINT_PIXELS = 91 * 91  # at most, in the octave where lights and maps are solved together
STORED_PIXELS = 13_000_000  # at most, in all photos together, in the finest of their reduced octaves that is kept
MIN_SHIFT = 0.1  # pixels: less is not worth the blur of resampling
OUTLIER = 0.2  # in log brightness: larger residuals count linearly
# At most so many photos count as independent, since the model's errors are alike under neighbouring lights.
INDEPENDENT_PHOTOS = 8
FEATHER = 8  # pixels of `Capture.coverage`, over which a photo fades in from its edge


class Observations(NamedTuple):
    """N photos, ready to be compared with renderings."""

    pixels: Tensor  # (N, 3, H, W): the flash's or lamp's light alone, at the normalised exposure
    log_pixels: Tensor
    unclipped: Tensor  # (N, 3, H, W)
    weight: Tensor  # (N, 1, H, W): 0 where a photo does not reach

    @classmethod
    def of(cls, pixels: Tensor, clipped: Tensor, weight: Tensor) -> "Observations":
        return cls(pixels, offset_log(pixels), (1 - clipped).square_(), weight)

    def residual(self, radiance: Tensor) -> tuple[Tensor, Tensor]:
        """Log residuals, and how much each counts: dark pixels less, and clipped ones only as lower bounds."""
        residual = self.log_pixels - offset_log(radiance)
        confidence = censoring(residual, self.unclipped)
        level = (self.pixels + radiance).detach().add_(0.1 * MEAN_LEVEL).div_(2 * MEAN_LEVEL).clamp_(max=5).sqrt_()
        return residual, confidence.mul_(level).mul_(level.sqrt_()).mul_(self.weight)


def robust_error(residual: Tensor, confidence: Tensor) -> Tensor:
    """The mean pseudo-Huber loss of log residuals. It stays above zero, so that its logarithm can be taken."""
    return (confidence * ((1 + (residual / OUTLIER).square()).sqrt() - 1)).mean() + 1e-3


class Views:
    """A series' photos as pyramids on one set of grids."""

    def __init__(self, series: Series, coarsest: int, device: torch.device) -> None:
        self.captures, self.unlit, self.device = series.captures, series.ambient, device
        self._coarsest, self._masks = coarsest, [_feathered(capture.coverage, device) for capture in series.captures]
        self.pyramids = [self._pyramid(capture) for capture in series.captures]
        self.ambient = series.ambient and self._pyramid(series.ambient)
        self.grids, self.whole = self.pyramids[0].grids, self.pyramids[0].whole
        self.aimed = not series.rectified  # whether it is known where each camera's axis met the sample
        # Whether the networks see more of the material than the crop, to which the solver is confined.
        self.surrounded = series.captures[0].surround is not None
        # The octave on which lights and maps are solved together.
        self.joint_octave = 0 if series.lamps else self.pyramids[0].octave_within(JOINT_PIXELS)

    def _pyramid(self, capture: Capture) -> Pyramid:
        return Pyramid(capture, self._coarsest, self.device, most_stored=STORED_PIXELS // len(self.captures))

    def apply_warp(self, shifts: Tensor) -> None:
        """Warp the photos in place. `shifts`, (N, 2, H, W) on octave 0, say how far right and up each is displaced."""
        for index, (capture, shift) in enumerate(zip(self.captures, shifts / self.whole.dx, strict=True)):
            if shift.abs().max() > MIN_SHIFT:
                _shift(capture, shift.cpu(), self.grids[0], self.whole)
                self.pyramids[index] = self._pyramid(capture)

    def finest(self, capture: Capture) -> int:
        """The last octave in which a photo has detail of its own."""
        return max(len(self.grids) - 1 - max(math.floor(0.3 - math.log2(capture.resolution)), 0), self.joint_octave)

    def coverage(self, index: int, grid: Grid) -> Tensor:
        """(1, 1, H, W): 1 where a photo shows the sample."""
        if (mask := self._masks[index]) is None:
            return torch.ones(1, 1, *grid.shape, device=self.device)
        return resample(mask[None, None], self.whole.resized(*mask.shape), grid)

    def read(self, octave: int, part: Grid | None = None) -> tuple[PhotoPlanes, Tensor, Tensor]:
        """The N photos; their weights; and the pixels of the one without flash, or zeros."""
        grid = part or self.grids[octave]
        photos = PhotoPlanes(torch.cat([pyramid.photo(octave, grid).tensor for pyramid in self.pyramids]))
        weight = torch.cat([self.coverage(n, grid) * (octave <= self.finest(c)) for n, c in enumerate(self.captures)])
        return photos, weight, self.ambient.photo(octave, grid).pixels if self.ambient else weight.new_zeros(1, 1, 1, 1)

    def observe(self, octave: int, lights: Lights, part: Grid | None = None) -> Observations:
        """The photos with the camera's response undone, and without the room's light."""
        (photos, weight, ambient), tone = self.read(octave, part), lights.flash.tone
        light, ambient = (image if tone is None else undo_tone(image, tone) for image in (photos.pixels, ambient))
        if self.ambient:
            light = (light - lights.ambient[..., None, None] * ambient).clamp_(min=0)
        scale = 1 / lights.flash.brightness[..., None, None]
        if lights.drift is not None:
            scale = resample(scale / lights.drift.exp(), self.grids[self.joint_octave], part or self.grids[octave])
        return Observations.of(light * scale, photos.clipped, weight * lights.weight)


def _feathered(coverage: np.ndarray | None, device: torch.device) -> Tensor | None:
    if coverage is None or coverage.all():
        return None
    mask = torch.from_numpy(coverage).to(device)
    return (blur(mask, FEATHER) * 2 - 1).clamp(min=0).square() * mask


def _shift(capture: Capture, shift: Tensor, grid: Grid, whole: Grid) -> None:
    """Warp a capture in place by `shift`, (2, H, W) on `grid`, in full-size pixels."""
    stored = torch.from_numpy(np.asarray(capture.pixels))  # torch converts half precision faster than NumPy
    source, clipped = stored.to(torch.float32, copy=True).numpy(), np.array(capture.clipped, order="C")
    for tile, _ in tiles(whole, shift.device):
        (right, up), (rows, columns) = resample(shift, grid, tile), whole.window(tile)
        x, y = torch.arange(columns.start, columns.stop) + right, torch.arange(rows.start, rows.stop)[:, None] - up
        moved = cv2.remap(source, x.numpy(), y.numpy(), cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        capture.pixels[rows, columns] = torch.from_numpy(moved).clamp_(min=0).to(stored.dtype).numpy()
        capture.clipped[rows, columns] = cv2.remap(clipped, x.numpy(), y.numpy(), cv2.INTER_LINEAR)

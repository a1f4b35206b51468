"""The photo at every octave, and the tiles in which large octaves are worked."""

import copy
import math
from collections.abc import Iterator
from dataclasses import astuple
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import Observed
from svcap.photo.capture import Capture, Surround
from svcap.rendering.filters import halve
from svcap.rendering.grid import Grid

LARGE_PHOTO = 30_000_000  # pixels; its second-finest octave is computed whenever it is read, and not stored
TILES = {"cpu": 384, "cuda": 2048, "mps": 1024}  # pixels a side: to stay in a CPU's cache, and to keep a GPU busy


def tiles(grid: Grid, device: torch.device, margin: int = 0, smaller: int = 1) -> Iterator[tuple[Grid, Grid]]:
    """Each tile of `grid`, and the same with `margin` more pixels wherever the grid has them."""
    side = TILES[device.type] // (2 * smaller) * 2  # even, so that a tile covers whole pixels of the octave below
    for row in range(0, grid.height, side):
        for column in range(0, grid.width, side):

            def grown(by: int, row: int = row, column: int = column) -> Grid:
                top, left = max(row - by, 0), max(column - by, 0)
                bottom, right = min(row + side + by, grid.height), min(column + side + by, grid.width)
                return grid.crop(top, left, bottom - top, right - left)

            yield grown(0), grown(margin)


def _bilinear_weights(first: float, step: float, count: int, size: int, device: torch.device) -> Tensor:
    """(count, size): samples a line of pixels at `count` positions, from `first` pixels past its edge on."""
    positions = (torch.arange(count, device=device) * step + (first - 0.5)).clamp(0, size - 1)
    return (1 - (positions[:, None] - torch.arange(size, device=device)).abs()).relu()


def resample(image: Tensor, source: Grid, target: Grid) -> Tensor:
    """Bilinear, between any two grids; past its edges the image is constant. It is fastest for a small source."""
    near = source.covering(target, 1)
    row, column = (near.top - target.top + target.dy / 2) / near.dy, (target.left - near.left + target.dx / 2) / near.dx
    down = _bilinear_weights(row, target.dy / near.dy, target.height, near.height, image.device)
    across = _bilinear_weights(column, target.dx / near.dx, target.width, near.width, image.device)
    return down @ image[..., *source.window(near)] @ across.T


class Field(NamedTuple):
    """A small image that can be read at any resolution."""

    values: Tensor  # (1, C, H, W)
    grid: Grid

    def at(self, grid: Grid) -> Tensor:
        window = self.grid.covering(grid)
        if np.allclose(astuple(window), astuple(grid), rtol=0, atol=1e-9):  # the same pixels
            return self.values[..., *self.grid.window(window)]
        return resample(self.values, self.grid, grid)


def without_room(photo: Observed, room: Tensor, share: Tensor) -> Observed:
    """Less `share`, (..., 3), of the pixels of a photo without flash."""
    return Observed.of((photo.pixels - share[..., None, None] * room).clamp(min=0), photo.clipped)


class Pyramid:
    """Octave 0 has within √2 of `coarsest` pixels across [-1, 1], and the last has the photo's own pixels.

    The photo is continued past its right and bottom edges until it halves exactly, so that no octave is resampled
    and every map lines up with it.
    """

    def __init__(
        self, capture: Capture | Surround, coarsest: int, device: torch.device, whole: Grid | None = None
    ) -> None:
        """`whole` is where the pixels lie, if they do not span [-1, 1]."""
        self.device = device
        self._pixels, self._clipped = (torch.from_numpy(a).to(device) for a in (capture.pixels, capture.clipped))
        self._room: tuple[Pyramid, Tensor] | None = None
        self.whole = whole or Grid.whole(*capture.pixels.shape[:2])
        halvings = max(round(math.log2(2 / self.whole.dx / coarsest)), 1)
        height, width = (math.ceil(side / 2**halvings) * 2**halvings for side in self.whole.shape)
        self.grids = [self.whole.crop(0, 0, height, width).scaled(0.5**n) for n in range(halvings, -1, -1)]

        half = torch.empty(1, 6, *self.grids[-2].shape, device=device)
        for tile, _ in tiles(self.grids[-1], device):
            half[..., *self.grids[-2].window(tile)] = halve(self._full_size(tile))
        self._reduced = [half]
        while len(self._reduced) < halvings:
            self._reduced.insert(0, halve(self._reduced[0]))
        # In a long series and in a very large photo, memory counts for more than time.
        if self._pixels.dtype == torch.float16 or height * width > LARGE_PHOTO:
            self._reduced.pop()

    def octave_within(self, pixels: int) -> int:
        """The finest octave that has no more than so many pixels, but at least octave 1."""
        return max([1, *(n for n, grid in enumerate(self.grids) if grid.height * grid.width <= pixels)])

    def _planes(self, image: Tensor, part: Grid) -> Tensor:
        rows, columns = self.grids[-1].window(part)
        # A tile that lies wholly in the continuation still starts from the photo's last row or column.
        rows = slice(min(rows.start, self.whole.height - 1), rows.stop)
        columns = slice(min(columns.start, self.whole.width - 1), columns.stop)
        planes = torch.stack(image[rows, columns].unbind(2))[None].float()
        missing = 0, part.width - planes.shape[3], 0, part.height - planes.shape[2]
        return F.pad(planes, missing, mode="replicate") if any(missing) else planes

    def _full_size(self, part: Grid) -> Tensor:
        return torch.cat([self._planes(self._pixels, part), self._planes(self._clipped, part) / 255], 1)

    def photo(self, octave: int, part: Grid | None = None) -> Observed:
        """One octave, or a part of it."""
        part = part or self.grids[octave]
        if octave < len(self._reduced):
            photo = self._reduced[octave][..., *self.grids[octave].window(part)]
        else:
            photo = self._full_size(part) if octave == len(self.grids) - 1 else halve(self._full_size(part.scaled(2)))
        if self._room:
            return without_room(Observed(photo), self._room[0].photo(octave, part).pixels, self._room[1])
        return Observed(photo)

    def less(self, other: "Pyramid", share: Tensor) -> "Pyramid":
        """With `share`, (3,), of another photo's light taken out as it is read."""
        reduced = copy.copy(self)
        reduced._room = other, share
        return reduced

    def resampled(self, target: Grid) -> Observed:
        """The photo on any grid, from the coarsest octave that is fine enough."""
        octave = next((n for n, grid in enumerate(self.grids) if grid.dx <= target.dx * 1.001), len(self.grids) - 1)
        return self.photo(octave).map(lambda image: resample(image, self.grids[octave], target))

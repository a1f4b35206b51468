"""The image pyramid of a photo, resampling between grids, and the tiles in which large octaves are processed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import PhotoPlanes
from svcap.photo.capture import Capture, Surround
from svcap.photo.series.spill import SpilledImage
from svcap.rendering.filters import halve
from svcap.rendering.grid import Grid

STORED_PIXELS = 7_500_000  # at most, in a reduced octave that is kept; finer ones are computed whenever they are read
TILES = {"cpu": 384, "cuda": 2048, "mps": 1024}  # pixels a side: to stay in a CPU's cache, and to keep a GPU busy


def tiles(grid: Grid, device: torch.device, margin: int = 0, smaller: int = 1) -> Iterator[tuple[Grid, Grid]]:
    """Yields each tile of `grid`, paired with that tile grown by `margin` pixels as far as the grid allows.

    The tiles' side is the device's usual one divided by `smaller`.
    """
    # Even, so that a tile covers whole pixels of the octave below.
    side = max(TILES[device.type] // (2 * smaller), 1) * 2
    for row in range(0, grid.height, side):
        for column in range(0, grid.width, side):
            tile = grid.crop(row, column, min(side, grid.height - row), min(side, grid.width - column))
            yield tile, grid.covering(tile, margin)


def _bilinear_weights(first: float, step: float, count: int, size: int, device: torch.device) -> Tensor:
    """(count, size): samples a line of pixels at `count` positions, from `first` pixels past its edge on."""
    positions = (torch.arange(count, device=device) * step + (first - 0.5)).clamp(0, size - 1)
    return (1 - (positions[:, None] - torch.arange(size, device=device)).abs()).relu()


def resample(image: Tensor, source: Grid, target: Grid) -> Tensor:
    """Bilinear resampling between any two grids, with edges clamped. Two matrix products: fast for a small source."""
    near = source.covering(target, 1)
    row, column = (near.top - target.top + target.dy / 2) / near.dy, (target.left - near.left + target.dx / 2) / near.dx
    down = _bilinear_weights(row, target.dy / near.dy, target.height, near.height, image.device)
    across = _bilinear_weights(column, target.dx / near.dx, target.width, near.width, image.device)
    return down @ image[..., *source.window(near)] @ across.T


class GridImage(NamedTuple):
    """A small image with its place on the sample, so that it can be read on any grid."""

    values: Tensor  # (1, C, H, W)
    grid: Grid

    def at(self, grid: Grid) -> Tensor:
        window = self.grid.covering(grid)
        gaps = window.left - grid.left, window.top - grid.top, window.dx - grid.dx, window.dy - grid.dy
        if window.shape == grid.shape and max(map(abs, gaps)) < 1e-9:  # the same pixels
            return self.values[..., *self.grid.window(window)]
        return resample(self.values, self.grid, grid)


class Pyramid:
    """A photo at every octave, from the coarsest, octave 0, to its own resolution.

    Octave 0 has `coarsest` pixels across [-1, 1], within a factor of √2. The photo is padded on its right and bottom
    until it halves exactly, so that no octave is resampled and every map lines up with it.
    """

    def __init__(
        self,
        capture: Capture | Surround,
        coarsest: int,
        device: torch.device,
        whole: Grid | None = None,
        most_stored: int = STORED_PIXELS,
    ) -> None:
        """`whole` is the photo's grid, if it does not span [-1, 1]. Octaves of up to `most_stored` pixels are kept."""
        self.device = device
        self._pixels, self._clipped = (
            image if isinstance(image, SpilledImage) else torch.from_numpy(image).to(device)
            for image in (capture.pixels, capture.clipped)
        )
        self.whole = whole or Grid.whole(*capture.pixels.shape[:2])
        halvings = max(round(math.log2(2 / self.whole.dx / coarsest)), 1)
        height, width = (math.ceil(side / 2**halvings) * 2**halvings for side in self.whole.shape)
        self.grids = [self.whole.crop(0, 0, height, width).scaled(0.5**n) for n in range(halvings, -1, -1)]

        self._reduced: list[Tensor] = []
        last = min(self.octave_within(most_stored), halvings - 1)
        reduced = torch.empty(1, 6, *self.grids[last].shape, device=device)
        for tile, _ in tiles(self.grids[last], device, smaller=2 ** (halvings - last)):
            reduced[..., *self.grids[last].window(tile)] = self.photo(last, tile).tensor
        self._reduced.append(reduced)
        while len(self._reduced) <= last:
            self._reduced.insert(0, halve(self._reduced[0]))

    def octave_within(self, pixels: int) -> int:
        """The finest octave that has no more than so many pixels, but at least octave 1."""
        return max([1, *(n for n, grid in enumerate(self.grids) if grid.pixel_count <= pixels)])

    def _planes(self, image: Tensor | SpilledImage, part: Grid) -> Tensor:
        rows, columns = self.grids[-1].window(part)
        # A tile that lies wholly in the padding still replicates the photo's last row or column.
        rows = slice(min(rows.start, self.whole.height - 1), rows.stop)
        columns = slice(min(columns.start, self.whole.width - 1), columns.stop)
        window = image[rows, columns]
        window = window if isinstance(window, Tensor) else torch.from_numpy(window).to(self.device)
        planes = torch.stack(window.unbind(2))[None].float()
        missing = 0, part.width - planes.shape[3], 0, part.height - planes.shape[2]
        return F.pad(planes, missing, mode="replicate") if any(missing) else planes

    def _full_size(self, part: Grid) -> Tensor:
        return torch.cat([self._planes(self._pixels, part), self._planes(self._clipped, part) / 255], 1)

    def photo(self, octave: int, part: Grid | None = None) -> PhotoPlanes:
        """One octave, or a part of it."""
        part = part or self.grids[octave]
        if octave < len(self._reduced):
            return PhotoPlanes(self._reduced[octave][..., *self.grids[octave].window(part)])
        if octave == len(self.grids) - 1:
            return PhotoPlanes(self._full_size(part))
        return self.photo(octave + 1, part.scaled(2)).map(halve)

    def resampled(self, target: Grid) -> PhotoPlanes:
        """The photo on any grid, from the coarsest octave that is fine enough."""
        octave = next((n for n, grid in enumerate(self.grids) if grid.dx <= target.dx * 1.001), len(self.grids) - 1)
        return self.photo(octave).map(lambda image: resample(image, self.grids[octave], target))

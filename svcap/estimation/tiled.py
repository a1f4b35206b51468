"""Running the upsampling networks up a photo's pyramid, in tiles whose margins cover the receptive field."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.flash import Flash
from svcap.estimation.planes import LogMaps, PhotoPlanes
from svcap.estimation.pyramid import Pyramid, tiles
from svcap.estimation.stages.strength import with_texture
from svcap.estimation.stages.upsample import needs_context, receptive_radius, upsample_maps
from svcap.network.models import Backend
from svcap.network.precision import computing_in, fast_cpu_precision
from svcap.rendering.filters import double
from svcap.rendering.grid import Grid
from svcap.rendering.workers import map_batches

STORED_PIXELS = 1_200_000  # the most in an octave that is held whole; finer ones are computed a tile at a time


class Estimate(NamedTuple):
    """The networks' output on one octave, or on a part of it."""

    maps: LogMaps
    missing_detail: Tensor  # what would bring its `texture` to full strength; see `svcap.estimation.stages.strength`
    context: Tensor | None  # None once no later network reads it
    grid: Grid

    def part(self, grid: Grid) -> "Estimate":
        """A view of the pixels that cover `grid`, which may have any resolution."""
        rows, columns = self.grid.window(grid)
        maps, context = self.maps.map(lambda planes: planes[..., rows, columns]), self.context
        own = self.grid.crop(rows.start, columns.start, *maps.tensor.shape[-2:])
        context = context if context is None else context[..., rows, columns]
        return Estimate(maps, self.missing_detail[..., rows, columns], context, own)

    def at_full_strength(self) -> LogMaps:
        """A copy of the maps with their missing detail added."""
        return with_texture(self.maps, self.missing_detail)


def octaves_above_coarse(model: Backend, grid: Grid) -> float:
    """How many octaves finer `grid` is than the coarse network's input."""
    return math.log2(2 / grid.dx / model.architecture.size)


def upsample(model: Backend, below: Estimate, pyramid: Pyramid, octave: int, flash: Flash) -> Estimate:
    """Upsample the estimate `below` to the next finer `octave` of the pyramid."""
    grid, octaves = below.grid.scaled(2), octaves_above_coarse(model, below.grid)
    photo, points = pyramid.photo(octave, grid), below.grid.points(model.device)
    maps, band = upsample_maps(model, below.maps, below.context, photo, flash, points, octaves)
    missing = double(below.missing_detail)
    if band:
        missing += band.missing_detail()
    context = below.context if needs_context(model.architecture, octaves + 1) else None
    return Estimate(maps, missing, None if context is None else double(context), grid)


class MapPyramid:
    """The networks' maps of a sample. Any part of its finest octave can be computed on demand, in little memory."""

    def __init__(self, model: Backend, start: Estimate, photo: Pyramid, octave: int, top: int, flash: Flash) -> None:
        """`start` covers the photo's `octave`, and `top` is the finest octave that is wanted."""
        self._model, self._photo, self._flash, self._top = model, photo, flash, top
        self._stored, self._stored_octave = start, octave
        while self._stored_octave < min(photo.octave_within(STORED_PIXELS), top):
            self._stored = self._whole(self._stored_octave + 1)
            self._stored_octave += 1
        self.grid = photo.grids[top]

    def __call__(self, part: Grid) -> LogMaps:
        """Maps at full strength on a window of `grid`."""
        # Reduced precision is used only above the stored octave. The finish compares that octave with the photo, and
        # would amplify its rounding errors.
        with computing_in(fast_cpu_precision(self._model.device), self._model.device):
            return self._estimate(self._top, part).at_full_strength()

    def stored(self) -> tuple[LogMaps, PhotoPlanes, Grid]:
        """The maps at full strength, the photo and their grid, on the finest octave that is held whole."""
        return self._stored.at_full_strength(), self._photo.photo(self._stored_octave), self._stored.grid

    def add_to_stored(self, change: Tensor) -> None:
        self._stored = self._stored._replace(maps=LogMaps(self._stored.maps.tensor + change))

    @torch.no_grad()  # gradient mode is per thread
    def _estimate(self, octave: int, part: Grid) -> Estimate:
        if octave == self._stored_octave:
            return self._stored.part(part)
        coarser = self._photo.grids[octave - 1]
        radius = receptive_radius(self._model.architecture, octaves_above_coarse(self._model, coarser))
        needed = coarser.covering(part, radius)
        return upsample(self._model, self._estimate(octave - 1, needed), self._photo, octave, self._flash).part(part)

    def _whole(self, octave: int) -> Estimate:
        grid = self._photo.grids[octave]
        parts = [tile for tile, _ in tiles(grid, self._photo.device)]
        with map_batches(lambda tile: self._estimate(octave, tile), parts) as results:
            estimates = list(results)

        def joined(images: list[Tensor]) -> Tensor:
            whole = images[0].new_empty(*images[0].shape[:2], *grid.shape)
            for image, tile in zip(images, parts, strict=True):
                whole[..., *grid.window(tile)] = image
            return whole

        contexts = [each.context for each in estimates if each.context is not None]
        maps = LogMaps(joined([each.maps.tensor for each in estimates]))
        missing = joined([each.missing_detail for each in estimates])
        return Estimate(maps, missing, joined(contexts) if contexts else None, grid)

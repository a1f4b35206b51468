"""Running the stages on a photo's pyramid, in tiles where it is large. With a margin, tiles leave no trace."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.fitting.mixture import Mixture
from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.flash import Flash
from svcap.estimation.planes import Coded, Observed
from svcap.estimation.pyramid import Pyramid, resample, tiles
from svcap.estimation.stages.coarse import Coarse
from svcap.estimation.stages.lift import lift, reach
from svcap.estimation.stages.structure import Structure, find_structure
from svcap.network.models import Backend
from svcap.network.signals import TEXTURE_SHARE
from svcap.rendering.filters import double, grey
from svcap.rendering.grid import Grid


class Estimate(NamedTuple):
    """The networks' work so far, on one octave."""

    maps: Coded
    shortfall: Tensor  # what would bring its `texture` to full strength; see `svcap.estimation.stages.strength`
    context: Tensor | None  # the last octave has no use for it
    grid: Grid

    def part(self, grid: Grid) -> "Estimate":
        """The pixels that cover `grid`, of any resolution."""
        rows, columns = self.grid.window(grid)
        maps, context = self.maps.map(lambda planes: planes[..., rows, columns]), self.context
        own = self.grid.crop(rows.start, columns.start, *maps.tensor.shape[-2:])
        return Estimate(
            maps, self.shortfall[..., rows, columns], context if context is None else context[..., rows, columns], own
        )


def onto_pyramid(coarse: Coarse, own: Grid, seen: Observed, pyramid: Pyramid, flash: Flash) -> Estimate:
    """Move maps of `seen` from their `own` grid to the coarsest octave, restoring the texture that resampling blurs."""
    grid, images = pyramid.grids[0], (coarse.maps.tensor, coarse.context, flash.log_pixels(seen))
    planes, context, blurred = (resample(image, own, grid) for image in images)
    maps, lost = Coded(planes), TEXTURE_SHARE * (flash.log_pixels(pyramid.photo(0)) - blurred)
    maps.log_diffuse.add_(lost)
    maps.log_specular.add_(grey(lost))
    return Estimate(maps, torch.zeros_like(lost), context, grid)


def lifted(
    model: Backend, below: Estimate, pyramid: Pyramid, octave: int, flash: Flash, last: bool = False
) -> Estimate:
    grid, architecture = pyramid.grids[octave], model.architecture
    level, shortfall = math.log2(2 / below.grid.dx / architecture.size), double(below.shortfall)
    planes = shortfall.new_empty(1, below.maps.tensor.shape[1], *grid.shape)
    assert below.context is not None
    for tile, padded in tiles(grid, pyramid.device, 2 * reach(architecture, level)):
        maps, _, context, coarse = below.part(padded)
        assert context is not None
        maps, band = lift(
            model, maps, context, pyramid.photo(octave, padded), flash, coarse.points(model.device), level
        )
        planes[..., *grid.window(tile)] = maps.tensor[..., *padded.window(tile)]
        if band:
            shortfall[..., *grid.window(tile)] += band.shortfall(model.architecture.finish)[..., *padded.window(tile)]
    return Estimate(Coded(planes), shortfall, None if last else double(below.context), grid)


def structured(
    model: Backend, estimate: Estimate, pyramid: Pyramid, fit: Fit, mixtures: dict[str, Mixture]
) -> tuple[Estimate, Structure]:
    """`estimate` is on octave 1. A photo that ends there is enlarged."""
    photo = pyramid.photo(2) if len(pyramid.grids) > 2 else pyramid.photo(1).map(double)
    points = estimate.grid.points(model.device)
    assert estimate.context is not None
    found = find_structure(model, estimate.maps, estimate.context, photo, fit, mixtures, points)
    shortfall = torch.stack([band.shortfall(model.architecture.finish) for band in found.bands]).sum(0)
    return Estimate(found.maps, shortfall, found.context, estimate.grid), found

"""The small copies of the maps on which the finish's corrections are planned."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from torch import Tensor

from svcap.estimation.flash import Flash, shade
from svcap.estimation.planes import LogMaps, PhotoPlanes
from svcap.estimation.pyramid import GridImage
from svcap.estimation.scene import Scene
from svcap.estimation.shading import Shading
from svcap.estimation.tiled import Estimate, MapPyramid
from svcap.rendering.filters import resize
from svcap.rendering.grid import Grid

SIZE, TEXTURE_SIZE = 128, 256  # pixels on the longer side, at most
TEXTURE_SCALE = 4.0  # in pixels of `Overview.texture`: finer detail is texture
Correction = Callable[[LogMaps, Grid], None]  # changes, in place, maps that lie on that grid


def _reduced(maps: LogMaps, grid: Grid, longest: int) -> GridImage:
    small = grid.within(longest)
    return GridImage(resize(maps.tensor, small.shape), small)


class Overview(NamedTuple):
    """A small copy of the whole scene. Each correction keeps its maps up to date for the next."""

    maps: LogMaps
    photo: PhotoPlanes
    grid: Grid
    flash: Flash
    # A flat material with each map's median, shaded on any grid. It shows where the flash's highlight lies, whatever
    # the pattern under it.
    shading: Callable[[Grid], Shading]
    scene: Scene
    sample: MapPyramid  # the sample's own maps
    texture: GridImage  # the sample's maps, reduced to `TEXTURE_SIZE`

    @classmethod
    def of(cls, scene: Scene, estimate: Estimate, flash: Flash, sample: MapPyramid) -> "Overview":
        small = _reduced(estimate.at_full_strength(), estimate.grid, SIZE)
        maps, _, grid = sample.stored()
        photo, texture = scene.around.resampled(small.grid), _reduced(maps, grid, TEXTURE_SIZE)
        small_maps = LogMaps(small.values)
        uniform = small_maps.uniform()
        shading = cache(lambda grid: shade(uniform, flash, grid.points(small.values.device)))
        return cls(small_maps, photo, small.grid, flash, shading, scene, sample, texture)

    def apply(self, correction: Correction) -> Correction:
        """Apply a correction to the overview's own maps, and return it for use on the tiles."""
        correction(self.maps, self.grid)
        return correction

    def add(self, offsets: Tensor) -> Correction:
        """The correction that adds smooth `offsets`, on this grid, to the maps' first channels."""
        field = GridImage(offsets, self.grid)

        def correction(maps: LogMaps, grid: Grid) -> None:
            maps.tensor[:, : offsets.shape[1]].add_(field.at(grid))

        return self.apply(correction)

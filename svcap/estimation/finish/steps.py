"""The finish's steps in order. They are planned once on the whole scene, and then applied a tile at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from svcap.estimation.finish.agreement import agree_with_photo
from svcap.estimation.finish.constraints import constrain
from svcap.estimation.finish.contrast import restore_contrast
from svcap.estimation.finish.detrend import equalise_relief, remove_radial_trend
from svcap.estimation.finish.exposure import Exposure, flash_exposure
from svcap.estimation.finish.highlight import attenuate_glints, interpolate_highlight
from svcap.estimation.finish.inpaint import inpaint_texture
from svcap.estimation.finish.overview import Correction, Overview
from svcap.estimation.planes import LinearMaps, LogMaps
from svcap.estimation.pyramid import GridImage
from svcap.rendering.grid import Grid

# These undo what one flash and one tone curve leave in the maps. A series needs only the last.
CORRECTIONS: tuple[Callable[[Overview], Correction | None], ...] = (
    agree_with_photo,
    attenuate_glints,
    inpaint_texture,
    equalise_relief,
    interpolate_highlight,
    remove_radial_trend,
    restore_contrast,
)


class Finish(NamedTuple):
    """The planned finish, which can be applied to any tile."""

    exposure: Exposure
    metal: GridImage | float  # each pixel's share of metal, or the one share of all
    corrections: Sequence[Correction] = ()
    keep_tint: bool = False  # whether the colour of a non-metal's specular was measured

    def __call__(self, maps: LogMaps, grid: Grid) -> LinearMaps:
        """Reflectance from maps at the normalised exposure, which are overwritten."""
        for correct in self.corrections:
            correct(maps, grid)
        metal = self.metal.at(grid) if isinstance(self.metal, GridImage) else self.metal
        reflectance = self.exposure.divided_out(maps.linear(), metal)
        constrain(reflectance, metal, self.keep_tint)
        return reflectance


def plan_finish(overview: Overview, metal: GridImage | float) -> Finish:
    """Plan the finish for a single flash photo."""
    corrections = [correction for plan in CORRECTIONS if (correction := plan(overview))]
    share = metal.at(overview.grid) if isinstance(metal, GridImage) else metal
    return Finish(flash_exposure(overview, share), metal, corrections)

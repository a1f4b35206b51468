"""From small maps to the material's files: each octave in turn is refined against the photos, in tiles."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from svcap.estimation.finish.steps import Finish
from svcap.estimation.finish.store import Store
from svcap.estimation.planes import MAP_CHANNELS, Coded, offset_log
from svcap.estimation.pyramid import tiles
from svcap.estimation.together.gloss import GLOSS_PIXELS, Pooled, pool_gloss
from svcap.estimation.together.lights import Lights
from svcap.estimation.together.per_pixel import Problem, Sigmas, photo_sigma, refine
from svcap.estimation.together.views import Seen, Views
from svcap.network.signals import TEXTURE_SHARE
from svcap.progress import Progress, tracked
from svcap.rendering.filters import double, finest, grey
from svcap.rendering.grid import Grid

MARGIN = 10
SIGMA_SIDE = 128  # of the middle part of an octave, from which the photos' standard deviation is found
# Pixels. Each octave starts closer to its solution than the last, so there is one step less above each of these.
SMALL, LARGE = 70_000, 1_500_000  # above the second, gloss is held too
STEPS = 3


class Solver(NamedTuple):
    views: Views
    lights: Lights
    sigmas: Sigmas
    priors: Sequence[Coded] = ()  # the networks' maps from `views.joint` up, whose detail each octave starts with
    grain: Callable[[Tensor], Tensor] = grey  # what specular gets of the texture that diffuse starts with

    def problem(self, octave: int, prior: Coded, part: Grid | None = None) -> Problem:
        views, lights = self.views, self.lights
        part, no_slopes = part or views.grids[octave], 0 if lights.still_camera is None else lights.flashes
        incidence = lights.at(part.points(views.device))
        return Problem(prior, views.observe(octave, lights, part), incidence, part.dx / views.whole.dx, no_slopes)

    def _lifted(self, octave: int, below: Coded, part: Grid) -> Problem:
        """A part of an octave, starting from the maps of the one below; or on `views.joint`, from its own."""
        grid, above_joint = self.views.grids[octave], octave - self.views.joint
        if not above_joint:
            return self.problem(octave, below.map(lambda planes: planes[..., *grid.window(part)]), part)
        problem = self.problem(octave, Coded(double(below.tensor[..., *grid.scaled(0.5).window(part)])), part)
        if above_joint < len(self.priors):
            detail = finest(self.priors[above_joint].tensor[..., *grid.window(part)])
            problem.prior.tensor.add_(detail)
        else:
            _add_texture(problem.prior, problem.seen, self.grain)
        return problem

    def _effort(self, octave: int, below: Coded) -> tuple[Sigmas, int]:
        """An octave's standard deviations, and its number of steps."""
        grid = self.views.grids[octave]
        small, large = (grid.height * grid.width > pixels for pixels in (SMALL, LARGE))
        sigmas, steps = self.sigmas._replace(gloss=None) if large else self.sigmas, STEPS - small - large
        corner = (max(side - SIGMA_SIDE, 0) // 4 * 2 for side in grid.shape)
        middle = grid.crop(*corner, *(min(side, SIGMA_SIDE) for side in grid.shape))
        return sigmas._replace(photo=photo_sigma(self._lifted(octave, below, middle), sigmas, steps)), steps

    def _tiles(self, octave: int, below: Coded, progress: Progress) -> Iterator[tuple[Tensor, Grid]]:
        grid, (sigmas, steps) = self.views.grids[octave], self._effort(octave, below)
        parts = tiles(grid, self.views.device, MARGIN, smaller=3 if len(self.views.captures) <= 10 else 6)
        for tile, padded in tracked(parts, f"refining at {max(grid.shape)} px", progress):
            yield refine(self._lifted(octave, below, padded), sigmas, steps).tensor[..., *padded.window(tile)], tile

    def climb(self, coded: Coded, octaves: range, progress: Progress) -> Coded:
        """The maps on the last of these octaves."""
        for octave in octaves:
            grid, below = self.views.grids[octave], coded
            coded = Coded(below.tensor.new_empty(1, sum(MAP_CHANNELS), *grid.shape))
            for planes, tile in self._tiles(octave, below, progress):
                coded.tensor[..., *grid.window(tile)] = planes
        return coded

    def pooled(self, coded: Coded, progress: Progress) -> tuple[int, Pooled]:
        """From maps on `views.joint` to the octave where gloss is pooled, and the maps there."""
        views = self.views
        octave = max(views.pyramids[0].octave_within(GLOSS_PIXELS * 8 // max(len(views.captures), 8)), views.joint)
        below = self.climb(coded, range(views.joint, octave), progress)
        progress("solving for gloss", 0)
        problem, lamps = self._lifted(octave, below, views.grids[octave]), self.lights.still_camera is not None
        return octave, pool_gloss(problem, *self._effort(octave, below), overall=lamps)

    def finish(self, coded: Coded, octave: int, finish: Finish, progress: Progress) -> dict[str, np.ndarray]:
        """From maps that are solved on `octave` to the integers of the material's files."""
        last, store = len(self.views.grids) - 1, Store(self.views.whole, self.views.device)
        if octave == last:
            store.put(finish(coded, self.views.grids[last]), self.views.grids[last])
        else:
            for planes, tile in self._tiles(last, self.climb(coded, range(octave + 1, last), progress), progress):
                store.put(finish(Coded(planes), tile), tile)
        return store.arrays()


def _add_texture(prior: Coded, seen: Seen, grain: Callable[[Tensor], Tensor]) -> None:
    """Where the networks stop, the albedos start with the detail that the photos have in common."""
    mean = (seen.pixels * seen.weight).sum(0, keepdim=True) / (seen.weight.sum(0) + 1e-3)
    detail = TEXTURE_SHARE * finest(offset_log(mean))
    prior.log_diffuse.add_(detail)
    prior.log_specular.add_(grain(detail))

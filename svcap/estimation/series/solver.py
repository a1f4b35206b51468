"""From small maps to full-size ones: each octave in turn is refined against the photos, in tiles."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.planes import MAP_CHANNELS, LogMaps, PhotoPlanes, offset_log
from svcap.estimation.pyramid import tiles
from svcap.estimation.series.gloss import GlossModel, appearance
from svcap.estimation.series.lights import Lights
from svcap.estimation.series.per_pixel import Problem, Sigmas, photo_sigma, refine
from svcap.estimation.series.views import Observations, Views
from svcap.estimation.stages.strength import with_texture
from svcap.estimation.stages.upsample import needs_context, upsample_maps
from svcap.estimation.tiled import octaves_above_coarse
from svcap.network.models import Backend
from svcap.network.precision import computing_in, fast_cpu_precision
from svcap.network.signals import TEXTURE_SHARE
from svcap.progress import Progress
from svcap.rendering.filters import double, finest, grey
from svcap.rendering.grid import Grid
from svcap.rendering.workers import map_batches

MARGINS = (10, 6)  # pixels around a tile, for the reach of the filters and the network; the second under lamps
SIGMA_SIDE = 128  # pixels: of the middle part of an octave, from which the photos' standard deviation is found
# Octave sizes in pixels. Each octave starts closer to its solution than the last, so one step fewer is taken above each
# of these.
SMALL, LARGE = 70_000, 1_500_000  # above the second, gloss is held too
STEPS = 3
PRIOR_SLOPES = 0.6  # the share of the networks' fine slopes that an octave starts with; the photos add what they show


class Solver(NamedTuple):
    views: Views
    lights: Lights
    sigmas: Sigmas
    priors: Sequence[LogMaps] = ()  # the networks' maps from `views.joint_octave` up; each gives its octave's detail
    model: Backend | None = None  # its detail network upsamples, from the first photo, where there are no `priors`
    gloss: GlossModel | None = None
    grain: Callable[[Tensor], Tensor] = grey  # without a network: maps the photos' log detail to that of specular

    @property
    def _tile_divisor(self) -> int:
        """By how much a tile's side is reduced, so that all photos' pixels in it stay in the cache."""
        return min(max(round(math.sqrt(len(self.views.captures) / 2)), 2), 8)

    def problem(self, octave: int, prior: LogMaps, part: Grid | None = None) -> Problem:
        views, lights = self.views, self.lights
        part, no_slopes = part or views.grids[octave], 0 if lights.lamps is None else lights.flash_count
        incidence = lights.at(part.points(views.device))
        return Problem(prior, views.observe(octave, lights, part), incidence, part.dx / views.whole.dx, no_slopes)

    def upsampled(self, octave: int, below: LogMaps, part: Grid) -> Problem:
        """The problem for part of an octave, whose prior is the maps `below`, upsampled.

        On `views.joint_octave`, `below` is already of that octave.
        """
        grid, above_joint = self.views.grids[octave], octave - self.views.joint_octave
        if not above_joint:
            return self.problem(octave, below.map(lambda planes: planes[..., *grid.window(part)]), part)
        coarse = below.map(lambda planes: planes[..., *grid.scaled(0.5).window(part)])
        problem = self.problem(octave, coarse.map(double), part)
        prior, coarse_part = problem.prior, part.scaled(0.5)
        if above_joint < len(self.priors):
            detail = LogMaps(finest(self.priors[above_joint].tensor[..., *grid.window(part)]))
            detail.slope.mul_(PRIOR_SLOPES)
            prior.tensor.add_(detail.tensor)
        elif (model := self.model) and not needs_context(model.architecture, octaves_above_coarse(model, coarse_part)):
            prior.tensor.copy_(self._by_network(model, coarse, problem.observed, coarse_part).tensor)
        else:
            pixels, _, _, weight = problem.observed
            mean = (pixels * weight).sum(0, keepdim=True) / (weight.sum(0) + 1e-3)
            texture = TEXTURE_SHARE * finest(offset_log(mean))
            prior.log_diffuse.add_(texture)
            prior.log_specular.add_(self.grain(texture))
        if self.gloss and grid.pixel_count <= LARGE:
            prior.tensor.add_(finest(self.gloss(appearance(problem, prior))))
        return problem

    def _by_network(self, model: Backend, coarse: LogMaps, observed: Observations, grid: Grid) -> LogMaps:
        """The maps on `grid`, doubled by the detail network. `observed` has the camera's response undone already."""
        flash, photo = self.lights.flash, PhotoPlanes.of(observed.pixels[:1], 1 - observed.unclipped[:1].sqrt())
        first = flash._replace(position=flash.position[:1], aim=flash.aim[:1], brightness=photo.tensor.new_ones(1, 1))
        points, octave = grid.points(model.device), octaves_above_coarse(model, grid)
        with computing_in(fast_cpu_precision(model.device), model.device):
            maps, band = upsample_maps(model, coarse, None, photo, first._replace(tone=None), points, octave)
        return with_texture(maps, band.missing_detail()) if band else maps

    def settings(self, octave: int, below: LogMaps) -> tuple[Sigmas, int]:
        """An octave's standard deviations, and its number of steps."""
        grid = self.views.grids[octave]
        small, large = (grid.pixel_count > pixels for pixels in (SMALL, LARGE))
        sigmas, steps = self.sigmas._replace(gloss=None) if large else self.sigmas, STEPS - small - large
        most = SIGMA_SIDE // max(self._tile_divisor // 2, 1) // 2 * 2
        corner = (max(side - most, 0) // 4 * 2 for side in grid.shape)
        middle = grid.crop(*corner, *(min(side, most) for side in grid.shape))
        return sigmas._replace(photo=photo_sigma(self.upsampled(octave, below, middle), sigmas, steps)), steps

    def tiles(self, octave: int, below: LogMaps, progress: Progress) -> Iterator[tuple[LogMaps, Grid]]:
        """An octave's refined maps, a tile at a time."""
        grid, (sigmas, steps) = self.views.grids[octave], self.settings(octave, below)
        parts = [*tiles(grid, self.views.device, MARGINS[self.lights.lamps is not None], self._tile_divisor)]

        @torch.no_grad()  # gradient mode is per thread
        def solve(part: tuple[Grid, Grid]) -> tuple[LogMaps, Grid]:
            tile, padded = part
            maps = refine(self.upsampled(octave, below, padded), sigmas, steps)
            return LogMaps(maps.tensor[..., *padded.window(tile)]), tile

        with map_batches(solve, parts) as solved:
            for count, result in enumerate(solved):
                progress(f"refining at {max(grid.shape)} px", count / len(parts))
                yield result

    def solve_octaves(self, log_maps: LogMaps, octaves: range, progress: Progress) -> LogMaps:
        """The maps on the last of these octaves."""
        for octave in octaves:
            grid, below = self.views.grids[octave], log_maps
            log_maps = LogMaps(below.tensor.new_empty(1, sum(MAP_CHANNELS), *grid.shape))
            for maps, tile in self.tiles(octave, below, progress):
                log_maps.tensor[..., *grid.window(tile)] = maps.tensor
        return log_maps

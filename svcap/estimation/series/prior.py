"""The networks' estimates from the flash photos of a series, fused into one under one verdict on metal."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.flash import Flash, shade
from svcap.estimation.metal import Verdict
from svcap.estimation.pipeline import run_networks
from svcap.estimation.planes import MAP_CHANNELS, LinearMaps, LogMaps
from svcap.estimation.prediction import first_pass
from svcap.estimation.pyramid import GridImage
from svcap.estimation.scene import Scene
from svcap.estimation.series.ambient import without_ambient
from svcap.estimation.series.lights import Lights
from svcap.estimation.series.views import Views
from svcap.network.models import Backend
from svcap.progress import Progress, tracked
from svcap.rendering.filters import grey, halve
from svcap.rendering.grid import Grid

PRIOR_PIXELS = 1_500_000  # at most, in the last octave on which the networks see every photo


class Prior(NamedTuple):
    maps: list[LogMaps]  # at the normalised exposure, for each octave from `Views.joint_octave` up
    metal: Tensor | None  # (1, 1, H, W) on `Views.joint_octave`: each pixel's share of metal


def _scene(model: Backend, views: Views, lights: Lights, index: int) -> Scene:
    place, vignette = tuple(lights.position[index].tolist()), views.captures[0].vignette
    capture = replace(views.captures[index], camera=place, posed=True, vignette=vignette)
    if views.unlit:
        capture = without_ambient(capture, views.unlit, lights.ambient[index])
    return Scene.of(capture, model.architecture.size, model.device)


class _Mean:
    """A weighted mean of several photos' maps, on each octave from `views.joint_octave` to `top`.

    Diffuse is taken from the photos in which a pixel is far from the highlight, and gloss from those where it is near.
    """

    def __init__(self, views: Views, lights: Lights, top: int) -> None:
        self._views, self._lights, grids = views, lights, views.grids[views.joint_octave : top + 1]
        self._sums = [torch.zeros(2, sum(MAP_CHANNELS), *grid.shape, device=views.device) for grid in grids]

    def add(self, index: int, scene: Scene, flash: Flash, maps: LinearMaps, grid: Grid, octave: int) -> None:
        """`maps` are on `grid`, in the scene's coordinates, and at the exposure that `flash` normalises to."""
        views, target = self._views, self._views.grids[octave]
        maps = LinearMaps(GridImage(maps.tensor, scene.sample_grid(grid)).at(target))
        scale = (flash.brightness / self._lights.flash.brightness[index]).view(3, 1, 1)
        values = LinearMaps.of(maps.diffuse * scale, maps.specular * scale, maps.roughness, maps.slope).to_log().tensor
        glossy = shade(maps.maps(), scene.on_the_sample(flash), target.points(views.device)).specular_share
        trust = views.coverage(index, target) * (1.02 - grey(views.pyramids[index].photo(octave).clipped)) + 1e-4
        kinds = (1.05 - glossy) ** 2, glossy + 0.2, glossy + 0.2, glossy + 0.5
        weight = trust * torch.cat([kind.expand(1, n, -1, -1) for kind, n in zip(kinds, MAP_CHANNELS, strict=True)], 1)
        for sums in self._sums[octave - views.joint_octave :: -1]:
            sums += torch.cat([weight * values, weight])
            if sums is not self._sums[0]:
                values, weight = halve(values), halve(weight)

    def maps(self) -> list[LogMaps]:
        return [LogMaps(sums[:1] / sums[1:]) for sums in self._sums]


def first_estimate(
    model: Backend, views: Views, lights: Lights, metal: bool | None, progress: Progress
) -> tuple[LogMaps, Verdict, Tensor]:
    """Rough maps on `views.joint_octave`, the verdict of most photos, and where each shows its flash to be, (N, 3)."""
    mean, verdicts, positions = _Mean(views, lights, views.joint_octave), [], []
    for index in tracked(range(lights.flash_count), "finding the lights", progress):
        scene = _scene(model, views, lights, index)
        flash, estimate, verdict = first_pass(model, scene, metal)
        mean.add(index, scene, flash, estimate.maps.linear(), estimate.grid, views.joint_octave)
        verdicts.append(verdict.holds_metal)
        positions.append(scene.on_the_sample(flash).position)
    return mean.maps()[0], Verdict(holds_metal=2 * sum(verdicts) >= len(verdicts)), torch.cat(positions)


def fuse(
    model: Backend, views: Views, lights: Lights, metal: bool | None, verdict: Verdict | None, progress: Progress
) -> Prior:
    """Average the finished maps of the flash photos. A single one may go without a `verdict`, and reach its own."""
    top, small = views.pyramids[0].octave_within(PRIOR_PIXELS), views.grids[views.joint_octave]
    mean, shares = _Mean(views, lights, top), torch.zeros(1, 1, *small.shape, device=views.device)
    for index in tracked(range(lights.flash_count), "estimating from each photo", progress):
        scene = _scene(model, views, lights, index)
        own = min(top, views.finest(views.captures[index])) if index else top
        in_scene = own + len(scene.sample.grids) - len(views.grids)
        overview, finish, prediction = run_networks(model, scene, in_scene, metal, verdict=verdict)
        grid, mask = scene.sample.grids[in_scene], prediction.metal
        maps = finish(overview.sample(grid), grid)
        for albedo in (maps.diffuse, maps.specular):
            albedo *= finish.exposure.scale
        mean.add(index, scene, overview.flash, maps, grid, own)
        if isinstance(mask, GridImage):
            shares += GridImage(mask.values, scene.sample_grid(mask.grid)).at(small)
        else:
            shares += mask
    return Prior(mean.maps(), shares / lights.flash_count)

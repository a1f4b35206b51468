"""The networks' estimate from each flash photo, fused into one."""

from dataclasses import replace
from statistics import fmean, geometric_mean

import torch

from svcap.estimation.finish.exposure import Exposure
from svcap.estimation.flash import shade
from svcap.estimation.pipeline import run_networks
from svcap.estimation.planes import MAP_CHANNELS, Coded, Linear
from svcap.estimation.scene import Scene
from svcap.estimation.together.lights import Lights
from svcap.estimation.together.views import Views
from svcap.network.models import Backend
from svcap.progress import Progress, quiet, tracked
from svcap.rendering.filters import grey, halve

PRIOR_PIXELS = 1_500_000  # at most, in the octave where the networks stop


def fuse(
    model: Backend, views: Views, lights: Lights, top: int, metal: bool | None, progress: Progress = quiet
) -> tuple[list[Coded], Exposure]:
    """Coded maps at the normalised exposure, for each octave from `views.joint` to `top`; and their exposure.

    Diffuse is taken from the photos in which a pixel is far from the highlight, and gloss from those where it is near.
    """
    exposures = []
    totals, weights = (
        [torch.zeros(1, sum(MAP_CHANNELS), *grid.shape, device=views.device) for grid in views.grids[: top + 1]]
        for _ in range(2)
    )
    for index, capture in tracked(enumerate(views.captures[: lights.flashes]), "estimating from each photo", progress):
        pyramid, gain = views.pyramids[index], lights.log_gain[index].exp().view(3, 1, 1)
        pyramid = pyramid.less(views.room, lights.room[index]) if views.room else pyramid
        placed = replace(capture, camera=tuple(lights.position[index].tolist()), posed=True, aim=(0, 0))
        own = min(top, views.finest(capture)) if index else top
        overview, finish, _ = run_networks(model, Scene.of_sample(placed, pyramid), own, metal)
        grid, flash = pyramid.grids[own], overview.flash
        reflectance = finish(overview.sample(grid), grid)
        maps, scale = reflectance.maps(), finish.exposure.scale * flash.brightness / gain
        exposures.append(Exposure(float(scale.log().mean().exp()), finish.exposure.gloss_weight))
        shiny = shade(maps, flash, grid.points(views.device)).specular_share
        trust = views.reach(index, grid) * (1.02 - grey(pyramid.photo(own).clipped)) + 1e-4
        kinds = (1.05 - shiny) ** 2, shiny + 0.2, shiny + 0.2, shiny + 0.5
        weight = trust * torch.cat([kind.expand(1, n, -1, -1) for kind, n in zip(kinds, MAP_CHANNELS, strict=True)], 1)
        scaled = Linear.of(maps.diffuse * scale, maps.specular * scale, maps.roughness, reflectance.slope)
        values = scaled.coded().tensor
        for octave in range(own, views.joint - 1, -1):
            totals[octave] += weight * values
            weights[octave] += weight
            values, weight = halve(values), halve(weight)
    return [Coded(totals[n] / weights[n]) for n in range(views.joint, top + 1)], _pooled(exposures)


def _pooled(exposures: list[Exposure]) -> Exposure:
    """Their geometric mean. If the first was measured, guessed ones are left out, and otherwise measured ones."""
    alike = [each for each in exposures if (each.gloss_weight is None) == (exposures[0].gloss_weight is None)]
    weights = [each.gloss_weight for each in alike if each.gloss_weight is not None]
    return Exposure(geometric_mean(each.scale for each in alike), fmean(weights) if weights else None)

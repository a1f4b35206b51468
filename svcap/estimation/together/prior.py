"""The networks' estimate from each flash photo, fused into one."""

from dataclasses import replace

import torch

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
) -> tuple[list[Coded], float]:
    """Coded maps at the working level, for each octave from `views.joint` to `top`; and that level over reflectance.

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
        coded, survey = run_networks(model, Scene.of_sample(placed, pyramid), own, metal)
        grid, fit = pyramid.grids[own], survey.fit
        maps, scale = coded.maps(), fit.flash.brightness / gain
        exposures.append((survey.exposure * float(scale.log().mean().exp()), bool(capture.exposure)))
        shiny = shade(maps, fit.flash, grid.points(views.device)).specular_share
        trust = views.reach(index, grid) * (1.02 - grey(pyramid.photo(own).clipped)) + 1e-4
        kinds = (1.05 - shiny) ** 2, shiny + 0.2, shiny + 0.2, shiny + 0.5
        weight = trust * torch.cat([kind.expand(1, n, -1, -1) for kind, n in zip(kinds, MAP_CHANNELS, strict=True)], 1)
        values = Linear.of(maps.diffuse * scale, maps.specular * scale, maps.roughness, coded.slope).coded().tensor
        for octave in range(own, views.joint - 1, -1):
            totals[octave] += weight * values
            weights[octave] += weight
            values, weight = halve(values), halve(weight)
    by_sheet = bool(views.captures[0].exposure)  # measured exposures are not averaged with guessed ones
    guesses = torch.tensor([value for value, measured in exposures if measured == by_sheet])
    return [Coded(totals[n] / weights[n]) for n in range(views.joint, top + 1)], float(guesses.log().mean().exp())

"""Gloss and exposure where there is no flash photo: what is usual, as far as the lamps' highlights do not tell."""

import math

import torch

from svcap.estimation.finish.reflectance import USUAL_ALBEDO, USUAL_GLOSS, least_exposure, settle_exposure
from svcap.estimation.planes import MAP_CHANNELS, Coded, Linear
from svcap.estimation.together.gloss import Pooled
from svcap.estimation.together.lights import Lights
from svcap.estimation.together.views import Views
from svcap.network.signals import MEAN_LEVEL

USUAL_ROUGHNESS, USUAL_METAL = 0.55, 0.6
ALBEDO_SIGMA, GLOSS_SIGMA = 0.9, 0.6  # how far real non-metals are from the usual, in logarithms
ROUGHNESS_ERROR, FAINTNESS_ERROR = 0.03, 0.003  # with which the margin covers most test materials
UNSURE = 0.15  # a margin that calls for a flash photo


def plain(views: Views, lights: Lights, metal: bool) -> Coded:
    """A flat sample of usual gloss, in the colours of the photos' mean."""
    seen, grid = views.observe(views.joint, lights), views.grids[views.joint]
    flat = Linear(torch.zeros(1, sum(MAP_CHANNELS), *grid.shape, device=views.device))
    flat.roughness.fill_(USUAL_ROUGHNESS)
    main = (flat.specular if metal else flat.diffuse).fill_(1)
    unit = lights.at(grid.points(views.device)).shade(flat.maps()).radiance
    main.copy_((seen.pixels * seen.weight).sum(0) / ((unit * seen.weight).sum(0) + 1e-6))
    if not metal:
        flat.specular.fill_(MEAN_LEVEL * USUAL_GLOSS / USUAL_ALBEDO)
    return flat.coded()


def lamp_exposure(views: Views, lights: Lights, pooled: Pooled, metal: bool) -> float:
    """The working level over reflectance: from the sheet, or else such that albedo and gloss are most nearly usual."""
    if measured := views.captures[0].exposure:
        return measured / float(lights.log_gain[0].mean().exp())
    maps = pooled.coded.maps()
    diffuse, specular = (math.log(float(albedo.mean()) + 1e-4) for albedo in (maps.diffuse, maps.specular))
    by_gloss = ALBEDO_SIGMA**2 / (ALBEDO_SIGMA**2 + GLOSS_SIGMA**2 + (3 * pooled.specular_sigma) ** 2)
    guess = (1 - by_gloss) * (diffuse - math.log(USUAL_ALBEDO)) + by_gloss * (specular - math.log(USUAL_GLOSS))
    guess = math.exp(specular) / USUAL_METAL if metal else math.exp(guess)
    settled = settle_exposure(pooled.coded, torch.full_like(maps.roughness, metal), guess, (0, 0))
    return max(settled, least_exposure(pooled.coded))


def gloss_note(pooled: Pooled, metal: bool) -> str:
    """The fit's own deviation leaves out shadows and the tone curve, which count for more under faint highlights."""
    sigma = math.hypot(pooled.roughness_sigma, ROUGHNESS_ERROR, FAINTNESS_ERROR / (pooled.highlights + 1e-6))
    margin = min(2 * sigma, 0.4)
    roughness = f"roughness {float(pooled.coded.roughness.mean()):.2f}"
    if metal:
        return f"a metal of {roughness}, whose gloss and relief a lamp shows poorly: add a photo with the flash"
    advice = ", which hardly show it: add a photo with the flash" if margin > UNSURE else ""
    return f"{roughness} ± {margin:.2f} by the lamps{advice}"

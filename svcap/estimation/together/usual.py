"""Gloss and exposure where there is no flash photo: what is usual, as far as the lamps' highlights do not tell."""

import math

import torch

from svcap.estimation.finish.exposure import DIELECTRIC_SPECULAR, Exposure, estimate_exposure
from svcap.estimation.planes import MAP_CHANNELS, Coded, Linear
from svcap.estimation.together.gloss import Pooled
from svcap.estimation.together.lights import Lights
from svcap.estimation.together.views import Views
from svcap.network.signals import MEAN_LEVEL

USUAL_ROUGHNESS, USUAL_ALBEDO = 0.55, 0.16  # where the solver starts
GLOSS_SIGMA_FACTOR = 3  # the error of log specular over the fit's own deviation, which leaves out shadows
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
        flat.specular.fill_(MEAN_LEVEL * DIELECTRIC_SPECULAR / USUAL_ALBEDO)
    return flat.coded()


def lamp_exposure(views: Views, lights: Lights, pooled: Pooled, metal: bool) -> Exposure:
    """From the sheet, or else from the photos' level and the gloss that the lamps show."""
    if measured := views.captures[0].exposure:
        return Exposure(measured / float(lights.log_gain[0].mean().exp()))
    level = float(torch.stack([pyramid.photo(0).pixels.mean() for pyramid in views.pyramids]).median())
    return estimate_exposure(pooled.coded.linear(), float(metal), level, GLOSS_SIGMA_FACTOR * pooled.specular_sigma)


def gloss_note(pooled: Pooled, metal: bool) -> str:
    """The fit's own deviation leaves out shadows and the tone curve, which count for more under faint highlights."""
    sigma = math.hypot(pooled.roughness_sigma, ROUGHNESS_ERROR, FAINTNESS_ERROR / (pooled.highlights + 1e-6))
    margin = min(2 * sigma, 0.4)
    roughness = f"roughness {float(pooled.coded.roughness.mean()):.2f}"
    if metal:
        return f"a metal of {roughness}, whose gloss and relief a lamp shows poorly: add a photo with the flash"
    advice = ", which hardly show it: add a photo with the flash" if margin > UNSURE else ""
    return f"{roughness} ± {margin:.2f} by the lamps{advice}"

"""A sample's overall gloss under lamps: a prior of typical values, updated as far as the highlights allow."""

import math
from typing import NamedTuple

import torch

from svcap.estimation.finish.exposure import DIELECTRIC_SPECULAR
from svcap.estimation.planes import MAP_CHANNELS, OFFSET, LinearMaps, LogMaps
from svcap.estimation.series.lights import Lights
from svcap.estimation.series.per_pixel import (
    GLOSS,
    RIGHT_SIDE,
    SLOPES,
    add_prior,
    eliminate,
    linearise,
    photo_variance,
    refine,
    slope_precision,
)
from svcap.estimation.series.reflectance import GlossOctave
from svcap.estimation.series.views import INDEPENDENT_PHOTOS, Views
from svcap.network.signals import MEAN_LEVEL
from svcap.rendering.brdf import MIN_ROUGHNESS
from svcap.rendering.filters import grey

USUAL_ROUGHNESS, USUAL_ALBEDO = 0.55, 0.16  # where the solver starts
SIGMAS, MAX_STEPS = (0.75, 0.2), (0.5, 0.1)  # of the offsets to log specular and roughness
ROUGHEST = 0.7  # a broader lobe is the same under all lamps, and would only stand in for stray light
STEPS = 4
INDEPENDENT_PIXELS = 80  # the effective number, since the model's errors are correlated
SPECULAR_SIGMA_FACTOR = 3  # the real error of log specular over the fit's posterior deviation, which ignores shadows
ROUGHNESS_ERROR, FAINTNESS_ERROR = 0.03, 0.003  # added errors, chosen so that the margin covers most test materials
MAX_MARGIN = 0.15  # the margin of roughness above which a flash photo is advised


def flat_start(views: Views, lights: Lights, metal: bool) -> LogMaps:
    """A flat sample of usual gloss, in the colours of the photos' mean."""
    observed, grid = views.observe(views.joint_octave, lights), views.grids[views.joint_octave]
    flat = LinearMaps(torch.zeros(1, sum(MAP_CHANNELS), *grid.shape, device=views.device))
    flat.roughness.fill_(USUAL_ROUGHNESS)
    main = (flat.specular if metal else flat.diffuse).fill_(1)
    unit = lights.at(grid.points(views.device)).shade(flat.maps()).radiance
    main.copy_((observed.pixels * observed.weight).sum(0) / ((unit * observed.weight).sum(0) + 1e-6))
    if not metal:
        flat.specular.fill_(MEAN_LEVEL * DIELECTRIC_SPECULAR / USUAL_ALBEDO)
    return flat.to_log()


class OverallGloss(NamedTuple):
    log_maps: LogMaps
    specular_sigma: float  # of the mean log specular
    roughness_margin: float  # about two standard deviations of the mean roughness


def fit_overall_gloss(small: GlossOctave) -> OverallGloss:
    """Gauss-Newton steps on one offset to all pixels' gloss, with each pixel's diffuse and slopes eliminated."""
    problem, log_maps, held = small.problem, small.log_maps, small.sigmas._replace(gloss=None)
    sigmas, max_steps = log_maps.tensor.new_tensor((SIGMAS, MAX_STEPS))
    variance, precision = photo_variance(problem, held), slope_precision(problem.prior, held)
    offset = torch.zeros_like(sigmas)
    evidence = INDEPENDENT_PIXELS * min(INDEPENDENT_PHOTOS / len(problem.observed.pixels), 1)
    for _ in range(STEPS):
        system = linearise(problem, log_maps, held._replace(gloss=SIGMAS), variance).system
        add_prior(system, precision, (problem.prior.slope - log_maps.slope)[0])
        rows = eliminate(system, SLOPES.stop)[GLOSS].mean((2, 3)) * evidence
        covariance = (rows[:, GLOSS] + (sigmas**-2).diag()).inverse()
        step = covariance @ (rows[:, RIGHT_SIDE] - offset / sigmas**2)
        step = step / (step.abs() / max_steps).max().clamp(min=1)
        offset += step
        log_maps.log_specular.add_(step[0])
        log_maps.roughness.add_(step[1]).clamp_(2 * MIN_ROUGHNESS, ROUGHEST)
        log_maps = refine(problem, held, 1, log_maps)
    of_specular, of_roughness = covariance.diagonal().sqrt().tolist()
    # The fit's own deviation leaves out shadows and the lobe's shape, which count for more under faint highlights.
    shading = problem.incidence.shade(log_maps.maps())
    highlights = float((grey(shading.highlight) / (grey(shading.radiance) + OFFSET)).std(0).mean())
    sigma = math.hypot(of_roughness, ROUGHNESS_ERROR, FAINTNESS_ERROR / (highlights + 1e-6))
    return OverallGloss(log_maps, SPECULAR_SIGMA_FACTOR * of_specular, min(2 * sigma, 0.4))


def gloss_note(mean_roughness: float, margin: float, metal: bool) -> str:
    roughness = f"roughness {mean_roughness:.2f}"
    if metal:
        return f"a metal of {roughness}, whose gloss and relief a lamp shows poorly: add a photo with the flash"
    advice = ", which hardly show it: add a photo with the flash" if margin > MAX_MARGIN else ""
    return f"{roughness} ± {margin:.2f} by the lamps{advice}"

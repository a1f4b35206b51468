"""The last steps for any series: gloss, the verdict on metal, exposure, and the single photo's finish."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.finish.constraints import dielectric
from svcap.estimation.finish.contrast import contrast_correction
from svcap.estimation.finish.exposure import Exposure, Gloss, estimate_exposure, flash_gloss
from svcap.estimation.finish.quantise import QuantisedMaps
from svcap.estimation.finish.steps import Finish
from svcap.estimation.metal import MIN_FOIL_AREA
from svcap.estimation.planes import LinearMaps, LogMaps, offset_log
from svcap.estimation.pyramid import GridImage, resample
from svcap.estimation.series.calibration import with_drift
from svcap.estimation.series.gloss import appearance, fit_gloss
from svcap.estimation.series.per_pixel import Problem, Sigmas, refine
from svcap.estimation.series.solver import Solver
from svcap.images.curves import ramp
from svcap.material.derived import METAL_RANGE
from svcap.progress import Progress
from svcap.rendering.brdf import MIN_ROUGHNESS
from svcap.rendering.filters import blur, grey, resize

# Budgets of pixels, summed over the photos, for the octave where gloss is fitted. The first chooses the octave, with at
# least 8 photos assumed. Above the second, even octave 1 is too large and the coarsest is used.
GLOSS_PIXELS, MAX_GLOSS_PIXELS = 560_000, 2_500_000
FOIL_CONTRAST = (3, 6)  # specular over its lower quartile, between which a pixel stops counting as the non-metal
FOIL_WIDTH = 1.5  # pixels: a blur that keeps patches of foil and removes glints


class GlossOctave(NamedTuple):
    """The problem and the maps on the octave where gloss is fitted."""

    octave: int
    problem: Problem
    sigmas: Sigmas
    steps: int
    log_maps: LogMaps  # with its diffuse and slopes refined once

    @classmethod
    def of(cls, solver: Solver, log_maps: LogMaps, progress: Progress) -> "GlossOctave":
        """Solve up to that octave, from maps on `views.joint_octave`."""
        views = solver.views
        octave = max(views.pyramids[0].octave_within(GLOSS_PIXELS // max(len(views.captures), 8)), views.joint_octave)
        if views.grids[octave].pixel_count * len(views.captures) > MAX_GLOSS_PIXELS:
            octave = views.joint_octave
        below = solver.solve_octaves(log_maps, range(views.joint_octave, octave), progress)
        progress("solving for gloss", 0)
        problem, (sigmas, steps) = solver.upsampled(octave, below, views.grids[octave]), solver.settings(octave, below)
        return cls(octave, problem, sigmas, steps, refine(problem, sigmas._replace(gloss=None), 1))


class Solved(NamedTuple):
    maps: dict[str, np.ndarray]  # the integers of the material's files
    solver: Solver
    exposure: Exposure


def solve_reflectance(
    solver: Solver,
    small: GlossOctave,
    metal: bool | None,
    likely_metal: Tensor | None,
    sigma: float,
    progress: Progress,
) -> Solved:
    """Fit the gloss, decide on metal and exposure, then solve and finish the remaining octaves.

    `metal` is what the user knows, and `likely_metal` is each pixel's share of it by the networks, if they ran. `sigma`
    is the standard deviation of the mean log specular, which is used if no photo has the flash.
    """
    views, octave = solver.views, small.octave
    grid, joint_grid = views.grids[octave], views.grids[views.joint_octave]
    # Under flashes the drift has absorbed whatever the smooth gloss missed, such as the glow of foil, so it is left out
    # of this fit.
    lights = solver.lights if solver.lights.lamps is not None else solver.lights._replace(drift=None)
    problem = solver._replace(lights=lights).problem(octave, small.log_maps)
    gloss = fit_gloss(problem, small.log_maps, features := appearance(problem, small.log_maps), views.surrounded)
    log_maps = LogMaps(small.log_maps.tensor + gloss(features))
    log_maps.roughness.clamp_(2 * MIN_ROUGHNESS, 1)

    likely = float(bool(metal)) if likely_metal is None else resample(likely_metal, joint_grid, grid)
    share = _metal_share(log_maps.linear(), likely) if metal is None else likely
    exposure = _exposure(solver, problem, log_maps, share, sigma)
    mask = _metal_mask(log_maps.linear(), exposure, likely) if metal is None else float(metal)
    keep_tint = metal is None and lights.flash_count > 1  # pearlescent and metallic inks have a tinted specular
    if not metal:  # diffuse is refined next, and takes the light that a non-metal's specular may not have
        allowed = dielectric(log_maps.linear().specular / exposure.scale, keep_tint) * exposure.scale
        log_maps.log_specular.lerp_(offset_log(allowed), 1 - mask)

    if lights.drift is None:
        lights = with_drift(views, lights, LogMaps(resize(log_maps.tensor, joint_grid.shape)))
    solver = solver._replace(lights=lights, gloss=gloss)
    start = LogMaps.of(log_maps.log_diffuse, log_maps.log_specular, log_maps.roughness, small.problem.prior.slope)
    log_maps = refine(solver.problem(octave, start), small.sigmas, small.steps)

    corrections = []
    if (tone := lights.flash.tone) is not None:
        light = problem.incidence.shade(log_maps.maps()).radiance * lights.flash.brightness[..., None, None]
        corrections.append(contrast_correction(log_maps.log_diffuse, light, tone))
    finish = Finish(exposure, GridImage(mask, grid) if isinstance(mask, Tensor) else mask, corrections, keep_tint)
    last, store = len(views.grids) - 1, QuantisedMaps(views.whole, views.device)
    if octave == last:
        store.put(finish(log_maps, grid), grid)
    else:
        below = solver.solve_octaves(log_maps, range(octave + 1, last), progress)
        for maps, tile in solver.tiles(last, below, progress):
            store.put(finish(maps, tile), tile)
    return Solved(store.arrays(), solver, exposure)


def _metal_share(maps: LinearMaps, likely: Tensor | float) -> Tensor:
    """Each pixel's share of metal before the exposure is known: `likely`, or 1 where it far outshines the rest."""
    specular = grey(maps.specular)
    contrast = ramp(specular / (specular.quantile(0.25) + 1e-6), *FOIL_CONTRAST)
    return (contrast * (specular > grey(maps.diffuse))).clamp(min=likely)


def _metal_mask(maps: LinearMaps, exposure: Exposure, likely: Tensor | float) -> Tensor | float:
    """Where specular may be a metal's: in and beside patches that outshine any non-metal. 0 if there are none."""
    specular = grey(maps.specular)
    metallic = ramp(specular / exposure.scale, *METAL_RANGE) * (specular > grey(maps.diffuse))
    patches = blur(metallic, FOIL_WIDTH) > 0.75
    if patches.float().mean() < MIN_FOIL_AREA:
        return 0.0
    return F.max_pool2d(metallic.clamp(min=likely), 3, 1, 1)


def _exposure(solver: Solver, problem: Problem, log_maps: LogMaps, metal: Tensor | float, sigma: float) -> Exposure:
    views, lights, maps = solver.views, solver.lights, log_maps.linear()
    measured = views.captures[0].exposure
    level = float(torch.stack([pyramid.photo(0).pixels.mean() for pyramid in views.pyramids]).median())
    if lights.flash_count:
        shading = problem.incidence.shade(log_maps.uniform())
        lit = {name: getattr(shading, name)[: lights.flash_count] for name in ("irradiance", "highlight", "radiance")}
        gloss = flash_gloss(maps.roughness, shading._replace(**lit))
    else:
        gloss = Gloss(sigma)
    measured = measured and measured / float(lights.flash.brightness[0].mean())
    return estimate_exposure(maps, metal, level, gloss, measured)

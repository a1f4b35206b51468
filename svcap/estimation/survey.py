"""What is found on the whole scene, and so does not depend on the crop."""

from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.finish.hue import Hues, hues_nearby
from svcap.estimation.finish.imprint import flash_imprint
from svcap.estimation.finish.look import Look, find_look
from svcap.estimation.finish.reflectance import fitted_exposure, holds_metal, least_exposure, repaint, settle_exposure
from svcap.estimation.fitting.mixture import fit_mixtures
from svcap.estimation.fitting.uniform import NO_METAL, SOME_METAL, UNKNOWN, Fit, fit_uniform
from svcap.estimation.octaves import Estimate, lifted, onto_pyramid, structured
from svcap.estimation.planes import Coded, Observed
from svcap.estimation.pyramid import Pyramid
from svcap.estimation.scene import Scene
from svcap.estimation.stages.coarse import coarse_inputs, correct_fit
from svcap.estimation.stages.readings import remainder, summary
from svcap.network.architecture import Finish
from svcap.network.models import Backend
from svcap.progress import Progress
from svcap.rendering.filters import halve, ramp
from svcap.rendering.grid import Grid

SURE = 4  # how sharply the odds of metal decide


class Survey(NamedTuple):
    fit: Fit
    exposure: float  # the working level over reflectance
    metal: tuple[Tensor, Grid] | None  # in [0, 1]; None if neither the model nor the user tells
    imprint: tuple[Coded, Grid] | None
    look: Look
    hues: Hues | None


class _TwoStreams:
    """Steps 2 and 3, for `photo` on `overview`. What does not depend on the verdict on metal is computed once."""

    def __init__(self, model: Backend, pyramid: Pyramid, photo: Observed, overview: Grid, fit: Fit) -> None:
        self.model, self.pyramid, self.grid = model, pyramid, overview.scaled(0.25)
        self.inputs, self.seen = coarse_inputs(photo, overview, fit), photo.map(halve).map(halve)
        self.mixtures = model.architecture.structure and fit_mixtures(pyramid.photo(0), pyramid.grids[0], fit)

    def __call__(self, fit: Fit, known: float) -> tuple[Estimate, Tensor, Tensor | None]:
        """Maps on octave 1, log exposure, and the log odds of metal. `known` is as in `Expectation.metal`."""
        fit = fit._replace(metal_given=torch.full_like(fit.metal_given, known))
        coarse = correct_fit(self.model, self.inputs | summary(fit), fit)
        current = onto_pyramid(coarse, self.grid, self.seen, self.pyramid, fit.flash)
        current = lifted(self.model, current, self.pyramid, 1, fit.flash)
        if not self.mixtures:
            return current, coarse.log_exposure, None
        current, found = structured(self.model, current, self.pyramid, fit, self.mixtures)
        return current, coarse.log_exposure + found.log_exposure, found.metal

    def decided(self, fit: Fit, told: bool | None) -> tuple[Estimate, Tensor, Tensor | None]:
        """Maps on octave 1, log exposure, and each pixel's share of metal.

        Unsure networks answer halfway between a metal and a non-metal. So a first pass only gives a verdict, which a
        second is told.
        """
        if told or not self.mixtures:
            current, log_exposure, _ = self(fit, float(fit.metal_given))
            return current, log_exposure, None if told is None else torch.full_like(current.maps.roughness, told)
        first, _, suspected = self(fit, UNKNOWN)
        assert suspected is not None
        shading, least = fit.shading(first.grid.points(suspected.device)), self.model.architecture.finish.metal_log_odds
        paint = remainder(fit.flash.levelled(self.pyramid.photo(1).pixels), shading)
        if told is None and holds_metal(fit, suspected, paint, least):
            current, log_exposure, odds = self(fit, SOME_METAL)
            assert odds is not None
            return current, log_exposure, (odds * SURE).sigmoid()
        current, log_exposure, _ = self(fit, NO_METAL)
        if suspected.median() < 0:  # or there is no ground for a patch to stand out from
            repaint(current.maps, paint, ramp(suspected, 0, least))
        return current, log_exposure, torch.zeros_like(suspected)


def _steadied(exposure: float, maps: Coded, metal: Tensor | None, fit: Fit, finish: Finish) -> float:
    if metal is not None and not metal.any():
        exposure = exposure ** (1 - finish.fit_share) * fitted_exposure(maps, fit) ** finish.fit_share
    return settle_exposure(maps, metal, exposure, finish.usual_shares)


def survey_scene(
    model: Backend, scene: Scene, last: int, told: bool | None, progress: Progress
) -> tuple[Estimate, Survey]:
    """Steps 1 to 3, and the scene's maps on the octave `last`. `told` is whether the user says that it is metal."""
    architecture, finish, pyramid = model.architecture, model.architecture.finish, scene.around
    small = pyramid.whole.scaled(architecture.size / max(pyramid.whole.shape))
    # Instance norm needs more than one pixel at an eighth of this size; only a sliver of a photo is stretched for it.
    overview = small.resized(*(4 * max(side, 4) for side in small.shape))
    photo = pyramid.resampled(overview)
    progress("highlight fit", 0.05)
    fit = fit_uniform(photo, overview, scene.expectation(told), architecture.fit)

    progress("two-stream networks", 0.08)
    current, log_exposure, metal = _TwoStreams(model, pyramid, photo, overview, fit).decided(fit, told)

    maps, grid = current.maps, current.grid
    if scene.capture.exposure:
        exposure, look = scene.capture.exposure / float(fit.flash.brightness), Look()
    else:
        look = find_look(maps, grid, fit, finish.kept_contrast)
        exposure = _steadied(float(log_exposure.exp()), maps, metal, fit, finish)
        exposure = max(exposure, least_exposure(look.applied(maps)))
    white = None if scene.capture.raw else finish.near_white
    hues = hues_nearby(maps, pyramid.photo(1), grid, fit, white) if white else None
    for octave in range(2, last + 1):
        current = lifted(model, current, pyramid, octave, fit.flash)
    imprint = None if finish.imprint is None else flash_imprint(current.maps, current.grid, fit.flash, finish.imprint)
    return current, Survey(fit, exposure, None if metal is None else (metal, grid), imprint, look, hues)

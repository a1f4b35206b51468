"""The fit and the large networks. They see the whole scene, so what they find does not depend on the crop."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.fitting.mixture import fit_mixtures
from svcap.estimation.fitting.uniform import BARE_METAL, NO_METAL, SOME_METAL, UNKNOWN, Fit, fit_uniform
from svcap.estimation.flash import Flash
from svcap.estimation.metal import Verdict, decide, metal_mask, repaint
from svcap.estimation.planes import Coded, Observed
from svcap.estimation.pyramid import Field, Pyramid, resample
from svcap.estimation.scene import Scene
from svcap.estimation.stages.coarse import Coarse, coarse_inputs, correct_fit
from svcap.estimation.stages.readings import remainder, summary
from svcap.estimation.stages.strength import texture
from svcap.estimation.stages.structure import find_structure
from svcap.estimation.tiled import Estimate, upsample
from svcap.network.models import Backend
from svcap.network.signals import TEXTURE_SHARE
from svcap.progress import Progress
from svcap.rendering.filters import double, grey, halve
from svcap.rendering.grid import Grid


class Prediction(NamedTuple):
    flash: Flash
    estimate: Estimate  # of the scene
    metal: Field | float  # each pixel's share of metal, or the one share of all pixels
    could_be_metal: bool  # whether bare metal would explain the photo as well as the non-metal that was chosen


class _Networks:
    """The two-stream networks on one fit. Inputs that do not depend on the verdict on metal are computed once."""

    def __init__(self, model: Backend, photo: Observed, grid: Grid, fit: Fit) -> None:
        self.model, self.fit, self._grid = model, fit, grid.scaled(0.25)
        self._inputs, self._photo = coarse_inputs(photo, grid, fit), photo.map(halve).map(halve)
        self._mixtures = cache(lambda pyramid: fit_mixtures(pyramid.photo(0), pyramid.grids[0], fit))

    def __call__(self, pyramid: Pyramid, metal_given: float) -> tuple[Estimate, Tensor | None]:
        """Maps on octave 1, and the log odds of metal if the model has them. See `Expectation.metal`."""
        model, fit = self.model, self.fit._replace(metal_given=torch.full_like(self.fit.metal_given, metal_given))
        coarse = correct_fit(model, self._inputs | summary(fit), fit)
        estimate = upsample(model, self._on_octave_0(coarse, pyramid, fit.flash), pyramid, 1, fit.flash)
        if not model.architecture.structure:
            return estimate, None
        photo = pyramid.photo(2) if len(pyramid.grids) > 2 else pyramid.photo(1).map(double)
        assert estimate.context is not None
        points = estimate.grid.points(model.device)
        found = find_structure(model, estimate.maps, estimate.context, photo, fit, self._mixtures(pyramid), points)
        missing = torch.stack([band.missing_detail() for band in found.bands]).sum(0)
        return Estimate(found.maps, missing, found.context, estimate.grid), found.metal

    def _on_octave_0(self, coarse: Coarse, pyramid: Pyramid, flash: Flash) -> Estimate:
        """The coarse maps on the pyramid's grid, with the texture that resampling blurs restored from the photo."""
        grid, images = pyramid.grids[0], (coarse.maps.tensor, coarse.context, flash.log_pixels(self._photo))
        planes, context, blurred = (resample(image, self._grid, grid) for image in images)
        maps, lost = Coded(planes), TEXTURE_SHARE * (flash.log_pixels(pyramid.photo(0)) - blurred)
        maps.log_diffuse.add_(lost)
        maps.log_specular.add_(grey(lost))
        return Estimate(maps, torch.zeros_like(texture(maps)), context, grid)

    def as_paint(self, pyramid: Pyramid) -> Tensor:
        """The log diffuse that explains each pixel of octave 1, if all have the fit's gloss."""
        shading = self.fit.shading(pyramid.grids[1].points(pyramid.device))
        return remainder(self.fit.flash.levelled(pyramid.photo(1).pixels), shading)


def _fitted(model: Backend, scene: Scene, metal: bool | None) -> _Networks:
    architecture, overview = model.architecture, scene.overview
    small = overview.whole.scaled(architecture.size / max(overview.whole.shape))
    # Instance norm needs more than one pixel at an eighth of this size; only a sliver of a photo is stretched for it.
    grid = small.resized(*(4 * max(side, 4) for side in small.shape))
    photo = overview.resampled(grid)
    return _Networks(model, photo, grid, fit_uniform(photo, grid, scene.expectation(metal), architecture.fit))


def _judged(networks: _Networks, overview: Pyramid, metal: bool | None) -> tuple[Estimate, Verdict]:
    estimate, log_odds = networks(overview, BARE_METAL if metal else UNKNOWN)
    if metal or log_odds is None:
        return estimate, Verdict(holds_metal=bool(metal))
    return estimate, decide(estimate.maps, Field(log_odds, estimate.grid), networks.as_paint(overview), metal is None)


def first_pass(model: Backend, scene: Scene, metal: bool | None) -> tuple[Flash, Estimate, Verdict]:
    """Only the pass of `predict` that gives the verdict, with its flash and its rough maps."""
    networks = _fitted(model, scene, metal)
    return networks.fit.flash, *_judged(networks, scene.overview, metal)


def predict(
    model: Backend, scene: Scene, last: int, metal: bool | None, progress: Progress, verdict: Verdict | None = None
) -> Prediction:
    """The scene's maps on its octave `last`. `metal` is what the user knows, and `verdict` what other photos showed.

    Unsure networks answer halfway between a metal and a non-metal. So a first pass only gives a verdict, which a
    second is told. The first sees the scene's overview, which is the same at any output size.
    """
    progress("highlight fit", 0.05)
    networks, pyramid = _fitted(model, scene, metal if verdict is None or verdict.holds_metal else False), scene.around
    progress("two-stream networks", 0.08)
    if verdict is None:
        judge = model.architecture.structure and not metal
        verdict = _judged(networks, scene.overview, metal)[1] if judge else Verdict(holds_metal=bool(metal))
        if metal is None and not verdict.holds_metal and networks.fit.metal_odds > 0:
            networks = _fitted(model, scene, False)

    given = BARE_METAL if metal else SOME_METAL if verdict.holds_metal else NO_METAL
    estimate, log_odds = networks(pyramid, given)
    mask = Field(metal_mask(log_odds), estimate.grid) if log_odds is not None and given == SOME_METAL else None
    if verdict.paint:
        repaint(estimate.maps, networks.as_paint(pyramid), verdict.paint.at(estimate.grid))
    for octave in range(2, last + 1):
        estimate = upsample(model, estimate, pyramid, octave, networks.fit.flash)
    return Prediction(networks.fit.flash, estimate, mask or float(bool(metal)), verdict.could_be_metal)

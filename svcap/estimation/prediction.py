"""The fit and the two-stream networks. They see the whole scene, so what they find does not depend on the crop."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from svcap.estimation.fitting.mixture import fit_mixtures
from svcap.estimation.fitting.uniform import BARE_METAL, NO_METAL, SOME_METAL, UNKNOWN, Fit, solve_uniform
from svcap.estimation.flash import Flash
from svcap.estimation.metal import Verdict, decide, metal_mask, repaint
from svcap.estimation.planes import LogMaps, PhotoPlanes
from svcap.estimation.pyramid import GridImage, Pyramid
from svcap.estimation.scene import Scene
from svcap.estimation.stages.coarse import Coarse, coarse_inputs
from svcap.estimation.stages.inputs import fit_inputs, remainder
from svcap.estimation.stages.sequence import Region, Stages, run_stages
from svcap.estimation.stages.strength import texture
from svcap.estimation.tiled import Estimate, octaves_above_coarse, upsample
from svcap.network.models import Backend
from svcap.network.signals import TEXTURE_SHARE
from svcap.progress import Progress
from svcap.rendering.filters import double, grey
from svcap.rendering.grid import Grid


class Prediction(NamedTuple):
    flash: Flash
    estimate: Estimate  # of the scene
    metal: GridImage | float  # each pixel's share of metal, or the one share of all pixels
    could_be_metal: bool  # whether bare metal would explain the photo as well as the non-metal that was chosen


class _Networks:
    """The two-stream networks on one fit. Inputs that do not depend on the verdict on metal are computed once.

    `metal_given` is what a pass is told about metal; see `FitPriors.metal`.
    """

    def __init__(self, model: Backend, photo: PhotoPlanes, grid: Grid, fit: Fit) -> None:
        self.model, self.fit, self._grid = model, fit, grid.scaled(0.25)
        self._inputs = coarse_inputs(photo, grid, fit)
        self._regions: dict[Pyramid, Region] = {}

    def _region_of(self, pyramid: Pyramid) -> Region:
        model, (coarsest, grid, *finer) = self.model, pyramid.grids
        fine_photo = pyramid.photo(2) if finer else pyramid.photo(1).map(double)
        mixtures = fit_mixtures(pyramid.photo(0), coarsest, self.fit) if model.architecture.structure else None
        octave = octaves_above_coarse(model, coarsest)
        return Region(octave, pyramid.photo(1), grid.points(model.device), fine_photo, mixtures)

    def _stages(self, pyramid: Pyramid, metal_given: float) -> Stages:
        fit = self.fit._replace(metal_given=torch.full_like(self.fit.metal_given, metal_given))
        if pyramid not in self._regions:
            self._regions[pyramid] = self._region_of(pyramid)
        resample = partial(self._on_octave_0, pyramid)
        return run_stages(self.model, self._inputs | fit_inputs(fit), fit, self._regions[pyramid], resample)

    def __call__(self, pyramid: Pyramid, metal_given: float) -> tuple[Estimate, Tensor | None]:
        """Maps on octave 1, and the log odds of metal if the model predicts them."""
        _, maps, context, band, structure = self._stages(pyramid, metal_given)
        if structure is None:
            missing = band.missing_detail() if band else torch.zeros_like(texture(maps))
            return Estimate(maps, missing, context, pyramid.grids[1]), None
        found = structure.run(self.model)
        missing = torch.stack([band.missing_detail() for band in found.bands]).sum(0)
        return Estimate(found.maps, missing, found.context, pyramid.grids[1]), found.metal

    def verdict(self, pyramid: Pyramid, may_be_metal: bool) -> Verdict:
        """Decide on metal, from a pass that is told nothing about it and runs only the specular decoder."""
        structure = self._stages(pyramid, UNKNOWN).structure
        assert structure is not None
        log_specular, log_odds = structure.metal(self.model)
        as_paint = partial(self.as_paint, pyramid)
        return decide(log_specular, GridImage(log_odds, pyramid.grids[1]), as_paint, may_be_metal)

    def _on_octave_0(self, pyramid: Pyramid, coarse: Coarse) -> tuple[LogMaps, Tensor]:
        """The coarse maps and context on the pyramid's grid. The photo restores the texture that resampling blurs."""
        grid, images = pyramid.grids[0], (coarse.maps.tensor, coarse.context, self._inputs["photo"])
        resampled = GridImage(torch.cat(images, 1), self._grid).at(grid)
        planes, context, blurred = resampled.split([image.shape[1] for image in images], 1)
        maps, lost = LogMaps(planes), self.fit.flash.log_pixels(pyramid.photo(0)) - blurred
        maps.log_diffuse.add_(lost, alpha=TEXTURE_SHARE)
        maps.log_specular.add_(grey(lost), alpha=TEXTURE_SHARE)
        return maps, context

    def as_paint(self, pyramid: Pyramid) -> Tensor:
        """The log diffuse that explains each pixel of octave 1, if all have the fit's gloss."""
        shading = self.fit.shading(pyramid.grids[1].points(pyramid.device))
        return remainder(self.fit.flash.normalised(pyramid.photo(1).pixels), shading)


class _SceneFit:
    """The uniform fit to a scene, from which the networks start as a metal or as a non-metal.

    It is solved on the CPU whatever the model's device. Its tensors are tiny, and it stops when it has converged, so
    a GPU would spend the time launching kernels and waiting for the host.
    """

    def __init__(self, model: Backend, scene: Scene) -> None:
        architecture, overview = model.architecture, scene.overview
        small = overview.whole.scaled(architecture.size / max(overview.whole.shape))
        # Instance norm needs more than one pixel at an eighth of this size; only a very narrow photo is stretched.
        self._model, self._grid = model, small.resized(*(4 * max(side, 4) for side in small.shape))
        self._photo = overview.resampled(self._grid)
        self._solution = solve_uniform(self._photo.map(Tensor.cpu), self._grid, scene.fit_priors(), architecture.fit)

    def networks(self, metal: bool | None) -> _Networks:
        known = UNKNOWN if metal is None else BARE_METAL if metal else NO_METAL
        fit = self._solution.choose(torch.full((1, 1), known, device="cpu"))
        fit = tree_map_only(Tensor, lambda tensor: tensor.to(self._model.device), fit)
        return _Networks(self._model, self._photo, self._grid, fit)


def first_pass(model: Backend, scene: Scene, metal: bool | None) -> tuple[Flash, Estimate, Verdict]:
    """The flash, rough maps and the verdict on metal, from a single pass of the networks."""
    networks = _SceneFit(model, scene).networks(metal)
    estimate, log_odds = networks(scene.overview, BARE_METAL if metal else UNKNOWN)
    verdict = Verdict(holds_metal=bool(metal))
    if not metal and log_odds is not None:
        as_paint = partial(networks.as_paint, scene.overview)
        verdict = decide(estimate.maps.log_specular, GridImage(log_odds, estimate.grid), as_paint, metal is None)
    return networks.fit.flash, estimate, verdict


def predict(
    model: Backend, scene: Scene, last: int, metal: bool | None, progress: Progress, verdict: Verdict | None = None
) -> Prediction:
    """The scene's maps on its octave `last`. `metal` is what the user knows, and `verdict` what other photos showed.

    Unsure networks answer halfway between a metal and a non-metal. So a first pass only gives a verdict, which a
    second is told. The first sees the scene's overview, which is the same at any output size.
    """
    progress("highlight fit", 0.05)
    fitted, pyramid = _SceneFit(model, scene), scene.around
    networks = fitted.networks(metal if verdict is None or verdict.holds_metal else False)
    progress("two-stream networks", 0.08)
    if verdict is None:
        can_tell = model.architecture.structure and not metal
        verdict = networks.verdict(scene.overview, metal is None) if can_tell else Verdict(holds_metal=bool(metal))
        if metal is None and not verdict.holds_metal and networks.fit.metal_odds > 0:
            networks = fitted.networks(False)

    given = BARE_METAL if metal else SOME_METAL if verdict.holds_metal else NO_METAL
    estimate, log_odds = networks(pyramid, given)
    mask = GridImage(metal_mask(log_odds), estimate.grid) if log_odds is not None and given == SOME_METAL else None
    if verdict.paint:
        repaint(estimate.maps, networks.as_paint(pyramid), verdict.paint.at(estimate.grid))
    for octave in range(2, last + 1):
        estimate = upsample(model, estimate, pyramid, octave, networks.fit.flash)
    return Prediction(networks.fit.flash, estimate, mask or float(bool(metal)), verdict.could_be_metal)

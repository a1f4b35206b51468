"""From a `Capture` to a `Material`: the steps of docs/method.md, in order."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.finish.agree import agree, reach
from svcap.estimation.finish.imprint import flash_imprint
from svcap.estimation.finish.inpaint import fill_highlight
from svcap.estimation.finish.reflectance import constrain, settle_exposure
from svcap.estimation.finish.sharpen import MARGIN, Sharpener
from svcap.estimation.finish.store import Store
from svcap.estimation.fitting.uniform import Fit, fit_uniform
from svcap.estimation.octaves import Estimate, lifted, onto_pyramid, structured
from svcap.estimation.planes import Coded, Observed
from svcap.estimation.pyramid import Pyramid, resample, tiles
from svcap.estimation.scene import Scene
from svcap.estimation.stages.coarse import coarse_inputs, correct_fit
from svcap.estimation.stages.strength import add_texture
from svcap.material.colour import linear_to_srgb
from svcap.material.material import Material
from svcap.network.architecture import Finish
from svcap.network.models import Backend
from svcap.photo.capture import Capture
from svcap.progress import Progress, quiet, tracked
from svcap.rendering.filters import halve
from svcap.rendering.grid import Grid
from svcap.rendering.point import towards
from svcap.rendering.tensors import to_array, to_tensor

PAPER_MAX_PIXELS = 2048 * 2048  # its instance norm needs the whole image in memory at once
NETWORK_PIXELS = 2_400_000  # the most in an octave that a network lifts to; see `svcap.estimation.finish.sharpen`
SURE = 4  # how sharply the odds of metal decide


class Survey(NamedTuple):
    """What is found on the whole scene, and so does not depend on the crop."""

    fit: Fit
    exposure: float  # the working level over reflectance
    metal: tuple[Tensor, Grid] | None  # in [0, 1]; None if neither the model nor the user tells
    imprint: tuple[Coded, Grid] | None


@torch.no_grad()
def estimate(capture: Capture, model: Backend, progress: Progress = quiet, metal: bool | None = None) -> Material:
    """Maps at the capture's resolution, computed on the model's device. `metal` is what the user knows."""
    if model.architecture.kind == "paper":
        progress("network", 0)
        return _unaided(capture, model, metal)
    progress("pyramid", 0)
    scene = Scene.of(capture, model.architecture.size, model.device)
    top = scene.sample.octave_within(NETWORK_PIXELS)
    maps, survey = run_networks(model, scene, top, metal, progress)
    material = Material(_at_full_size(maps, top, scene.sample, survey, progress), record=_record(scene, survey))
    progress("clipped highlight", 1)
    if (glare := model.architecture.finish.glare) is not None:
        fill_highlight(material, capture, survey.fit, scene.sample.whole, glare)
    return material


def run_networks(
    model: Backend, scene: Scene, top: int, metal: bool | None = None, progress: Progress = quiet
) -> tuple[Coded, Survey]:
    """The sample's maps on its octave `top`, at the working level."""
    last = min(scene.last_octave, top)
    current, survey = _survey(model, scene, last, metal, progress)
    progress("detail", 0.1)
    current = current.part(scene.sample.grids[last])
    for octave in range(last + 1, top + 1):
        current = lifted(model, current, scene.sample, octave, survey.fit.flash, last=octave == top)
    return _finished(current, scene.sample, top, survey, model.architecture.finish), survey


def _survey(model: Backend, scene: Scene, last: int, told: bool | None, progress: Progress) -> tuple[Estimate, Survey]:
    """Steps 1 to 3, and the scene's maps on the octave `last`."""
    architecture, pyramid = model.architecture, scene.around
    small = pyramid.whole.scaled(architecture.size / max(pyramid.whole.shape))
    # Instance norm needs more than one pixel at an eighth of this size; only a sliver of a photo is stretched for it.
    overview = small.resized(*(4 * max(side, 4) for side in small.shape))
    photo = pyramid.resampled(overview)
    progress("highlight fit", 0.05)
    fit = fit_uniform(photo, overview, scene.expectation(told), architecture.fit)

    progress("two-stream networks", 0.08)
    current, log_exposure, odds = _two_streams(model, pyramid, photo, overview, fit)
    if (
        told is None
        and odds is not None
        and fit.metal_odds <= 0
        and odds.quantile(0.9) < architecture.finish.metal_log_odds
    ):
        # In doubt, the networks answer halfway between a metal and a non-metal, so they are told the verdict.
        told, fit = False, fit._replace(metal_given=torch.full_like(fit.metal_given, -1))
        current, log_exposure, odds = _two_streams(model, pyramid, photo, overview, fit)
    metal = None if odds is None else (odds * SURE).sigmoid()
    if told is not None:
        metal = torch.full_like(current.maps.roughness, told)

    measured, grid = scene.capture.exposure, current.grid
    exposure = (
        measured / float(fit.flash.brightness)
        if measured
        else settle_exposure(current.maps, metal, float(log_exposure.exp()), architecture.finish.usual_shares)
    )
    for octave in range(2, last + 1):
        current = lifted(model, current, pyramid, octave, fit.flash)
    boldest = architecture.finish.imprint
    imprint = None if boldest is None else flash_imprint(current.maps, current.grid, fit.flash, boldest)
    return current, Survey(fit, exposure, None if metal is None else (metal, grid), imprint)


def _two_streams(
    model: Backend, pyramid: Pyramid, photo: Observed, overview: Grid, fit: Fit
) -> tuple[Estimate, Tensor, Tensor | None]:
    """Steps 2 and 3, for `photo` on `overview`: maps on octave 1, log exposure, and the log odds of metal."""
    coarse = correct_fit(model, coarse_inputs(photo, overview, fit), fit)
    current = onto_pyramid(coarse, overview.scaled(0.25), photo.map(halve).map(halve), pyramid, fit.flash)
    current = lifted(model, current, pyramid, 1, fit.flash)
    if not model.architecture.structure:
        return current, coarse.log_exposure, None
    current, found = structured(model, current, pyramid, fit)
    return current, coarse.log_exposure + found.log_exposure, found.metal


def _finished(current: Estimate, pyramid: Pyramid, octave: int, survey: Survey, finish: Finish) -> Coded:
    """Step 5, on the last octave that a network lifted."""
    grid, planes = pyramid.grids[octave], torch.empty_like(current.maps.tensor)
    for tile, padded in tiles(grid, pyramid.device, reach(grid, finish)):
        part = current.part(padded)
        maps = part.maps.map(torch.clone)
        add_texture(maps, part.shortfall)
        maps.slope.mul_(finish.relief_gain)
        agree(maps, pyramid.photo(octave, padded), survey.fit.flash, padded, finish)
        maps = Coded(maps.tensor[..., *padded.window(tile)])
        if survey.imprint:
            maps.tensor.sub_(resample(survey.imprint[0].tensor, survey.imprint[1], tile))
        if survey.metal:
            to_flash, _ = towards(survey.fit.flash.position, tile.points(pyramid.device))
            constrain(maps, resample(*survey.metal, tile), survey.exposure, bool(survey.fit.metal_given > 0), to_flash)
        planes[..., *grid.window(tile)] = maps.tensor
    return Coded(planes)


def _at_full_size(maps: Coded, top: int, pyramid: Pyramid, survey: Survey, progress: Progress) -> dict[str, Any]:
    """From the octave `top` to the integers of the material's files."""
    store, factor = Store(pyramid.whole, survey.exposure, pyramid.device), 2 ** (len(pyramid.grids) - 1 - top)
    if factor == 1:
        store.put(maps, pyramid.grids[top])
        return store.arrays()
    sharpener = Sharpener(maps, pyramid.grids[top], pyramid.photo(top), survey.fit.flash)
    for tile, padded in tracked(tiles(pyramid.grids[-1], pyramid.device, MARGIN * factor), "full size", progress):
        store.put(Coded(sharpener(padded, pyramid.pixels(padded)).tensor[..., *padded.window(tile)]), tile)
    return store.arrays()


def _record(scene: Scene, survey: Survey) -> dict[str, Any]:
    flash, source = scene.on_the_sample(survey.fit.flash), "sheet" if scene.capture.exposure else "estimated"
    described = {
        name: getattr(flash, name)[0].squeeze().double().round(decimals=4).tolist()
        for name in ("position", "aim", "vignette", "spill")
    }
    exposure = {"gain": survey.exposure * float(flash.brightness), "source": source}
    return scene.capture.record | {"flash": described, "exposure": exposure}


def _unaided(capture: Capture, model: Backend, metal: bool | None) -> Material:
    """The paper's Section 6.3: the network alone, fully convolutionally."""
    if metal is not None:
        raise SvcapError("--metal needs a guided model; the paper's takes only the photo")
    if capture.pixels[..., 0].size > PAPER_MAX_PIXELS:
        raise SvcapError("the paper's network cannot work in tiles, and this is too large for it; use --size 2048")
    maps = model.run("paper", linear_to_srgb(to_tensor(capture.pixels).to(model.device))[None])
    material = Material.from_maps(*(to_array(image[0]) for image in maps.values()))
    record = {
        "flash": {"position": list(capture.camera), "vignette": 0.0},
        "exposure": {"gain": 1.0, "source": "assumed"},
    }
    return replace(material, record=capture.record | record)

"""From a `Capture` to a `Material`: the steps of docs/method.md, in order."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.finish.agree import REACH, agree
from svcap.estimation.finish.imprint import flash_imprint
from svcap.estimation.finish.inpaint import fill_highlight
from svcap.estimation.finish.sharpen import MARGIN, Sharpener
from svcap.estimation.finish.store import Store
from svcap.estimation.fitting.uniform import Expectation, Fit, fit_uniform
from svcap.estimation.flash import Flash
from svcap.estimation.planes import Coded, Observed
from svcap.estimation.pyramid import Pyramid, resample, tiles
from svcap.estimation.stages.coarse import Coarse, coarse_inputs, correct_fit
from svcap.estimation.stages.lift import lift, reach
from svcap.material.colour import linear_to_srgb
from svcap.material.material import Material
from svcap.network.models import Backend
from svcap.network.signals import TEXTURE_SHARE
from svcap.photo.capture import Capture
from svcap.progress import Progress, quiet, tracked
from svcap.rendering.filters import double, grey, halve
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array, to_tensor

PAPER_MAX_PIXELS = 2048 * 2048  # its instance norm needs the whole image in memory at once
NETWORK_PIXELS = 2_400_000  # the most in an octave that a network lifts to; see `svcap.estimation.finish.sharpen`
BRIGHTEST_ALBEDO = 0.92


class Estimate(NamedTuple):
    maps: Coded
    context: Tensor
    grid: Grid


@torch.no_grad()
def estimate(capture: Capture, model: Backend, progress: Progress = quiet) -> Material:
    """Maps at the capture's resolution, computed on the model's device."""
    if model.architecture.kind == "paper":
        progress("network", 0)
        material = _unaided(capture, model)
    else:
        material = _guided(capture, model, progress)
    return replace(material, record=capture.record | material.record)


def _unaided(capture: Capture, model: Backend) -> Material:
    """The paper's Section 6.3: the network alone, fully convolutionally."""
    if capture.pixels[..., 0].size > PAPER_MAX_PIXELS:
        raise SvcapError("the paper's network cannot work in tiles, and this is too large for it; use --size 2048")
    maps = model.run("paper", linear_to_srgb(to_tensor(capture.pixels).to(model.device))[None])
    material = Material.from_maps(*(to_array(image[0]) for image in maps.values()))
    record = {
        "flash": {"position": list(capture.camera), "vignette": 0.0},
        "exposure": {"gain": 1.0, "source": "assumed"},
    }
    return replace(material, record=record)


def run_networks(
    model: Backend, capture: Capture, pyramid: Pyramid, top: int, progress: Progress = quiet
) -> tuple[Coded, Grid, Fit, float, str]:
    """The four steps, up to the octave `top`; with the fit, and the exposure and its source as `_exposure` gives."""
    coarse = pyramid.whole.scaled(model.architecture.size / max(pyramid.whole.shape))
    # Instance norm needs more than one pixel at an eighth of this size; only a sliver of a photo is stretched for it.
    overview = coarse.resized(*(4 * max(side, 4) for side in coarse.shape))
    photo = pyramid.resampled(overview)
    new = photo.tensor.new_tensor
    progress("highlight fit", 0.05)
    expected = Expectation(
        new([capture.camera]), new([[0, 0]]), new([[capture.posed]]).bool(), new([[0]]), capture.vignette
    )
    fit = fit_uniform(photo, overview, expected, model.architecture.fit)
    progress("two-stream network", 0.08)
    first = correct_fit(model, coarse_inputs(photo, overview, fit), fit)
    exposure, source = _exposure(capture, fit, first.maps, float(first.log_exposure.exp()))

    progress("detail", 0.1)
    current = _onto_pyramid(first, overview.scaled(0.25), photo.map(halve).map(halve), pyramid, fit.flash)
    for octave in range(1, top):
        current = _lifted(model, current, pyramid, octave, fit.flash)
    imprint = flash_imprint(current.maps, current.grid, fit.flash, model.architecture.finish.imprint)
    current = _lifted(model, current, pyramid, top, fit.flash, imprint)
    return current.maps, current.grid, fit, exposure, source


def _guided(capture: Capture, model: Backend, progress: Progress) -> Material:
    progress("pyramid", 0)
    pyramid = Pyramid(capture, model.architecture.size, model.device)
    top = pyramid.octave_within(NETWORK_PIXELS)
    maps, grid, fit, exposure, source = run_networks(model, capture, pyramid, top, progress)
    store = Store(pyramid.whole, exposure, model.device)
    if top == len(pyramid.grids) - 1:
        store.put(maps, grid)
    else:
        sharpener, factor = Sharpener(maps, grid, pyramid.photo(top), fit.flash), 2 ** (len(pyramid.grids) - 1 - top)
        for tile, padded in tracked(tiles(pyramid.grids[-1], model.device, MARGIN * factor), "full size", progress):
            store.put(Coded(sharpener(padded, pyramid.pixels(padded)).tensor[..., *padded.window(tile)]), tile)
    progress("clipped highlight", 1)
    material = Material(store.arrays(), record=_record(fit, exposure, source))
    if (glare := model.architecture.finish.glare) is not None:
        fill_highlight(material, capture.clipped, fit, pyramid.whole, glare)
    return material


def _exposure(capture: Capture, fit: Fit, first: Coded, guess: float) -> tuple[float, str]:
    """The working level over reflectance, and where it came from."""
    if capture.exposure:
        return capture.exposure / float(fit.flash.brightness), "sheet"
    maps = first.maps()
    brightest = max(
        float(albedo.amax(1).quantile(share)) for albedo, share in ((maps.diffuse, 0.995), (maps.specular, 0.9))
    )
    return max(guess, brightest / BRIGHTEST_ALBEDO), "estimated"


def _onto_pyramid(first: Coarse, own: Grid, seen: Observed, pyramid: Pyramid, flash: Flash) -> Estimate:
    """Move the maps to the pyramid's coarsest grid, restoring from the photo the texture that resampling blurs."""
    grid = pyramid.grids[0]
    planes, context, blurred = (
        resample(i, own, grid) for i in (first.maps.tensor, first.context, flash.log_pixels(seen))
    )
    maps, lost = Coded(planes), TEXTURE_SHARE * (flash.log_pixels(pyramid.photo(0)) - blurred)
    maps.log_diffuse.add_(lost)
    maps.log_specular.add_(grey(lost))
    return Estimate(maps, context, grid)


def _lifted(
    model: Backend,
    below: Estimate,
    pyramid: Pyramid,
    octave: int,
    flash: Flash,
    imprint: tuple[Coded, Grid] | None = None,
) -> Estimate:
    """Step 3 for one octave; given the flash's `imprint`, step 4 too. With a margin, tiles leave no trace."""
    grid, architecture = pyramid.grids[octave], model.architecture
    planes = below.context.new_empty(1, 9, *grid.shape)
    for tile, padded in tiles(grid, pyramid.device, 2 * reach(architecture) + REACH):
        photo, window = pyramid.photo(octave, padded), below.grid.window(padded)
        points = padded.scaled(0.5).points(model.device)
        level = math.log2(2 / below.grid.dx / architecture.size)
        maps, _ = lift(
            model, Coded(below.maps.tensor[..., *window]), below.context[..., *window], photo, flash, points, level
        )
        if imprint:
            maps.slope.mul_(architecture.finish.relief_gain)
            agree(maps, photo, flash, padded.points(model.device), architecture.finish.agreement)
        lifted = maps.tensor[..., *padded.window(tile)]
        planes[..., *grid.window(tile)] = lifted - resample(imprint[0].tensor, imprint[1], tile) if imprint else lifted
    return Estimate(Coded(planes), below.context if imprint else double(below.context), grid)


def _record(fit: Fit, exposure: float, source: str) -> dict[str, Any]:
    return {
        "flash": {
            "position": [round(v, 4) for v in fit.flash.position[0].tolist()],
            "vignette": round(float(fit.flash.vignette), 4),
        },
        "exposure": {"gain": exposure * float(fit.flash.brightness), "source": source},
    }

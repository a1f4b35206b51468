"""From a `Capture` to a `Material`: the steps of docs/method.md, in order."""

from dataclasses import replace
from typing import Any

import torch

from svcap.errors import SvcapError
from svcap.estimation.finish.overview import Overview
from svcap.estimation.finish.quantise import QuantisedMaps
from svcap.estimation.finish.steps import Finish, plan_finish
from svcap.estimation.flash import for_json, shade
from svcap.estimation.metal import Verdict
from svcap.estimation.prediction import Prediction, predict
from svcap.estimation.pyramid import tiles
from svcap.estimation.scene import Scene
from svcap.estimation.tiled import MapPyramid
from svcap.images.colour import linear_to_srgb
from svcap.material.material import Material
from svcap.network.models import Backend
from svcap.photo.capture import Capture
from svcap.progress import Progress, quiet
from svcap.rendering.filters import grey
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array, to_tensor
from svcap.rendering.workers import map_batches

PAPER_MAX_PIXELS = 2048 * 2048  # its instance norm needs the whole image in memory at once


@torch.no_grad()
def estimate(capture: Capture, model: Backend, progress: Progress = quiet, metal: bool | None = None) -> Material:
    """Maps at the capture's resolution, computed on the model's device. `metal` is what the user knows."""
    if model.architecture.kind == "paper":
        progress("network", 0)
        return _run_paper_model(capture, model, metal)
    progress("pyramid", 0)
    scene = Scene.of(capture, model.architecture.size, model.device)
    overview, finish, prediction = run_networks(model, scene, len(scene.sample.grids) - 1, metal, progress)
    maps, store = overview.sample, QuantisedMaps(scene.sample.whole, model.device)

    def write(tile: Grid) -> None:
        store.put(finish(maps(tile), tile), tile)

    parts = [tile for tile, _ in tiles(maps.grid, model.device)]
    with map_batches(write, parts) as written:
        for count, _ in enumerate(written):
            progress("full size", count / len(parts))
    record = _light_record(overview, finish)
    record["exposure"]["could_be_metal"] = prediction.could_be_metal
    return Material(store.arrays(), record=capture.record | record)


def run_networks(
    model: Backend,
    scene: Scene,
    top: int,
    metal: bool | None = None,
    progress: Progress = quiet,
    verdict: Verdict | None = None,
) -> tuple[Overview, Finish, Prediction]:
    """Estimate the maps up to the octave `top`, and plan their finish. The overview's `sample` computes those maps."""
    last = min(scene.last_octave, top)
    prediction = predict(model, scene, last, metal, progress, verdict)
    progress("detail", 0.1)
    flash, of_scene = prediction.flash, prediction.estimate
    maps = MapPyramid(model, of_scene.part(scene.sample.grids[last]), scene.sample, last, top, flash)
    progress("planning the finish", 0.2)
    overview = Overview.of(scene, of_scene, flash, maps)
    return overview, plan_finish(overview, prediction.metal), prediction


def _light_record(overview: Overview, finish: Finish) -> dict[str, Any]:
    """For material.json: the flash and the gain under which the finished maps give the photo without a tone curve.

    The tone curve steepens the apparent falloff, so the fitted vignette is rescaled by a least-squares line in log
    brightness.
    """
    flash, grid, capture = overview.flash, overview.grid, overview.scene.capture
    gain, points = capture.exposure, grid.points(flash.position.device)
    if gain is None:
        maps = finish._replace(corrections=())(overview.maps, grid).maps()
        falloff, weight = flash.log_vignette(points), 1.001 - grey(overview.photo.clipped)
        radiance = grey(shade(maps, flash, points).radiance).clamp(min=1e-6)
        ratio = (grey(overview.photo.pixels).clamp(min=1e-4) / radiance).log()
        weight = weight * grey(overview.photo.pixels).clamp(min=1e-4).sqrt()  # the blacks are mostly noise
        x, y = (image - (image * weight).sum() / weight.sum() for image in (falloff, ratio))
        steeper = ((x * y * weight).sum() / ((x * x + 0.01) * weight).sum()).clamp(min=-0.5)
        gain = float((((ratio - steeper * falloff) * weight).sum() / weight.sum()).exp())
        flash = flash._replace(vignette=flash.vignette * (1 + steeper), spill=flash.spill / (1 + steeper))
    flash = overview.scene.on_the_sample(flash)
    return {
        "flash": {"position": for_json(flash.position[0])} | flash.record(),
        "exposure": finish.exposure.record(gain),
    }


def _run_paper_model(capture: Capture, model: Backend, metal: bool | None) -> Material:
    """Run the paper's model as in its Section 6.3: the network alone, fully convolutionally."""
    if metal is not None:
        raise SvcapError("--metal needs a guided model; the paper's takes only the photo")
    if capture.pixels[..., 0].size > PAPER_MAX_PIXELS:
        raise SvcapError("the paper's network cannot work in tiles, and this is too large for it; use --size 2048")
    maps = model.run("paper", linear_to_srgb(to_tensor(capture.pixels).to(model.device))[None])
    material = Material.from_maps(*(to_array(image[0]) for image in maps.values()))
    flash, exposure = {"position": list(capture.camera), "vignette": 0.0}, {"gain": 1.0, "source": "assumed"}
    return replace(material, record=capture.record | {"flash": flash, "exposure": exposure})

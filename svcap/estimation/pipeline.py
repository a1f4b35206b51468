"""From a `Capture` to a `Material`: the steps of docs/method.md, in order."""

from dataclasses import replace
from typing import Any

import torch

from svcap.errors import SvcapError
from svcap.estimation.finish.inpaint import fill_highlight
from svcap.estimation.finish.steps import at_full_size, finished
from svcap.estimation.octaves import lifted
from svcap.estimation.planes import Coded
from svcap.estimation.scene import Scene
from svcap.estimation.survey import Survey, survey_scene
from svcap.material.colour import linear_to_srgb
from svcap.material.material import Material
from svcap.network.models import Backend
from svcap.photo.capture import Capture
from svcap.progress import Progress, quiet
from svcap.rendering.tensors import to_array, to_tensor

PAPER_MAX_PIXELS = 2048 * 2048  # its instance norm needs the whole image in memory at once
NETWORK_PIXELS = 2_400_000  # the most in an octave that a network lifts to; see `svcap.estimation.finish.sharpen`


@torch.no_grad()
def estimate(capture: Capture, model: Backend, progress: Progress = quiet, metal: bool | None = None) -> Material:
    """Maps at the capture's resolution, computed on the model's device. `metal` is what the user knows."""
    if model.architecture.kind == "paper":
        progress("network", 0)
        return _unaided(capture, model, metal)
    progress("pyramid", 0)
    scene = Scene.of(capture, model.architecture.size, model.device)
    top, finish = scene.sample.octave_within(NETWORK_PIXELS), model.architecture.finish
    maps, survey = run_networks(model, scene, top, metal, progress)
    scene.sample.release_above(top)
    material = Material(at_full_size(maps, top, scene.sample, survey, progress), record=_record(scene, survey))
    progress("clipped highlight", 1)
    if finish.glare is not None:
        fill_highlight(material, capture, survey.fit, scene.sample.whole, finish.glare)
    return material


def run_networks(
    model: Backend, scene: Scene, top: int, metal: bool | None = None, progress: Progress = quiet
) -> tuple[Coded, Survey]:
    """The sample's maps on its octave `top`, at the working level."""
    last = min(scene.last_octave, top)
    current, survey = survey_scene(model, scene, last, metal, progress)
    progress("detail", 0.1)
    current = current.part(scene.sample.grids[last])
    roughness, finish = current.maps.roughness.mean(), model.architecture.finish
    for octave in range(last + 1, top + 1):
        current = lifted(model, current, scene.sample, octave, survey.fit.flash, last=octave == top)
    current.maps.roughness.add_((roughness - current.maps.roughness.mean()) * finish.kept_roughness)
    return finished(current, scene.sample, top, survey, finish), survey


def _record(scene: Scene, survey: Survey) -> dict[str, Any]:
    """The flash's falloff and the gain are those under which the maps, which have the photo's look, give the photo."""
    flash, source = scene.on_the_sample(survey.fit.flash), "sheet" if scene.capture.exposure else "estimated"
    flash = flash._replace(vignette=flash.vignette * survey.look.contrast)
    described = {
        name: getattr(flash, name)[0].squeeze().cpu().double().round(decimals=4).tolist()
        for name in ("position", "aim", "vignette", "spill", "tone", "stretch")
    }
    exposure = {"gain": survey.exposure * float(flash.brightness) * survey.look.gain, "source": source}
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

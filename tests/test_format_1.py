"""Weights, runs, materials and rigs stored by the first release still load, with nothing lost."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, photograph, uniform

from svcap import Material
from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.flash import Flash
from svcap.estimation.infer import Estimator
from svcap.estimation.planes import PhotoPlanes
from svcap.estimation.stages.coarse import coarse_inputs, correct_fit
from svcap.estimation.stages.upsample import _without_checker, upsample_maps
from svcap.multiplex.weights import find_network
from svcap.network.weights import FORMAT, load_weights, read_tensors
from svcap.rendering.filters import halve
from svcap.rendering.grid import Grid
from svcap.training.config import Config
from svcap.training.run import Run
from svcap.training.start import start

STORED = ROOT / "tests/format_1"


def test_weights_compute_what_they_did():
    """This also fails if an input's or an output's meaning is changed under its old name."""
    model, old = load_weights(STORED / "guided/weights.safetensors"), load_file(STORED / "stages.safetensors")
    photo, grid, zero = PhotoPlanes(old["photo"].float()), Grid.whole(64, 64), torch.zeros(1, 1)
    flash = Flash(old["position"], torch.zeros(1, 2), old["vignette"], zero, old["brightness"])
    fit = Fit(flash, old["diffuse"], old["specular"], old["roughness"], old["error"], zero, zero)
    maps, context, log_exposure = correct_fit(model, coarse_inputs(photo, grid, fit), fit)
    lifted, _ = upsample_maps(model, maps, context, photo.map(halve), flash, grid.scaled(0.25).points(), -2)
    for planes in (lifted.tensor, old["lifted"]):  # format 1 let a checkerboard into gloss, which is now taken out
        planes[:, 3:7] = _without_checker(planes[:, 3:7].contiguous())
    for ours, name in ((maps.tensor, "coarse"), (log_exposure, "log_exposure"), (lifted.tensor, "lifted")):
        assert torch.allclose(ours, old[name], atol=1e-4)


@pytest.mark.parametrize("kind", ["guided", "paper"])
def test_weights_make_a_material(kind):
    material = Estimator(STORED / kind / "weights.safetensors", "cpu")(photograph(uniform((48, 64))))
    assert material.shape == (48, 64)
    assert material.diffuse.mean() > 0.01


@pytest.mark.parametrize("kind", ["guided", "paper"])
def test_a_run_resumes_with_its_momentum(svcap, small_training, tmp_path, kind):
    run = Run(shutil.copytree(STORED / kind, tmp_path / kind))
    task, _ = start(run, Config.from_json(run.read_config(), run.folder), torch.device("cpu"), [])
    assert run.restore(task).step == 2
    state, sums = task.optimisers["loss"].state(), json.loads((STORED / "momentum.json").read_text())[kind]
    assert {name: float(state[f"momentum.{name}"].double().sum()) for name in sums} == pytest.approx(sums, rel=1e-4)
    assert (len(sums), state["steps"]) == (len(list(task.trained.parameters())), 2)

    assert "8 samples seen" in svcap("train", "--resume", "-o", run.folder).stdout
    before, (after, header) = load_file(STORED / kind / "weights.safetensors"), read_tensors(run.weights)
    assert header["format"] == FORMAT
    assert before.keys() == after.keys()
    assert not any(torch.equal(before[name], after[name]) for name in before if name.endswith("head.weight"))


def test_a_material_folder(tmp_path):
    material = Material.load(STORED / "material")
    assert material.shape == (32, 32)
    assert material.record["flash"] == json.loads((STORED / "material/material.json").read_text())["flash"]
    material.save(shutil.copytree(STORED / "material", tmp_path / "m"))  # it still counts as untouched


def test_a_rig_and_its_patterns():
    network, header = find_network(str(STORED / "rig.json"), STORED / "patterns.safetensors")
    assert json.loads(json.dumps(network.rig.to_json())) == json.loads((STORED / "rig.json").read_text())
    assert header["samples"] == 16

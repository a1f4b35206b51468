"""Weights and runs of formats 2 and 3 still load, with nothing lost."""

import shutil

import pytest
import torch
from safetensors.torch import load_file
from support import ROOT

from svcap.estimation.fitting.mixture import STARTS, Mixtures
from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.flash import Flash
from svcap.estimation.planes import PhotoPlanes
from svcap.estimation.stages.coarse import coarse_inputs, correct_fit
from svcap.estimation.stages.structure import StructureStage
from svcap.estimation.stages.upsample import upsample_maps
from svcap.network.weights import load_weights
from svcap.rendering.filters import double, halve
from svcap.rendering.grid import Grid

pytestmark = pytest.mark.parametrize("stored", [ROOT / "tests/format_2", ROOT / "tests/format_3"], ids=["2", "3"])


def stages(model, given):
    def record(kind, name):
        return kind(*(given[f"{name}.{field}"] for field in kind._fields))

    photo, grid, flash = PhotoPlanes(given["photo"]), Grid.whole(64, 64), record(Flash, "flash")
    fit = Fit(flash, *(given[f"fit.{field}"] for field in Fit._fields[1:]))
    maps, context, _ = correct_fit(model, coarse_inputs(photo, grid, fit), fit)
    maps, _ = upsample_maps(model, maps, context, photo.map(halve), flash, grid.scaled(0.25).points(), 0)
    each = [record(Mixtures, name) for name in STARTS]
    each = [mixture._replace(variance=mixture.variance.expand_as(mixture.radial)) for mixture in each]
    mixtures, points = Mixtures(*(torch.cat(parts, 1) for parts in zip(*each, strict=True))), grid.scaled(0.5).points()
    found = StructureStage(maps, double(context), photo, fit, mixtures, points).run(model)
    maps, band = upsample_maps(model, found.maps, found.context, photo, flash, points, 2)
    return {"maps": maps.tensor[..., ::3, ::3], "metal": found.metal, "gains": band.log_gain[..., ::3, ::3]}


def test_weights_compute_what_they_did(stored):
    given, expected = load_file(ROOT / "tests/format_2/stages.safetensors"), load_file(stored / "stages.safetensors")
    for name, ours in stages(load_weights(stored / "weights.safetensors"), given).items():
        assert torch.allclose(ours, expected[name], atol=2e-4), name


def test_a_run_resumes(stored, svcap, small_training, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    assert "8 samples seen" in svcap("train", "--resume", "-o", run).stdout
    before, after = (load_file(folder / "weights.safetensors") for folder in (stored, run))
    assert before.keys() == after.keys()
    assert all(0 < (after[name] - before[name]).abs().max() < 0.01 for name in before if name.endswith("head.weight"))

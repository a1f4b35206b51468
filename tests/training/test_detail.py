import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import TINY

from svcap.estimation.flash import shade
from svcap.estimation.planes import LinearMaps, LogMaps
from svcap.network.models import build
from svcap.network.weights import shipped
from svcap.training.config import Config
from svcap.training.detail import DetailTraining, split_octaves
from svcap.training.losses import consistency_loss, correlation
from svcap.training.synthesis.library import Library
from svcap.training.synthesis.sampler import Sampler, sample_uniforms
from svcap.training.synthesis.window import _with_specks, render_window

CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("small_training")


@pytest.fixture
def window():
    uniforms = sample_uniforms(np.random.default_rng(0), 24, CPU)
    return render_window(Library([], 1, 0, CPU, 4).advance_to(0), uniforms, torch.randn(4, 64, 64))


def test_a_window_is_a_photo_of_its_truth_under_its_flash(window):
    rendered = shade(window.truth.maps(), window.flash, window.points).radiance
    seen = window.flash.normalised(window.photo.pixels)
    assert (rendered.mean((1, 2, 3)) / seen.mean((1, 2, 3))).log().abs().median() < 0.25
    assert correlation(rendered.sqrt(), seen.sqrt(), 1e-3).median() > 0.9


def test_the_coarse_maps_are_degraded_and_the_targets_keep_only_their_broad_error(window):
    start, octaves = split_octaves(window, Sampler(sample_uniforms(np.random.default_rng(1), 24, CPU)))
    assert [octave.photo.tensor.shape[-1] for octave in octaves] == [16, 32, 64]
    assert correlation(start.slope, torch.nn.functional.avg_pool2d(window.truth.slope, 8), 1e-4).median() < 0.7
    target = octaves[-1].target
    assert (target.roughness.mean((2, 3)) - start.roughness.mean((2, 3))).abs().median() < 0.02
    assert correlation(target.slope.diff(), window.truth.slope.diff(), 1e-5).median() > 0.98


def test_a_speck_of_deeply_coloured_metal_becomes_paint_with_no_negative_albedo():
    maps = LinearMaps(torch.zeros(1, 9, 32, 32))
    maps.specular[..., :4, :4] = torch.tensor([0.9, 0.3, 0.01]).view(3, 1, 1)
    painted = _with_specks(maps, Sampler(torch.full((1, 20), 0.9)), torch.randn(1, 32, 32))
    assert painted.diffuse[0, :, 0, 0].tolist() == pytest.approx([0.86, 0.26, 0])


def test_it_learns():
    task = DetailTraining(build(TINY), Config(preset="detail", batch=4, crop=32), [])
    losses = []
    for _ in range(15):
        terms, gradients = task.gradients(0, 0)
        task.update(gradients, 3e-3)
        losses.append(float(terms["loss"]))
    assert losses[-1] < 0.9 * losses[0]


def test_the_command_changes_only_the_detail_network_and_needs_weights(svcap, tmp_path):
    options = "train", "--preset", "detail", "--steps", 2, "--batch", 2, "--crop", 32, "-o", tmp_path
    assert "--init" in svcap(*options).stderr
    assert svcap(*options, "--init", shipped()).exit_code == 0
    before, after = load_file(shipped()), load_file(tmp_path / "weights.safetensors")
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {"detail"}


def test_two_photos_of_a_swatch_are_consistent_if_their_errors_agree():
    truth, shared = LogMaps(torch.randn(4, 9, 16, 16)), torch.randn(2, 9, 1, 1).repeat_interleave(2, 0)
    assert consistency_loss(LogMaps(truth.tensor + shared), truth) < 1e-5
    assert consistency_loss(LogMaps(truth.tensor + shared.roll(1, 0)), truth) > 0.3

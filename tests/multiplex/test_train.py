import json
from dataclasses import replace

import pytest
import torch
from support import needs_cuda

from svcap.multiplex import train
from svcap.multiplex.decoders import Design, Network
from svcap.multiplex.evaluate import evaluate
from svcap.multiplex.rig import cube
from svcap.multiplex.weights import read_network
from svcap.training import loop
from svcap.training.run import Run

RIG = cube().coarsened(8)
SMALL = train.Recipe(rig=RIG.to_json(), design=Design(2, 32, 1, 1), batch=64, echoes=4, learning_rate=0.01)


def reports_of(path, device="cpu", init=None, **options):
    task = train.PatternTraining(replace(SMALL, **options), torch.device(device), init)
    run = Run(path.with_suffix(".run"), path)
    run.forget()
    return loop.train(run, task)


def trained(path, **options):
    list(reports_of(path, **options))
    return read_network(path)[0]


def test_the_shipped_weights_are_as_accurate_as_documented(svcap):
    for rig, limit in ("cube", 3.8), ("screen", 6):
        scores = json.loads(svcap("multiplex", "eval", "--rig", rig, "--samples", 1000, "--json").output)
        assert 0 < scores["normal_error_degrees"] < limit


def test_learned_patterns_beat_fixed_ones_which_stay_as_they_were(tmp_path):
    first = trained(tmp_path / "a", steps=1, fixed_patterns=True)
    fixed, learned = (trained(tmp_path / "b", steps=200, fixed_patterns=held) for held in (True, False))
    assert torch.allclose(fixed.encoder.signed, first.encoder.signed, atol=1e-3)
    start, theirs, ours = (evaluate(n, 0, 300, False)["normal_error_degrees"] for n in (first, fixed, learned))
    assert ours < 0.9 * theirs < 0.5 * start


@pytest.mark.parametrize("preset", train.PRESETS)
def test_the_four_terms_reach_every_decoder_and_the_patterns(preset):
    recipe = train.PRESETS[preset]
    network = Network(RIG, replace(recipe.design, width=16))
    examples = train.make_examples(network, 32, recipe.paper_ranges)
    squares = train.errors(network, examples, recipe.paper_ranges)
    assert squares.shape == (4, 32)
    squares.sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())
    photos = torch.rand(8, 32)
    assert not torch.equal(network(photos).normal, network(photos).normal)  # dropout


def test_an_interrupted_run_keeps_its_weights_and_another_carries_on(tmp_path):
    reports = reports_of(tmp_path / "a", minutes=5)
    next(reports)
    reports.close()
    trained(tmp_path / "b", steps=2, init=tmp_path / "a")
    assert read_network(tmp_path / "b")[1]["samples"] == 3 * 64


def test_training_never_draws_the_points_that_score_it():
    for entropy in ((0,), (0, 0, 0, 0), (2**20, 1, 5, 0)):
        train.seed_torch(*entropy)
        assert torch.initial_seed() % 2**32 > 2**20  # a CPU's generator drops the higher bits


def test_the_command_resumes(svcap, tmp_path):
    reports = reports_of(tmp_path / "w", steps=3)
    next(reports)
    reports.close()
    assert svcap("multiplex", "train", "--resume", "--seed", 1, "-o", tmp_path / "w").exit_code == 2
    assert "192 samples" in svcap("multiplex", "train", "--resume", "-o", tmp_path / "w").output
    assert "multiplex train" in svcap("train", "--resume", "-o", tmp_path / "w.run").output


def test_a_screen_of_ones_own(svcap, tmp_path, monkeypatch):
    monkeypatch.setitem(train.PRESETS, "small", SMALL)
    rig, weights = tmp_path / "tablet.json", tmp_path / "tablet.safetensors"
    assert svcap("multiplex", "rig", "screen", "--width", 250, "--height", 170, "--lean", 30, "-o", rig).exit_code == 0
    assert "no weights are shipped" in svcap("multiplex", "eval", "--rig", rig).output
    assert svcap("multiplex", "train", "--rig", rig, "--steps", 2, "-o", weights).exit_code == 0
    assert svcap("multiplex", "train", "--rig", rig, "--steps", 2, "-o", weights).exit_code == 1
    assert svcap("multiplex", "eval", "--weights", weights, "--samples", 8).exit_code == 0
    refused = svcap("multiplex", "eval", "--rig", "screen", "--weights", weights)
    assert refused.exit_code == 1
    assert "another rig than screen: they differ in panels" in refused.output


@needs_cuda
def test_training_on_cuda(tmp_path):
    assert evaluate(trained(tmp_path / "w", device="cuda", steps=200), 0, 300, False)["normal_error_degrees"] < 30

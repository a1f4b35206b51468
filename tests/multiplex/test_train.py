import json
from dataclasses import replace

import pytest
import torch
from support import contents, needs_cuda

from svcap.multiplex import train
from svcap.multiplex.decoders import Network, NetworkConfig
from svcap.multiplex.evaluate import evaluate
from svcap.multiplex.rig import cube
from svcap.multiplex.weights import read_network
from svcap.network.weights import read_tensors, write_tensors
from svcap.training import loop
from svcap.training.run import Run

RIG = cube().coarsened(8)
SMALL = train.PatternConfig(
    rig=RIG.to_json(), design=NetworkConfig(2, 32, 1, 1), batch=64, echoes=4, learning_rate=0.01
)


def reports_of(path, device="cpu", init=None, **options):
    task = train.PatternTraining(replace(SMALL, **options), torch.device(device), init)
    run = Run(path.with_suffix(".run"), path)
    run.reset()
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
    squares = train.squared_errors(network, examples, recipe.paper_ranges)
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
    assert svcap("multiplex", "eval", "--weights", weights, "--samples", 8).exit_code == 0
    refused = svcap("multiplex", "eval", "--rig", "screen", "--weights", weights)
    assert refused.exit_code == 1
    assert "another rig than screen: they differ in panels" in refused.output


@pytest.fixture
def train_here(svcap, tmp_path, monkeypatch):
    monkeypatch.setitem(train.PRESETS, "small", SMALL)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rig.json").write_text(json.dumps(RIG.to_json()))
    return lambda *more: svcap("multiplex", "train", "--rig", "rig.json", "-o", "w", *more)


def test_a_run_replaces_only_its_own_untouched_repetition(train_here, tmp_path):
    def refusal(*options):
        before = contents(tmp_path)
        result = train_here(*options)
        assert (result.exit_code, contents(tmp_path)) == (1, before)
        return result.stderr

    weights = tmp_path / "w"
    weights.write_text("a thesis")
    assert "not svcap's" in refusal("--steps", 1)
    assert train_here("--steps", 1, "--force").exit_code == train_here("--steps", 1).exit_code == 0
    for other in ("--seed", 1), ("--init", "w"), ("--photos", 8):
        assert "another run" in refusal("--steps", 1, *other)
    weights.write_bytes(weights.read_bytes()[:-4] + b"edit")
    assert "was edited" in refusal("--steps", 1)
    weights.unlink()
    assert "w.run holds another run" in refusal("--steps", 2)
    (tmp_path / "w.run/checkpoint.safetensors").unlink()
    assert "config.json" in refusal("--steps", 1)
    assert train_here("--minutes", 1e-9, "--force").exit_code == 0
    assert "another run" in refusal("--minutes", 1e-9)  # it would end with other patterns


def test_an_unfinished_run_is_neither_restarted_nor_resumed_over_another_file(svcap, train_here, tmp_path):
    reports = reports_of(weights := tmp_path / "w", steps=3)
    next(reports)
    reports.close()
    assert "--resume" in train_here("--steps", 3).stderr
    tensors, header = read_tensors(weights)
    write_tensors(weights, {name: values + 1 for name, values in tensors.items()}, header)
    assert "--force" in svcap("multiplex", "train", "--resume", "-o", weights).stderr
    write_tensors(weights, tensors, {key: value for key, value in header.items() if key != "comment"})  # as in 0.1.0
    assert svcap("multiplex", "train", "--resume", "-o", weights).exit_code == 0


@needs_cuda
def test_training_on_cuda(tmp_path):
    assert evaluate(trained(tmp_path / "w", device="cuda", steps=200), 0, 300, False)["normal_error_degrees"] < 30

import json
import math
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import TINY, TINY_PAPER, as_material, needs_cuda, procedural

from svcap.errors import SvcapError
from svcap.multiplex.decoders import NetworkConfig
from svcap.multiplex.rig import cube
from svcap.multiplex.train import PatternConfig, PatternTraining
from svcap.training import loop
from svcap.training.adversary import VggFeatures
from svcap.training.config import Config, configure
from svcap.training.losses import WEIGHTS
from svcap.training.run import Run
from svcap.training.start import start
from svcap.training.teacher import Teacher

CPU = torch.device("cpu")
CONFIG = Config(architecture=TINY, batch=2, steps=6, crop=32)
pytestmark = pytest.mark.usefixtures("small_training")


@pytest.fixture(params=["guided", "paper", "patterns"])
def make_task(request, tmp_path):
    """A function that builds a fresh task for a run, as each `svcap train` does."""
    if request.param == "patterns":
        recipe = PatternConfig(
            rig=cube().coarsened(8).to_json(), design=NetworkConfig(2, 16, 1, 1), batch=8, echoes=2, steps=6
        )
        return lambda run: PatternTraining(recipe, CPU)
    save_file((VggFeatures() if request.param == "paper" else Teacher()).state_dict(), tmp_path / "frozen")
    if request.param == "paper":
        config = replace(configure("paper", []), architecture=TINY_PAPER, batch=2, steps=6, vgg=tmp_path / "frozen")
        return lambda run: start(run, config, CPU, [])[0]
    distilled = replace(CONFIG, teacher="frozen")
    return lambda run: start(run, distilled, CPU, [], teacher=None if run.teacher.exists() else tmp_path / "frozen")[0]


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def test_a_killed_run_resumes_to_the_very_same_weights(tmp_path, monkeypatch, make_task):
    unbroken, broken = Run(tmp_path / "a"), Run(tmp_path / "b")
    list(loop.train(unbroken, make_task(unbroken)))

    monkeypatch.setattr(loop, "SECONDS_PER_CHECKPOINT", 0)
    reports = loop.train(broken, make_task(broken))
    assert [next(reports).step for _ in range(5)] == [1, 2, 3, 4, 5]
    with pytest.raises(SystemExit):
        reports.throw(SystemExit)  # no chance to save
    assert [report.step for report in loop.train(broken, make_task(broken))] == [6]
    assert same(load_file(unbroken.checkpoint), load_file(broken.checkpoint))
    assert json.loads((broken.folder / "log.jsonl").read_text().splitlines()[0])["loss"] > 0


def test_a_step_with_a_bad_gradient_is_skipped_and_counted(tmp_path, make_task):
    run = Run(tmp_path / "run")
    task = make_task(run)
    reports = loop.train(run, task)
    next(reports)
    before = {name: tensor.clone() for name, tensor in task.trained.state_dict().items()}
    differentiate = task.differentiate
    task.differentiate = lambda terms: differentiate({name: term * math.nan for name, term in terms.items()})
    next(reports)
    assert all(torch.allclose(before[name], tensor, atol=1e-6) for name, tensor in task.trained.state_dict().items())
    task.differentiate = differentiate
    *_, last = reports
    assert (last.skipped, math.isfinite(last.terms["loss"])) == (1, True)
    assert all(tensor.isfinite().all() for tensor in load_file(run.checkpoint).values())


def test_a_run_of_nothing_but_bad_steps_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "STEPS_PER_LOG", 2)
    monkeypatch.setitem(WEIGHTS, "diffuse", math.inf)
    with pytest.raises(SvcapError, match="diverged"):
        list(loop.train(run := Run(tmp_path), start(run, CONFIG, CPU, [])[0]))


@pytest.mark.parametrize(("within", "saved_step"), [("gradients", 1), ("update", 0)])
def test_ctrl_c_never_saves_half_a_step(tmp_path, within, saved_step):
    run = Run(tmp_path)
    task = start(run, CONFIG, CPU, [])[0]
    states = [{name: tensor.clone() for name, tensor in task.model.state_dict().items()}]
    reports, work = loop.train(run, task), getattr(task, within)
    next(reports)
    states.append({name: tensor.clone() for name, tensor in task.model.state_dict().items()})

    def interrupted(*arguments):
        work(*arguments)
        raise KeyboardInterrupt

    setattr(task, within, interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(reports)
    assert run.restore(task).step == saved_step
    assert same(task.model.state_dict(), states[saved_step])


def test_a_time_limit_ends_training_with_a_log_and_a_picture(tmp_path):
    run = Run(tmp_path)
    assert [report.step for report in loop.train(run, start(run, CONFIG, CPU, [])[0], minutes=1e-9)] == [1]
    trained, validated = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    assert trained["samples"] == 2
    assert validated["validation"]["render"] > 0
    assert (tmp_path / "validation/0000001.jpg").stat().st_size > 1000


def test_a_run_names_no_absolute_path_and_moves_with_its_data(svcap, tmp_path):
    home = tmp_path / "home"
    as_material(procedural("wood", 1, 64)).save(home / "data/oak")
    (home / "data/lone_diff.png").write_bytes(b"")
    save_file(Teacher().state_dict(), tmp_path / "resnet.safetensors")
    options = "--data", home / "data", "--teacher", tmp_path / "resnet.safetensors", "--steps", 2, "--batch", 1
    options += "--crop", 32
    assert "lone in" in svcap("train", "-o", home / "run", *options, "--minutes", 1e-9).stdout
    assert not any(tmp_path.name.encode() in path.read_bytes() for path in (home / "run").glob("*.*"))
    (tmp_path / "resnet.safetensors").unlink()
    assert "2 samples" in svcap("train", "--resume", "-o", home.rename(tmp_path / "elsewhere") / "run").stdout


def test_every_term_reaches_the_networks_that_it_is_for_and_the_loss_falls(tmp_path):
    save_file(Teacher().state_dict(), tmp_path / "frozen")
    task = start(Run(tmp_path), replace(CONFIG, teacher="frozen"), CPU, [], teacher=tmp_path / "frozen")[0]
    task.prepare(0)
    batch = task.batch(0)
    task.batch = lambda step: batch._replace(has_detail=torch.ones_like(batch.has_detail))
    losses = []
    for _ in range(15):
        terms, gradients = task.gradients(0, 0)
        task.update(gradients, 3e-3)
        losses.append(terms["loss"])
    assert losses[-1] < 0.95 * losses[0]

    model, terms = task.model, task.losses(0, 0)
    stems = {name: next(getattr(model, name).parameters()) for name in ("two_stream", "structure", "relief", "detail")}
    assert terms.keys() == {*WEIGHTS, "teacher", "loss"}
    for name, term in terms.items():
        gradients = torch.autograd.grad(term, list(stems.values()), retain_graph=True, materialize_grads=True)
        reached = {network for network, gradient in zip(stems, gradients, strict=True) if gradient.any()}
        at_structure = name in ("exposure", "metal", "teacher", "consistency")
        assert reached == stems.keys() - ({"detail"} if at_structure else set()), name
    assert all(gradient.any() for gradient in torch.autograd.grad(terms["loss"], list(task.trained.parameters())))


@needs_cuda
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_takes_the_steps_that_the_cpu_takes(tmp_path, monkeypatch, compiled):
    monkeypatch.setattr(loop, "EAGER_STEPS", 2)
    monkeypatch.setattr(loop, "STEPS_PER_SYNC", 1)
    losses = {}
    for device in (CPU, torch.device("cuda")):
        task = start(run := Run(tmp_path / device.type), replace(CONFIG, bfloat16=False, crop=64), device, [])[0]
        losses[device.type] = [
            report.terms["loss"] for report in loop.train(run, task, None, compiled and device != CPU)
        ]
    assert losses["cuda"] == pytest.approx(losses["cpu"], rel=0.02)

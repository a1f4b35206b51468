"""Checks, without a GPU, that a step never waits for one. On torch's meta device, reading any value is an error."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from support import TINY, TINY_PAPER
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from svcap.network.models import build
from svcap.training import detail, guided
from svcap.training.adversary import VggFeatures
from svcap.training.config import PRESETS
from svcap.training.detail import DetailTraining
from svcap.training.guided import GuidedTraining
from svcap.training.paper import PaperTraining
from svcap.training.teacher import Teacher

pytestmark = pytest.mark.usefixtures("small_training")
RESULT_LAYOUTS = {}  # of meta kernels, by their arguments' signature


def signature(value):
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.device
    return tuple(map(signature, value)) if isinstance(value, list | tuple) else (type(value), value)


def call_memoised(function, arguments, options):
    """Call a kernel. Meta kernels are slow Python, so a pure one runs only once for each signature of arguments."""
    on_meta = arguments and isinstance(arguments[0], torch.Tensor) and arguments[0].is_meta
    if not on_meta or function.is_view or function._schema.is_mutable:
        return function(*arguments, **options)
    key = function, signature(arguments), signature(list(options.items()))
    if layout := RESULT_LAYOUTS.get(key):
        return torch.empty_strided(*layout[:2], dtype=layout[2], device="meta")
    result = function(*arguments, **options)
    if isinstance(result, torch.Tensor) and result.is_meta:
        RESULT_LAYOUTS[key] = signature(result)
    return result


class Operations(TorchDispatchMode):
    """Records each kernel's name, the kernels that mix host and device tensors, and the convolutions' dtypes."""

    def __init__(self):
        super().__init__()
        self.names, self.from_the_host, self.types = [], [], set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = call_memoised(function, arguments, options or {})
        tensors = [leaf for leaf in tree_leaves((arguments, options, result)) if isinstance(leaf, torch.Tensor)]
        self.names.append(function.__name__)
        if {tensor.device.type for tensor in tensors if tensor.ndim} == {"cpu", "meta"}:
            self.from_the_host.append(function.__name__)
        if function.__name__.startswith("convolution."):
            self.types.add(result.dtype)
        return result


@pytest.fixture(scope="module")
def vgg(tmp_path_factory):
    save_file(VggFeatures().state_dict(), path := tmp_path_factory.mktemp("vgg") / "vgg")
    return path


def make_task(config, device, vgg):
    model = build(config.architecture).to(device)
    if config.preset == "paper":
        with pytest.warns(UserWarning, match="meta") if device == "meta" else torch.no_grad():
            return PaperTraining(model, replace(config, vgg=vgg), [])
    return (
        DetailTraining(model, config, []) if config.preset == "detail" else GuidedTraining(model, config, [], Teacher())
    )


def whole_step(task, step):
    """Run one step, late enough to include the paper's discriminators, and return the operations that it ran."""
    task.library.advance_to(step)
    with Operations() as operations:
        task.update(task.gradients(step, 0.9)[1], 1e-3)
    return operations


@pytest.mark.parametrize("preset", PRESETS)
def test_a_whole_step_never_waits_for_the_device_and_uploads_only_random_numbers(monkeypatch, vgg, preset):
    monkeypatch.setattr(guided, "PHOTO_SETS_IN_ROTATION", 2)
    monkeypatch.setattr(detail, "STEPS_PER_REFRESH", 1)
    task = make_task(PRESETS[preset], "meta", vgg)
    whole_step(task, 0)
    operations = whole_step(task, 1)
    assert "_embedding_bag_forward_only.default" in operations.names  # photos were made
    assert (
        operations.from_the_host == ["_to_copy.default"] * 3
    )  # the photos' parameters and noise, and the losses' views


@pytest.mark.parametrize("preset", ["small", "paper"])
def test_the_number_of_operations_does_not_grow_with_the_batch(vgg, preset):
    counts = []
    for batch in (2, 2, 64):  # the first also makes the constants
        counts.append(len(whole_step(make_task(replace(PRESETS[preset], batch=batch), "meta", vgg), 0).names))
    assert counts[2] <= counts[1]


@pytest.mark.parametrize(("preset", "architecture"), [("small", TINY), ("detail", TINY), ("paper", TINY_PAPER)])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_one_precision_covers_every_network(vgg, preset, architecture, bfloat16):
    task = make_task(replace(PRESETS[preset], architecture=architecture, batch=1, bfloat16=bfloat16), "cpu", vgg)
    assert whole_step(task, 0).types == {torch.bfloat16 if bfloat16 else torch.float32}


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "architecture"), [("small", TINY), ("detail", TINY), ("paper", TINY_PAPER)])
def test_compiling_changes_no_loss(vgg, preset, architecture):
    eager, compiled = (
        make_task(replace(PRESETS[preset], architecture=architecture, batch=2), "cpu", vgg) for _ in range(2)
    )
    compiled.trained.load_state_dict(eager.trained.state_dict())
    compiled.compile()
    terms = [task.gradients(0, 0)[0] for task in (eager, compiled)]
    assert float(terms[1]["loss"]) == pytest.approx(float(terms[0]["loss"]), rel=0.01)

"""Without a GPU, what shows that the way from pixels to maps can run on one, and keep it busy."""

import pytest
import torch
from support import largest_difference, photograph, procedural
from torch.overrides import TorchFunctionMode

from svcap.errors import SvcapError
from svcap.estimation import pyramid, upsampling
from svcap.estimation.infer import Estimator
from svcap.network import device
from svcap.rendering.tensors import _uploaded

READS = {"__bool__", "__float__", "__int__", "__index__", "item", "tolist", "cpu", "nonzero"}
UPLOADS = {"tensor", "new_tensor", "as_tensor"}


class Transfers(TorchFunctionMode):
    """The calls at which a host and a GPU would wait for each other."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = function.__name__
        masked = name in ("__getitem__", "__setitem__") and getattr(arguments[1], "dtype", None) == torch.bool
        if masked or name in READS | UPLOADS:
            self.calls.append(name)
        return function(*arguments, **options or {})


@pytest.fixture
def capture(monkeypatch):
    """Large enough to take every step."""
    monkeypatch.setattr(upsampling, "STORED_PIXELS", 160 * 160)
    return photograph(procedural("wood", 1, 300), gain=3)


def test_no_tensor_is_made_on_the_default_device(estimator, capture):
    """Here the CPU stands for the GPU, and `meta` for the host: to mix the two is an error."""
    expected = estimator(capture)
    _uploaded.cache_clear()
    with torch.device("meta"):
        assert largest_difference(estimator(capture), expected) == 0


def test_the_host_waits_only_for_the_scenes_few_decisions_and_never_for_a_tile(estimator, capture, monkeypatch):
    estimator(capture)  # which uploads the constants
    counts = []
    for side in (512, 64):
        monkeypatch.setitem(pyramid.TILES, "cpu", side)
        with Transfers() as transfers:
            estimator(capture)
        counts.append(len(transfers.calls))
    assert counts[1] == counts[0] < 60


def test_apples_gpu_is_taken_only_by_name(monkeypatch):
    monkeypatch.setattr(device, "GPUS", {"cuda": lambda: False, "mps": lambda: True})
    assert [device.choose_device(name).type for name in ("auto", "mps")] == ["cpu", "mps"]
    with pytest.raises(SvcapError, match="ONNX back end cannot use Apple's GPU"):
        Estimator(device="mps", backend="onnx")
    monkeypatch.setitem(device.GPUS, "mps", lambda: False)
    with pytest.raises(SvcapError, match="MPS was asked for"):
        Estimator(device="mps")

"""That a GPU gives the CPU's maps; and, without one, that estimation could run on it and keep it busy."""

import pytest
import torch
from support import NOT_ON_MPS, Operations, largest_difference, needs_cuda, photograph, procedural, save_photo
from torch.overrides import TorchFunctionMode

from svcap.errors import SvcapError
from svcap.estimation import pyramid
from svcap.estimation import tiled as upsampling
from svcap.estimation.fitting import uniform
from svcap.estimation.infer import Estimator
from svcap.estimation.least_squares import levenberg_marquardt
from svcap.estimation.series import calibration, gloss
from svcap.network import device
from svcap.photo.framing.prepare import Framing
from svcap.photo.series.fixed_camera import prepare_lamp_series
from svcap.photo.series.handheld import prepare_series
from svcap.rendering.grid import Grid
from svcap.rendering.point import render_point
from svcap.rendering.tensors import _cached_constant, to_array

READS = {"__bool__", "__float__", "__int__", "__index__", "item", "tolist", "cpu", "nonzero"}
UPLOADS = {"tensor", "new_tensor", "as_tensor"}


class Transfers(TorchFunctionMode):
    """The calls at which a host and a GPU would wait for each other."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def ignoring(self, function):
        """For a function whose tensors are on the host whatever the device."""

        def on_the_host(*arguments):
            before, result = len(self.calls), function(*arguments)
            del self.calls[before:]
            return result

        return on_the_host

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
    _cached_constant.cache_clear()
    with torch.device("meta"):
        assert largest_difference(estimator(capture), expected) == 0


def test_the_host_waits_only_for_the_scenes_few_decisions_and_never_for_a_tile(estimator, capture, monkeypatch):
    estimator(capture)  # which uploads the constants
    counts = []
    for side in (512, 64):
        monkeypatch.setitem(pyramid.TILES, "cpu", side)
        with Transfers() as transfers:
            monkeypatch.setattr(uniform, "levenberg_marquardt", transfers.ignoring(levenberg_marquardt))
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


@pytest.fixture
def series(tmp_path):
    """A series under a moving lamp, and one under a moving flash."""
    maps, points = procedural("leather", 1, 96), Grid.whole(96, 96).points()
    places = [(0, 2, 2.0), (2, 0, 2.0), (0, -2, 2.0), (-2, 0, 2.0)]
    lit = [render_point(maps, points, torch.tensor(place), torch.tensor([0, 0, 4.0])) for place in places]
    photos = [save_photo(tmp_path / f"{n}.jpg", to_array(light) * 3) for n, light in enumerate(lit)]
    flashes = [save_photo(tmp_path / f"flash{x}.jpg", photograph(maps, (x, 0, 3)).pixels) for x in (0, 0.5)]
    return prepare_lamp_series(photos, Framing(crop="none")), prepare_series(flashes, Framing(crop="none"))


def test_a_series_needs_no_kernel_that_apples_gpu_lacks(estimator, series, monkeypatch):
    monkeypatch.setattr(calibration, "ITERATIONS", 2)
    monkeypatch.setattr(gloss, "STEPS", 2)
    with Operations() as operations:
        for each in series:
            estimator.together(each)
    assert "addcmul" in operations.names
    assert not operations.names & NOT_ON_MPS


def mean_difference(a, b):
    return max(abs(a.linear(name) - b.linear(name)).mean() for name in a.stored)


@needs_cuda
@pytest.mark.parametrize(
    "bound", [0.005, pytest.param(0.001, marks=pytest.mark.xfail(raises=AssertionError, reason="0.003 on an H200"))]
)
def test_cuda_streams_the_maps_that_the_cpu_does(estimator, capture, bound):
    assert mean_difference(estimator(capture), Estimator(device="cuda")(capture)) < bound


@needs_cuda
@pytest.mark.parametrize("index", [0, 1], ids=["lamp", "flash"])
def test_cuda_solves_a_series_as_the_cpu_does(estimator, series, index):
    on_gpu = Estimator(device="cuda")
    assert mean_difference(*(each.together(series[index]).material for each in (estimator, on_gpu))) < 0.005

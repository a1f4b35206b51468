import json
import sys

import onnxruntime
import pytest
import torch
from support import TINY, TINY_PAPER, largest_difference, needs_cuda, photograph, procedural

from svcap.errors import SvcapError
from svcap.estimation.infer import Estimator
from svcap.files import sha256
from svcap.network.architecture import UPSAMPLERS
from svcap.network.models import build
from svcap.network.onnx_runtime import OnnxModel, has_cuda
from svcap.network.precision import fast_cpu_precision
from svcap.network.weights import save_weights, shipped
from svcap.outputs import check_file

SHIPPED_ONNX = shipped().with_suffix(".onnx")


@pytest.fixture(scope="module")
def capture():
    whole = photograph(procedural("tiles", 1, 601), gain=1.5)
    return type(whole)(whole.pixels[:333], whole.clipped[:333], whole.camera)


def test_the_shipped_onnx_file_is_of_the_shipped_weights():
    header = json.loads(onnxruntime.InferenceSession(SHIPPED_ONNX).get_modelmeta().custom_metadata_map["svcap"])
    assert header["source"] == sha256(shipped().read_bytes())


def test_the_back_ends_agree(estimator, capture):
    assert largest_difference(estimator(capture), Estimator(device="cpu", backend="onnx")(capture)) < 2.01 / 255


@pytest.mark.xfail(
    fast_cpu_precision(torch.device("cpu")) is not None, raises=AssertionError, reason="2.7/255 in bfloat16"
)
def test_the_back_ends_agree_on_streamed_octaves(estimator, capture, monkeypatch):
    monkeypatch.setattr("svcap.estimation.tiled.STORED_PIXELS", 60_000)
    assert largest_difference(estimator(capture), Estimator(device="cpu", backend="onnx")(capture)) < 2.01 / 255


def test_on_streamed_octaves_only_bfloat16_costs_accuracy(estimator, capture, monkeypatch):
    monkeypatch.setattr("svcap.estimation.tiled.STORED_PIXELS", 60_000)
    exact = Estimator(device="cpu", backend="onnx")(capture)
    assert largest_difference(estimator(capture), exact) < 4.01 / 255  # in bfloat16, where the processor has it
    monkeypatch.setattr("svcap.estimation.tiled.fast_cpu_precision", lambda device: None)
    assert largest_difference(estimator(capture), exact) < 2.01 / 255


def test_half_precision_as_on_a_gpu_costs_no_accuracy(estimator):
    half = Estimator(device="cpu")
    half.model.compute_in(torch.float16, UPSAMPLERS)
    small = photograph(procedural("tiles", 1, 300), gain=1.5)
    assert 0 < largest_difference(estimator(small), half(small)) < 2.01 / 255


@pytest.mark.parametrize("architecture", [TINY, TINY_PAPER], ids=["guided", "paper"])
def test_any_weights_export_with_free_height_and_width(svcap, tmp_path, architecture):
    model, weights, exported = build(architecture), tmp_path / "w.safetensors", tmp_path / "w.onnx"
    for name, parameter in model.named_parameters():
        if "head." in name:
            torch.nn.init.normal_(parameter, std=0.03)
    save_weights(weights, model, 0)
    assert svcap("export-onnx", "--weights", weights, "-o", exported).exit_code == 0
    assert "belongs to other weights" in svcap("export-onnx", "-o", exported).output
    check_file(exported, str(weights.resolve()), force=False)  # its own weights may replace it
    (edited := tmp_path / "edited.onnx").write_bytes(exported.read_bytes() + b"\0")
    assert "was edited" in svcap("export-onnx", "--weights", weights, "-o", edited).output
    assert b"site-packages" not in exported.read_bytes()
    for size in (75, 160):
        capture = photograph(procedural("wood", 1, size), gain=1.5)
        assert largest_difference(Estimator(weights, "cpu")(capture), Estimator(exported, "cpu")(capture)) < 2.01 / 255


def test_what_cannot_be_run_is_refused(tmp_path, monkeypatch):
    (tmp_path / "junk.onnx").write_bytes(b"junk" * 9)
    for arguments, cause in [
        ((tmp_path / "junk.onnx",), "damaged"),
        ((tmp_path / "gone.onnx",), "no such"),
        ((SHIPPED_ONNX, "cpu", "torch"), "torch back end cannot"),
        ((shipped().with_name("multiplex-cube.safetensors"),), "light patterns"),
    ]:
        with pytest.raises(SvcapError, match=cause):
            Estimator(*arguments)
    monkeypatch.delitem(sys.modules, "svcap.network.onnx_runtime")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(SvcapError, match=r"\[onnx\] extra"):
        Estimator(backend="onnx")


@pytest.mark.skipif(has_cuda(), reason="this ONNX Runtime has CUDA")
def test_cuda_is_never_quietly_the_cpu():
    with pytest.raises(SvcapError, match="onnx-cuda"):
        OnnxModel(SHIPPED_ONNX, torch.device("cuda"))


@needs_cuda
@pytest.mark.parametrize("backend", ["torch", "onnx"])
@pytest.mark.parametrize(
    "early_stop",
    [False, pytest.param(True, marks=pytest.mark.xfail(raises=AssertionError, reason="2.7/255 on an H200"))],
)
def test_cuda_agrees_with_the_cpu(estimator, capture, backend, early_stop, monkeypatch):
    if not early_stop:  # rounding can end the fit at another iteration, which alone moves these maps by 3/255
        monkeypatch.setattr("svcap.estimation.fitting.uniform.TOLERANCE", None)
    if backend == "onnx" and not has_cuda():
        pytest.skip("needs onnxruntime-gpu")
    assert largest_difference(estimator(capture), Estimator(device="cuda", backend=backend)(capture)) < 2.01 / 255

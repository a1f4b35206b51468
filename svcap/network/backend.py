"""Choosing what runs a model, and where."""

from pathlib import Path

import torch

from svcap.errors import SvcapError, needs_extra
from svcap.network.architecture import UPSAMPLERS
from svcap.network.device import choose_device
from svcap.network.models import Backend
from svcap.network.weights import load_weights, shipped

BACKENDS = ("auto", "torch", "onnx")


def load_model(weights: Path | None, backend: str = "auto", device: str = "auto") -> Backend:
    """`auto` is torch, which is as fast over a whole run on a CPU, unless the weights are an ONNX file."""
    if backend not in BACKENDS:
        raise SvcapError(f"the back end must be one of {', '.join(BACKENDS)}")
    where, is_onnx = choose_device(device), weights is not None and weights.suffix.lower() == ".onnx"
    if is_onnx and backend == "torch":
        raise SvcapError(f"{weights} is an ONNX file, which the torch back end cannot run")
    if not is_onnx and backend != "onnx":
        model = load_weights(weights or shipped()).to(where)
        if where.type == "cuda":
            model.compute_in(torch.float16, UPSAMPLERS)  # where nearly all the work is
        return model

    if where.type == "mps":
        raise SvcapError("the ONNX back end cannot use Apple's GPU; use the torch back end, or the CPU")
    with needs_extra("onnx-cuda" if device == "cuda" else "onnx"):
        from svcap.network.onnx_runtime import OnnxModel, has_cuda

        source: Path | bytes = weights or shipped().with_suffix(".onnx")
        if weights and not is_onnx:
            from svcap.network.onnx_export import to_onnx

            source = to_onnx(weights)
    return OnnxModel(source, where if device != "auto" or has_cuda() else torch.device("cpu"))

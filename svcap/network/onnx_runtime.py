"""Running a model's ONNX form. Tensors stay where they are, in torch's memory."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors
from torch import Tensor

from svcap.errors import SvcapError
from svcap.network.models import blank_inputs
from svcap.network.weights import described_architecture

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
BLANK_SIDE = 16  # of what the networks that are not wanted are given


def has_cuda() -> bool:
    return PROVIDERS["cuda"] in onnxruntime.get_available_providers()


def _open(source: Path | bytes, device: torch.device) -> tuple[onnxruntime.InferenceSession, dict]:
    """A session on that device, and the weights' header."""
    if device.type == "cuda" and not has_cuda():
        raise SvcapError("this ONNX Runtime cannot use CUDA; uninstall it, and install svcap's [onnx-cuda] extra")
    if isinstance(source, Path) and not source.is_file():
        raise SvcapError(f"{source}: no such weights file")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch has the cores in between
    try:
        session = onnxruntime.InferenceSession(source, options, [PROVIDERS[device.type]], enable_fallback=False)
        header = json.loads(session.get_modelmeta().custom_metadata_map["svcap"])
    except (ort_errors.InvalidProtobuf, ort_errors.InvalidGraph, ort_errors.InvalidArgument, ort_errors.Fail, KeyError):
        raise SvcapError(f"{source!s:.200} is damaged, or was not written by `svcap export-onnx`") from None
    if session.get_providers()[0] != PROVIDERS[device.type]:
        raise SvcapError("ONNX Runtime could not start CUDA; see that its CUDA and cuDNN libraries are installed")
    return session, header


class OnnxModel:
    """The ONNX Runtime back end."""

    def __init__(self, source: Path | bytes, device: torch.device) -> None:
        self.device = device
        self._session, header = _open(source, device)
        self.architecture = described_architecture(header, f"{source!s:.200}")
        self._blanks = {
            name: blank.to(device)
            for network in self.architecture.ports
            for name, blank in blank_inputs(self.architecture, network, BLANK_SIDE, BLANK_SIDE).items()
        }

    def run(self, network: str, *inputs: Tensor, only: str | None = None) -> dict[str, Tensor]:
        port, binding = self.architecture.ports[network], self._session.io_binding()
        where = inputs[0].device.type, inputs[0].device.index or 0
        tensors = self._blanks | {name: tensor.contiguous() for name, tensor in zip(port.inputs, inputs, strict=True)}
        for name, tensor in tensors.items():
            binding.bind_input(name, *where, np.float32, tensor.shape, tensor.data_ptr())
        for name in port.outputs:
            binding.bind_output(name, *where)
        binding.synchronize_inputs()
        self._session.run_with_iobinding(binding)
        return dict(zip(port.outputs, map(torch.from_dlpack, binding.get_outputs()), strict=True))

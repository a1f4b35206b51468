"""Weights files: safetensors, with a header that says exactly what they are weights for."""

import json
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.files import write_atomically
from svcap.network import format_1, format_2
from svcap.network.architecture import Architecture
from svcap.network.models import Model, from_weights
from svcap.network.signals import TABLES

FORMAT = 3


def shipped() -> Path:
    return Path(str(files("svcap_weights") / "svcap.safetensors"))


def pack_tensors(tensors: dict[str, Tensor], header: dict[str, Any]) -> bytes:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(packed, {"svcap": json.dumps(header)})


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    write_atomically(path, pack_tensors(tensors, header))


def read_tensors(path: Path, framework: str = "pt") -> tuple[dict[str, Any], dict[str, Any]]:
    """A file's tensors, or with the `framework` "np" its arrays; and its header."""
    if not path.is_file():
        raise SvcapError(f"{path}: no such weights file")
    try:
        with safetensors.safe_open(path, framework) as file:
            header = json.loads((file.metadata() or {})["svcap"])
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise SvcapError(f"{path} is damaged, or is not a file of svcap weights") from None


def save_weights(path: Path, model: Model, samples: int) -> None:
    header = {"format": FORMAT, "architecture": asdict(model.architecture), "samples": samples}
    write_tensors(path, model.state_dict(), header)


def migrated_architecture(fields: dict[str, Any], version: int) -> dict[str, Any]:
    """The `architecture` in a weights file or a run of that format version, as the current format holds it."""
    for migrate in (format_1.architecture, format_2.architecture)[version - 1 :]:
        fields = migrate(fields)
    return fields


def described_architecture(header: dict[str, Any], name: str) -> Architecture:
    if "multiplex_format" in header:
        raise SvcapError(f"{name} holds light patterns, which are for `svcap multiplex`")
    if "run_format" in header:
        raise SvcapError(f"{name} is a checkpoint; give the run's weights.safetensors")
    if header.get("format") not in range(1, FORMAT + 1):
        raise SvcapError(f"{name} is in a weights format after {FORMAT}; a newer svcap may read it")
    try:
        architecture = Architecture.from_json(migrated_architecture(header["architecture"], header["format"]))
    except (KeyError, TypeError):
        raise SvcapError(f"{name} does not match any architecture that this svcap knows") from None
    if architecture.kind == "guided":
        known = {signal[:2] for table in TABLES.values() for signal in table}
        for signals in architecture.tables.values():
            if unknown := [signal.name for signal in signals if signal[:2] not in known and signal.name != "context"]:
                raise SvcapError(f"{name} uses the signal '{unknown[0]}', which needs a newer svcap")
    return architecture


def _parameter(array: np.ndarray) -> Tensor:
    """In float32, and if it is a convolution's kernel, laid out channels-last."""
    if array.ndim != 4:
        return torch.from_numpy(array.astype(np.float32))
    return torch.from_numpy(array.transpose(0, 2, 3, 1).astype(np.float32, order="C")).permute(0, 3, 1, 2)


def load_weights(path: Path) -> Model:
    """The model in `path`, ready to run."""
    arrays, header = read_tensors(path, "np")
    architecture = described_architecture(header, str(path))
    try:
        model = from_weights(architecture, {name: _parameter(array) for name, array in arrays.items()})
    except RuntimeError:
        raise SvcapError(f"{path} is damaged: its tensors do not match its architecture") from None
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise SvcapError(f"{path} is damaged: it holds values that are not numbers")
    return model.eval().requires_grad_(False)

"""Cached constant tensors, and conversions between torch's (C, H, W) and NumPy's (H, W, C)."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from svcap.images.strips import interleaved
from svcap.material.material import Material
from svcap.rendering.brdf import Anisotropy, Maps


@cache
@torch.inference_mode(False)  # a tensor first cached in inference mode would be unusable by autograd
def _cached_constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)


def constant(values: tuple[Any, ...], like: Tensor) -> Tensor:
    """A cached float32 tensor on the device of `like`; do not modify it. Caching avoids uploads, which stall a GPU."""
    if torch.compiler.is_compiling():
        return torch.tensor(values, dtype=torch.float32, device=like.device)
    return _cached_constant(values, like.device)


def to_tensor(image: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(image.transpose(2, 0, 1)))


def to_array(image: Tensor) -> np.ndarray:
    return interleaved(image.detach().cpu().numpy().transpose(1, 2, 0))


def material_to_maps(material: Material) -> Maps:
    return Maps(*(to_tensor(material.rows(name, slice(None))) for name in Maps._fields))


def material_to_anisotropy(material: Material) -> Anisotropy | None:
    return Anisotropy(*(to_tensor(material.linear(n)) for n in Anisotropy._fields)) if material.anisotropic else None

"""The one precision policy: networks may compute in a 16-bit type, and all around them stays in 32 bits."""

from contextlib import AbstractContextManager, nullcontext

import torch


def computing_in(precision: torch.dtype | None, device: torch.device) -> AbstractContextManager[object]:
    """A context in which a network's layers run in `precision`. None is float32."""
    usable = precision is not None and device.type != "meta"  # which has no autocast
    return torch.autocast(device.type, precision) if usable else nullcontext()


def fast_cpu_precision(device: torch.device) -> torch.dtype | None:
    """bfloat16 on a processor that has instructions for it, where it is twice as fast. Others emulate it, slowly."""
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else None

"""Choosing where to compute."""

from collections.abc import Callable

import torch

from svcap.errors import SvcapError

GPUS: dict[str, Callable[[], bool]] = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}


def choose_device(name: str) -> torch.device:
    """`name` is auto, cpu, cuda or mps. Asking for a GPU where there is none is an error, not a slow run."""
    if name not in ("auto", "cpu", *GPUS):
        raise SvcapError("the device must be auto, cpu, cuda or mps")
    if name in GPUS and not GPUS[name]():
        raise SvcapError(f"{name.upper()} was asked for, but this PyTorch finds no usable GPU")
    return torch.device(("cuda" if GPUS["cuda"]() else "cpu") if name == "auto" else name)


def tune_cpu() -> None:
    """Flush subnormal numbers and keep freed memory, which makes work on mid-sized tensors several times faster.

    It changes the whole process, so it is for commands and training runs, and not for `svcap.infer`.
    """
    torch.set_flush_denormal(True)  # saturated gates and Gaussian tails make subnormal numbers
    # glibc returns freed memory to the system, only to fault it in again, beyond twice the largest block freed so far.
    # Freeing one large block raises that threshold.
    torch.empty(31 << 20, dtype=torch.uint8)

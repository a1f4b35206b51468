"""A phone's tone curve, which acts on each colour alone. Its input and output are both linear, with white at 1.

It adds contrast about middle grey, crushes the blacks with a toe, and rolls highlights off with a shoulder. Its three
parameters, (..., 3), are the amounts of those in that order, and are all 0 for no curve.
"""

import math

import torch
from torch import Tensor

from svcap.rendering.tensors import constant

MIDDLE_GREY = 0.18
TINY = 1e-8  # keeps black finite under a logarithm


def _parts(tone: Tensor) -> tuple[Tensor, ...]:
    return tone[..., None, None].split(1, -3)


def _contrast(values: Tensor, power: Tensor) -> Tensor:
    """A power law about middle grey. `pow` with a tensor for its exponent would take three times as long."""
    log_ratio = torch.add(constant((TINY,), values), values, alpha=1 / MIDDLE_GREY).log()
    return torch.addcmul(constant((math.log(MIDDLE_GREY),), values), log_ratio, power).exp()


def apply_tone(light: Tensor, tone: Tensor) -> Tensor:
    """From exposed light, (..., C, H, W), to pixels, which are not yet clipped."""
    contrast, toe, shoulder = _parts(tone)
    values = _contrast(light, 1 + contrast)
    values = values.square() / (values + toe)
    return values * torch.addcmul(constant((1,), values), shoulder * values, values).rsqrt()


def undo_tone(pixels: Tensor, tone: Tensor) -> Tensor:
    """The inverse of `apply_tone`, up to white."""
    contrast, toe, shoulder = _parts(tone)
    half = pixels * torch.addcmul(constant((4,), pixels), shoulder, pixels.clamp(max=1).square(), value=-4).rsqrt()
    return _contrast(half + torch.sqrt(half * half.add(toe, alpha=2)), (1 + contrast).reciprocal())

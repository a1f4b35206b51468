"""A phone's tone curve, which acts on each colour alone. Both its sides are linear values, with white at 1.

It adds contrast about middle grey, crushes the blacks with a toe, and rolls highlights off with a shoulder. Its three
parameters, (..., 3), are the amounts of those in that order, and are all 0 for no curve.
"""

import torch
from torch import Tensor

MIDDLE_GREY = 0.18
TINY = 1e-8  # keeps black finite under a logarithm


def _parts(tone: Tensor) -> tuple[Tensor, ...]:
    return tone[..., None, None].split(1, -3)


def _contrast(values: Tensor, power: Tensor) -> Tensor:
    """Three times as fast as `pow` with a tensor for its exponent."""
    return torch.exp(torch.log(values / MIDDLE_GREY + TINY) * power) * MIDDLE_GREY


def apply_tone(light: Tensor, tone: Tensor) -> Tensor:
    """From exposed light, (..., C, H, W), to pixels, which are not yet clipped."""
    contrast, toe, shoulder = _parts(tone)
    values = _contrast(light, 1 + contrast)
    values = values.square() / (values + toe)
    return values * torch.rsqrt(1 + shoulder * values.square())


def undo_tone(pixels: Tensor, tone: Tensor) -> Tensor:
    """The inverse of `apply_tone`, up to white."""
    contrast, toe, shoulder = _parts(tone)
    half = pixels * torch.rsqrt(4 - 4 * shoulder * pixels.clamp(max=1).square())
    return _contrast(half + torch.sqrt(half * (half + 2 * toe)), 1 / (1 + contrast))

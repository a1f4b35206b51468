"""Smooth thresholds, for NumPy arrays and torch tensors alike."""

from typing import Any


def ramp[Array: Any](values: Array, low: float, high: float) -> Array:
    """0 up to `low`, 1 from `high` on, and linear between."""
    return ((values - low) / (high - low)).clip(0, 1)


def smoothstep[Array: Any](values: Array, low: float, high: float) -> Array:
    """As `ramp`, with zero slope at both ends."""
    t = ramp(values, low, high)
    return t * t * (3 - 2 * t)


def soft_cutoff[Array: Any](values: Array, knee: float) -> Array:
    """A weight for outliers, 1 / (1 + (x / knee)⁴): near 1 below the `knee`, ½ at it, and falling quickly beyond."""
    return 1 / (1 + ((values / knee) ** 2) ** 2)

"""sRGB: its transfer function, for NumPy arrays and torch tensors alike, and its primaries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

D65 = (0.3127, 0.3290)
SRGB = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, *D65)  # x and y of red, green, blue and white
BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])  # XYZ to cones


def srgb_to_linear[Array: Any](encoded: Array) -> Array:
    """Decode sRGB values in [0, 1] to linear."""
    power = ((encoded.clip(0, None) + 0.055) / 1.055) ** 2.4
    return encoded / 12.92 * (encoded <= 0.04045) + power * (encoded > 0.04045)


def linear_to_srgb[Array: Any](linear: Array) -> Array:
    """Encode linear values as sRGB, clipping to [0, 1]."""
    toe = linear.clip(0, 0.0031308)
    return toe * 12.92 + 1.055 * (linear.clip(0.0031308, 1) ** (1 / 2.4) - 0.0031308 ** (1 / 2.4))


def _xyz(xy: np.ndarray) -> np.ndarray:
    return np.array([xy[0], xy[1], 1 - xy[0] - xy[1]])


def _rgb_to_xyz(chromaticities: Sequence[float]) -> np.ndarray:
    *primaries, white = map(_xyz, np.reshape(chromaticities, (4, 2)))
    return np.array(primaries).T * np.linalg.solve(np.array(primaries).T, white / white[1])


XYZ_TO_SRGB = np.linalg.inv(_rgb_to_xyz(SRGB))


def luminance_weights(chromaticities: Sequence[float]) -> np.ndarray:
    return _rgb_to_xyz(chromaticities)[1]


def to_srgb_primaries(chromaticities: Sequence[float]) -> np.ndarray:
    """The 3×3 Bradford-adapted matrix to linear sRGB from linear RGB with these chromaticities, listed as `SRGB`."""
    srgb_to_cones, source_to_cones = (BRADFORD @ _rgb_to_xyz(each) for each in (SRGB, chromaticities))
    return np.linalg.solve(srgb_to_cones, source_to_cones * (srgb_to_cones.sum(1) / source_to_cones.sum(1))[:, None])

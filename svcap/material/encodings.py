"""How a map's linear values become the integers in its file, and back."""

from functools import cache

import numpy as np

from svcap.images.arrays import to_float, to_integers
from svcap.images.colour import linear_to_srgb, srgb_to_linear

# The four maps that every material has, and their encodings.
REQUIRED = {"diffuse": "srgb", "specular": "srgb", "roughness": "linear", "normal": "normal_gl"}
ANISOTROPIC = {"roughness_2": "linear", "tangent": "axis"}
KNOWN = frozenset((REQUIRED | ANISOTROPIC).values())


def encode(values: np.ndarray, encoding: str, sixteen_bit: bool = False) -> np.ndarray:
    """Quantise linear (H, W, C) floats for storage: to 16 bits, except "srgb" without `sixteen_bit`, which gets 8."""
    if encoding == "srgb":
        if sixteen_bit:
            return to_integers(linear_to_srgb(values), np.uint16)
        return linear16_to_srgb8().take(to_integers(values, np.uint16))
    if encoding == "axis":  # a direction without sign is stored at twice its angle, so that it can be averaged
        doubled = 2 * np.arctan2(values[..., 1], values[..., 0])
        values = np.stack([np.cos(doubled), np.sin(doubled), np.zeros_like(doubled)], -1)
    return to_integers(values if encoding == "linear" else values * 0.5 + 0.5, np.uint16)


@cache
def linear16_to_srgb8() -> np.ndarray:
    """A look-up table from 16-bit linear to 8-bit sRGB. Even the darkest sRGB step spans twenty entries."""
    return to_integers(linear_to_srgb(np.linspace(0, 1, 1 << 16)))


@cache
def _srgb_table(dtype: np.dtype) -> np.ndarray:
    return srgb_to_linear(to_float(np.arange(np.iinfo(dtype).max + 1, dtype=dtype)))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Normalise (H, W, 3) vectors."""
    x, y, z = np.split(vectors, 3, axis=2)
    return vectors / np.sqrt(x * x + y * y + z * z + 1e-20)


def decode(stored: np.ndarray, encoding: str) -> np.ndarray:
    """Decode stored integers to linear float32. Colours get three channels, and normals and axes unit length."""
    if encoding == "srgb":
        table, colours = _srgb_table(stored.dtype), stored if stored.shape[2] == 3 else stored.repeat(3, 2)
        if colours.flags.c_contiguous:
            return table[colours]
        return np.moveaxis(table.take(np.moveaxis(colours, 2, 0)), 0, 2)  # as `strips.planar` lays it out
    if encoding == "normal_gl":
        return unit(to_float(stored) * 2 - 1)
    if encoding == "axis":
        doubled = (to_float(stored[..., 0]) - 0.5) + 1j * (to_float(stored[..., 1]) - 0.5)
        mean_angle = np.angle(doubled.mean())  # signs follow the commonest direction, so that they flip in few places
        angle = (np.angle(doubled * np.exp(-1j * mean_angle)) + mean_angle) / 2
        return np.stack([np.cos(angle), np.sin(angle), np.zeros_like(angle)], -1).astype(np.float32)
    return to_float(stored)

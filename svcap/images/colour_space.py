"""From a file's stored values to linear light with sRGB's primaries, unbounded and at full precision."""

import io
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageCms

from svcap.images.arrays import to_float
from svcap.images.colour import D65, srgb_to_linear, to_srgb_primaries

Curve = Callable[[np.ndarray], np.ndarray]

CHROMATICITIES = {  # by their code in ITU-T H.273, where they are not sRGB's
    5: (0.64, 0.33, 0.29, 0.60, 0.15, 0.06, *D65),
    6: (0.63, 0.34, 0.31, 0.595, 0.155, 0.07, *D65),
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *D65),
    11: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.314, 0.351),
    12: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, *D65),
}


class ColourSpace(NamedTuple):
    """An RGB colour space: a decoding curve for each channel, then a matrix. The default is sRGB."""

    curves: tuple[Curve, ...] = (srgb_to_linear,) * 3
    matrix: np.ndarray | None = None  # to sRGB's primaries

    def to_linear(self, stored: np.ndarray) -> np.ndarray:
        """Convert (H, W, 3) unsigned integers or non-negative floats to float32 linear sRGB."""
        if stored.dtype.kind == "f":  # the curves are defined on [0, 1], so values above 1 are extended linearly
            linear = _apply_curves(self.curves, np.minimum(stored, 1)) * np.maximum(stored, 1)
        else:
            table = _lookup_table(self.curves, stored.dtype)
            linear = cv2.LUT(stored, table[None]) if stored.dtype == np.uint8 else table[stored, np.arange(3)]
        if self.matrix is not None:
            linear = cv2.transform(linear, self.matrix)
            np.maximum(linear, 0, out=linear)  # colours outside sRGB
        return linear

    def is_srgb(self) -> bool:
        """Whether this is sRGB to within rounding, as the many variants of the sRGB profile are."""
        colours = np.mgrid[0:256:51, 0:256:51, 0:256:51].reshape(3, 1, -1).T.astype(np.uint8, order="C")
        return bool(np.abs(self.to_linear(colours) - srgb_to_linear(to_float(colours))).max() < 0.002)


def _apply_curves(curves: tuple[Curve, ...], values: np.ndarray) -> np.ndarray:
    return np.stack([curve(values[..., n]) for n, curve in enumerate(curves)], -1).astype(np.float32)


@lru_cache(4)  # the photos of a series share their curves, and a 16-bit table can cost more than a small photo
def _lookup_table(curves: tuple[Curve, ...], dtype: np.dtype) -> np.ndarray:
    """The linear value of every integer code, (codes, 3)."""
    codes = to_float(np.arange(np.iinfo(dtype).max + 1, dtype=dtype))
    return _apply_curves(curves, codes[:, None].repeat(3, 1))


def from_gamma(gamma: float) -> ColourSpace:
    return ColourSpace((lambda x: x**gamma,) * 3)


ADOBE_RGB = from_gamma(563 / 256)._replace(matrix=to_srgb_primaries((0.64, 0.33, 0.21, 0.71, 0.15, 0.06, *D65)))


def _pq(x: np.ndarray) -> np.ndarray:
    """SMPTE ST 2084, with reference white (203 cd/m²) at 1."""
    power = x ** (1 / 78.84375)
    return (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578) * 10000 / 203


def _hlg(x: np.ndarray) -> np.ndarray:
    """Hybrid log-gamma's scene light, with reference white (signal 0.75) at 1."""
    return np.where(x <= 0.5, x**2 / 3, (np.exp((x - 0.55991073) / 0.17883277) + 0.28466892) / 12) / 0.265


def from_cicp(primaries: int, transfer: int, limited_range: bool = False) -> ColourSpace:
    """The colour space of the H.273 (CICP) codes in HEIC, AVIF or PNG. `limited_range` is video's 16 to 235."""
    curves: dict[int, Curve] = {4: lambda x: x**2.2, 5: lambda x: x**2.8, 8: np.asarray, 16: _pq, 18: _hlg}
    full = curves.get(transfer, srgb_to_linear)
    curve = (lambda x: full(((x * 255 - 16) / 219).clip(0, 1))) if limited_range else full
    to_srgb = to_srgb_primaries(CHROMATICITIES[primaries]) if primaries in CHROMATICITIES else None
    return ColourSpace((curve,) * 3, to_srgb)


def _icc_tags(profile: bytes) -> dict[bytes, bytes]:
    (count,) = struct.unpack_from(">I", profile, 128)
    table = struct.iter_unpack(">4sII", profile[132 : 132 + 12 * count])
    return {name: profile[start : start + size] for name, start, size in table}


def _icc_curve(tag: bytes) -> Curve:
    """Parse an ICC curveType or parametricCurveType."""
    if tag[:4] == b"curv":
        table = np.frombuffer(tag, ">u2", struct.unpack_from(">I", tag, 8)[0], 12)
        if len(table) > 1:
            return lambda x: np.interp(x, np.linspace(0, 1, len(table)), table / 65535)
        return lambda x: x ** (table[0] / 256 if len(table) else 1)
    (kind,) = struct.unpack_from(">H", tag, 8)
    given = (np.frombuffer(tag, ">i4", (1, 3, 4, 5, 7)[kind], 12) / 65536).tolist()
    g, a, b, c, d, e, f = given + [1, 1, 0, 0, 0, 0, 0][len(given) :]
    if kind == 2:
        return lambda x: np.maximum(a * x + b, 0) ** g + c
    return lambda x: np.where(x >= d, np.maximum(a * x + b, 0) ** g + e, c * x + f)


def _colorants(tags: dict[bytes, bytes]) -> np.ndarray:
    return np.stack([np.frombuffer(tags[name], ">i4", 3, 8) for name in (b"rXYZ", b"gXYZ", b"bXYZ")], 1) / 65536


def from_icc(profile: bytes) -> ColourSpace | None:
    """Parse a grey or matrix ICC profile, which is what cameras write. None for a profile made of look-up tables.

    These are read here because `ImageCms` would round to 8 bits and clip to sRGB.
    """
    tags = _icc_tags(profile)
    if b"kTRC" in tags:
        return ColourSpace((_icc_curve(tags[b"kTRC"]),) * 3)
    if not {b"rXYZ", b"rTRC"} <= tags.keys():
        return None
    srgb = _icc_tags(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    curves = tuple(_icc_curve(tags[name]) for name in (b"rTRC", b"gTRC", b"bTRC"))
    return ColourSpace(curves, np.linalg.solve(_colorants(srgb), _colorants(tags)))


def apply_lut_profile(image: Image.Image) -> np.ndarray:
    """Convert an image to 8-bit sRGB by its embedded ICC profile, which may be LUT-based, as for CMYK."""
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
    source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"])), ImageCms.createProfile("sRGB")
    colours = image if image.mode == "CMYK" else image.convert("RGB")
    return np.asarray(ImageCms.profileToProfile(colours, source, srgb, intent, "RGB"))

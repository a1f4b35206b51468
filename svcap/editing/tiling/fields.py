"""Smooth fields over an image, worked out at a small size."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from svcap.images.arrays import fit_within

SMALL = 128


def reduced(plane: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
    """Local means of `plane`, or of its product with `times`, with at most SMALL on a side."""
    height, width = (max(round(side * SMALL / max(plane.shape)), 1) for side in plane.shape)
    if len(plane) < 4 * height:
        return fit_within((plane if times is None else plane * times)[..., None], SMALL)[..., 0]
    # Summing bands of whole rows first is several times faster, and needs no room for the product.
    rows = len(plane) // height
    count, spare = divmod(len(plane), rows)
    bands = [each[spare // 2 :][: count * rows].reshape(count, rows, -1) for each in (plane, times) if each is not None]
    sums = np.einsum("bij->bj" if times is None else "bij,bij->bj", *bands)
    return cv2.resize(sums, (width, height), interpolation=cv2.INTER_AREA) / rows


def blurred(small: np.ndarray, sigma: float, wraps: bool = False) -> np.ndarray:
    """A wide Gaussian blur of (h, w). `sigma` is a share of the longer side."""
    down, across = (_blur_matrix(side, sigma * max(small.shape), wraps) for side in small.shape)
    return down @ small @ across.T


@lru_cache(256)
def _blur_matrix(length: int, sigma: float, wraps: bool) -> np.ndarray:
    offsets = np.arange(-int(3 * sigma) - 1, int(3 * sigma) + 2)
    taps, weights = (
        np.pad(np.arange(length), offsets[-1], "wrap" if wraps else "symmetric"),
        np.exp(-((offsets / sigma) ** 2) / 2),
    )
    rows = [np.bincount(taps[row : row + len(offsets)], weights / weights.sum(), length) for row in range(length)]
    return np.array(rows, np.float32)


def enlarged(small: np.ndarray, shape: tuple[int, ...], wraps: bool = False) -> np.ndarray:
    if not wraps:
        return cv2.resize(small.astype(np.float32, copy=False), shape[1::-1])
    x, y = np.divide(small.shape[1::-1], shape[1::-1])
    back = np.array([[x, 0, x / 2 - 0.5], [0, y, y / 2 - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(small.astype(np.float32), back, shape[1::-1], flags=flags, borderMode=cv2.BORDER_WRAP)


def pixel_grid(shape: tuple[int, ...]) -> np.ndarray:
    """Each pixel's x and y, (H, W, 2)."""
    return np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in shape[1::-1])))


def sampled(image: np.ndarray, at: np.ndarray) -> np.ndarray:
    """(H, W, C) at the pixel positions (h, w, 2). Always cubic: OpenCV 5's linear gives NaN for four float channels."""
    at, fours = at.astype(np.float32, copy=False), np.split(image, range(4, image.shape[2], 4), axis=2)
    parts = [cv2.remap(four, at, np.empty(0), cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT) for four in fours]
    return np.atleast_3d(parts[0]) if len(parts) == 1 else np.dstack(parts)


def along_rays(plane: np.ndarray, factors: Sequence[float]) -> np.ndarray:
    """For each pixel, the values that many times as far from the middle, (N, H, W)."""
    rows, columns = (np.arange(side) - side // 2 for side in plane.shape)
    lines = [[np.rint(a * k - a[0]).astype(int).clip(0, len(a) - 1) for a in (rows, columns)] for k in factors]
    return np.array([plane[np.ix_(*pair)] for pair in lines])


def detail(image: np.ndarray, sigma: float, floor: float = 1e-10) -> np.ndarray:
    """(H, W, C) without what is wider than `sigma` pixels, and of one strength wherever its power is above `floor`."""
    fine = image - cv2.GaussianBlur(image, (0, 0), sigma)
    power = enlarged(blurred(reduced(np.square(fine).sum(2)), 0.1), image.shape)
    return fine / np.sqrt(power + 0.1 * power.mean() + floor)[..., None]

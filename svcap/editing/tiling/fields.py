"""NumPy helpers for smooth fields over an image, which are computed at low resolution, and for resampling."""

from collections.abc import Sequence

import cv2
import numpy as np

from svcap.images.arrays import fit_within

FIELD_SIZE = 128  # pixels on the longer side of a smooth field


def local_means(plane: np.ndarray, factor: np.ndarray | None = None) -> np.ndarray:
    """Box-filters an (H, W) image, or its product with `factor`, down to at most `FIELD_SIZE` pixels a side."""
    height, width = (max(round(side * FIELD_SIZE / max(plane.shape)), 1) for side in plane.shape)
    if len(plane) < 4 * height:
        return fit_within((plane if factor is None else plane * factor)[..., None], FIELD_SIZE)[..., 0]
    # Summing bands of whole rows first is several times faster, and never stores the product.
    rows = len(plane) // height
    count, leftover = divmod(len(plane), rows)
    rows_used = slice(leftover // 2, leftover // 2 + count * rows)
    bands = [each[rows_used].reshape(count, rows, -1) for each in (plane, factor) if each is not None]
    sums = np.einsum("bij->bj" if factor is None else "bij,bij->bj", *bands)
    return cv2.resize(sums, (width, height), interpolation=cv2.INTER_AREA) / rows


def wide_blur(small: np.ndarray, sigma: float, wraps: bool = False) -> np.ndarray:
    """Gaussian blur of (h, w), with `sigma` as a fraction of the longer side. Edges reflect, or the rows wrap."""
    pixels = sigma * max(small.shape)
    radius = int(3 * pixels) + 1
    margin = radius if wraps else 0  # OpenCV's filters cannot wrap
    padded = np.pad(small, ((margin, margin), (0, 0)), "wrap") if wraps else small
    blurred = cv2.GaussianBlur(padded, (2 * radius + 1,) * 2, pixels, borderType=cv2.BORDER_REFLECT)
    return blurred[margin : margin + len(small)]


def upsample(small: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(small.astype(np.float32, copy=False), shape[1::-1])


def pixel_grid(shape: tuple[int, ...]) -> np.ndarray:
    """Each pixel's x and y, (H, W, 2)."""
    return np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in shape[1::-1])))


def sample_bicubic(image: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Samples (H, W, C) at the pixel positions `at`, (h, w, 2) as x and y.

    It is bicubic because OpenCV 5's bilinear `remap` gives NaN for four float channels.
    """
    at, groups = at.astype(np.float32, copy=False), np.split(image, range(4, image.shape[2], 4), axis=2)
    parts = [cv2.remap(group, at, np.empty(0), cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT) for group in groups]
    return np.atleast_3d(parts[0]) if len(parts) == 1 else np.dstack(parts)


def sample_radially(plane: np.ndarray, factors: Sequence[float]) -> np.ndarray:
    """Samples an (H, W) image at each pixel's offset from the centre times each of N `factors`. Returns (N, H, W)."""
    rows, columns = (np.arange(side) - side // 2 for side in plane.shape)
    lines = [[np.rint(a * k - a[0]).astype(int).clip(0, len(a) - 1) for a in (rows, columns)] for k in factors]
    return np.array([plane[np.ix_(*pair)] for pair in lines])


def normalised_high_pass(image: np.ndarray, sigma: float, floor: float = 1e-10) -> np.ndarray:
    """High-passes (H, W, C) at `sigma` pixels, and normalises its local contrast where its power is above `floor`."""
    fine = image - cv2.GaussianBlur(image, (0, 0), sigma)
    power = upsample(wide_blur(local_means(np.square(fine).sum(2)), 0.1), image.shape)
    return fine / np.sqrt(power + 0.1 * power.mean() + floor)[..., None]

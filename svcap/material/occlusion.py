"""Ambient occlusion of a height field, from its horizons. tests/material/test_occlusion.py holds it against rays."""

import math

import cv2
import numpy as np

from svcap.images.arrays import to_integers
from svcap.images.strips import by_rows, side_by_side, with_margin

REACH = 0.25  # of the sample
DIRECTIONS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
STEP = 1.35  # from each distance at which the surface is looked at to the next
FAR_SIZE = 1024  # horizons that are far away are found on a copy of at most this size
NEAR = 3  # pixels of that copy


def _slope(ahead: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """The mean of those to either side, but at most twice the gentler, so that the rim of a groove stays level."""
    limit = np.minimum(np.abs(ahead), np.abs(behind)) * 2 * (ahead * behind > 0)
    return np.minimum(np.maximum((ahead + behind) / 2, -limit), limit)


def _distances(nearest: int, furthest: int) -> set[int]:
    return {round(r) for r in np.geomspace(nearest, furthest, math.ceil(math.log(furthest / nearest, STEP)) + 1)}


class _Patch:
    """Some rows of a surface, from which one can look `reach` pixels each way."""

    def __init__(self, surface: np.ndarray, rows: slice, reach: int, wraps: bool, depth: float) -> None:
        self._here, self._around = surface[rows], with_margin(surface, rows, reach, wraps)
        self._reach, self._depth = reach, depth

    def rise(self, down: int, right: int) -> np.ndarray:
        """The tangent of the elevation at which each pixel sees the one that far away."""
        there = self._around[self._reach + down :, self._reach + right :][: len(self._here), : self._here.shape[1]]
        return cv2.addWeighted(there, scale := self._depth / math.hypot(down, right), self._here, -scale, 0)

    def horizon(self, down: int, right: int, distances: set[int], least: np.ndarray) -> np.ndarray:
        """`least`, raised to the highest `rise` in that direction."""
        for distance in distances:
            np.maximum(least, self.rise(down * distance, right * distance), out=least)
        return least


def _far_horizons(surface: np.ndarray, factor: int, wraps: bool, depth: float) -> list[np.ndarray]:
    """For each direction, at the size of the surface over `factor`."""
    small = cv2.resize(surface, [-(-side // factor) for side in surface.shape[::-1]], interpolation=cv2.INTER_AREA)
    reach = round(REACH * max(small.shape))
    patch = _Patch(small, slice(0, len(small)), reach, wraps, depth * max(small.shape) / max(surface.shape))
    return list(side_by_side(lambda to: patch.horizon(*to, _distances(NEAR, reach), np.zeros_like(small)), DIRECTIONS))


def occlusion(surface: np.ndarray, wraps: bool, depth: float = 1) -> np.ndarray:
    """The share of an even sky's light that reaches a matte surface, as uint16 (H, W, 1).

    Its heights are `surface` times `depth`, in pixel widths.
    """
    factor = math.ceil(max(surface.shape) / FAR_SIZE)
    far = _far_horizons(surface, factor, wraps, depth) if factor > 1 else []
    reach = round(NEAR * factor / STEP) if far else max(round(REACH * max(surface.shape)), 2)
    distances = _distances(1, reach)

    def work(rows: slice) -> np.ndarray:
        patch = _Patch(surface, rows, reach, wraps, depth)
        x, y = _slope(patch.rise(0, 1), -patch.rise(0, -1)), _slope(patch.rise(1, 0), -patch.rise(-1, 0))
        sky, one = np.zeros_like(x), np.ones_like(x)
        for index, (down, right) in enumerate(DIRECTIONS):
            tilt = cv2.addWeighted(x, right / math.hypot(down, right), y, down / math.hypot(down, right), 0)
            least = _enlarged_rows(far[index], rows, surface.shape) if far else np.zeros_like(x)
            horizon = patch.horizon(down, right, distances, np.maximum(least, tilt, out=least))
            # The integral of the cosine to the normal, from the zenith down to the horizon.
            sky += (1 + tilt * horizon) / (1 + horizon * horizon) - tilt * cv2.phase(horizon, one)
        return to_integers(sky / (len(DIRECTIONS) * np.sqrt(1 + x * x + y * y)), np.uint16)[..., None]

    return by_rows(surface.shape, work)


def _enlarged_rows(small: np.ndarray, rows: slice, shape: tuple[int, ...]) -> np.ndarray:
    """Those rows of `small`, were it stretched to that shape."""
    at = ((np.arange(rows.start, rows.stop, dtype=np.float32) + 0.5) * len(small) / shape[0] - 0.5).clip(0)
    upper = at.astype(int)
    above, below = small[upper], small[np.minimum(upper + 1, len(small) - 1)]
    return cv2.resize(above + (below - above) * (at % 1)[:, None], (shape[1], len(at)))

"""Horizon-based ambient occlusion of a height field. tests/material/test_occlusion.py compares it with ray tracing."""

import math

import cv2
import numpy as np

from svcap.images.arrays import to_integers
from svcap.images.strips import assemble_image, padded_rows, parallel_map

MAX_RADIUS = 0.25  # of the horizon search, as a fraction of the longer side
DIRECTIONS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
DISTANCE_RATIO = 1.35  # between successive sample distances along a direction
FAR_SIZE = 1024  # horizons that are far away are found on a copy of at most this size
FAR_START = 3  # the distance at which the far search starts, in pixels of that copy


def _limited_slope(ahead: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """The central difference under a monotonised central limiter, so that the rim of a groove stays level."""
    limit = np.minimum(np.abs(ahead), np.abs(behind)) * 2 * (ahead * behind > 0)
    return np.minimum(np.maximum((ahead + behind) / 2, -limit), limit)


def _distances(nearest: int, furthest: int) -> set[int]:
    return {
        round(r) for r in np.geomspace(nearest, furthest, math.ceil(math.log(furthest / nearest, DISTANCE_RATIO)) + 1)
    }


class _Strip:
    """Some rows of a height field, padded by `radius` pixels for the horizon search."""

    def __init__(self, surface: np.ndarray, rows: slice, radius: int, wraps: bool, height_scale: float) -> None:
        self._here, self._around = surface[rows], padded_rows(surface, rows, radius, wraps)
        self._radius, self._height_scale = radius, height_scale

    def elevation_tangent(self, down: int, right: int) -> np.ndarray:
        """The tangent of the elevation angle from each pixel to the one at that offset."""
        there = self._around[self._radius + down :, self._radius + right :][: len(self._here), : self._here.shape[1]]
        return cv2.addWeighted(there, scale := self._height_scale / math.hypot(down, right), self._here, -scale, 0)

    def horizon(self, down: int, right: int, distances: set[int], lower_bound: np.ndarray) -> np.ndarray:
        """The tangent of the horizon's elevation in one direction, accumulated in place into `lower_bound`."""
        for distance in distances:
            np.maximum(lower_bound, self.elevation_tangent(down * distance, right * distance), out=lower_bound)
        return lower_bound


def _far_horizons(surface: np.ndarray, factor: int, wraps: bool, height_scale: float) -> list[np.ndarray]:
    """The tangent of the distant horizon in each of `DIRECTIONS`, on the surface downscaled by `factor`."""
    small = cv2.resize(surface, [-(-side // factor) for side in surface.shape[::-1]], interpolation=cv2.INTER_AREA)
    radius = round(MAX_RADIUS * max(small.shape))
    strip = _Strip(small, slice(0, len(small)), radius, wraps, height_scale * max(small.shape) / max(surface.shape))
    distances = _distances(FAR_START, radius)
    return list(parallel_map(lambda to: strip.horizon(*to, distances, np.zeros_like(small)), DIRECTIONS))


def occlusion(surface: np.ndarray, wraps: bool, height_scale: float = 1) -> np.ndarray:
    """The cosine-weighted fraction of a uniform sky that each pixel sees, as uint16 (H, W, 1).

    Heights are `surface` (H, W) times `height_scale`, in pixel widths.
    """
    factor = math.ceil(max(surface.shape) / FAR_SIZE)
    far = _far_horizons(surface, factor, wraps, height_scale) if factor > 1 else []
    radius = round(FAR_START * factor / DISTANCE_RATIO) if far else max(round(MAX_RADIUS * max(surface.shape)), 2)
    distances = _distances(1, radius)

    def work(rows: slice) -> np.ndarray:
        strip = _Strip(surface, rows, radius, wraps, height_scale)
        x = _limited_slope(strip.elevation_tangent(0, 1), -strip.elevation_tangent(0, -1))
        y = _limited_slope(strip.elevation_tangent(1, 0), -strip.elevation_tangent(-1, 0))
        visibility, one = np.zeros_like(x), np.ones_like(x)
        for index, (down, right) in enumerate(DIRECTIONS):
            tilt = cv2.addWeighted(x, right / math.hypot(down, right), y, down / math.hypot(down, right), 0)
            lower_bound = _upsampled_rows(far[index], rows, surface.shape) if far else np.zeros_like(x)
            horizon = strip.horizon(down, right, distances, np.maximum(lower_bound, tilt, out=lower_bound))
            # The integral of the cosine to the normal, from the zenith down to the horizon.
            visibility += (1 + tilt * horizon) / (1 + horizon * horizon) - tilt * cv2.phase(horizon, one)
        return to_integers(visibility / (len(DIRECTIONS) * np.sqrt(1 + x * x + y * y)), np.uint16)[..., None]

    return assemble_image(surface.shape, work)


def _upsampled_rows(small: np.ndarray, rows: slice, shape: tuple[int, ...]) -> np.ndarray:
    """Those rows of the bilinear upsampling of `small` to `shape`."""
    at = ((np.arange(rows.start, rows.stop, dtype=np.float32) + 0.5) * len(small) / shape[0] - 0.5).clip(0)
    upper = at.astype(int)
    above, below = small[upper], small[np.minimum(upper + 1, len(small) - 1)]
    return cv2.resize(above + (below - above) * (at % 1)[:, None], (shape[1], len(at)))

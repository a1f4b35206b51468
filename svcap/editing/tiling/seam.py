"""Join the left edge of an image to its right. Beyond one `period` of columns, it shows its start over again."""

from itertools import pairwise

import cv2
import numpy as np

from svcap.editing.tiling.fields import blurred, enlarged, pixel_grid, reduced, sampled
from svcap.material.derived import smoothstep
from svcap.material.strips import row_strips

MOST_GAP = 0.04  # in stored values: strips that differ by more show different things


def misalignment(detail: np.ndarray, period: int, closed_after: int | None) -> np.ndarray:
    """For each row, the (x, y) by which the pattern at the right lies off that at the left, (H, 2).

    Lucas and Kanade's method, from blurred to sharp. With `closed_after`, the result repeats after that many rows.
    """
    height, width = detail.shape[:2]
    rows, overlap = closed_after or height, width - period
    at, offset = pixel_grid((rows, overlap)) + np.array([period, 0]), np.zeros((rows, 2))

    def along(values: np.ndarray) -> np.ndarray:
        return blurred(values.sum((1, 2))[:, None], 0.1, bool(closed_after))[:, 0]

    for sigma in (4, 2, 1):
        soft = cv2.GaussianBlur(detail, (0, 0), sigma)
        for _ in range(3):
            left, right = soft[:rows, :overlap], sampled(soft, at + offset[:, None])
            slope = np.gradient((left + right) / 2, axis=(1, 0))
            normal = np.moveaxis(np.array([[along(a * b) for a in slope] for b in slope]), 2, 0)
            normal += np.eye(2) * (0.05 * np.trace(normal.mean(0)) + 1e-9)  # no shift along stripes
            pull = np.stack([along(a * (left - right)) for a in slope], 1)
            offset += np.linalg.solve(normal, pull[..., None])[..., 0].clip(-sigma, sigma)
    offset = np.column_stack([blurred(part[:, None], 0.04, bool(closed_after)) for part in offset.T])
    return offset[np.arange(height) % rows]


def _cheapest_path(cost: np.ndarray, closed: bool) -> np.ndarray:
    """A column for each row, moving at most one at a time. A `closed` path ends where it began."""
    total = cost.astype(np.float64)
    if closed:
        anchor = np.arange(cost.shape[1]) == _cheapest_path(cost, closed=False)[0]
        total[[0, -1]] += np.where(anchor, 0, np.inf)
    total = np.pad(total, ((0, 0), (1, 1)), constant_values=np.inf)
    for above, row in pairwise(total):
        row[1:-1] += np.minimum(np.minimum(above[:-2], above[2:]), above[1:-1])
    path = [int(total[-1].argmin())]
    for row in total[-2::-1]:
        path.append(path[-1] - 1 + int(row[path[-1] - 1 : path[-1] + 2].argmin()))
    return np.array(path[::-1]) - 1


def _levelled(plane: np.ndarray, period: int, closed: bool) -> np.ndarray:
    """With any slow difference between the two strips spread over the whole width. It works in place."""
    overlap = plane.shape[1] - period
    gap = blurred(reduced(plane[:, period:] - plane[:, :overlap]).mean(1, keepdims=True), 1 / 10, closed)
    gap = enlarged(MOST_GAP * np.tanh(gap / MOST_GAP), (len(plane), 1), closed)
    ramp = (np.arange(plane.shape[1], dtype=np.float32) - overlap / 2) / period - 0.5
    # Strips follow the rows in memory, which are the columns of a transposed plane.
    lines, down, across = (plane, gap, ramp) if plane.strides[0] > plane.strides[1] else (plane.T, ramp[:, None], gap.T)
    for rows in row_strips(lines.shape):
        lines[rows] -= down[rows] * across
    return plane


def find_cut(planes: list[np.ndarray], period: int, closed: bool) -> np.ndarray:
    """For each row, where the two strips differ least, as a share of their width."""
    overlap = planes[0].shape[1] - period
    levelled = (_levelled(plane.copy(), period, closed) for plane in planes)
    cost = cv2.GaussianBlur(np.sum([np.square(p[:, :overlap] - p[:, period:]) for p in levelled], 0), (0, 0), 0.8)
    # Left to itself the cut seeks smooth places, and would leave a smooth line.
    cost /= cv2.GaussianBlur(cost, (0, 0), 6) ** 0.5 + 1e-9
    margin = overlap // 5  # room to ease the level, and to lose what strays into a photo's very edge
    return (_cheapest_path(cost[:, margin : overlap - margin], closed) + margin + 0.5) / overlap


class Seam:
    """A `cut` on channels of one `shape`. If `closed`, their top and bottom meet, and still will."""

    def __init__(self, cut: np.ndarray, shape: tuple[int, ...], period: int, closed: bool) -> None:
        self.period, self.closed = period, closed
        height, self.overlap = shape[0], shape[1] - period
        at = np.interp((np.arange(height) + 0.5) / height * len(cut) - 0.5, np.arange(len(cut)), cut) * self.overlap
        beyond = (np.arange(self.overlap) + 0.5 - at[:, None]).astype(np.float32)
        self.grain = 1.5 * max(height / len(cut), 1)
        self.sharp, soft = (smoothstep(beyond, -r, r) for r in (1, float(min(3 * self.grain, max(at.min(), 1)))))
        self.eased = soft - self.sharp

    def joined(self, plane: np.ndarray) -> np.ndarray:
        """One period of a channel, (H, period), that wraps. It uses `plane` up."""
        plane = _levelled(plane, self.period, self.closed)
        # Texture changes over at the cut itself, so nothing is seen double. Only its local level is eased across.
        difference = np.ascontiguousarray(plane[:, : self.overlap] - plane[:, self.period :])
        level = cv2.GaussianBlur(difference, (2 * round(3 * self.grain) + 1,) * 2, self.grain)
        plane[:, : self.overlap] = plane[:, self.period :] + self.sharp * difference + self.eased * level
        return plane[:, : self.period]

"""How far a pattern drifts out of step over a tile. Beyond one `period` of columns, an image shows its start again."""

import cv2
import numpy as np

from svcap.editing.tiling.fields import blurred, pixel_grid, sampled


def misalignment(detail: np.ndarray, period: int, closed_after: int | None, cell: float) -> np.ndarray:
    """For each row, the (x, y) by which the pattern at the right lies off that at the left, (H, 2).

    Lucas and Kanade's method, from blurred to sharp. With `closed_after`, the result repeats after that many rows.
    `cell` is the pattern's own period.
    """
    height, width = detail.shape[:2]
    rows, overlap = closed_after or height, width - period
    at, offset = pixel_grid((rows, overlap)) + np.array([period, 0]), np.zeros((rows, 2))

    def along(values: np.ndarray) -> np.ndarray:
        return blurred(values.sum((1, 2))[:, None], 0.1, bool(closed_after))[:, 0]

    for sigma in (max(min(each, cell / 6), 0.5) for each in (4, 2, 1)):  # more blur would erase the pattern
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

"""Measuring how far a periodic pattern drifts out of phase between the opposite edges of a tile."""

import cv2
import numpy as np

from svcap.editing.tiling.fields import pixel_grid, sample_bicubic, wide_blur


def misalignment(detail: np.ndarray, tile_width: int, wrap_rows: int | None, cell: float) -> np.ndarray:
    """The offset (x, y) in pixels, (H, 2), of each row of the overlap on the right from the tile's left edge.

    `detail` is (H, W, C), and its columns from `tile_width` on should repeat its first ones. The method is
    Lucas-Kanade, from blurred to sharp. With `wrap_rows`, the result is periodic over that many rows. `cell` is the
    pattern's period in pixels.
    """
    height, width = detail.shape[:2]
    rows, overlap = wrap_rows or height, width - tile_width
    at, offset = pixel_grid((rows, overlap)) + np.array([tile_width, 0]), np.zeros((rows, 2))

    def smoothed_row_sums(values: np.ndarray) -> np.ndarray:
        return wide_blur(values.sum((1, 2))[:, None], 0.1, bool(wrap_rows))[:, 0]

    for sigma in (max(min(each, cell / 6), 0.5) for each in (4, 2, 1)):  # more blur would erase the pattern
        smoothed = cv2.GaussianBlur(detail, (0, 0), sigma)
        for _ in range(3):
            left, right = smoothed[:rows, :overlap], sample_bicubic(smoothed, at + offset[:, None])
            gradient = np.gradient((left + right) / 2, axis=(1, 0))
            hessian = np.moveaxis(np.array([[smoothed_row_sums(a * b) for a in gradient] for b in gradient]), 2, 0)
            hessian += np.eye(2) * (0.05 * np.trace(hessian.mean(0)) + 1e-9)  # damping, for the aperture problem
            mismatch = np.stack([smoothed_row_sums(a * (left - right)) for a in gradient], 1)
            offset += np.linalg.solve(hessian, mismatch[..., None])[..., 0].clip(-sigma, sigma)
    offset = np.column_stack([wide_blur(part[:, None], 0.04, bool(wrap_rows)) for part in offset.T])
    return offset[np.arange(height) % rows]

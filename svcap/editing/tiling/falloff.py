"""Removing the slow changes that would show as a grid: a gradient across the sample, and a flash's falloff."""

import cv2
import numpy as np

from svcap.editing.synthesis.paint import offset
from svcap.editing.tiling.fields import SMALL
from svcap.images.arrays import thumbnail, to_float
from svcap.images.strips import by_rows
from svcap.material.material import Material

LARGEST_CHANGE = 0.08  # of white: a larger difference is the material's own design
ROUNDS = 4  # of reweighting, so that print and patches do not tilt the fit


def _trend(image: np.ndarray) -> np.ndarray:
    """For (h, w, C): a plane and a bowl in each channel, fitted robustly. Its mean is 0."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in image.shape[:2]), indexing="ij")
    basis = np.dstack([x**0, x, y, x * x, y * y]).reshape(-1, 5)
    values, weight = image.reshape(len(basis), -1), np.ones((len(basis), 1))
    for _ in range(ROUNDS):
        coefficients = np.linalg.lstsq(basis * weight, values * weight)[0]
        residual = np.abs(values - basis @ coefficients).mean(1, keepdims=True)
        weight = 1 / np.sqrt(1 + np.square(residual / (2 * np.median(residual) + 1e-6)))
    trend = basis @ coefficients
    trend -= trend.mean(0)
    # Bold cells or patches give some trend by chance. It is believed as far as it stands out from them.
    belief = np.square(trend).mean() / (np.square(trend).mean() + (values - trend).var(0).mean() / 2 + 1e-12)
    return (trend * belief).reshape(image.shape)


def without_falloff(material: Material) -> Material:
    def flattened(image: np.ndarray) -> np.ndarray:
        trend = _trend(to_float(thumbnail(image, SMALL // 2)))
        trend *= min(LARGEST_CHANGE / (np.abs(trend).max() + 1e-9), 1) * np.iinfo(image.dtype).max
        across = cv2.resize(trend.astype(np.float32), (image.shape[1], len(trend)))
        down = cv2.resize(np.eye(len(trend), dtype=np.float32), (len(trend), len(image)))

        def work(rows: slice) -> np.ndarray:
            return offset(image[rows], -down[rows] @ across.reshape(len(trend), -1))

        return by_rows(image.shape, work)

    return material.with_each(flattened)

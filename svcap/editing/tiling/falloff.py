"""Removing low-order trends that would show as a grid when tiled: a linear gradient, and a flash's falloff."""

import cv2
import numpy as np

from svcap.editing.synthesis.composite import add_saturating
from svcap.editing.tiling.fields import FIELD_SIZE
from svcap.images.arrays import thumbnail, to_float
from svcap.images.strips import assemble_image
from svcap.material.material import Material

MAX_CHANGE = 0.08  # as a fraction of white; a larger trend belongs to the material
IRLS_ITERATIONS = 4  # the fit is robust, so that print and stains do not bias it


def _trend(image: np.ndarray) -> np.ndarray:
    """Fits a linear plus quadratic trend to each channel of (h, w, C), and returns it with zero mean."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in image.shape[:2]), indexing="ij")
    basis = np.dstack([x**0, x, y, x * x, y * y]).reshape(-1, 5)
    values, weight = image.reshape(len(basis), -1), np.ones((len(basis), 1))
    for _ in range(IRLS_ITERATIONS):
        coefficients = np.linalg.lstsq(basis * weight, values * weight)[0]
        residual = np.abs(values - basis @ coefficients).mean(1, keepdims=True)
        weight = 1 / np.sqrt(1 + np.square(residual / (2 * np.median(residual) + 1e-6)))
    trend = basis @ coefficients
    trend -= trend.mean(0)
    # Contrasting cells or stains give some trend by chance, so shrink it by its variance relative to the residual's.
    shrinkage = np.square(trend).mean() / (np.square(trend).mean() + (values - trend).var(0).mean() / 2 + 1e-12)
    return (trend * shrinkage).reshape(image.shape)


def without_falloff(material: Material) -> Material:
    """Subtracts the fitted trend from every map."""

    def flattened(image: np.ndarray) -> np.ndarray:
        trend = _trend(to_float(thumbnail(image, FIELD_SIZE // 2)))
        trend *= min(MAX_CHANGE / (np.abs(trend).max() + 1e-9), 1) * np.iinfo(image.dtype).max
        across = cv2.resize(trend.astype(np.float32), (image.shape[1], len(trend)))
        down = cv2.resize(np.eye(len(trend), dtype=np.float32), (len(trend), len(image)))

        def work(rows: slice) -> np.ndarray:
            return add_saturating(image[rows], -down[rows] @ across.reshape(len(trend), -1))

        return assemble_image(image.shape, work)

    return material.with_each(flattened)

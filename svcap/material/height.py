"""Integrating a normal map to a height field."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from scipy import fft

from svcap.images.strips import parallel_map, row_strips
from svcap.material.derived import frequencies, slopes
from svcap.material.material import Material

CUTOFF_WAVELENGTH = 0.7  # of the high-pass filter, as a fraction of the longer side; slower variation is warp or tilt


def height(material: Material, wraps: bool) -> np.ndarray:
    """The (H, W) height in pixel widths, with zero mean: the least-squares integral of the slopes, high-passed.

    Poisson's equation is solved by FFT if the material `wraps`, or else by DCT, which mirrors the surface at its edges.
    """
    source = _divergence(material.shape, lambda rows: slopes(material.rows("normal", rows)), wraps)
    with fft.set_workers(cv2.getNumThreads()):
        if wraps:
            spectrum, (omega_x, omega_y) = fft.rfft2(source), frequencies(material.shape)
        else:
            spectrum = fft.dctn(source, overwrite_x=True)
            omega_y, omega_x = np.ix_(*(np.arange(side, dtype=np.float32) * math.pi / side for side in material.shape))
        del source
        cutoff2 = (2 * math.pi / (CUTOFF_WAVELENGTH * max(material.shape))) ** 2
        for rows in row_strips(spectrum.shape):
            laplacian = 4 * np.sin(omega_x / 2) ** 2 + 4 * np.sin(omega_y[rows] / 2) ** 2
            spectrum[rows] *= laplacian / (laplacian**2 + cutoff2**2)
        if wraps:
            return fft.irfft2(spectrum, material.shape, overwrite_x=True)
        return fft.idctn(spectrum, overwrite_x=True)


def _divergence(shape: tuple[int, int], get_slopes: Callable[[slice], np.ndarray], wraps: bool) -> np.ndarray:
    """The (H, W) divergence of the slopes. Unless they wrap, the best-fitting tilt and paraboloid are removed first."""
    divergence = np.empty(shape, np.float32)
    edges = [get_slopes(row)[0, :, 1] for row in (slice(0, 1), slice(-1, None))]
    above, below = edges[::-1] if wraps else np.negative(edges)

    def work(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Fill these rows of the divergence, and return the column sums of x slopes and the row sums of y slopes."""
        top, bottom = rows.start == 0, rows.stop == shape[0]
        x, y = np.moveaxis(get_slopes(slice(rows.start - (not top), rows.stop + 1)), 2, 0)
        x, y = x[int(not top) :][: rows.stop - rows.start], np.vstack([*[above] * top, y, *[below] * bottom])
        divergence[rows] = _central_differences(x, wraps) + (y[:-2] - y[2:]) / 2
        return x.sum(0), y[1:-1].sum(1)

    columns, rows = zip(*parallel_map(work, row_strips(shape)), strict=True)
    if not wraps:  # a mean slope has no divergence where it wraps
        divergence -= _central_differences(_linear_fit(np.sum(columns, 0, float) / shape[0]), wraps)
        divergence += _central_differences(_linear_fit(np.concatenate(rows) / shape[1]), wraps).T
    return divergence


def _central_differences(x: np.ndarray, wraps: bool) -> np.ndarray:
    """Central differences along rows of slopes. At a mirrored edge the slope changes sign."""
    padded = np.hstack([x[:, -1:], x, x[:, :1]] if wraps else [-x[:, :1], x, -x[:, -1:]])
    return (padded[:, 2:] - padded[:, :-2]) / 2


def _linear_fit(values: np.ndarray) -> np.ndarray:
    """The least-squares line through N equally spaced values, as (1, N)."""
    at = np.linspace(-1, 1, len(values))
    return (values.mean(dtype=float) + at * (values @ at) / max(at @ at, 1))[None].astype(np.float32)

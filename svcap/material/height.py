"""The height field that a normal map describes."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from scipy import fft

from svcap.images.strips import row_strips, side_by_side
from svcap.material.derived import frequencies, slopes
from svcap.material.material import Material

LONGEST_WAVE = 0.7  # of the sample: height that varies more slowly than this is a bowl or a ramp


def height(material: Material, wraps: bool) -> np.ndarray:
    """(H, W) in pixel widths, with zero mean: the least-squares integral of the slopes, less its slowest waves.

    Poisson's equation is solved in waves that wrap, or else in cosines, which mirror the surface at its edges.
    """
    source = _divergence(material.shape, lambda rows: slopes(material.rows("normal", rows)), wraps)
    with fft.set_workers(cv2.getNumThreads()):
        if wraps:
            waves, (across, up) = fft.rfft2(source), frequencies(material.shape)
        else:
            waves = fft.dctn(source, overwrite_x=True)
            up, across = np.ix_(*(np.arange(side, dtype=np.float32) * math.pi / side for side in material.shape))
        del source
        slowest = (2 * math.pi / (LONGEST_WAVE * max(material.shape))) ** 2
        for rows in row_strips(waves.shape):
            laplacian = 4 * np.sin(across / 2) ** 2 + 4 * np.sin(up[rows] / 2) ** 2
            waves[rows] *= laplacian / (laplacian**2 + slowest**2)
        return fft.irfft2(waves, material.shape, overwrite_x=True) if wraps else fft.idctn(waves, overwrite_x=True)


def _divergence(shape: tuple[int, int], slopes_of: Callable[[slice], np.ndarray], wraps: bool) -> np.ndarray:
    """Of the slopes less their mean, and where they do not wrap, less the bowl that fits them best."""
    divergence = np.empty(shape, np.float32)
    edges = [slopes_of(row)[0, :, 1] for row in (slice(0, 1), slice(-1, None))]
    above, below = edges[::-1] if wraps else np.negative(edges)

    def work(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Also gives the sums of x down each column, and of y along each row."""
        top, bottom = rows.start == 0, rows.stop == shape[0]
        x, y = np.moveaxis(slopes_of(slice(rows.start - (not top), rows.stop + 1)), 2, 0)
        x, y = x[int(not top) :][: rows.stop - rows.start], np.vstack([*[above] * top, y, *[below] * bottom])
        divergence[rows] = _steps(x, wraps) + (y[:-2] - y[2:]) / 2
        return x.sum(0), y[1:-1].sum(1)

    columns, rows = zip(*side_by_side(work, row_strips(shape)), strict=True)
    if not wraps:  # a mean slope has no divergence where it wraps
        divergence -= _steps(_line(np.sum(columns, 0, float) / shape[0]), wraps)
        divergence += _steps(_line(np.concatenate(rows) / shape[1]), wraps).T
    return divergence


def _steps(x: np.ndarray, wraps: bool) -> np.ndarray:
    """Central differences along rows of slopes. A mirror turns a slope's sign."""
    padded = np.hstack([x[:, -1:], x, x[:, :1]] if wraps else [-x[:, :1], x, -x[:, -1:]])
    return (padded[:, 2:] - padded[:, :-2]) / 2


def _line(values: np.ndarray) -> np.ndarray:
    """The straight line that fits best, (1, N)."""
    at = np.linspace(-1, 1, len(values))
    return (values.mean(dtype=float) + at * (values @ at) / max(at @ at, 1))[None].astype(np.float32)

"""The Riesz transform between a normal map's two slopes and one scalar channel, here called the relief.

The relief is the height field with each frequency scaled to the amplitude of its slope. However it is edited, the
slopes recovered from it are integrable. It is halved, to match the scale of stored normals.
"""

import itertools

import cv2
import numpy as np
from scipy import fft

from svcap.images.strips import assemble_maps, parallel_map, row_strips
from svcap.material.derived import frequencies, slopes
from svcap.material.material import Material

MAX_UNPADDED_LENGTH = 1024
SMALL_PRIMES = (2 * 3 * 5 * 7 * 11 * 13) ** 16  # every length with no other factor divides it


def _fast_length(length: int) -> int:
    """The smallest length of at least `length` that has a fast FFT. It is at most 2% longer."""
    return next(n for n in itertools.count(length) if n <= MAX_UNPADDED_LENGTH or SMALL_PRIMES % n == 0)


def _padded_fft(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The real FFT of an (H, W) image that is padded to `shape` by reflection."""
    if plane.shape != shape:
        plane = cv2.copyMakeBorder(plane, 0, shape[0] - len(plane), 0, shape[1] - plane.shape[1], cv2.BORDER_REFLECT)
    return fft.rfft2(plane, workers=cv2.getNumThreads())


def _inverse_fft(spectrum: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The inverse of `_padded_fft`, with the padding left on. Overwrites `spectrum`."""
    workers = cv2.getNumThreads()
    return fft.irfft(fft.ifft(spectrum, axis=0, overwrite_x=True, workers=workers), shape[1], workers=workers)


def _riesz_multiply(
    axis: int, spectrum: np.ndarray, shape: tuple[int, ...], gain: complex, copy: bool = False
) -> np.ndarray:
    """Multiplies a spectrum by `gain` and by the x or y of each frequency's unit vector, in place unless `copy`."""
    (across, up), out = frequencies(shape), np.empty_like(spectrum) if copy else spectrum

    def work(rows: slice) -> None:
        direction = (across, up[rows])[axis] / np.sqrt(across**2 + (up[rows] ** 2 + 1e-20))
        np.multiply(spectrum[rows], direction * gain, out=out[rows])

    list(parallel_map(work, row_strips(spectrum.shape)))
    return out


def _fast_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(_fast_length, shape))


def riesz_relief(material: Material) -> np.ndarray:
    """The relief of a material's normal map, (H, W)."""

    def slope_planes(rows: slice) -> dict[str, np.ndarray]:
        return dict(zip("xy", np.moveaxis(slopes(material.rows("normal", rows)), 2, 0), strict=True))

    planes, shape = assemble_maps(material.shape, slope_planes), _fast_shape(material.shape)
    spectrum = _riesz_multiply(0, _padded_fft(planes.pop("x"), shape), shape, 0.5j)
    spectrum += _riesz_multiply(1, _padded_fft(planes.pop("y"), shape), shape, 0.5j)
    return np.ascontiguousarray(_inverse_fft(spectrum, shape)[: material.shape[0], : material.shape[1]])


def relief_to_slopes(relief: np.ndarray) -> list[np.ndarray]:
    """The x and y slopes, each (H, W), that a relief stands for."""
    shape = _fast_shape(relief.shape)
    spectrum, (height, width) = _padded_fft(relief, shape), relief.shape
    del relief
    spectra = (_riesz_multiply(axis, spectrum, shape, -2j, copy=axis == 0) for axis in (0, 1))
    return [_inverse_fft(each, shape)[:height, :width] for each in spectra]

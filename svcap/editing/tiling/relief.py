"""One channel in place of two slopes: each wave of their height field, as strong as its slope (Riesz transform).

Whatever is done to it, the slopes that it gives back are those of a height field. It is halved, to the scale of stored
normals.
"""

import itertools

import cv2
import numpy as np
from scipy import fft

from svcap.images.strips import in_strips, row_strips, side_by_side
from svcap.material.derived import frequencies, slopes
from svcap.material.material import Material

ALWAYS_QUICK = 1024
SMALL_PRIMES = (2 * 3 * 5 * 7 * 11 * 13) ** 16  # every length with no other factor divides it


def _quick_length(length: int) -> int:
    """The nearest from there up whose Fourier transform is quick. It is within 2%."""
    return next(n for n in itertools.count(length) if n <= ALWAYS_QUICK or SMALL_PRIMES % n == 0)


def _waves(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The spectrum of a plane that is mirrored out to that shape."""
    if plane.shape != shape:
        plane = cv2.copyMakeBorder(plane, 0, shape[0] - len(plane), 0, shape[1] - plane.shape[1], cv2.BORDER_REFLECT)
    return fft.rfft2(plane, workers=cv2.getNumThreads())


def _plane(waves: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """It uses `waves` up."""
    workers = cv2.getNumThreads()
    return fft.irfft(fft.ifft(waves, axis=0, overwrite_x=True, workers=workers), shape[1], workers=workers)


def _along(axis: int, waves: np.ndarray, shape: tuple[int, ...], gain: complex, keep: bool = False) -> np.ndarray:
    """Each wave times `gain` and the x or the y of its unit direction. In place, unless it must `keep` them."""
    (across, up), out = frequencies(shape), np.empty_like(waves) if keep else waves

    def work(rows: slice) -> None:
        direction = (across, up[rows])[axis] / np.sqrt(across**2 + (up[rows] ** 2 + 1e-20))
        np.multiply(waves[rows], direction * gain, out=out[rows])

    list(side_by_side(work, row_strips(waves.shape)))
    return out


def _quick(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(_quick_length, shape))


def relief_of(material: Material) -> np.ndarray:
    def both(rows: slice) -> dict[str, np.ndarray]:
        return dict(zip("xy", np.moveaxis(slopes(material.rows("normal", rows)), 2, 0), strict=True))

    planes, shape = in_strips(material.shape, both), _quick(material.shape)
    waves = _along(0, _waves(planes.pop("x"), shape), shape, 0.5j)
    waves += _along(1, _waves(planes.pop("y"), shape), shape, 0.5j)
    return np.ascontiguousarray(_plane(waves, shape)[: material.shape[0], : material.shape[1]])


def slopes_of(relief: np.ndarray) -> list[np.ndarray]:
    shape = _quick(relief.shape)
    waves, (height, width) = _waves(relief, shape), relief.shape
    del relief
    return [_plane(_along(axis, waves, shape, -2j, keep=axis == 0), shape)[:height, :width] for axis in (0, 1)]

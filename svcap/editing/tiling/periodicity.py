"""Choosing the two edge vectors of a tile: translations, at any angle, that map the material onto itself.

For a periodic pattern they are integer combinations of its lattice vectors. Vectors are (x, y) in pixels, with y down.
`detail` is a high-passed guide image, (H, W, C).
"""

import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.synthesis.guide import MIN_COHERENCE, double_angle_gradients, mean_orientation
from svcap.editing.tiling.fields import pixel_grid, sample_radially
from svcap.images.strips import parallel_map

MAX_STRETCH = 0.06  # largest anisotropic scaling of the sample, as the log of the ratio between its axes
MAX_SHEAR = 0.01  # largest cosine between a tile's two edge vectors
# How far the sample must extend beyond the tile so that a seam can be moved, as a fraction of the tile: without a
# pattern; with one, where the overlap should include a joint; and at the least.
APERIODIC_OVERLAP, OVERLAP, MIN_OVERLAP = 0.08, 0.16, 0.06
# An autocorrelation peak is a repeat if its prominence exceeds SIGNIFICANCE standard errors, clamped to this range.
SIGNIFICANCE, MIN_THRESHOLD, MAX_THRESHOLD = 5, 0.22, 0.45
MAX_TILT = math.radians(30)  # lines further than this from the axes are taken to be diagonal by design
MIN_TILT = math.radians(0.7)  # a smaller tilt is not worth the blur of resampling
CANDIDATES = 600  # shifts considered for each edge vector
MAX_COPIES = 6


class TileFrame(NamedTuple):
    """The parallelogram of the sample that becomes the tile."""

    across: np.ndarray  # from the tile's left edge to its right
    down: np.ndarray
    overlap: float  # how far the sample extends beyond the tile, as a fraction of it
    copies: tuple[int, int] = (1, 1)  # across and down, if the requested aspect ratio needs several copies
    period: float = 0  # the longer of the pattern's lattice vectors, or 0 if there is none


def autocorrelation(detail: np.ndarray) -> np.ndarray:
    """The normalised autocorrelation over the overlapping area, (2H, 2W), with zero shift at (H, W)."""
    height, width = detail.shape[:2]

    def spectrum(image: np.ndarray) -> np.ndarray:
        return np.fft.rfft2(image, (2 * height, 2 * width), norm="ortho")  # the fastest norm

    def to_lags(product: np.ndarray) -> np.ndarray:
        return np.fft.fftshift(np.fft.irfft2(product))

    power = to_lags(spectrum(np.square(detail).sum(2)) * spectrum(np.ones((height, width))).conj())
    power = power.clip(1e-6 / (4 * height * width))
    opposite = np.roll(power[::-1, ::-1], 1, (0, 1))
    power_spectra = list(parallel_map(lambda plane: abs(spectrum(plane)) ** 2, cv2.split(detail)))
    energy = np.sum(power_spectra, 0)
    return (to_lags(energy) / np.sqrt(power * opposite)).astype(np.float32)


class Shifts(NamedTuple):
    """The N shifts under which a pattern repeats."""

    vectors: np.ndarray  # (N, 2)
    quality: np.ndarray  # (N,) in [0, 1]: correlation, relative to the best shift's
    along_row: np.ndarray  # (N,) bool: whether a fraction of the shift is a repeat too, as along a row of the lattice
    period: float


def matching_shifts(detail: np.ndarray) -> Shifts | None:
    """Finds the significant peaks of the autocorrelation, or returns None if there is no periodic pattern."""
    correlation, sides = autocorrelation(detail), np.array(detail.shape[1::-1])
    shift = pixel_grid(correlation.shape) - sides
    overlap_area = np.prod(1 - np.abs(shift) / sides, axis=2)
    # A grain stays correlated over long shifts. Only a true repeat has a dip between zero shift and its peak.
    prominence = correlation - sample_radially(correlation, (0.23, 0.37, 0.5, 0.61, 0.79, 0.9)).min(0).clip(0)
    # A coarse texture has few independent samples, so it has larger peaks by chance (Bartlett's formula).
    lobes = cv2.connectedComponents((correlation > 0.2).view(np.uint8))[1]
    central_lobe = correlation[lobes == lobes[*sides[::-1]]]
    standard_error = np.sqrt(np.square(central_lobe).sum() / (overlap_area.clip(0.01) * sides.prod()))
    threshold = np.clip(SIGNIFICANCE * standard_error, MIN_THRESHOLD, MAX_THRESHOLD)
    significant = (prominence > threshold) & (overlap_area > 0.2) & (np.abs(shift) < 0.8 * sides).all(2)
    if not (best := correlation[significant].max(initial=0)):
        return None
    # Stripes give ridges rather than peaks, so accept a local maximum along either axis.
    across, down, around = (cv2.dilate(correlation, np.ones(shape)) for shape in ((1, 5), (5, 1), (9, 9)))
    peaks = (correlation == across) | (correlation == down)
    peaks &= (correlation > 0.93 * around) & (overlap_area > 0.04) & (correlation > 0.4 * best)
    period = _period(shift[peaks & significant & (correlation > 0.7 * best)])
    along_row = sample_radially(correlation, (1 / 2, 1 / 3, 2 / 5, 3 / 7)).max(0) > 0.6 * correlation
    quality = np.minimum(correlation[peaks] / best, 1)
    return Shifts(shift[peaks].astype(float), quality, along_row[peaks], period) if period else None


def _period(repeats: np.ndarray) -> float:
    """The length of the second lattice vector: the shortest of the shifts, (N, 2), at over 30° to the shortest one."""
    lengths = np.linalg.norm(repeats, axis=1)
    if not len(lengths):
        return 0
    x, y = repeats[lengths.argmin()] / lengths.min()
    return float(min(lengths[np.abs(repeats @ [y, -x]) > 0.5 * lengths], default=lengths.min()))


def choose_frame(detail: np.ndarray, aspect: float | None) -> TileFrame:
    """Chooses a tile of whole periods if there is a pattern, or else the largest rectangle along the grain.

    `aspect` is the required width over height, if any.
    """
    sides = np.array(detail.shape[1::-1], float)
    tilt = _tilt(detail)
    if (shifts := matching_shifts(detail)) and (repeat := _whole_periods(shifts, sides, aspect, tilt)):
        return repeat
    angle, shape = tilt or 0, sides if aspect is None else np.array([aspect, 1])
    angle *= abs(angle) > MIN_TILT
    cos, sin = math.cos(angle), math.sin(angle)
    width, height = shape * min(sides / (shape * cos + shape[::-1] * abs(sin))) / (1 + APERIODIC_OVERLAP)
    return TileFrame(np.array([cos, sin]) * width, np.array([-sin, cos]) * height, APERIODIC_OVERLAP)


def _tilt(detail: np.ndarray) -> float | None:
    """The angle in radians from the nearest image axis to a pattern's grid lines or to a grain; None without either."""
    doubled = double_angle_gradients(detail[..., 0])
    total = np.abs(doubled).sum() + 1e-12
    grain_axis, grid_axis = mean_orientation(detail[..., 0]), (doubled**2 / (np.abs(doubled) + 1e-12)).sum() / total
    if abs(grid_axis) > 0.15 and abs(np.angle(grid_axis) / 4) < MAX_TILT:
        return float(np.angle(grid_axis) / 4)
    return float(np.angle(grain_axis**2) / 4) if abs(grain_axis) > MIN_COHERENCE else None


def _candidates(shifts: Shifts, axis: int, sides: np.ndarray, tilt: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The indices and merits of the best shifts that point along `axis`, chosen to cover all lengths."""
    vectors = shifts.vectors
    from_axis = np.arctan2(vectors[:, 1 - axis], vectors[:, axis])
    angle = abs(from_axis - (tilt or 0) * (-1) ** axis)
    merit = 1.5 * shifts.quality - (1.2 if tilt is None else 6) * angle
    order = np.argsort(-merit)
    order = order[((angle <= math.pi / 4 + 0.05) & (vectors[:, axis] > 0.08 * sides[axis]))[order]]
    band = (vectors[order, axis] / sides[axis] * 30).astype(int)
    chosen = np.concatenate([order[band == each][: CANDIDATES // 30] for each in range(31)])
    return chosen, merit[chosen]


def _whole_periods(shifts: Shifts, sides: np.ndarray, aspect: float | None, tilt: float | None) -> TileFrame | None:
    """Picks the pair of shifts that correlates well, keeps much of the sample, and rotates and stretches it little."""
    (rows, first), (columns, second) = (_candidates(shifts, axis, sides, tilt) for axis in (0, 1))
    across, down = shifts.vectors[rows], shifts.vectors[columns]
    if not (len(across) and len(down)):
        return None
    a, b = across[:, None], down[None]
    width, height = np.linalg.norm(a, axis=2), np.linalg.norm(b, axis=2)
    shear = (a * b).sum(2) / width / height
    available_overlap = (sides / (np.abs(a) + np.abs(b))).min(2) - 1
    merit = first[:, None] + second + np.log(width * height) - 3 * np.maximum(OVERLAP - available_overlap, 0)
    # The two vectors become perpendicular in the tile. If both are rows of the lattice, that undoes the photo's
    # perspective; otherwise it would shear the pattern.
    sheared = (np.abs(shear) > MAX_SHEAR) & ~(shifts.along_row[rows, None] & shifts.along_row[columns])
    merit[(available_overlap < MIN_OVERLAP) | sheared] = -np.inf
    overlap = np.minimum(available_overlap, np.maximum(OVERLAP, 1.1 * shifts.period / np.minimum(width, height)))
    best, found = -np.inf, None
    counts = range(1, MAX_COPIES + 1 if aspect else 2)
    for copies in (pair for pair in itertools.product(counts, counts) if math.gcd(*pair) == 1):
        stretch = np.hypot(shear, np.log(width * copies[0] / (height * copies[1]) / aspect) if aspect else 0)
        score = np.where(stretch <= MAX_STRETCH, merit - 6 * stretch - math.log(math.prod(copies)), -np.inf)
        i, j = np.unravel_index(score.argmax(), score.shape)
        if score[i, j] > best:
            best, found = score[i, j], TileFrame(across[i], down[j], float(overlap[i, j]), copies, shifts.period)
    return found

"""Choose the tile: two shifts, at any angle, that each carry the material onto itself.

For a pattern these are whole numbers of its two lattice vectors. Vectors are (x, y) in pixels, with y down.
"""

import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.tiling.fields import along_rays, pixel_grid
from svcap.material.strips import side_by_side

MOST_STRETCH = 0.06  # the log of the most by which a circle's two axes may come to differ
OVERLAP = 0.16  # of the tile, where there is room; the cut wanders within it
LEAST_OVERLAP = 0.06
PATTERN = 0.17  # the least correlation with a shifted copy that counts as a repeat
NEARLY_LEVEL = math.radians(10)
CANDIDATES = 600
MOST_COPIES = 6


class Repeat(NamedTuple):
    across: np.ndarray  # from the tile's left edge to its right
    down: np.ndarray
    overlap: float  # of the tile
    copies: tuple[int, int] = (1, 1)  # across and down, where only several have the proportions that were asked for
    period: float = 0  # the longer of the pattern's lattice vectors, or 0 if there is none


def autocorrelation(detail: np.ndarray) -> np.ndarray:
    """For every shift, the correlation of the parts that overlap, (2H, 2W), with no shift at (H, W)."""
    height, width = detail.shape[:2]

    def spectrum(image: np.ndarray) -> np.ndarray:
        return np.fft.rfft2(image, (2 * height, 2 * width), norm="ortho")  # the fastest norm

    def shifts(product: np.ndarray) -> np.ndarray:
        return np.fft.fftshift(np.fft.irfft2(product))

    power = shifts(spectrum(np.square(detail).sum(2)) * spectrum(np.ones((height, width))).conj())
    power = power.clip(1e-6 / (4 * height * width))
    opposite = np.roll(power[::-1, ::-1], 1, (0, 1))
    energy = np.sum(list(side_by_side(lambda plane: np.square(np.abs(spectrum(plane))), cv2.split(detail))), 0)
    return (shifts(energy) / np.sqrt(power * opposite)).astype(np.float32)


def matching_shifts(detail: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The shifts under which a pattern repeats, (N, 2), how well, (N,), and its period. N is 0 with no pattern."""
    match, sides = autocorrelation(detail), np.array(detail.shape[1::-1])
    shift = pixel_grid(match.shape) - sides
    shared = np.prod(1 - np.abs(shift) / sides, axis=2)
    # A grain matches itself for a long way. Only a repeat stops matching in between.
    rise = match - along_rays(match, (0.23, 0.37, 0.5, 0.61, 0.79, 0.9)).min(0).clip(0)
    apart = (rise > PATTERN) & (shared > 0.2) & (np.abs(shift) < 0.8 * sides).all(2)
    if not (best := match[apart].max(initial=0)):
        return np.empty((0, 2)), np.empty(0), 0
    # Stripes match all along a ridge, so a crest along either axis will do.
    crest = (match == cv2.dilate(match, np.ones((1, 5)))) | (match == cv2.dilate(match, np.ones((5, 1))))
    crest &= (match > 0.93 * cv2.dilate(match, np.ones((9, 9)))) & (shared > 0.04) & (match > 0.4 * best)
    period = _period(shift[crest & apart & (match > 0.7 * best)])
    return shift[crest].astype(float), np.minimum(match[crest] / best, 1), period


def _period(repeats: np.ndarray) -> float:
    """The length of the second lattice vector: the shortest of these shifts that crosses the very shortest."""
    lengths = np.linalg.norm(repeats, axis=1)
    if not len(lengths):
        return 0
    x, y = repeats[lengths.argmin()] / lengths.min()
    return float(min(lengths[np.abs(repeats @ [y, -x]) > 0.5 * lengths], default=lengths.min()))


def choose_repeat(detail: np.ndarray, aspect: float | None) -> Repeat:
    """`aspect` is the width over the height that is wanted, if any."""
    sides = np.array(detail.shape[1::-1], float)
    shifts, quality, period = matching_shifts(detail)
    if len(shifts) and (repeat := _whole_periods(shifts, quality, sides, aspect, _tilt(detail))):
        return repeat._replace(period=period)
    sides /= 1 + OVERLAP
    width, height = sides if aspect is None else np.array([aspect, 1]) * min(sides / [aspect, 1])
    return Repeat(np.array([width, 0]), np.array([0, height]), OVERLAP)


def _tilt(detail: np.ndarray) -> float | None:
    """The angle of the pattern's lines from the axes, if it is so small that they were meant to be level."""
    down, across = np.gradient(cv2.GaussianBlur(detail[..., 0], (0, 0), 1.5))
    doubled = (across + 1j * down) ** 2
    lines = (doubled**2 / (np.abs(doubled) + 1e-12)).sum() / (np.abs(doubled).sum() + 1e-12)
    return float(np.angle(lines) / 4) if abs(lines) > 0.15 and abs(np.angle(lines) / 4) < NEARLY_LEVEL else None


def _candidates(
    shifts: np.ndarray, quality: np.ndarray, axis: int, sides: np.ndarray, tilt: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The best shifts that point along `axis`, spread over all lengths, and what each is worth by itself."""
    angle = np.abs(np.arctan2(shifts[:, 1 - axis], shifts[:, axis]) - (tilt or 0) * (-1) ** axis)
    usable = (angle <= math.pi / 4 + 0.05) & (shifts[:, axis] > 0.08 * sides[axis])
    shifts, worth = shifts[usable], (1.5 * quality - (1.2 if tilt is None else 6) * angle)[usable]
    order = np.argsort(-worth)
    band = (shifts[order, axis] / sides[axis] * 30).astype(int)
    chosen = np.concatenate([order[band == each][: CANDIDATES // 30] for each in range(31)])
    return shifts[chosen], worth[chosen]


def _whole_periods(
    shifts: np.ndarray, quality: np.ndarray, sides: np.ndarray, aspect: float | None, tilt: float | None
) -> Repeat | None:
    """The pair that matches well, keeps much of the sample, and turns and stretches it little."""
    (across, first), (down, second) = (_candidates(shifts, quality, axis, sides, tilt) for axis in (0, 1))
    if not (len(across) and len(down)):
        return None
    a, b = across[:, None], down[None]
    width, height = np.linalg.norm(a, axis=2), np.linalg.norm(b, axis=2)
    shear = (a * b).sum(2) / width / height
    room = (sides / (np.abs(a) + np.abs(b))).min(2) - 1
    worth = first[:, None] + second + np.log(width * height) - 3 * np.maximum(OVERLAP - room, 0)
    worth[room < LEAST_OVERLAP] = -np.inf
    best, found = -np.inf, None
    counts = range(1, MOST_COPIES + 1 if aspect else 2)
    for copies in (pair for pair in itertools.product(counts, counts) if math.gcd(*pair) == 1):
        stretch = np.hypot(shear, np.log(width * copies[0] / (height * copies[1]) / aspect) if aspect else 0)
        score = np.where(stretch <= MOST_STRETCH, worth - 6 * stretch - math.log(math.prod(copies)), -np.inf)
        i, j = np.unravel_index(score.argmax(), score.shape)
        if score[i, j] > best:
            best, found = score[i, j], Repeat(across[i], down[j], min(float(room[i, j]), OVERLAP), copies)
    return found

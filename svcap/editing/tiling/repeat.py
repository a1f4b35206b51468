"""Choose the tile: two shifts, at any angle, that each carry the material onto itself.

For a pattern these are whole numbers of its two lattice vectors. Vectors are (x, y) in pixels, with y down.
"""

import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.synthesis.guide import GRAIN, doubled_gradients, grain
from svcap.editing.tiling.fields import along_rays, pixel_grid
from svcap.images.strips import side_by_side

MOST_STRETCH = 0.06  # the log of the most by which a circle's two axes may come to differ
MOST_SHEAR = 0.01  # the cosine between a tile's two sides
# Of the tile: how far the sample goes on beyond it, so that a seam can be moved. A pattern's should reach a joint.
PLAIN_OVERLAP, OVERLAP, LEAST_OVERLAP = 0.08, 0.16, 0.06
# The least correlation with a shifted copy that counts as a repeat: so many standard errors, but between these two.
SIGNIFICANCE, PATTERN, CLEAR_PATTERN = 5, 0.22, 0.45
NEARLY_LEVEL = math.radians(30)  # lines that are further from the axes were meant to be diagonal
LEVEL = math.radians(0.7)  # a smaller tilt is not worth the blur of resampling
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


class Shifts(NamedTuple):
    """The N shifts under which a pattern repeats."""

    vectors: np.ndarray  # (N, 2)
    quality: np.ndarray  # (N,) in [0, 1]
    along_row: np.ndarray  # (N,) bool: whether it passes other repeats on its way, as a row of the lattice does
    period: float


def matching_shifts(detail: np.ndarray) -> Shifts | None:
    """None if there is no pattern."""
    match, sides = autocorrelation(detail), np.array(detail.shape[1::-1])
    shift = pixel_grid(match.shape) - sides
    shared = np.prod(1 - np.abs(shift) / sides, axis=2)
    # A grain matches itself for a long way. Only a repeat stops matching in between.
    rise = match - along_rays(match, (0.23, 0.37, 0.5, 0.61, 0.79, 0.9)).min(0).clip(0)
    # A coarse grain has few independent places, so it matches itself somewhere by chance (Bartlett's formula).
    lobes = cv2.connectedComponents((match > 0.2).view(np.uint8))[1]
    chance = np.sqrt(np.square(match[lobes == lobes[*sides[::-1]]]).sum() / (shared.clip(0.01) * sides.prod()))
    apart = (
        (rise > np.clip(SIGNIFICANCE * chance, PATTERN, CLEAR_PATTERN))
        & (shared > 0.2)
        & (np.abs(shift) < 0.8 * sides).all(2)
    )
    if not (best := match[apart].max(initial=0)):
        return None
    # Stripes match all along a ridge, so a crest along either axis will do.
    crest = (match == cv2.dilate(match, np.ones((1, 5)))) | (match == cv2.dilate(match, np.ones((5, 1))))
    crest &= (match > 0.93 * cv2.dilate(match, np.ones((9, 9)))) & (shared > 0.04) & (match > 0.4 * best)
    period = _period(shift[crest & apart & (match > 0.7 * best)])
    along_row = along_rays(match, (1 / 2, 1 / 3, 2 / 5, 3 / 7)).max(0) > 0.6 * match
    return (
        Shifts(shift[crest].astype(float), np.minimum(match[crest] / best, 1), along_row[crest], period)
        if period
        else None
    )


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
    if (shifts := matching_shifts(detail)) and (repeat := _whole_periods(shifts, sides, aspect, _tilt(detail))):
        return repeat
    # The largest rectangle along the grain or the lines, in the proportions that are wanted.
    angle, shape = _tilt(detail) or 0, sides if aspect is None else np.array([aspect, 1])
    angle *= abs(angle) > LEVEL
    cos, sin = math.cos(angle), math.sin(angle)
    width, height = shape * min(sides / (shape * cos + shape[::-1] * abs(sin))) / (1 + PLAIN_OVERLAP)
    return Repeat(np.array([cos, sin]) * width, np.array([-sin, cos]) * height, PLAIN_OVERLAP)


def _tilt(detail: np.ndarray) -> float | None:
    """The angle from the nearest axis of a grain, or of a pattern's lines that were meant to be level."""
    doubled = doubled_gradients(detail[..., 0])
    total = np.abs(doubled).sum() + 1e-12
    along, lines = grain(detail[..., 0]), (doubled**2 / (np.abs(doubled) + 1e-12)).sum() / total
    if abs(lines) > 0.15 and abs(np.angle(lines) / 4) < NEARLY_LEVEL:
        return float(np.angle(lines) / 4)
    return float(np.angle(along**2) / 4) if abs(along) > GRAIN else None


def _candidates(shifts: Shifts, axis: int, sides: np.ndarray, tilt: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the best shifts that point along `axis`, spread over all lengths, and what each is worth alone."""
    vectors = shifts.vectors
    angle = np.abs(np.arctan2(vectors[:, 1 - axis], vectors[:, axis]) - (tilt or 0) * (-1) ** axis)
    worth = 1.5 * shifts.quality - (1.2 if tilt is None else 6) * angle
    order = np.argsort(-worth)
    order = order[((angle <= math.pi / 4 + 0.05) & (vectors[:, axis] > 0.08 * sides[axis]))[order]]
    band = (vectors[order, axis] / sides[axis] * 30).astype(int)
    chosen = np.concatenate([order[band == each][: CANDIDATES // 30] for each in range(31)])
    return chosen, worth[chosen]


def _whole_periods(shifts: Shifts, sides: np.ndarray, aspect: float | None, tilt: float | None) -> Repeat | None:
    """The pair that matches well, keeps much of the sample, and turns and stretches it little."""
    (rows, first), (columns, second) = (_candidates(shifts, axis, sides, tilt) for axis in (0, 1))
    across, down = shifts.vectors[rows], shifts.vectors[columns]
    if not (len(across) and len(down)):
        return None
    a, b = across[:, None], down[None]
    width, height = np.linalg.norm(a, axis=2), np.linalg.norm(b, axis=2)
    shear = (a * b).sum(2) / width / height
    room = (sides / (np.abs(a) + np.abs(b))).min(2) - 1
    worth = first[:, None] + second + np.log(width * height) - 3 * np.maximum(OVERLAP - room, 0)
    # The tile makes its two sides square. That undoes a photo's perspective if both are rows of the lattice, but
    # would otherwise shear it.
    sheared = (np.abs(shear) > MOST_SHEAR) & ~(shifts.along_row[rows, None] & shifts.along_row[columns])
    worth[(room < LEAST_OVERLAP) | sheared] = -np.inf
    overlap = np.minimum(room, np.maximum(OVERLAP, 1.1 * shifts.period / np.minimum(width, height)))
    best, found = -np.inf, None
    counts = range(1, MOST_COPIES + 1 if aspect else 2)
    for copies in (pair for pair in itertools.product(counts, counts) if math.gcd(*pair) == 1):
        stretch = np.hypot(shear, np.log(width * copies[0] / (height * copies[1]) / aspect) if aspect else 0)
        score = np.where(
            stretch <= MOST_STRETCH,
            worth - 6 * stretch - math.log(math.prod(copies)),
            -np.inf,
        )
        i, j = np.unravel_index(score.argmax(), score.shape)
        if score[i, j] > best:
            best, found = score[i, j], Repeat(across[i], down[j], float(overlap[i, j]), copies, shifts.period)
    return found

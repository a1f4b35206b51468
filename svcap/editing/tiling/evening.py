"""`--even`: evening out slow changes in level, and in the amount and direction of texture.

A flash leaves all three. It shows relief mainly along the line towards itself, and least straight below it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.tiling.fields import SMALL, blurred, enlarged, reduced
from svcap.editing.tiling.relief import relief_of, slopes_of
from svcap.images.arrays import thumbnail, to_float, to_integers
from svcap.images.strips import by_rows
from svcap.material.derived import smoothstep
from svcap.material.encodings import encode, unit
from svcap.material.material import Material

EVEN_BEYOND = 1 / 25  # of the tile, unless a pattern's period is longer
BOLD = (0.035, 0.08)  # the contrast of middling shapes, in stored values, from which they are a design
FIGURED = 0.6  # the boldness of a grain
GRAIN = (0.22, 0.4)  # how far the directions of its gradients agree
SLIGHT = 0.03  # the most that the level of a design is changed
FAINT = 0.008  # narrower streaks of colour, as from a lens's flare, are taken out up to this contrast
MOST_GAIN = 3
QUIET = 2e-4  # texture weaker than this is rounding
DIRECTED_PIXELS = 1_500_000  # finer octaves cannot be seen together with a second copy, so only their amount is evened


def _direction_filters() -> list[np.ndarray]:
    """Four kernels that each pass the waves of one direction, and that add up to no filter at all."""
    x, y = np.meshgrid(*[np.fft.fftfreq(32)] * 2)
    shares = (np.cos(np.arctan2(y, x) - angle) ** 6 / 1.25 for angle in np.arange(4) * np.pi / 4)
    return [np.fft.fftshift(np.fft.ifft2(share).real)[13:20, 13:20].astype(np.float32) for share in shares]


DIRECTIONS = _direction_filters()


class Slope(NamedTuple):
    """One octave of one slope of the relief."""

    band: np.ndarray
    power: np.ndarray  # small: its local mean square


def _split(plane: np.ndarray, sigma: float, pixels: float = 0) -> list[np.ndarray]:
    """A Laplacian pyramid from the finest band, which takes the place of `plane`, and last what is left over.

    It goes on for as long as a band has more than so many `pixels`, and waves enough within `sigma` to measure.
    """
    if sigma * max(plane.shape) < 1 or min(plane.shape) < 8 or plane.size <= pixels:
        return [plane]
    coarse = cv2.pyrDown(plane)
    plane -= cv2.pyrUp(coarse, dstsize=plane.shape[::-1])
    return [plane, *_split(coarse, sigma, pixels)]


def octaves(slope: np.ndarray, sigma: float) -> list[Slope]:
    """It uses `slope` up."""
    return [Slope(band, blurred(reduced(band, band), sigma)) for band in _split(slope, sigma)[:-1]]


def boldness(image: np.ndarray, sigma: float) -> float:
    """From 0 for a plain map, (H, W, C), to 1 for one with a design: large shapes, or a few strong marks.

    A grain is in between, so that wood keeps its figure.
    """
    planes = np.moveaxis(to_float(thumbnail(image, 2 * SMALL)), 2, 0)
    middling = [blurred(plane, sigma / 4) - blurred(plane, sigma) for plane in planes]
    marks = np.abs([plane - blurred(plane, sigma) for plane in planes]).max(0)
    contrasts = [*map(np.std, middling), (np.percentile(marks, 99.5) - 6 * np.median(marks)) / 3]
    design = smoothstep(np.array(max(contrasts)), *BOLD)
    # The flash's own streaks run all ways around it. A grain runs one way.
    down, across = np.gradient([blurred(plane, sigma / 8) for plane in planes], axis=(1, 2))
    doubled = (across + 1j * down) ** 2
    grain = smoothstep(abs(doubled.sum()) / (np.abs(doubled).sum() + 1e-12), *GRAIN) * (sigma <= EVEN_BEYOND)
    return max(float(design), FIGURED * float(grain))


def evened(plane: np.ndarray, sigma: float, design: float, slopes: Sequence[Sequence[Slope]] = ()) -> np.ndarray:
    """Makes one channel, (H, W), even over distances beyond `sigma`, a share of its longer side, and returns it.

    `design` is its map's `boldness`. With the `octaves` of each slope, it also follows the relief equally everywhere.
    """
    *finest, rest = _split(plane, sigma, DIRECTED_PIXELS if design < 1 else math.inf)
    small = reduced(rest)
    slow, held = np.zeros_like(small), max(design - FIGURED, 0) / (1 - FIGURED)
    for _ in range(3):  # one blur falls short, most of all at the edges
        slow += blurred(small - slow, max(sigma, EVEN_BEYOND * (1 + 4 * design)))
    slow -= slow.mean()
    change = slow * (1 - held) + held * SLIGHT * np.tanh(slow / SLIGHT)
    if slopes and sigma <= EVEN_BEYOND:  # a colour map with no large pattern
        streaks = blurred(small - slow, sigma / 4) - small.mean()
        change += max(1 - design / FIGURED, 0) * FAINT * np.tanh(streaks / FAINT)
    rest -= enlarged(change - change.mean(), rest.shape)
    if design == 1:
        return plane
    pyramid = [*finest, *_split(rest, sigma)]
    for band, *beside in zip(pyramid[:-1], *slopes, strict=True):
        before = band * held if held else None
        _even_band(band, beside, sigma, 1 - min(design, FIGURED))
        if before is not None:
            cv2.scaleAdd(band, 1 - held, before, dst=band)
    for finer, coarser in reversed(list(pairwise(pyramid))):
        finer += cv2.pyrUp(coarser, dstsize=finer.shape[::-1])
    return plane


def evened_material(material: Material, strength: float, period: float) -> Material:
    """That share of the way to maps that are even all over. `period` is its pattern's in pixels, or 0."""
    sigma = min(max(EVEN_BEYOND, period / max(material.shape)), 0.4)  # a pattern's own variation stays
    designs = {name: boldness(image, sigma) for name, image in material.stored.items()}
    # Twice, since the four directions' filters overlap, and relief is what a grazing light shows most.
    x, y = slopes_of(evened(evened(relief_of(material), sigma, designs["normal"]), sigma, designs["normal"]))

    def normals(rows: slice) -> np.ndarray:
        ours = unit(np.moveaxis(np.array([x[rows], y[rows], np.ones_like(x[rows])]), 0, 2))
        return encode(unit(ours * strength + material.rows("normal", rows) * (1 - strength)), "normal_gl")

    stored, bands = {"normal": by_rows(x.shape, normals)}, [octaves(slope, sigma) for slope in (x, y)]
    for name, image in material.stored.items():
        if name not in stored:
            stored[name] = np.empty_like(image)
            for channel, plane in enumerate(cv2.split(image)):
                even = to_integers(evened(to_float(plane), sigma, designs[name], bands), image.dtype.type)
                stored[name][..., channel] = cv2.addWeighted(even, strength, plane, 1 - strength, 0)
    return replace(material, stored={name: stored[name] for name in material.stored})


def _even_band(band: np.ndarray, slopes: Sequence[Slope], sigma: float, strength: float) -> None:
    # What is left of the flash's shading in a colour map has opposite signs on opposite sides of the flash. Any new
    # light would add to it on one side and cancel it on the other.
    for slope in slopes:
        follows = blurred(reduced(band, slope.band), sigma) / (slope.power + QUIET**2)
        cv2.accumulateProduct(slope.band, enlarged(np.median(follows) - follows, band.shape), band)

    def gain(part: np.ndarray) -> np.ndarray:
        return enlarged(_gain(reduced(part, part), sigma) ** strength, band.shape)

    if band.size > DIRECTED_PIXELS:
        band *= gain(band)
        return
    parts = [cv2.filter2D(band, -1, kernel) for kernel in DIRECTIONS]
    band[:] = 0
    for part in parts:
        cv2.accumulateProduct(part, gain(part), band)


def _gain(power: np.ndarray, sigma: float) -> np.ndarray:
    """What gives every neighbourhood the usual power. One step would leave the middle of a calm place too calm."""
    gain = np.ones_like(power)
    usual = np.median(blurred(power, sigma)) + QUIET**2
    for _ in range(3):
        gain *= np.sqrt(usual / (blurred(power * gain**2, sigma) + QUIET**2))
    return gain.clip(1 / MOST_GAIN, MOST_GAIN)

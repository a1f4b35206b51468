"""`--even`: homogenising a material, by removing slow variation in its mean and in its texture's energy and direction.

A flash causes all three: it reveals relief mainly along the direction towards itself, and least directly below it.
Throughout, `sigma` is the scale above which variation is removed, as a fraction of the longer side.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.tiling.fields import FIELD_SIZE, local_means, upsample, wide_blur
from svcap.editing.tiling.relief import relief_to_slopes, riesz_relief
from svcap.images.arrays import thumbnail, to_float, to_integers
from svcap.images.curves import smoothstep
from svcap.images.strips import assemble_image
from svcap.material.encodings import encode, unit
from svcap.material.material import Material

MIN_SIGMA = 1 / 25  # raised to a pattern's period if that is longer
DESIGN_CONTRAST = (0.035, 0.08)  # mid-frequency contrast, in stored values, over which `design_score` rises from 0 to 1
GRAIN_SCORE = 0.6  # the `design_score` of a map with a clear grain
COHERENCE_RANGE = (0.22, 0.4)  # gradient coherence over which a map comes to count as having a grain
MAX_DESIGN_CHANGE = 0.03  # limit on the change of a design's local mean, in stored values
MAX_STREAK_CONTRAST = 0.008  # colour streaks narrower than `sigma`, as from lens flare, are removed up to this contrast
MAX_GAIN = 3
NOISE_FLOOR = 2e-4  # texture of a lower amplitude is quantisation noise
# Larger bands are too fine to see in a view of several tiles, so only their energy is equalised, not their orientation.
MAX_ORIENTED_PIXELS = 1_500_000


def _oriented_filters() -> list[np.ndarray]:
    """Four 7×7 kernels that each pass one orientation, 45° apart, and that sum to the identity."""
    x, y = np.meshgrid(*[np.fft.fftfreq(32)] * 2)
    responses = (np.cos(np.arctan2(y, x) - angle) ** 6 / 1.25 for angle in np.arange(4) * np.pi / 4)
    return [np.fft.fftshift(np.fft.ifft2(response).real)[13:20, 13:20].astype(np.float32) for response in responses]


ORIENTED_FILTERS = _oriented_filters()


class SlopeBand(NamedTuple):
    """One Laplacian band of the relief's x or y slope."""

    band: np.ndarray
    power: np.ndarray  # the band's local mean square, at low resolution


def _laplacian_pyramid(plane: np.ndarray, sigma: float, pixels: float = 0) -> list[np.ndarray]:
    """Builds the Laplacian pyramid of an (H, W) image: finest band first, and the low-pass residual last.

    The finest band overwrites `plane`. Splitting stops at a level of at most `pixels` pixels, or one too coarse for its
    statistics to be measured within `sigma`.
    """
    if sigma * max(plane.shape) < 1 or min(plane.shape) < 8 or plane.size <= pixels:
        return [plane]
    coarse = cv2.pyrDown(plane)
    plane -= cv2.pyrUp(coarse, dstsize=plane.shape[::-1])
    return [plane, *_laplacian_pyramid(coarse, sigma, pixels)]


def slope_bands(slope: np.ndarray, sigma: float) -> list[SlopeBand]:
    """Splits one slope, (H, W), into Laplacian bands with their local power. Overwrites `slope`."""
    *bands, _ = _laplacian_pyramid(slope, sigma)
    return [SlopeBand(band, wide_blur(local_means(band, band), sigma)) for band in bands]


def design_score(image: np.ndarray, sigma: float) -> float:
    """Scores how much of a map's variation is a design to be preserved: large shapes, or a few strong marks.

    The map is (H, W, C). A plain one scores 0, and a design 1. A grain scores in between, so that wood keeps its
    figure.
    """
    planes = np.moveaxis(to_float(thumbnail(image, 2 * FIELD_SIZE)), 2, 0)
    mid_band = [wide_blur(plane, sigma / 4) - wide_blur(plane, sigma) for plane in planes]
    marks = np.abs([plane - wide_blur(plane, sigma) for plane in planes]).max(0)
    contrasts = [*map(np.std, mid_band), (np.percentile(marks, 99.5) - 6 * np.median(marks)) / 3]
    design = smoothstep(np.array(max(contrasts)), *DESIGN_CONTRAST)
    # Streaks caused by the flash have every orientation around it, whereas a grain has only one.
    down, across = np.gradient([wide_blur(plane, sigma / 8) for plane in planes], axis=(1, 2))
    doubled = (across + 1j * down) ** 2
    grain = smoothstep(abs(doubled.sum()) / (np.abs(doubled).sum() + 1e-12), *COHERENCE_RANGE) * (sigma <= MIN_SIGMA)
    return max(float(design), GRAIN_SCORE * float(grain))


def homogenise_channel(
    plane: np.ndarray, sigma: float, design: float, slopes: Sequence[Sequence[SlopeBand]] = ()
) -> np.ndarray:
    """Homogenises one channel, (H, W), in place, and returns it.

    `design` is its map's `design_score`. Given the `slope_bands` of both slopes, the channel's correlation with the
    relief is made uniform too.
    """
    *finest, residual = _laplacian_pyramid(plane, sigma, MAX_ORIENTED_PIXELS if design < 1 else math.inf)
    small = local_means(residual)
    low_pass, preserved = np.zeros_like(small), max(design - GRAIN_SCORE, 0) / (1 - GRAIN_SCORE)
    for _ in range(3):  # a single blur underestimates the trend, especially at the edges
        low_pass += wide_blur(small - low_pass, max(sigma, MIN_SIGMA * (1 + 4 * design)))
    low_pass -= low_pass.mean()
    change = low_pass * (1 - preserved) + preserved * MAX_DESIGN_CHANGE * np.tanh(low_pass / MAX_DESIGN_CHANGE)
    if slopes and sigma <= MIN_SIGMA:  # a colour map with no large pattern
        streaks = wide_blur(small - low_pass, sigma / 4) - small.mean()
        change += max(1 - design / GRAIN_SCORE, 0) * MAX_STREAK_CONTRAST * np.tanh(streaks / MAX_STREAK_CONTRAST)
    residual -= upsample(change - change.mean(), residual.shape)
    if design == 1:
        return plane
    pyramid = [*finest, *_laplacian_pyramid(residual, sigma)]
    for band, *slopes_at_scale in zip(pyramid[:-1], *slopes, strict=True):
        before = band * preserved if preserved else None
        _homogenise_band(band, slopes_at_scale, sigma, 1 - min(design, GRAIN_SCORE))
        if before is not None:
            cv2.scaleAdd(band, 1 - preserved, before, dst=band)
    for finer, coarser in reversed(list(pairwise(pyramid))):
        finer += cv2.pyrUp(coarser, dstsize=finer.shape[::-1])
    return plane


def homogenise_material(material: Material, strength: float, period: float) -> Material:
    """Homogenises all maps, and blends the result with the original by `strength`, in [0, 1].

    `period` is that of the material's pattern in pixels, or 0 if it has none.
    """
    sigma = min(max(MIN_SIGMA, period / max(material.shape)), 0.4)  # keep the variation within a period
    designs = {name: design_score(image, sigma) for name, image in material.stored.items()}
    # The relief gets two passes, since the oriented filters overlap and grazing light shows any remaining variation.
    one_pass = partial(homogenise_channel, sigma=sigma, design=designs["normal"])
    x, y = relief_to_slopes(one_pass(one_pass(riesz_relief(material))))

    def normals(rows: slice) -> np.ndarray:
        components = np.array([x[rows], y[rows], np.ones_like(x[rows])])
        homogenised = unit(np.moveaxis(components, 0, 2))
        return encode(unit(homogenised * strength + material.rows("normal", rows) * (1 - strength)), "normal_gl")

    stored, bands = {"normal": assemble_image(x.shape, normals)}, [slope_bands(slope, sigma) for slope in (x, y)]
    for name, image in material.stored.items():
        if name not in stored:
            stored[name] = np.empty_like(image)
            for channel, plane in enumerate(cv2.split(image)):
                even = to_integers(homogenise_channel(to_float(plane), sigma, designs[name], bands), image.dtype.type)
                stored[name][..., channel] = cv2.addWeighted(even, strength, plane, 1 - strength, 0)
    return replace(material, stored={name: stored[name] for name in material.stored})


def _homogenise_band(band: np.ndarray, slopes: Sequence[SlopeBand], sigma: float, strength: float) -> None:
    """Equalises a Laplacian band's local correlation with the slopes, and its local power, in place."""
    # Residual flash shading in a colour map correlates with the slopes, with opposite signs on opposite sides of the
    # flash. A new light would reinforce it on one side and cancel it on the other.
    for slope in slopes:
        regression = wide_blur(local_means(band, slope.band), sigma) / (slope.power + NOISE_FLOOR**2)
        cv2.accumulateProduct(slope.band, upsample(np.median(regression) - regression, band.shape), band)

    def gain(part: np.ndarray) -> np.ndarray:
        return upsample(_equalising_gain(local_means(part, part), sigma) ** strength, band.shape)

    if band.size > MAX_ORIENTED_PIXELS:
        band *= gain(band)
        return
    parts = [cv2.filter2D(band, -1, kernel) for kernel in ORIENTED_FILTERS]
    band[:] = 0
    for part in parts:
        cv2.accumulateProduct(part, gain(part), band)


def _equalising_gain(power: np.ndarray, sigma: float) -> np.ndarray:
    """The smooth gain that brings local power to its median. It iterates, since one step undercorrects flat regions."""
    gain = np.ones_like(power)
    median_power = np.median(wide_blur(power, sigma)) + NOISE_FLOOR**2
    for _ in range(3):
        gain *= np.sqrt(median_power / (wide_blur(power * gain**2, sigma) + NOISE_FLOOR**2))
    return gain.clip(1 / MAX_GAIN, MAX_GAIN)

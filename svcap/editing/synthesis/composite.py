"""Compositing planned patches at full resolution, with pixel-accurate alignment and gradient-domain blending."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.synthesis.guide import MIN_COHERENCE
from svcap.editing.synthesis.plan import Patch
from svcap.editing.synthesis.windows import Window
from svcap.images.curves import soft_cutoff
from svcap.images.strips import parallel_map

Maps = Mapping[str, np.ndarray]  # (H, W, C) integers by name, as in `Material.stored`
# Alignment compares up to this many guide pixels on a patch's rim, at this many random full-size pixels each.
RIM_CELLS, POINTS_PER_CELL = 160, 3
COARSE_STEPS = 5  # shifts tried in each direction by the coarse stage of the alignment
# Outlier thresholds as fractions of white, with and without a periodic pattern. Where the difference across a seam is
# this far from its median, the seam runs along an edge between two colours, and blending must not spread that
# difference.
PATTERN_OUTLIER, OUTLIER = 0.03, 0.2
MEMBRANE_SIZE = 160  # maximum side, in pixels, of the grid on which a patch's blending correction is solved
GRAIN_FADE = 4.0  # σ of the feathering along a grain, in guide pixels: fibres should fade out, not end abruptly
FEATHER = 0.3  # width of the feathering otherwise, in guide pixels; never under one full-size pixel


class FullSizeMaps(NamedTuple):
    """The full-resolution maps of the canvas or of a patch source, with the shape of their guide image."""

    maps: Maps
    guide_shape: tuple[int, ...]
    unknown: np.ndarray | None = None  # bool (H, W): holes, and pixels that are not yet filled
    wraps: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.maps["diffuse"].shape[:2]

    @property
    def scale(self) -> np.ndarray:
        """Full-size pixels per guide pixel, down and across."""
        return np.divide(self.shape, self.guide_shape[:2])

    def unknown_in(self, window: Window) -> np.ndarray:
        return np.zeros(window.shape, bool) if self.unknown is None else window.read(self.unknown)


def membrane(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Interpolates `values`, (H, W, C), smoothly from where `weight` is 1 into where it is 0, by pull-push."""
    if max(values.shape[:2]) <= 2:
        return np.broadcast_to((values * weight).sum((0, 1)) / (weight.sum() + 1e-9), values.shape)
    total, weight_sum = (np.atleast_3d(cv2.pyrDown(image)) for image in (values * weight, weight))
    coarse = np.ascontiguousarray(membrane(total / (weight_sum + 1e-9), np.minimum(2 * weight_sum, 1)))
    return values * weight + np.atleast_3d(cv2.pyrUp(coarse, dstsize=values.shape[1::-1])) * (1 - weight)


def downsample_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Reduces a bool mask to `shape`. An output pixel is set if the mask overlaps it."""
    return cv2.resize(mask * np.uint8(255), shape[1::-1], interpolation=cv2.INTER_AREA) > 0


def _align_source(canvas: FullSizeMaps, target: Window, donor: FullSizeMaps, source: Window, rim: np.ndarray) -> Window:
    """Shifts `source` by up to one guide pixel, to where it best matches the canvas along the patch's `rim`."""
    rng, radius = np.random.default_rng(0), int(np.ceil(donor.scale.max()))
    cells = np.repeat(rng.permutation(np.argwhere(rim))[:RIM_CELLS], POINTS_PER_CELL, 0)
    points = ((cells + rng.random(cells.shape)) * np.divide(target.shape, rim.shape)).astype(int)

    def values(sheet: FullSizeMaps, at: np.ndarray) -> np.ndarray:
        """Green, roughness, and the normal's x and y, (..., N, 4), at the rows and columns `at`, (..., N, 2)."""
        index = at[..., 0] % sheet.shape[0], at[..., 1] % sheet.shape[1]
        diffuse, normal = sheet.maps["diffuse"], sheet.maps["normal"]
        planes = diffuse[..., diffuse.shape[2] // 2], sheet.maps["roughness"][..., 0], normal[..., 0], normal[..., 1]
        return np.stack([plane[index] / np.float32(np.iinfo(plane.dtype).max) for plane in planes], -1)

    def inside(corners: np.ndarray) -> np.ndarray:
        return corners if donor.wraps else corners.clip(0, np.subtract(donor.shape, source.shape))

    corner, stride = inside(source.corner), -(-radius // COARSE_STEPS)
    if len(points) and radius > 1:
        wanted = values(canvas, target.corner + points)
        for step, count in ((stride, -(-radius // stride)), (1, stride - 1)):
            shifts = np.mgrid[-count : count + 1, -count : count + 1].reshape(2, -1).T * step
            corners = inside(corner + shifts[np.abs(shifts).sum(1).argsort(kind="stable")])
            # Summed log variances are the negative log likelihood when each channel's noise level is unknown, so a
            # channel that can match closely dominates.
            cost = np.log((values(donor, corners[:, None] + points) - wanted).var(1) + 1e-5)
            corner = corners[cost.sum(1).argmin()]
    return source.moved_to(corner)


class _Boundary:
    """The pixels along a patch's seam, where its difference from the canvas is measured for blending."""

    def __init__(self, opacity: np.ndarray, valid: np.ndarray, open_edge: np.ndarray, outlier: float) -> None:
        """`open_edge` marks unfilled canvas. The correction is held at zero there, so that errors do not accumulate."""
        edge = cv2.morphologyEx((opacity > 127).view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3)))
        self.pixels, self._outlier = np.nonzero(edge.view(bool) & valid), outlier
        reduction = -(-max(opacity.shape) // MEMBRANE_SIZE)
        self._shape = tuple(-(-side // reduction) for side in opacity.shape)
        scaled = (at * cells // side for at, cells, side in zip(self.pixels, self._shape, opacity.shape, strict=True))
        self._cells = np.ravel_multi_index(tuple(scaled), self._shape)
        self._open = downsample_mask(open_edge, self._shape)
        self._open[1:-1, 1:-1] = False

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._cells, values, math.prod(self._shape)).reshape(self._shape).astype(np.float32)

    def blend(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Returns `new` plus a smooth correction that makes it meet `old` at the seam, as in Poisson editing."""
        if not len(self._cells):
            return new
        step = old[self.pixels].astype(np.float32) - new[self.pixels]
        deviation = np.abs(step - np.median(step, 0)).max(1)
        robust_weight = soft_cutoff(deviation, self._outlier * np.iinfo(old.dtype).max)
        total = self._sums(robust_weight)
        means = np.dstack([self._sums(channel * robust_weight) / (total + 1e-6) for channel in step.T])
        counts = self._sums(np.ones_like(robust_weight))
        mean_weight = total / np.maximum(counts, 1)
        weight = np.maximum(mean_weight, self._open)
        return add_saturating(new, cv2.resize(membrane(means, weight[..., None]), new.shape[1::-1]))


def _opacity(mask: np.ndarray, shape: tuple[int, int], verticality: float) -> np.ndarray:
    """Upsamples a patch's mask to a uint8 alpha of `shape`, feathered narrowly, or widely along a grain."""
    hard = mask * np.uint8(255)
    if abs(verticality) > MIN_COHERENCE:
        across, down = (GRAIN_FADE, 0.5) if verticality < 0 else (0.5, GRAIN_FADE)
        soft = cv2.GaussianBlur(hard, (0, 0), sigmaX=across, sigmaY=down, borderType=cv2.BORDER_CONSTANT)
        soft, steepness = cv2.resize(soft, shape[::-1]), 1.4
    else:
        soft = cv2.resize(cv2.GaussianBlur(hard, (3, 3), 0.5), shape[::-1])
        steepness = min(1 / FEATHER, shape[0] / len(mask))
    return cv2.LUT(soft, np.rint((np.arange(256) - 127.5) * steepness + 127.5).clip(0, 255).astype(np.uint8))


def composite(
    canvas: FullSizeMaps,
    donors: Sequence[FullSizeMaps],
    patches: Iterable[Patch],
    fixed: np.ndarray | None = None,
    pattern: bool = False,
    verticality: float = 0,
) -> None:
    """Copies patches from the donors onto the canvas, updating its maps and its `unknown` mask in place.

    No `fixed` pixel changes. `pattern` says that the material has cells, whose colours must not bleed into each other.
    `verticality` is the real part of its `mean_orientation`.
    """
    for patch in patches:
        donor, target, small = donors[patch.donor], patch.target.scaled(canvas.scale), patch.mask.shape
        unknown = canvas.unknown_in(target)
        gaps = downsample_mask(unknown, small)
        rim = (cv2.morphologyEx(patch.mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0) & ~gaps
        source = _align_source(canvas, target, donor, target.moved_to(patch.source.scaled(donor.scale).corner), rim)
        source_unknown = donor.unknown_in(source)
        opacity = np.maximum(_opacity(patch.mask, target.shape, 0 if pattern else verticality), unknown * np.uint8(255))
        opacity[source_unknown if fixed is None else source_unknown | target.read(fixed)] = 0
        outlier = PATTERN_OUTLIER if pattern else OUTLIER
        boundary = _Boundary(opacity, ~(unknown | source_unknown), unknown & (fixed is None), outlier)
        _paste(canvas.maps, target, donor.maps, source, opacity, boundary)
        if canvas.unknown is not None:
            target.write(canvas.unknown, unknown & source_unknown)


def _paste(canvas: Maps, target: Window, donor: Maps, source: Window, opacity: np.ndarray, boundary: _Boundary) -> None:
    opaque = (opacity == 255).view(np.uint8)
    fading = np.nonzero((opacity > 0) & (opacity < 255))
    alpha = opacity[fading][:, None] / np.float32(255)

    def paste(name: str) -> None:
        old = target.read(canvas[name])
        new = boundary.blend(old, source.read(donor[name]))
        old[fading] = np.rint(old[fading] * (1 - alpha) + new[fading] * alpha)
        cv2.copyTo(new, opaque, old)
        target.write(canvas[name], old)

    list(parallel_map(paste, canvas))


def add_saturating(stored: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Adds floats to an integer map of the same size, with rounding and saturation."""
    depth = cv2.CV_8U if stored.dtype == np.uint8 else cv2.CV_16U
    return cv2.add(stored, change.reshape(stored.shape), dtype=depth).reshape(stored.shape)

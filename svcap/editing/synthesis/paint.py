"""Copying planned patches at full size: aligned to the pixel, and with no step in level at their edges."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.synthesis.guide import GRAIN
from svcap.editing.synthesis.plan import Patch
from svcap.editing.synthesis.windows import Window
from svcap.images.strips import side_by_side

Maps = Mapping[str, np.ndarray]  # as a material stores them
RIM_CELLS, POINTS_PER_CELL = 160, 3  # of the guide, and the pixels in each, at which a patch is aligned
COARSE_SHIFTS = 5  # each way, in the first of the alignment's two searches
# Of white, for a pattern and for anything else. Where a patch's step in level is that far from its usual one, the cut
# runs along an edge between two colours, and the step is not to be spread.
PATTERN_OUTLIER, OUTLIER = 0.03, 0.2
MEMBRANE_SIZE = 160  # pixels a side, at most, at which a patch's correction is solved
GRAIN_FADE = 4.0  # a standard deviation in a guide's pixels: a fibre that fades out shows less than one that is cut off
FEATHER = 0.3  # of a guide's pixel, over which a patch fades in; at least one of the maps' own


class Sheet(NamedTuple):
    """Full-size maps, as the canvas or as a donor."""

    maps: Maps
    guide_shape: tuple[int, ...]
    unknown: np.ndarray | None = None  # bool (H, W): pixels that hold nothing of use
    wraps: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.maps["diffuse"].shape[:2]

    @property
    def scale(self) -> np.ndarray:
        return np.divide(self.shape, self.guide_shape[:2])

    def unknown_in(self, window: Window) -> np.ndarray:
        return np.zeros(window.shape, bool) if self.unknown is None else window.read(self.unknown)


def membrane(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`values` (H, W, C) where `weight` is 1, continued smoothly over where it is 0, by pull and push."""
    if max(values.shape[:2]) <= 2:
        return np.broadcast_to((values * weight).sum((0, 1)) / (weight.sum() + 1e-9), values.shape)
    total, share = (np.atleast_3d(cv2.pyrDown(image)) for image in (values * weight, weight))
    coarse = np.ascontiguousarray(membrane(total / (share + 1e-9), np.minimum(2 * share, 1)))
    return values * weight + np.atleast_3d(cv2.pyrUp(coarse, dstsize=values.shape[1::-1])) * (1 - weight)


def any_in_cell(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """At a smaller size, the pixels that the mask touches."""
    return cv2.resize(mask * np.uint8(255), shape[1::-1], interpolation=cv2.INTER_AREA) > 0


def _aligned(canvas: Sheet, target: Window, donor: Sheet, source: Window, rim: np.ndarray) -> Window:
    """`source`, moved by up to a guide's pixel to where it matches the canvas best along the patch's `rim`."""
    rng, reach = np.random.default_rng(0), int(np.ceil(donor.scale.max()))
    cells = np.repeat(rng.permutation(np.argwhere(rim))[:RIM_CELLS], POINTS_PER_CELL, 0)
    points = ((cells + rng.random(cells.shape)) * np.divide(target.shape, rim.shape)).astype(int)

    def values(sheet: Sheet, at: np.ndarray) -> np.ndarray:
        """(..., N, 4): green, roughness, and the normal's x and y."""
        index = at[..., 0] % sheet.shape[0], at[..., 1] % sheet.shape[1]
        diffuse, normal = sheet.maps["diffuse"], sheet.maps["normal"]
        planes = diffuse[..., diffuse.shape[2] // 2], sheet.maps["roughness"][..., 0], normal[..., 0], normal[..., 1]
        return np.stack([plane[index] / np.float32(np.iinfo(plane.dtype).max) for plane in planes], -1)

    def inside(corners: np.ndarray) -> np.ndarray:
        return corners if donor.wraps else corners.clip(0, np.subtract(donor.shape, source.shape))

    corner, stride = inside(source.corner), -(-reach // COARSE_SHIFTS)
    if len(points) and reach > 1:
        wanted = values(canvas, target.corner + points)
        for step, count in ((stride, -(-reach // stride)), (1, stride - 1)):
            shifts = np.mgrid[-count : count + 1, -count : count + 1].reshape(2, -1).T * step
            corners = inside(corner + shifts[np.abs(shifts).sum(1).argsort(kind="stable")])
            # The likelihood for unknown noise in each channel, so that a channel that can match well decides.
            misfit = np.log((values(donor, corners[:, None] + points) - wanted).var(1) + 1e-5)
            corner = corners[misfit.sum(1).argmin()]
    return source.moved_to(corner)


class _Boundary:
    """The pixels along a patch's edge, at which its step in level is measured."""

    def __init__(self, opacity: np.ndarray, valid: np.ndarray, open_edge: np.ndarray, outlier: float) -> None:
        """Towards an `open_edge`, which has nothing to meet, the correction falls to zero, so no level drifts."""
        edge = cv2.morphologyEx((opacity > 127).view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3)))
        self.pixels, self._outlier = np.nonzero(edge.view(bool) & valid), outlier
        reduction = -(-max(opacity.shape) // MEMBRANE_SIZE)
        self._shape = tuple(-(-side // reduction) for side in opacity.shape)
        scaled = (at * cells // side for at, cells, side in zip(self.pixels, self._shape, opacity.shape, strict=True))
        self._cells = np.ravel_multi_index(tuple(scaled), self._shape)
        self._open = any_in_cell(open_edge, self._shape)
        self._open[1:-1, 1:-1] = False

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._cells, values, math.prod(self._shape)).reshape(self._shape).astype(np.float32)

    def levelled(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """`new` plus a smooth correction with which it meets `old` at the boundary, as in Poisson editing."""
        if not len(self._cells):
            return new
        step = old[self.pixels].astype(np.float32) - new[self.pixels]
        departure = np.abs(step - np.median(step, 0)).max(1) / (self._outlier * np.iinfo(old.dtype).max)
        trust = 1 / (1 + np.square(np.square(departure)))
        total = self._sums(trust)
        means = np.dstack([self._sums(channel * trust) / (total + 1e-6) for channel in step.T])
        weight = np.maximum(total / np.maximum(self._sums(np.ones_like(trust)), 1), self._open)
        return offset(new, cv2.resize(membrane(means, weight[..., None]), new.shape[1::-1]))


def _opacity(mask: np.ndarray, shape: tuple[int, int], grain: float) -> np.ndarray:
    """The mask at full size, uint8, with a smooth outline and a narrow fade; or a long one along a grain."""
    if abs(grain) > GRAIN:
        across, down = (GRAIN_FADE, 0.5) if grain < 0 else (0.5, GRAIN_FADE)
        soft = cv2.GaussianBlur(
            mask * np.uint8(255), (0, 0), sigmaX=across, sigmaY=down, borderType=cv2.BORDER_CONSTANT
        )
        soft, steepness = cv2.resize(soft, shape[::-1]), 1.4
    else:
        soft = cv2.resize(cv2.GaussianBlur(mask * np.uint8(255), (3, 3), 0.5), shape[::-1])
        steepness = min(1 / FEATHER, shape[0] / len(mask))
    return cv2.LUT(soft, np.rint((np.arange(256) - 127.5) * steepness + 127.5).clip(0, 255).astype(np.uint8))


def paint(
    canvas: Sheet,
    donors: Sequence[Sheet],
    patches: Iterable[Patch],
    fixed: np.ndarray | None = None,
    pattern: bool = False,
    grain: float = 0,
) -> None:
    """Changes the canvas's maps and its `unknown` in place. No `fixed` pixel changes.

    `pattern` says that the material has cells, whose colours must not run into each other. `grain` is the real part of
    `svcap.editing.synthesis.guide.grain`.
    """
    for patch in patches:
        donor, target, small = donors[patch.donor], patch.target.scaled(canvas.scale), patch.mask.shape
        unknown = canvas.unknown_in(target)
        gaps = any_in_cell(unknown, small)
        rim = (cv2.morphologyEx(patch.mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0) & ~gaps
        source = _aligned(canvas, target, donor, target.moved_to(patch.source.scaled(donor.scale).corner), rim)
        flawed = donor.unknown_in(source)
        opacity = np.maximum(_opacity(patch.mask, target.shape, 0 if pattern else grain), unknown * np.uint8(255))
        opacity[flawed if fixed is None else flawed | target.read(fixed)] = 0
        outlier = PATTERN_OUTLIER if pattern else OUTLIER
        boundary = _Boundary(opacity, ~(unknown | flawed), unknown & (fixed is None), outlier)
        _paste(canvas.maps, target, donor.maps, source, opacity, boundary)
        if canvas.unknown is not None:
            target.write(canvas.unknown, unknown & flawed)


def _paste(canvas: Maps, target: Window, donor: Maps, source: Window, opacity: np.ndarray, boundary: _Boundary) -> None:
    opaque = (opacity == 255).view(np.uint8)
    fading = np.nonzero((opacity > 0) & (opacity < 255))
    share = opacity[fading][:, None] / np.float32(255)

    def paste(name: str) -> None:
        old = target.read(canvas[name])
        new = boundary.levelled(old, source.read(donor[name]))
        old[fading] = np.rint(old[fading] * (1 - share) + new[fading] * share)
        cv2.copyTo(new, opaque, old)
        target.write(canvas[name], old)

    list(side_by_side(paste, canvas))


def offset(stored: np.ndarray, change: np.ndarray) -> np.ndarray:
    """A map's integers plus floats of the same shape, rounded and saturated."""
    depth = cv2.CV_8U if stored.dtype == np.uint8 else cv2.CV_16U
    return cv2.add(stored, change.reshape(stored.shape), dtype=depth).reshape(stored.shape)

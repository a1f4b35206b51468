"""Choosing patches and their seams on guide images.

Highlight filling, healing, tiling and growing differ only in which pixels of the canvas are known, pending or free.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.synthesis.cut import minimum_cut
from svcap.editing.synthesis.windows import Window

# Penalties added to the matching cost, which is 0 for a perfect match and about 1 for an unrelated patch.
FLAW_COST = 8  # if all the source pixels that must be copied are flawed
REUSE_COST = 0.25  # per earlier use of the source pixels, above the mean use
REPEATED_SHIFT_COST = 0.6  # per earlier patch with the same source-to-target shift, which would show as repetition
JITTER = 0.1  # amplitude of a uniform random cost
VARIANCE_FLOOR = 0.1  # regularises the whitening of channels, as a fraction of the largest channel variance


class Patch(NamedTuple):
    """One planned copy from a donor image to the canvas, in guide pixels."""

    target: Window
    donor: int  # index into `Donors.guides`
    source: Window
    mask: np.ndarray  # bool: the target's pixels that it replaces


@dataclass
class Canvas:
    """The guide image being synthesised, with bool (h, w) masks of its state. `plan` updates it in place."""

    guide: np.ndarray  # (h, w, C)
    known: np.ndarray  # pixels that a patch should match
    pending: np.ndarray  # pixels that a patch must cover
    free: np.ndarray  # pixels that a patch may cover
    wraps: bool = False

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> "Canvas":
        """An empty canvas that wraps around, with a guide of `shape`, (h, w, C)."""
        everywhere = np.ones(shape[:2], bool)
        return cls(np.zeros(shape, np.float32), ~everywhere, everywhere.copy(), everywhere, wraps=True)


class Donors(NamedTuple):
    """The guide images that patches are copied from."""

    guides: Sequence[np.ndarray]  # one (h, w, C) image for each allowed rotation of the sample
    wraps: bool = False
    flaws: np.ndarray | None = None  # (h, w) penalty, from 0 up; a pixel with 1 or more is never copied
    lattice: np.ndarray | None = None  # (h, w) bool: the only allowed shifts, which keep a periodic pattern in phase


class _PatchSearch:
    """Exhaustive patch search, which scores every position in the donors at once by FFT correlations."""

    def __init__(self, donors: Donors, rng: np.random.Generator | None) -> None:
        self.donors, self.rng, self.shape = donors, rng, donors.guides[0].shape[:2]
        self.flaws = np.zeros(self.shape, np.float32) if donors.flaws is None else donors.flaws
        weight = np.maximum(1 - self.flaws, 1e-6)
        self._mean = np.average(donors.guides[0], (0, 1), weight).astype(np.float32)
        # Partly whiten the channels, or the colours of a mosaic's cells would outweigh its joints.
        variance = np.average(np.square(donors.guides[0] - self._mean), (0, 1), weight)
        self._gain = np.sqrt(variance.max() / (variance + VARIANCE_FLOOR * variance.max() + 1e-12), dtype=np.float32)
        self._size = self.shape if donors.wraps else tuple(map(cv2.getOptimalDFTSize, self.shape))
        planes = np.moveaxis((np.array(donors.guides) - self._mean) * self._gain, 3, 1)
        self._spectra, self._squares_spectrum = self._spectrum(planes), self._spectrum(np.square(planes).sum(1))
        self._use_counts, self._shift_counts = np.zeros((2, len(donors.guides), *self.shape), np.float32)

    def _spectrum(self, planes: np.ndarray) -> np.ndarray:
        return np.fft.rfft2(planes.astype(np.float32, copy=False), self._size, norm="ortho")  # the fastest norm

    def best(self, target: Window, template: np.ndarray, known: np.ndarray, needed: np.ndarray) -> tuple[int, Window]:
        """Returns the index of the donor and the window in it that best match `template` at its `known` pixels.

        Flaws and reuse are penalised at the `needed` pixels, which are certain to be copied.
        """
        planes = np.moveaxis((template - self._mean) * self._gain, 2, 0) * known
        spectra = self._spectrum(np.array([known, needed / needed.sum(), *planes])).conj()
        known_spectrum, needed_spectrum = spectra[:2]
        penalties = self._spectrum(FLAW_COST * self.flaws + REUSE_COST * (self._use_counts - self._use_counts.mean()))
        cross = (self._spectra * spectra[2:]).sum(1)
        products = np.array([cross, self._squares_spectrum * known_spectrum, penalties * needed_spectrum])
        height, width = self.shape if self.donors.wraps else np.subtract(self.shape, target.shape) + 1
        scale = math.sqrt(math.prod(self._size))
        sums = np.fft.irfft2(products, self._size, norm="ortho")[..., :height, :width] * scale
        # The sum of squared differences, divided by the energy of both patches. Unnormalised, it would favour flat
        # regions.
        costs = 1 - 2 * sums[0] / (sums[1] + np.square(planes).sum() + 1e-6 * (known.sum() + 1)) + sums[2]

        shifts = Window(-target.top, -target.left, height, width)
        if self.rng:
            costs += REPEATED_SHIFT_COST * np.array([shifts.read(each) for each in self._shift_counts])
            costs += JITTER * self.rng.random(costs.shape, np.float32)
        if self.donors.lattice is not None:
            costs[:, ~shifts.read(self.donors.lattice)] = np.inf
        donor, *corner = np.unravel_index(costs.argmin(), costs.shape)
        return int(donor), target.moved_to(np.array(corner))

    def record_use(self, patch: Patch) -> None:
        """Penalises this patch's source pixels in later searches, and also its shift if the search is randomised."""
        patch.source.write(self._use_counts[patch.donor], patch.source.read(self._use_counts[patch.donor]) + patch.mask)
        if self.rng:
            shift = Window(0, 0, 1, 1).moved_to(patch.source.corner - patch.target.corner)
            near = shift.padded(max(min(self.shape) // 50, 1))
            near.write(self._shift_counts[patch.donor], near.read(self._shift_counts[patch.donor]) + 1)


def plan(
    canvas: Canvas,
    donors: Donors,
    cores: Iterable[Window],
    margin: int,
    rng: np.random.Generator | None = None,
    clearance: int = 0,
) -> list[Patch]:
    """Chooses a patch for each window in `cores` that has pending pixels, and updates the canvas.

    A patch covers those pixels and may extend `margin` pixels beyond its core. With `rng`, choices are randomised and
    repeated shifts are penalised, so that the result does not repeat. Seams stay `clearance` pixels away from unknown
    pixels and from the patch's edge, to leave room for feathering.
    """
    search, patches = _PatchSearch(donors, rng), []
    for core in cores:
        target = core.padded(margin) if canvas.wraps else core.padded(margin).clipped(canvas.known.shape)
        old, known, pending, free = map(target.read, (canvas.guide, canvas.known, canvas.pending, canvas.free))
        in_core, inside = np.zeros_like(known), np.zeros_like(known)
        core.moved_to(core.corner - target.corner).write(in_core, np.ones(core.shape, bool))
        if not (pending & in_core).any():
            continue
        needed = (pending & in_core) | ~known
        donor, source = search.best(target, old, known, needed)
        new, usable = source.read(donors.guides[donor]), source.read(search.flaws) < 1
        inside[1 + clearance : -1 - clearance, 1 + clearance : -1 - clearance] = True
        beside_unknown = cv2.dilate((~known).view(np.uint8), np.ones((2 * clearance + 1,) * 2)).view(bool)
        take = (needed | (beside_unknown & inside & free)) & usable
        keep = ~take & ~(free & usable & inside)
        mask = minimum_cut(np.where(known[..., None], old, new), new, keep, take)

        target.write(canvas.guide, np.where(mask[..., None], new, old))
        target.write(canvas.known, known | mask)
        target.write(canvas.pending, pending & ~mask)
        patches.append(Patch(target, donor, source, mask))
        search.record_use(patches[-1])
    return patches

"""Choosing patches on guide images. The four uses differ in which pixels are fixed, free or unknown."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.synthesis.cut import minimum_cut
from svcap.editing.synthesis.windows import Window

# Costs, beside that of the match, which runs from 0 for a perfect one to about 1 for an unrelated place.
FLAW_COST = 8  # if all that is needed of a donor is flawed
REUSE_COST = 0.25  # for each time that a donor's pixels were used, beyond the mean
SAME_SHIFT_COST = 0.6  # for each patch that was moved by the same shift, which is what shows as a repeat
JITTER = 0.1  # at random
FAINTEST_CHANNEL = 0.1  # of the strongest channel's variance; one that has less counts for less


class Patch(NamedTuple):
    target: Window
    donor: int  # which of the donors' images
    source: Window
    mask: np.ndarray  # bool: the target's pixels that it replaces


@dataclass
class Canvas:
    """What is being made. The masks are bool (h, w), and planning keeps all of it up to date."""

    guide: np.ndarray  # (h, w, C)
    known: np.ndarray  # pixels that a patch should match
    pending: np.ndarray  # pixels that a patch must cover
    free: np.ndarray  # pixels that a patch may cover
    wraps: bool = False

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> "Canvas":
        """It wraps. `shape` is its guide's."""
        everywhere = np.ones(shape[:2], bool)
        return cls(np.zeros(shape, np.float32), ~everywhere, everywhere.copy(), everywhere, wraps=True)


class Donors(NamedTuple):
    """Where patches come from."""

    guides: Sequence[np.ndarray]  # one for each way that the sample may be turned, all of one shape
    wraps: bool = False
    flaws: np.ndarray | None = None  # (h, w), from 0 up; a pixel with 1 or more is never copied
    lattice: np.ndarray | None = None  # (h, w) bool: the only shifts, modulo that shape, that keep a pattern in step


class _Search:
    """The costs of all the donors' places, for one window after another, as correlations in the Fourier domain."""

    def __init__(self, donors: Donors, rng: np.random.Generator | None) -> None:
        self.donors, self.rng, self.shape = donors, rng, donors.guides[0].shape[:2]
        self.flaws = np.zeros(self.shape, np.float32) if donors.flaws is None else donors.flaws
        weight = np.maximum(1 - self.flaws, 1e-6)
        self._mean = np.average(donors.guides[0], (0, 1), weight).astype(np.float32)
        # Channels count more nearly alike, or the colours of a mosaic's cells would outweigh its joints.
        variance = np.average(np.square(donors.guides[0] - self._mean), (0, 1), weight)
        self._gain = np.sqrt(variance.max() / (variance + FAINTEST_CHANNEL * variance.max() + 1e-12), dtype=np.float32)
        self._size = self.shape if donors.wraps else tuple(map(cv2.getOptimalDFTSize, self.shape))
        planes = np.moveaxis((np.array(donors.guides) - self._mean) * self._gain, 3, 1)
        self._spectra, self._of_squares = self._spectrum(planes), self._spectrum(np.square(planes).sum(1))
        self._uses, self._shifts = np.zeros((2, len(donors.guides), *self.shape), np.float32)

    def _spectrum(self, planes: np.ndarray) -> np.ndarray:
        return np.fft.rfft2(planes.astype(np.float32, copy=False), self._size, norm="ortho")  # the fastest norm

    def best(self, target: Window, template: np.ndarray, known: np.ndarray, needed: np.ndarray) -> tuple[int, Window]:
        """The donor and the place whose pixels best match the `known` ones, and have fewest flaws where `needed`."""
        planes = np.moveaxis((template - self._mean) * self._gain, 2, 0) * known
        of_known, of_needed, *_ = spectra = self._spectrum(np.array([known, needed / needed.sum(), *planes])).conj()
        penalties = self._spectrum(FLAW_COST * self.flaws + REUSE_COST * (self._uses - self._uses.mean()))
        products = np.array([(self._spectra * spectra[2:]).sum(1), self._of_squares * of_known, penalties * of_needed])
        height, width = self.shape if self.donors.wraps else np.subtract(self.shape, target.shape) + 1
        sums = np.fft.irfft2(products, self._size, norm="ortho")[..., :height, :width] * math.sqrt(
            math.prod(self._size)
        )
        # The sum of squared differences over that of both sides' squares. Unnormalised, it would favour bland places.
        costs = 1 - 2 * sums[0] / (sums[1] + np.square(planes).sum() + 1e-6 * (known.sum() + 1)) + sums[2]

        shifts = Window(-target.top, -target.left, height, width)
        if self.rng:
            costs += SAME_SHIFT_COST * np.array([shifts.read(each) for each in self._shifts])
            costs += JITTER * self.rng.random(costs.shape, np.float32)
        if self.donors.lattice is not None:
            costs[:, ~shifts.read(self.donors.lattice)] = np.inf
        donor, *corner = np.unravel_index(costs.argmin(), costs.shape)
        return int(donor), target.moved_to(np.array(corner))

    def note(self, patch: Patch) -> None:
        """Makes the same pixels, and with a random generator the same shift, dearer for later patches."""
        patch.source.write(self._uses[patch.donor], patch.source.read(self._uses[patch.donor]) + patch.mask)
        if self.rng:
            near = (
                Window(0, 0, 1, 1)
                .moved_to(patch.source.corner - patch.target.corner)
                .grown(max(min(self.shape) // 50, 1))
            )
            near.write(self._shifts[patch.donor], near.read(self._shifts[patch.donor]) + 1)


def plan(
    canvas: Canvas,
    donors: Donors,
    cores: Iterable[Window],
    margin: int,
    rng: np.random.Generator | None = None,
    clearance: int = 0,
) -> list[Patch]:
    """For each of `cores` that holds pending pixels, a patch that covers them, and that may reach `margin` further.

    With a random generator the choices vary, and no shift is favoured, so that the result does not repeat. Cuts keep
    that `clearance` from unknown pixels and from the window's edge, so that a patch has room to fade in.
    """
    search, patches = _Search(donors, rng), []
    for core in cores:
        target = core.grown(margin) if canvas.wraps else core.grown(margin).clipped(canvas.known.shape)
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
        search.note(patches[-1])
    return patches

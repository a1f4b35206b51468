"""Healing: holes are filled from the places nearby whose surroundings match theirs best, in all maps alike."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from svcap.editing.synthesis.guide import guide
from svcap.editing.synthesis.paint import Sheet, any_in_cell, paint
from svcap.editing.synthesis.plan import Canvas, Donors, plan
from svcap.editing.synthesis.windows import Window, divided
from svcap.errors import SvcapError
from svcap.material.material import Material

LARGEST_PATCH = 1 / 6  # of the shorter side; a larger hole is filled piece by piece
SEARCH = 2.5  # how far a patch may come from, in the sizes of the window that is matched
WINDOW_SIZE = 48  # a guide's pixels across that window
MARK_COST = 1.0  # against a patch that would bring a mark of its own, for each of the guide's variances in that mark
# A donor may have holes of its own, as it must under a grid of lines. Each pass heals what the one before left.
MOST_PASSES = 8


def healed(material: Material, holes: np.ndarray) -> Material:
    """`holes` is bool (H, W). No other pixel changes."""
    if holes.mean() > 0.5:
        raise SvcapError("the mask to heal covers more than half of the maps; paint the flaws white, on black")
    pending, wraps = holes.copy(), bool(material.record.get("tileable"))
    cores = list(_cores(pending))  # before the maps are copied, since labelling takes memory too
    work = material.with_each(np.copy)
    for _ in range(MOST_PASSES):
        for core in cores:
            _heal(work, pending, holes, core, wraps)
        if not pending.any():
            return work
        cores = list(_cores(pending))
    raise SvcapError("the mask to heal leaves no clean area that is large enough to patch from")


def _cores(holes: np.ndarray) -> Iterator[Window]:
    """Windows that cover the holes. Those of a large hole come from its rim inwards."""
    largest = max(round(LARGEST_PATCH * min(holes.shape)), 4)
    for left, top, width, height, _ in cv2.connectedComponentsWithStats(holes.view(np.uint8))[2][1:].tolist():
        pieces = divided(Window(top, left, height, width), (largest, largest))
        yield from sorted(pieces, key=lambda piece: piece.grown(largest // 2).read(holes).mean())


def _heal(material: Material, pending: np.ndarray, holes: np.ndarray, core: Window, wraps: bool) -> None:
    """Covers the `pending` pixels of `core`, in place. Only pixels of `holes` change."""
    if not core.read(pending).any():
        return
    margin = max(max(core.shape) // 2, 6)
    window = max(core.shape) + 2 * margin
    area = core.grown(margin + round(SEARCH * window))
    if wraps:  # with the core in the middle, and no pixel twice
        spare = np.maximum(np.subtract(area.shape, material.shape), 0)
        area = Window(*(area.corner + spare // 2), *(area.shape - spare))
    else:
        area = area.clipped(material.shape)
    maps = {name: area.read(image) for name, image in material.stored.items()}
    unknown, free = area.read(pending), area.read(holes)
    small = guide(replace(material, stored=maps), round(max(area.shape) * min(WINDOW_SIZE / window, 1)))
    sheet = Sheet(maps, small.shape, unknown)
    gaps, small_free = (any_in_cell(mask, small.shape) for mask in (unknown, free))

    in_guide = core.moved_to(core.corner - area.corner).scaled(1 / sheet.scale).grown(1).clipped(small.shape)
    # Donors keep clear of holes by as far as they may yet be moved, when they are aligned at full size.
    near = cv2.dilate(gaps * np.float32(0.99), np.ones((5, 5)))
    donors = Donors([small.copy()], flaws=np.max([gaps, near, _marks(small, gaps)], 0).astype(np.float32))
    canvas = Canvas(small, ~gaps, gaps.copy(), small_free)
    patches = plan(canvas, donors, [in_guide], round(margin / sheet.scale.max()))
    paint(sheet, [sheet], patches, fixed=~free)
    for name, image in maps.items():
        area.write(material.stored[name], image)
    area.write(pending, unknown)


def _marks(image: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """In [0, 1): by how much each pixel of a guide stands out more than nearly all others."""
    if gaps.all():
        return np.zeros(gaps.shape)
    image = np.where(gaps[..., None], image[~gaps].mean(0), image)
    contrast = np.square(image - cv2.GaussianBlur(image, (0, 0), WINDOW_SIZE / 8)).sum(2)
    surplus = np.maximum(contrast - np.percentile(contrast, 97), 0) / (contrast.mean() + 1e-9)
    return np.minimum(MARK_COST * surplus, 0.99)

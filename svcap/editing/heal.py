"""Healing: each hole takes the place nearby whose surroundings match its own best, in all maps alike."""

from collections.abc import Iterator

import cv2
import numpy as np

from svcap.editing.guide import guide
from svcap.errors import SvcapError
from svcap.material.images import fit_within, to_float, to_integers
from svcap.material.material import Material

LARGEST_PATCH = 1 / 6  # of the shorter side; a larger hole is filled piece by piece
SEARCH = 6  # how far a patch may come from, in its own sizes
COARSE = 48  # pixels across a patch in the first, wide search
OTHER_FLAWS = 10  # the weight against a patch that would bring a mark of its own
Window = tuple[slice, slice]


def healed(material: Material, holes: np.ndarray) -> Material:
    """`holes` is bool (H, W). No other pixel changes."""
    if holes.mean() > 0.5:
        raise SvcapError("the mask to heal covers more than half of the maps; paint the flaws white, on black")
    # A tile's edges are moved to where the holes are furthest, so that one across them is healed as a whole.
    roll = [-_emptiest(holes.sum(1 - axis)) if material.record.get("tileable") else 0 for axis in (0, 1)]
    pending = np.roll(holes, roll, (0, 1))
    pieces = list(_pieces(pending))  # before the maps are copied, since labelling takes memory too
    work = material.with_each(lambda image: np.roll(image, roll, (0, 1)))
    for box in pieces:
        if not pending[box].any():
            continue
        window = _grown(box, max(_side(box) // 2, 6), holes.shape)
        hole = np.zeros_like(pending[window])
        hole[_within(box, window)] = pending[box]
        source = _best_source(work, window, hole, pending)
        known = ~(pending[window] | pending[source])
        for image in work.stored.values():
            patch = to_float(image[source])
            patch += _membrane(to_float(image[window]) - patch, known.astype(np.float32)[..., None])
            image[window][hole] = to_integers(patch[hole], image.dtype.type)
        pending[box] = False
    return work.with_each(lambda image: np.roll(image, np.negative(roll), (0, 1))) if any(roll) else work


def _emptiest(counts: np.ndarray) -> int:
    """The line of a tile that is furthest from any hole."""
    clear = np.tile(counts == counts.min(), 3).astype(np.uint8)[None]
    return int(cv2.distanceTransform(clear, cv2.DIST_L1, 3)[0, len(counts) : 2 * len(counts)].argmax())


def _pieces(holes: np.ndarray) -> Iterator[Window]:
    largest = max(round(LARGEST_PATCH * min(holes.shape)), 4)
    for left, top, width, height, _ in cv2.connectedComponentsWithStats(holes.astype(np.uint8))[2][1:].tolist():
        rows, columns = (
            np.array_split(np.arange(start, start + length), -(-length // largest))
            for start, length in ((top, height), (left, width))
        )
        yield from ((slice(r[0], r[-1] + 1), slice(c[0], c[-1] + 1)) for r in rows for c in columns)


def _side(window: Window) -> int:
    return max(part.stop - part.start for part in window)


def _grown(window: Window, margin: int, shape: tuple[int, ...]) -> Window:
    rows, columns = (
        slice(max(w.start - margin, 0), min(w.stop + margin, n)) for w, n in zip(window, shape, strict=True)
    )
    return rows, columns


def _within(inner: Window, outer: Window) -> Window:
    rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))
    return rows, columns


def _best_source(material: Material, window: Window, hole: np.ndarray, pending: np.ndarray) -> Window:
    """Found at a small size, and then to the pixel."""
    step = max(_side(window) // COARSE, 1)
    for reach in (SEARCH * _side(window), max(material.shape)):
        area = _grown(window, reach, material.shape)
        if (found := _search(material, window, hole, pending, area, step)) is not None:
            return _search(material, window, hole, pending, _grown(found, step + 1, material.shape), 1) or found
    raise SvcapError("the mask to heal leaves no clean area that is large enough to patch from")


def _search(
    material: Material, window: Window, hole: np.ndarray, pending: np.ndarray, area: Window, step: int
) -> Window | None:
    def reduced(part: Window) -> tuple[np.ndarray, np.ndarray]:
        """Its guide, and its flaws."""
        longest = max(round(_side(part) / step), 1)
        return guide(material.part(*part), longest), fit_within(pending[part].astype(np.float32)[..., None], longest)

    (there, flaws), (here, unknown) = reduced(area), reduced(window)
    level, known = there.mean((0, 1)), (unknown[..., 0] == 0).astype(np.float32)
    there, here = there - level, here - level
    # The sum of squared differences over the known pixels, less the part that is the same everywhere.
    cost = cv2.matchTemplate(np.square(there).sum(2), known, cv2.TM_CCORR)
    cost -= 2 * cv2.matchTemplate(there, here * known[..., None], cv2.TM_CCORR)
    needed = cv2.resize(hole.astype(np.float32), known.shape[::-1], interpolation=cv2.INTER_AREA)
    needed = cv2.dilate(np.ceil(needed), np.ones((3, 3))) if step > 1 else needed
    cost += OTHER_FLAWS * cv2.matchTemplate(_oddness(there), needed, cv2.TM_CCORR)
    cost[cv2.matchTemplate(np.ceil(flaws), needed, cv2.TM_CCORR) > 0.5] = np.inf
    if np.isinf(cost.min()):
        return None
    starts = np.multiply(np.unravel_index(cost.argmin(), cost.shape), step)
    top, left = (min(a.start + int(at), a.stop - n) for a, at, n in zip(area, starts, hole.shape, strict=True))
    return slice(top, top + hole.shape[0]), slice(left, left + hole.shape[1])


def _oddness(image: np.ndarray) -> np.ndarray:
    """By how much each pixel stands out more than nearly all others, as a square."""
    contrast = np.square(image - cv2.GaussianBlur(image, (0, 0), COARSE / 8)).sum(2)
    return np.maximum(contrast - np.percentile(contrast, 97), 0)


def _membrane(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`values` (H, W, C) where `weight` is 1, continued smoothly over where it is 0, by pull and push."""
    if max(values.shape[:2]) <= 2:
        return np.broadcast_to((values * weight).sum((0, 1)) / (weight.sum() + 1e-9), values.shape)
    total, share = (np.atleast_3d(cv2.pyrDown(image)) for image in (values * weight, weight))
    coarse = np.ascontiguousarray(_membrane(total / (share + 1e-9), np.minimum(2 * share, 1)))
    return values * weight + np.atleast_3d(cv2.pyrUp(coarse, dstsize=values.shape[1::-1])) * (1 - weight)

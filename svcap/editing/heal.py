"""Inpainting: fills holes in all maps with patches from the nearby places whose surroundings match best."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from svcap.editing.synthesis.composite import FullSizeMaps, composite, downsample_mask
from svcap.editing.synthesis.guide import guide
from svcap.editing.synthesis.plan import Canvas, Donors, plan
from svcap.editing.synthesis.windows import Window, split_window
from svcap.errors import SvcapError
from svcap.material.material import Material

MAX_PATCH_FRACTION = 1 / 6  # of the shorter side; a larger hole is filled piece by piece
SEARCH_RADIUS = 2.5  # how far away a patch may be taken from, in multiples of the matching window's size
WINDOW_SIZE = 48  # pixels of the guide image across the matching window
BLEMISH_COST = 1.0  # penalty for copying a blemish, per unit of its excess contrast relative to the mean contrast
# A patch's source may itself contain holes, as under a mask of grid lines. Each pass fills what the last one left.
MAX_PASSES = 8


def heal_holes(material: Material, holes: np.ndarray) -> Material:
    """Inpaints the pixels where `holes`, bool (H, W), is true. No other pixel changes."""
    if holes.mean() > 0.5:
        raise SvcapError("the mask to heal covers more than half of the maps; paint the flaws white, on black")
    pending, wraps = holes.copy(), bool(material.record.get("tileable"))
    cores = list(_hole_windows(pending))  # before the maps are copied, since labelling takes memory too
    result = material.with_each(np.copy)
    for _ in range(MAX_PASSES):
        for core in cores:
            _heal_window(result, pending, holes, core, wraps)
        if not pending.any():
            return result
        cores = list(_hole_windows(pending))
    raise SvcapError("the mask to heal leaves no clean area that is large enough to patch from")


def _hole_windows(holes: np.ndarray) -> Iterator[Window]:
    """Yields windows that cover the holes. A large hole is split into pieces, ordered from its rim inwards."""
    largest = max(round(MAX_PATCH_FRACTION * min(holes.shape)), 4)
    for left, top, width, height, _ in cv2.connectedComponentsWithStats(holes.view(np.uint8))[2][1:].tolist():
        pieces = split_window(Window(top, left, height, width), (largest, largest))
        yield from sorted(pieces, key=lambda piece: piece.padded(largest // 2).read(holes).mean())


def _heal_window(material: Material, pending: np.ndarray, holes: np.ndarray, core: Window, wraps: bool) -> None:
    """Fills the `pending` pixels within `core` from one patch, in place. Only pixels in `holes` change."""
    if not core.read(pending).any():
        return
    margin = max(max(core.shape) // 2, 6)
    window = max(core.shape) + 2 * margin
    area = core.padded(margin + round(SEARCH_RADIUS * window))
    if wraps:  # keep the core centred, and do not wrap so far that a pixel appears twice
        overhang = np.maximum(np.subtract(area.shape, material.shape), 0)
        area = Window(*(area.corner + overhang // 2), *(area.shape - overhang))
    else:
        area = area.clipped(material.shape)
    maps = {name: area.read(image) for name, image in material.stored.items()}
    unknown, free = area.read(pending), area.read(holes)
    small = guide(replace(material, stored=maps), round(max(area.shape) * min(WINDOW_SIZE / window, 1)))
    full_size = FullSizeMaps(maps, small.shape, unknown)
    gaps, small_free = (downsample_mask(mask, small.shape) for mask in (unknown, free))

    in_guide = core.moved_to(core.corner - area.corner).scaled(1 / full_size.scale).padded(1).clipped(small.shape)
    # Penalise sources next to holes too, since alignment at full resolution may still shift a patch that far.
    near = cv2.dilate(gaps * np.float32(0.99), np.ones((5, 5)))
    donors = Donors([small.copy()], flaws=np.max([gaps, near, _blemish_cost(small, gaps)], 0).astype(np.float32))
    canvas = Canvas(small, ~gaps, gaps.copy(), small_free)
    patches = plan(canvas, donors, [in_guide], round(margin / full_size.scale.max()))
    composite(full_size, [full_size], patches, fixed=~free)
    for name, image in maps.items():
        area.write(material.stored[name], image)
    area.write(pending, unknown)


def _blemish_cost(image: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """A cost in [0, 1), (h, w), for the pixels of a guide image whose local contrast is above the 97th percentile."""
    if gaps.all():
        return np.zeros(gaps.shape)
    image = np.where(gaps[..., None], image[~gaps].mean(0), image)
    contrast = np.square(image - cv2.GaussianBlur(image, (0, 0), WINDOW_SIZE / 8)).sum(2)
    excess = np.maximum(contrast - np.percentile(contrast, 97), 0) / (contrast.mean() + 1e-9)
    return np.minimum(BLEMISH_COST * excess, 0.99)

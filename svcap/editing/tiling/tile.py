"""A seamless tile: whole periods of the material, levelled, with the seams along its edges covered."""

import math
from collections.abc import Collection
from dataclasses import replace

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from svcap.editing.geometry import remade, resized, turned_values
from svcap.editing.synthesis.guide import guide
from svcap.editing.tiling.falloff import without_falloff
from svcap.editing.tiling.fields import sampled
from svcap.editing.tiling.join import joined
from svcap.editing.tiling.layout import Layout, lay_out
from svcap.errors import SvcapError
from svcap.material.derived import line_steps
from svcap.material.material import Material
from svcap.material.size import MIN_SIDE, Size, pixels_for

NO_SEAM = "opposite edges show different things, so the tile will have a seam; --crop it to one of them"
BLOCKS = 6  # along each side, for comparing opposite edges
UNLIKE_LEVELS, UNLIKE_TEXTURES = 0.2, 2.5  # a difference of stored values, and a ratio of their standard deviations


@threadpool_limits.wrap(1, "blas")  # between small matrix products, its threads would spin on the cores that ours need
def make_tileable(material: Material, size: Size | None = None, even: float = 0) -> Material:
    """A part of the material that repeats without a seam: of that `size`, or else at its own resolution.

    `even`, from 0 to 1, is how far its mottling is evened out too.
    """
    if min(material.shape) < MIN_SIDE:
        raise SvcapError(f"the maps need {MIN_SIDE} pixels on each side to be made tileable")
    layout = lay_out(material, size[0] / size[1] if isinstance(size, tuple) else None)
    spans, copies = np.linalg.norm(layout.repeat[:2], axis=1), layout.repeat.copies
    wanted = pixels_for(size or (round(spans[0]), round(spans[1])), spans.tolist())
    # Nothing is gained by working above the sample's resolution.
    each = np.divide(wanted, copies)
    width, height = (max(math.ceil(side - 1e-6), 8) for side in each * min(math.sqrt(spans.prod() / each.prod()), 1))
    sample, cell = without_falloff(_cut_out(material, layout, (width, height))), layout.repeat.period * width / spans[0]
    sample = evened(sample, even, cell) if even else sample
    warnings = (*material.warnings, NO_SEAM) if _edges_differ(sample) else material.warnings
    stored = joined(sample, (height, width), cell)
    del sample
    if copies != (1, 1):
        stored = {name: np.tile(image, (*copies[::-1], 1)) for name, image in stored.items()}
    return starting_at_quiet_lines(
        resized(remade(replace(material, warnings=warnings), stored, (spans * copies).tolist(), True), wanted)
    )


def evened(material: Material, strength: float, period: float = 0) -> Material:
    from svcap.editing.tiling.evening import evened_material  # here, since SciPy is slow to load

    return evened_material(material, strength, period)


def _edges_differ(sample: Material) -> bool:
    """Whether most of one edge is unlike the opposite one, in level or in its amount of texture."""
    small = guide(sample, 64 * BLOCKS)

    def blocks(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, (BLOCKS, BLOCKS), interpolation=cv2.INTER_AREA)

    level = np.dstack([blocks(plane) for plane in cv2.split(small)])
    texture = np.log(blocks(np.square(small - cv2.GaussianBlur(small, (0, 0), 4)).sum(2)) + 1e-4)[..., None] / 2
    features = np.dstack([level / UNLIKE_LEVELS, texture / math.log(UNLIKE_TEXTURES)])
    edges = (features[:2], features[-2:]), (features[:, :2], features[:, -2:])
    return any(np.abs(np.median(a, (0, 1)) - np.median(b, (0, 1))).max() > 1 for a, b in edges)


def _cut_out(material: Material, layout: Layout, pixels: tuple[int, int]) -> Material:
    """The tile with its overlap, upright."""
    if window := layout.window(pixels):
        return material.part(*window)
    at, scale = layout.positions(pixels), pixels[0] / math.hypot(*layout.repeat.across)
    if scale < 0.9:  # interpolation alone would alias
        height, width = material.shape
        material = resized(material, (math.ceil(width * scale), math.ceil(height * scale)))
        at = (at + 0.5) * np.divide(material.shape[::-1], (width, height), dtype=np.float32) - 0.5
    stored = {
        name: turned_values(sampled(image, at), material.encodings[name], layout.degrees)
        for name, image in material.stored.items()
    }
    return Material(stored, material.encodings)


def starting_at_quiet_lines(tile: Material) -> Material:
    """The same tile, rolled. It comes last, since resizing changes which lines are quiet."""
    roll = _quiet_lines(tile.stored.values())
    return tile.with_each(lambda image: np.roll(image, roll, (0, 1)))


def _quiet_lines(maps: Collection[np.ndarray]) -> tuple[int, int]:
    """The roll that puts the image's edges between similar lines, so that no joint or groove is split by them."""
    worst = [np.max([line_steps(image, axis) for image in maps], axis=0) for axis in (0, 1)]
    down, across = (-int(np.argmax(ratio <= max(ratio.min(), 1))) for ratio in worst)
    return down, across

"""Making a seamless tile: cut out whole periods of the material, remove trends, and cover the seams with patches."""

import math
from collections.abc import Collection
from dataclasses import replace

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from svcap.editing.geometry import resized, rotate_vectors, with_new_maps
from svcap.editing.synthesis.guide import guide
from svcap.editing.tiling.falloff import without_falloff
from svcap.editing.tiling.fields import sample_bicubic
from svcap.editing.tiling.layout import Layout, lay_out
from svcap.editing.tiling.seams import cover_seams
from svcap.errors import SvcapError
from svcap.material.derived import line_differences
from svcap.material.material import Material
from svcap.material.size import MIN_SIDE, Size, pixels_for

SEAM_WARNING = "opposite edges show different things, so the tile will have a seam; --crop it to one of them"
BLOCKS = 6  # along each side, for comparing opposite edges
MAX_MEAN_DIFFERENCE, MAX_CONTRAST_RATIO = 0.2, 2.5  # between opposite edges: in stored values, and of local deviations


@threadpool_limits.wrap(1, "blas")  # idle BLAS threads would spin on the cores that our own threads need
def make_tileable(material: Material, size: Size | None = None, even: float = 0) -> Material:
    """Makes a seamless tile from part of a material, at `size` or else at the material's resolution.

    `even`, from 0 to 1, is how far its mottling is evened out too.
    """
    if min(material.shape) < MIN_SIDE:
        raise SvcapError(f"the maps need {MIN_SIDE} pixels on each side to be made tileable")
    layout = lay_out(material, size[0] / size[1] if isinstance(size, tuple) else None)
    extent, copies = np.linalg.norm(layout.frame[:2], axis=1), layout.frame.copies
    wanted = pixels_for(size or (round(extent[0]), round(extent[1])), extent.tolist())
    # Nothing is gained by working above the sample's resolution.
    per_copy = np.divide(wanted, copies)
    scale = min(math.sqrt(extent.prod() / per_copy.prod()), 1)
    width, height = (max(math.ceil(side - 1e-6), 8) for side in per_copy * scale)
    sample, cell = without_falloff(_cut_out(material, layout, (width, height))), layout.frame.period * width / extent[0]
    sample = homogenise(sample, even, cell) if even else sample
    warnings = (*material.warnings, SEAM_WARNING) if _edges_differ(sample) else material.warnings
    stored = cover_seams(sample, (height, width), cell)
    del sample
    if copies != (1, 1):
        stored = {name: np.tile(image, (*copies[::-1], 1)) for name, image in stored.items()}
    tile = with_new_maps(replace(material, warnings=warnings), stored, (extent * copies).tolist(), True)
    return roll_to_smoothest_edges(resized(tile, wanted))


def homogenise(material: Material, strength: float, period: float = 0) -> Material:
    from svcap.editing.tiling.homogenise import homogenise_material  # here, since SciPy is slow to load

    return homogenise_material(material, strength, period)


def _edges_differ(sample: Material) -> bool:
    """Whether opposite edges of the sample differ too much, in mean or in local contrast, for a seam to be hidden."""
    small = guide(sample, 64 * BLOCKS)

    def blocks(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, (BLOCKS, BLOCKS), interpolation=cv2.INTER_AREA)

    level = np.dstack([blocks(plane) for plane in cv2.split(small)])
    texture = np.log(blocks(np.square(small - cv2.GaussianBlur(small, (0, 0), 4)).sum(2)) + 1e-4)[..., None] / 2
    features = np.dstack([level / MAX_MEAN_DIFFERENCE, texture / math.log(MAX_CONTRAST_RATIO)])
    edges = (features[:2], features[-2:]), (features[:, :2], features[:, -2:])
    return any(np.abs(np.median(a, (0, 1)) - np.median(b, (0, 1))).max() > 1 for a, b in edges)


def _cut_out(material: Material, layout: Layout, pixels: tuple[int, int]) -> Material:
    """Resamples the tile and its overlap from the material, as `layout` places them."""
    if window := layout.window(pixels):
        return material.part(*window)
    at, scale = layout.positions(pixels), pixels[0] / math.hypot(*layout.frame.across)
    if scale < 0.9:  # interpolation alone would alias
        height, width = material.shape
        material = resized(material, (math.ceil(width * scale), math.ceil(height * scale)))
        at = (at + 0.5) * np.divide(material.shape[::-1], (width, height), dtype=np.float32) - 0.5
    stored = {
        name: rotate_vectors(sample_bicubic(image, at), material.encodings[name], layout.degrees)
        for name, image in material.stored.items()
    }
    return Material(stored, material.encodings)


def roll_to_smoothest_edges(tile: Material) -> Material:
    """Rolls a tile so that its edges fall between similar rows and columns.

    This must be the last step, since resizing changes which lines are similar.
    """
    roll = _smoothest_roll(tile.stored.values())
    return tile.with_each(lambda image: np.roll(image, roll, (0, 1)))


def _smoothest_roll(maps: Collection[np.ndarray]) -> tuple[int, int]:
    """The roll, down and across, that puts the image's edges between similar lines, so that they split no joint."""
    worst = [np.max([line_differences(image, axis) for image in maps], axis=0) for axis in (0, 1)]
    down, across = (-int(np.argmax(ratio <= max(ratio.min(), 1))) for ratio in worst)
    return down, across

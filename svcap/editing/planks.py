"""A floor of planks from a sample of wood: in staggered rows, or as herringbone.

The sample is grown into a sheet that has the floor's area, and each plank is cut from its own part of that.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.geometry import ANGLE_MULTIPLIERS, rotated
from svcap.editing.grow import downsample_for_output, finish_tile, synthesise
from svcap.editing.sizing import as_tile
from svcap.editing.synthesis.guide import guide, mean_orientation
from svcap.errors import SvcapError
from svcap.images.arrays import to_float, to_integers
from svcap.images.strips import assemble_maps
from svcap.material.encodings import decode, encode, unit
from svcap.material.material import Material
from svcap.material.size import Size, pixels_for

MIN_ROWS = 8
MIN_PLANK_PIXELS = 6  # pixels across a plank
BEVEL_CM, BEVEL_SLOPE = 0.15, 0.7  # the width of the chamfer on each edge, and its steepness
JOINT_ROUGHNESS, JOINT_DARKENING = 0.8, 0.6  # at the bottom of the joint
TONE_SIGMA = 0.08  # standard deviation of log albedo between planks
STAGGER = (0.25, 0.75)  # range of the offset between neighbouring rows, in plank lengths


class PlankCoordinates(NamedTuple):
    """For each pixel of some rows of the floor, the index of its plank and its position on it in pixels."""

    plank: np.ndarray
    along: np.ndarray
    across: np.ndarray  # downwards, for a plank that points right
    angle: np.ndarray | float  # of the plank, in radians anticlockwise


class FloorLayout(NamedTuple):
    """The arrangement of planks in a seamless floor."""

    shape: tuple[int, int]  # height and width in pixels
    length: float  # of a plank, in pixels
    width: float
    stack: tuple[int, int]  # rows and columns of the grid in which the planks are cut from the sheet
    locate: Callable[[np.ndarray, np.ndarray], PlankCoordinates]  # takes the x and y of pixel centres


def _repeat_counts(length: float, width: float, extent: float, herringbone: bool) -> tuple[int, int]:
    """How many times the pattern repeats down and across a floor that is about square, and at least `extent` wide."""
    spacing = math.sqrt(2) if herringbone else 1
    columns = max(math.ceil(max(extent, MIN_ROWS * width) / (length * spacing) - 1e-6), 1 if herringbone else 2)
    return max(round(columns * length / width), 2), columns


def _staggered(length: float, width: float, counts: tuple[int, int], rng: np.random.Generator) -> FloorLayout:
    """Lays planks in horizontal rows, each offset at random from the one above."""
    length, width, (rows, columns) = round(length), round(width), counts  # so that no pixel is interpolated
    steps = rng.uniform(*STAGGER, rows)
    steps += (round(steps.sum()) - steps.sum()) / rows  # the last row is staggered against the first too
    starts = np.rint(np.cumsum(steps) * length).astype(np.float32)

    def locate(x: np.ndarray, y: np.ndarray) -> PlankCoordinates:
        row, across = np.divmod(y, width)
        column, along = np.divmod(x + starts[row.astype(int)], length)
        return PlankCoordinates((row * columns + column % columns).astype(int), along, across + 0 * along, 0.0)

    return FloorLayout((rows * width, columns * length), length, width, counts, locate)


def _herringbone(length: float, width: float, counts: tuple[int, int]) -> FloorLayout:
    """Lays planks as herringbone at 45°, which repeats every √2 plank lengths across and √2 plank widths down."""
    rows, columns = counts
    shape = round(rows * width * math.sqrt(2)), round(columns * length * math.sqrt(2))
    length, width = shape[1] / columns / math.sqrt(2), shape[0] / rows / math.sqrt(2)

    def locate(x: np.ndarray, y: np.ndarray) -> PlankCoordinates:
        # In the axes u and v, one kind of plank lies along u, and the other along v, at the end of the first.
        u, v = (x + y) * np.float32(0.5**0.5), (y - x) * np.float32(0.5**0.5)
        plank, along, across = np.zeros(u.shape, int), np.zeros_like(u), np.zeros_like(u)
        first = np.zeros(u.shape, bool)
        nearest = np.floor((u - v) / (2 * length))
        for column, along_u in ((nearest - 1, False), (nearest, False), (nearest, True), (nearest + 1, True)):
            a, b = u - column * length, v + column * length
            row, side = np.divmod(b if along_u else a - length, np.float32(width))
            end = a - row * width if along_u else b - (row + 1) * width + length
            inside = (end > -1e-2) & (end < length + 1e-2)
            number = ((row % rows) * columns + column % columns) * 2 + along_u
            np.copyto(plank, number, "unsafe", inside)
            np.copyto(along, end, where=inside)
            np.copyto(across, side if along_u else width - side, where=inside)
            np.copyto(first, along_u, where=inside)
        return PlankCoordinates(plank, along, across, np.where(first, -0.25, -0.75).astype(np.float32) * np.pi)

    return FloorLayout(shape, length, width, (rows, 2 * columns), locate)


def _rotate_xy(vectors: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    """Rotates vectors, (H, W, 3), anticlockwise about z by `angle` radians."""
    cos, sin, (x, y, z) = np.cos(angle), np.sin(angle), np.moveaxis(vectors, 2, 0)
    return np.moveaxis(np.array([x * cos - y * sin, x * sin + y * cos, z], np.float32), 0, 2)


def _render_rows(
    sheet: Material, floor: FloorLayout, bevel: float, slots: np.ndarray, albedo_gains: np.ndarray, rows: slice
) -> dict[str, np.ndarray]:
    """Renders some rows of the floor's maps, with bevelled and darkened joints.

    For each plank, `slots` gives its cell on the sheet and `albedo_gains` its albedo factor. `bevel` is in pixels.
    """
    x, y = (np.arange(at.start, at.stop, dtype=np.float32) + 0.5 for at in (slice(0, floor.shape[1]), rows))
    plank, along, across, angle = floor.locate(x[None], y[:, None])
    row, column = (part.astype(np.float32)[plank] for part in np.divmod(slots, floor.stack[1]))
    at = column * floor.length + along - 0.5, row * floor.width + across - 0.5
    maps = {
        name: np.atleast_3d(cv2.remap(image, *at, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP))
        for name, image in sheet.stored.items()
    }

    def bevel_coverage(distance: np.ndarray) -> np.ndarray:
        """The fraction of a pixel that lies on the chamfer of an edge `distance` pixels away."""
        return (bevel + 0.5 - distance).clip(0, 1)

    to_edges = along, floor.length - along, across, floor.width - across
    near, far, top, bottom = map(bevel_coverage, to_edges)
    edge = reduce(np.minimum, to_edges)
    depth = (1 - (edge - 0.5) / bevel).clip(0, 1)[..., None]
    for name, stored in maps.items():
        if name == "normal":
            normal = decode(stored, "normal_gl")
            normal[..., 0] += (far - near) * BEVEL_SLOPE
            normal[..., 1] += (top - bottom) * BEVEL_SLOPE
            maps[name] = encode(unit(_rotate_xy(normal, angle)), "normal_gl")
        elif (encoding := sheet.encodings[name]) in ANGLE_MULTIPLIERS:
            axes = _rotate_xy(to_float(stored) - 0.5, angle * ANGLE_MULTIPLIERS[encoding]) + 0.5
            maps[name] = to_integers(axes, np.uint16)
        elif name == "diffuse":
            shade = albedo_gains[plank][..., None] * (1 - JOINT_DARKENING * depth * depth)
            maps[name] = encode(decode(stored, "srgb") * shade, "srgb", sixteen_bit=stored.dtype == np.uint16)
        elif name.startswith("roughness"):
            roughness = to_float(stored)
            maps[name] = encode(roughness + (JOINT_ROUGHNESS - roughness).clip(0) * depth, "linear")
    return maps


def plank_floor(
    material: Material,
    plank_cm: tuple[float, float],
    herringbone: bool,
    factor: float,
    size: Size | None,
    seed: int,
    even: float,
) -> Material:
    """Makes a seamless, roughly square floor that is at least `factor` times as wide as the sample."""
    if not (size_cm := material.record.get("size_cm")):
        raise SvcapError("planks are in centimetres, and the sample's size is unknown; give --width-cm")
    if isinstance(size, tuple):
        raise SvcapError("a floor's proportions follow from its planks; give --size only its longer side")
    length, width = np.multiply(plank_cm, material.shape[1] / size_cm[0]).tolist()
    counts = _repeat_counts(length, width, factor * material.shape[1], herringbone)
    extent = np.multiply((length, width), counts[::-1]) * (math.sqrt(2) if herringbone else 1)
    sample, scale = downsample_for_output(material, extent, size)
    if width * scale < MIN_PLANK_PIXELS:
        raise SvcapError(
            f"the planks would be under {MIN_PLANK_PIXELS} pixels wide; choose wider ones, or a larger --size"
        )
    tile = as_tile(sample, even)
    if mean_orientation(guide(tile, 512)[..., 0]).real > 0:  # the grain is vertical
        tile = rotated(tile, 90)

    rng, length, width = np.random.default_rng(seed), length * scale, width * scale
    floor = _herringbone(length, width, counts) if herringbone else _staggered(length, width, counts, rng)
    pixels_for(max(floor.shape), floor.shape)  # too large a floor is refused before the work
    shape = np.ceil(np.multiply(floor.stack, (floor.width, floor.length))).astype(int).tolist()
    sheet, planks = Material(synthesise(tile, shape, None, seed), tile.encodings), math.prod(floor.stack)
    bevel = min(max(BEVEL_CM * width / plank_cm[1], 1), width / 4)
    albedo_gains = np.exp(rng.normal(0, TONE_SIGMA, planks)).astype(np.float32)
    render = partial(_render_rows, sheet, floor, bevel, rng.permutation(planks), albedo_gains)
    return finish_tile(tile, assemble_maps(floor.shape, render), size)

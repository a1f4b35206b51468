"""Cut whole periods of the material, even them out, and join opposite edges where it shows least.

Every map gets the same cuts. Only one channel at a time is held as floats.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

import cv2
import numpy as np

from svcap.editing.geometry import remade, resized, turned_values
from svcap.editing.guide import guide
from svcap.editing.tiling.evening import EVEN_BEYOND, boldness, evened, octaves
from svcap.editing.tiling.fields import sampled
from svcap.editing.tiling.layout import Layout, lay_out
from svcap.editing.tiling.seam import find_cut, joined
from svcap.errors import SvcapError
from svcap.material.derived import frequencies, line_steps, slopes
from svcap.material.encodings import encode
from svcap.material.images import to_float, to_integers
from svcap.material.material import Material
from svcap.material.size import MIN_SIDE, Size, pixels_for
from svcap.material.strips import in_strips

CUT_SIZE = 1024  # at which the cuts are found


def make_tileable(material: Material, size: Size | None = None) -> Material:
    """A part of the material that repeats without a seam: of that `size`, or else at its own resolution."""
    if min(material.shape) < MIN_SIDE:
        raise SvcapError(f"the maps need {MIN_SIDE} pixels on each side to be made tileable")
    layout = lay_out(material, size[0] / size[1] if isinstance(size, tuple) else None)
    spans = np.linalg.norm(layout.repeat[:2], axis=1)
    copies = layout.repeat.copies
    wanted = pixels_for(size or (round(spans[0]), round(spans[1])), spans.tolist())
    # Nothing is gained by working above the sample's resolution.
    each = np.divide(wanted, copies)
    width, height = (max(math.ceil(side - 1e-6), 8) for side in each * min(math.sqrt(spans.prod() / each.prod()), 1))
    stored = _wrapped(_cut_out(material, layout, (width, height)), layout, (width, height))
    stored = {name: np.tile(image, (*copies[::-1], 1)) for name, image in stored.items()}
    tile = resized(remade(material, stored, (spans * copies).tolist(), True), wanted)
    roll = _quiet_lines(tile.stored.values())  # last, since resizing changes which lines are quiet
    return replace(tile, stored={name: np.roll(image, roll, (0, 1)) for name, image in tile.stored.items()})


def _cut_out(material: Material, layout: Layout, pixels: tuple[int, int]) -> Material:
    """The tile with its overlap, upright."""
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


def _planes(image: np.ndarray) -> Iterator[np.ndarray]:
    return (to_float(image[..., channel]) for channel in range(image.shape[2]))


def _wrapped(padded: Material, layout: Layout, pixels: tuple[int, int]) -> dict[str, np.ndarray]:
    longest = max(math.hypot(*layout.repeat.across), math.hypot(*layout.repeat.down))
    sigma = min(max(EVEN_BEYOND, layout.repeat.period / longest), 0.4)  # a pattern's own variation stays

    small = guide(padded, max(CUT_SIZE, max(padded.shape) * 96 // min(padded.shape)))
    periods = np.rint(np.multiply(pixels, small.shape[1::-1]) / padded.shape[::-1]).astype(int)
    planes = [evened(plane, sigma, boldness(plane[..., None], sigma)) for plane in _planes(small)]
    across = find_cut(planes, periods[0], closed=False)
    down = find_cut([joined(plane, periods[0], across, False).T for plane in planes], periods[1], closed=True)

    def wrap(plane: np.ndarray) -> np.ndarray:
        plane = joined(plane, pixels[0], across, closed=False)
        return cv2.transpose(joined(cv2.transpose(plane), pixels[1], down, closed=True))

    def finished(image: np.ndarray) -> np.ndarray:
        design = boldness(image, sigma)
        return np.dstack([to_integers(wrap(evened(p, sigma, design, bands)), image.dtype.type) for p in _planes(image)])

    # Twice, since the four directions' filters overlap, and relief is what a grazing light shows most.
    design = boldness(padded.stored["normal"], sigma)
    relief = evened(evened(_relief(padded), sigma, design), sigma, design)
    bands = [list(octaves(slope, sigma)) for slope in _slopes_of(relief)]
    stored = {name: finished(image) for name, image in padded.stored.items() if name != "normal"}
    x, y = _slopes_of(wrap(relief))

    def normals(rows: slice) -> dict[str, np.ndarray]:
        vectors = np.dstack([x[rows], y[rows], np.ones_like(x[rows])])
        return {"normal": encode(vectors / np.linalg.norm(vectors, axis=2, keepdims=True), "normal_gl")}

    stored |= in_strips(x.shape, normals)
    return {name: stored[name] for name in padded.stored}


def _directions(shape: tuple[int, ...]) -> list[np.ndarray]:
    """The x and y of each wave's unit direction, for `np.fft.rfft2`."""
    across, up = frequencies(shape)
    return [frequency / (np.hypot(across, up) + 1e-20) for frequency in (across, up)]


def _relief(material: Material) -> np.ndarray:
    """One channel in place of two slopes: each wave of their height field, as strong as its slope (Riesz transform).

    Whatever is done to it, the slopes that it gives back are those of a height field. It is halved, to the scale of
    stored normals.
    """
    slope = in_strips(material.shape, lambda rows: {"xy": slopes(material.part(rows).normal)})["xy"]
    waves = sum(d * np.fft.rfft2(slope[..., axis]) for axis, d in enumerate(_directions(material.shape)))
    return np.fft.irfft2(waves * 0.5j, material.shape)


def _slopes_of(relief: np.ndarray) -> list[np.ndarray]:
    waves = np.fft.rfft2(relief) * -2j
    return [np.fft.irfft2(direction * waves, relief.shape) for direction in _directions(relief.shape)]


def _quiet_lines(maps: Collection[np.ndarray]) -> tuple[int, int]:
    """The roll that puts the image's edges between similar lines, so that no joint or groove is split by them."""
    worst = [np.max([line_steps(image, axis) for image in maps], axis=0) for axis in (0, 1)]
    down, across = (-int(np.argmax(ratio <= max(ratio.min(), 1))) for ratio in worst)
    return down, across

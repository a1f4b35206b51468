"""Cut whole periods of the material, even them out, and join opposite edges where it shows least.

Every map gets the same cuts. Only a few channels at a time are held as floats.
"""

import math
import operator
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from svcap.editing.geometry import remade, resized, turned_values
from svcap.editing.guide import guide
from svcap.editing.tiling.evening import EVEN_BEYOND, boldness, evened, octaves
from svcap.editing.tiling.fields import sampled
from svcap.editing.tiling.layout import Layout, lay_out
from svcap.editing.tiling.relief import quick_length, relief_of, slopes_of
from svcap.editing.tiling.seam import Seam, find_cut
from svcap.errors import SvcapError
from svcap.material.derived import line_steps
from svcap.material.encodings import encode, unit
from svcap.material.images import to_float, to_integers
from svcap.material.material import Material
from svcap.material.size import MIN_SIDE, Size, pixels_for
from svcap.material.strips import by_rows, row_strips, side_by_side

CUT_SIZE = 1024  # at which the cuts are found
PIXELS_AT_ONCE = 26_000_000  # in the channels that are worked on side by side


@threadpool_limits.wrap(1, "blas")  # between small matrix products, its threads would spin on the cores that ours need
def make_tileable(material: Material, size: Size | None = None) -> Material:
    """A part of the material that repeats without a seam: of that `size`, or else at its own resolution."""
    if min(material.shape) < MIN_SIDE:
        raise SvcapError(f"the maps need {MIN_SIDE} pixels on each side to be made tileable")
    layout = lay_out(material, size[0] / size[1] if isinstance(size, tuple) else None)
    spans = np.linalg.norm(layout.repeat[:2], axis=1)
    copies = layout.repeat.copies
    wanted = pixels_for(size or (quick_length(round(spans[0])), quick_length(round(spans[1]))), spans.tolist())
    # Nothing is gained by working above the sample's resolution.
    each = np.divide(wanted, copies)
    width, height = (max(math.ceil(side - 1e-6), 8) for side in each * min(math.sqrt(spans.prod() / each.prod()), 1))
    stored = _wrapped(_cut_out(material, layout, (width, height)), layout, (width, height))
    if copies != (1, 1):
        stored = {name: np.tile(image, (*copies[::-1], 1)) for name, image in stored.items()}
    tile = resized(remade(material, stored, (spans * copies).tolist(), True), wanted)
    roll = _quiet_lines(tile.stored.values())  # last, since resizing changes which lines are quiet
    return tile.with_each(lambda image: np.roll(image, roll, (0, 1)))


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


def _seams(padded: Material, pixels: tuple[int, int], sigma: float) -> tuple[Seam, Seam]:
    """The one that joins left to right, and the one that then joins top to bottom, as columns."""
    small = guide(padded, max(CUT_SIZE, max(padded.shape) * 96 // min(padded.shape)))
    periods = np.rint(np.multiply(pixels, small.shape[1::-1]) / padded.shape[::-1]).astype(int)
    planes = list(side_by_side(lambda plane: evened(plane, sigma, boldness(plane[..., None], sigma)), cv2.split(small)))
    across = find_cut(planes, periods[0], closed=False)
    seam = Seam(across, small.shape, periods[0], closed=False)
    down = find_cut([seam.joined(plane).T for plane in planes], periods[1], closed=True)
    return Seam(across, padded.shape, pixels[0], False), Seam(down, (pixels[0], padded.shape[0]), pixels[1], True)


def _wrapped(padded: Material, layout: Layout, pixels: tuple[int, int]) -> dict[str, np.ndarray]:
    longest = max(math.hypot(*layout.repeat.across), math.hypot(*layout.repeat.down))
    sigma = min(max(EVEN_BEYOND, layout.repeat.period / longest), 0.4)  # a pattern's own variation stays
    at_once = max(PIXELS_AT_ONCE // math.prod(padded.shape), 1)
    designs = dict(
        zip(padded.stored, side_by_side(partial(boldness, sigma=sigma), padded.stored.values()), strict=True)
    )

    def even_relief() -> np.ndarray:
        # Twice, since the four directions' filters overlap, and relief is what a grazing light shows most.
        return evened(evened(relief_of(padded), sigma, designs["normal"]), sigma, designs["normal"])

    with ThreadPoolExecutor(1) as pool:
        seams, relief = pool.submit(_seams, padded, pixels, sigma), even_relief()
    across, down = seams.result()

    def wrap(plane: np.ndarray) -> np.ndarray:
        return down.joined(across.joined(plane).T).T

    bands = list(side_by_side(lambda slope: octaves(slope, sigma), slopes_of(relief, wraps=False), at_once))
    colours = {name: image for name, image in padded.stored.items() if name != "normal"}
    stored = {name: np.empty((*pixels[::-1], image.shape[2]), image.dtype) for name, image in colours.items()}

    def finish(name: str, channel: int) -> None:
        plane = wrap(evened(to_float(colours[name][..., channel]), sigma, designs[name], bands))
        for rows in row_strips(plane.shape):
            stored[name][rows, :, channel] = to_integers(plane[rows], stored[name].dtype.type)

    def finish_normals(relief: list[np.ndarray]) -> None:
        stored["normal"] = _normals(*slopes_of(wrap(relief.pop()), wraps=True))  # so that it goes once it is used

    jobs = [partial(finish_normals, [relief])]
    jobs += [partial(finish, name, channel) for name, image in colours.items() for channel in range(image.shape[2])]
    del relief
    list(side_by_side(operator.call, jobs, at_once))
    return {name: stored[name] for name in padded.stored}


def _normals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    def work(rows: slice) -> np.ndarray:
        return encode(unit(np.moveaxis(np.array([x[rows], y[rows], np.ones_like(x[rows])]), 0, 2)), "normal_gl")

    return by_rows(x.shape, work)


def _quiet_lines(maps: Collection[np.ndarray]) -> tuple[int, int]:
    """The roll that puts the image's edges between similar lines, so that no joint or groove is split by them."""
    worst = [np.max([line_steps(image, axis) for image in maps], axis=0) for axis in (0, 1)]
    down, across = (-int(np.argmax(ratio <= max(ratio.min(), 1))) for ratio in worst)
    return down, across

"""Growing a sample into a larger seamless material that does not repeat."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from svcap.editing.geometry import remade, resized, rotated
from svcap.editing.sizing import as_tile
from svcap.editing.synthesis.guide import GRAIN, grain, guide
from svcap.editing.synthesis.paint import Sheet, paint
from svcap.editing.synthesis.plan import Canvas, Donors, plan
from svcap.editing.synthesis.windows import Window, divided
from svcap.editing.tiling.fields import detail
from svcap.editing.tiling.layout import SEARCH_SIZE, structure
from svcap.editing.tiling.repeat import matching_shifts
from svcap.editing.tiling.tile import starting_at_quiet_lines
from svcap.material.material import Material
from svcap.material.size import MIN_SIDE, Size, pixels_for

LONGEST = 4096  # pixels, unless a size is given
GUIDE_SIZE, CANVAS_GUIDE_SIZE = 256, 1100  # the most pixels a side in the sample's guide, and in the result's
CORE, MARGIN = 0.36, 0.08  # of the sample's side: the spacing of the patches, and how far each reaches beyond that
ELONGATION = 1.6
MANY_PATCHES = 20  # along a side of the result; rather than be more, they grow larger, since each takes time
IN_STEP = 0.5  # of the best repeat's correlation: a shift that reaches it keeps a pattern in step
MOST_REPEATS = 64  # along a side of the sample


class Lattice(NamedTuple):
    """How a tile's pattern repeats within it."""

    shifts: np.ndarray  # bool, over the whole tile at any size: those that keep the pattern in step
    counts: tuple[int, int]  # of repeats straight down, and straight across
    period: float  # of the tile's longer side


def find_lattice(tile: Material) -> Lattice | None:
    small = guide(tile, SEARCH_SIZE)[..., :4]
    pattern = structure(detail(small, max(small.shape) / 40))
    if not (found := matching_shifts(pattern)):
        return None
    period = found.period
    match = np.fft.irfft2(np.square(np.abs(np.fft.rfft2(pattern, axes=(0, 1)))).sum(2), pattern.shape[:2])
    around = Window(0, 0, *match.shape).grown(reach := max(round(period / 4), 2))
    crest = cv2.dilate(around.read(match), np.ones((2 * reach + 1,) * 2))[reach:-reach, reach:-reach]
    distance = np.hypot(*np.meshgrid(*(np.minimum(np.arange(n), n - np.arange(n)) for n in match.shape[::-1])))
    shifts = (match > 0.9 * crest) & (match > IN_STEP * match[distance > period / 2].max(initial=0))
    near = cv2.dilate(around.read(shifts.view(np.uint8)), np.ones((3, 3)))[reach:-reach, reach:-reach] > 0

    def count(line: np.ndarray) -> int:
        counts = range(min(MOST_REPEATS, len(line) // 4), 0, -1)
        return next(n for n in counts if line[np.rint(np.arange(n) * len(line) / n).astype(int)].all())

    return Lattice(shifts, (count(near[:, 0]), count(near[0])), period / max(match.shape))


@threadpool_limits.wrap(1, "blas")
def synthesised(tile: Material, shape: Sequence[int], lattice: Lattice | None, seed: int) -> dict[str, np.ndarray]:
    """Maps of that height and width that wrap. With a `lattice` it must hold whole repeats."""
    # A half turn keeps a grain's direction, but would put a pattern out of step and its letters upside down.
    sources = [tile] if lattice else [tile, rotated(tile, 180)]
    longest = min(GUIDE_SIZE, max(round(CANVAS_GUIDE_SIZE * max(tile.shape) / max(shape)), 48))
    guides = [guide(source, max(longest, 16 * max(tile.shape) // min(tile.shape))) for source in sources]
    donors = [Sheet(source.stored, small.shape, wraps=True) for source, small in zip(sources, guides, strict=True)]
    height, width = np.rint(shape / donors[0].scale).astype(int).tolist()

    sides, shifts = np.array(guides[0].shape[:2]), None
    margin = MARGIN * math.sqrt(sides.prod())
    if lattice:
        margin = max(margin, 0.6 * lattice.period * sides.max())  # so that a cut can go around a whole cell
        rows, columns = np.rint(np.argwhere(lattice.shifts) * sides / lattice.shifts.shape).astype(int).T
        shifts = np.zeros(guides[0].shape[:2], bool)
        shifts[rows % sides[0], columns % sides[1]] = True
    # Patches are drawn out along a grain, since it is the cuts across it that show.
    upright = grain(guides[0][..., 0]).real
    spacing = CORE * sides * ELONGATION ** (np.clip(upright / GRAIN, -1, 1) * np.array([1, -1]))
    room = np.minimum(sides, (height, width))  # no patch may be larger than the sample or the result
    spacing = np.minimum(np.maximum(spacing, np.divide((height, width), MANY_PATCHES)), 0.6 * room).astype(int)
    margin = max(int(min(margin, (room - spacing - 1).min() / 2)), 1)
    cores = divided(Window(0, 0, height, width), spacing.tolist())
    blank, rng = Canvas.blank((height, width, guides[0].shape[2])), np.random.default_rng(seed)
    patches = plan(blank, Donors(guides, wraps=True, lattice=shifts), cores, margin, rng, 0 if lattice else margin // 2)

    maps = {name: np.zeros((*shape, image.shape[2]), image.dtype) for name, image in tile.stored.items()}
    paint(Sheet(maps, (height, width), np.ones(shape, bool)), donors, patches, pattern=bool(lattice), grain=upright)
    return maps


def reduced_for(material: Material, spans: np.ndarray, size: Size | None) -> tuple[Material, float]:
    """The sample at no finer a resolution than a result needs whose width and height are `spans` of its pixels.

    Also the factor by which it was reduced.
    """
    wanted = pixels_for(size or min(round(spans.max()), LONGEST), spans.tolist())
    scale = min(max(max(wanted / spans), 2 * MIN_SIDE / min(material.shape)), 1)
    width, height = (round(side * scale) for side in material.shape[::-1])
    return resized(material, (width, height)), scale


def finished(tile: Material, maps: dict[str, np.ndarray], size: Size | None) -> Material:
    """Seamless `maps` that have the tile's resolution, as a material of that size."""
    sides = maps["diffuse"].shape[1::-1]
    pixels = pixels_for(size or min(max(sides), LONGEST), sides)
    return starting_at_quiet_lines(resized(remade(tile, maps, sides, True), pixels))


def _whole_repeats(wanted: np.ndarray, repeat: np.ndarray, exact: bool) -> np.ndarray:
    """The sides nearest to `wanted` that are multiples of `repeat`. If `exact`, their proportions count most."""

    def error(sides: np.ndarray) -> float:
        first, second = np.log(sides / wanted)
        return abs(first) + abs(second) + 10 * exact * abs(first - second)

    counts = (np.maximum(np.rint(wanted / repeat) + step, 1) for step in itertools.product(range(-2, 3), repeat=2))
    return min((each * repeat for each in counts), key=error)


def grown(material: Material, factor: float, size: Size | None, seed: int, even: float) -> Material:
    """It covers `factor` times the sample's width and height; or for a size of other proportions, the same area."""
    spans = np.multiply(material.shape[::-1], factor)
    if isinstance(size, tuple):
        spans = np.multiply(size, math.sqrt(spans.prod() / math.prod(size)))
    sample, scale = reduced_for(material, spans, size)
    tile, shape = as_tile(sample, even), spans[::-1] * scale
    if lattice := find_lattice(tile):
        shape = _whole_repeats(shape, np.divide(tile.shape, lattice.counts), isinstance(size, tuple))
    return finished(tile, synthesised(tile, np.rint(shape).astype(int).tolist(), lattice, seed), size)

"""Growing a sample into a larger seamless material that does not repeat."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from svcap.editing.geometry import resized, rotated, with_new_maps
from svcap.editing.sizing import as_tile
from svcap.editing.synthesis.composite import FullSizeMaps, composite
from svcap.editing.synthesis.guide import MIN_COHERENCE, guide, mean_orientation
from svcap.editing.synthesis.plan import Canvas, Donors, plan
from svcap.editing.synthesis.windows import Window, split_window
from svcap.editing.tiling.fields import normalised_high_pass
from svcap.editing.tiling.layout import SEARCH_SIZE, pattern_features
from svcap.editing.tiling.periodicity import matching_shifts
from svcap.editing.tiling.tile import roll_to_smoothest_edges
from svcap.material.material import Material
from svcap.material.size import MIN_SIDE, Size, pixels_for

DEFAULT_MAX_SIDE = 4096  # pixels on the result's longer side, unless a size is given
GUIDE_SIZE, CANVAS_GUIDE_SIZE = 256, 1100  # maximum side of the sample's guide image, and of the result's
PATCH_SPACING, PATCH_MARGIN = 0.36, 0.08  # as fractions of the sample's side; the margin is a patch's overlap
ELONGATION = 1.6  # factor by which patches are lengthened along a grain, and narrowed across it
MAX_PATCHES = 20  # along a side of the result; beyond this, patches are enlarged instead, to bound the time
MIN_RELATIVE_CORRELATION = 0.5  # a shift is a lattice vector if its correlation is this fraction of the highest
MAX_REPEATS = 64  # along a side of the sample


class Lattice(NamedTuple):
    """The translational symmetry of a periodic pattern within a tile."""

    shifts: np.ndarray  # bool (h, w), at reduced resolution: the shifts that map the pattern onto itself
    counts: tuple[int, int]  # of repeats straight down, and straight across
    period: float  # as a fraction of the tile's longer side


def find_lattice(tile: Material) -> Lattice | None:
    """Finds the lattice of a seamless tile from its circular autocorrelation, or None if it has no pattern."""
    small = guide(tile, SEARCH_SIZE)[..., :4]
    pattern = pattern_features(normalised_high_pass(small, max(small.shape) / 40))
    if not (found := matching_shifts(pattern)):
        return None
    period = found.period
    correlation = np.fft.irfft2(np.square(np.abs(np.fft.rfft2(pattern, axes=(0, 1)))).sum(2), pattern.shape[:2])
    padded = Window(0, 0, *correlation.shape).padded(radius := max(round(period / 4), 2))
    local_max = cv2.dilate(padded.read(correlation), np.ones((2 * radius + 1,) * 2))[radius:-radius, radius:-radius]
    distance = np.hypot(*np.meshgrid(*(np.minimum(np.arange(n), n - np.arange(n)) for n in correlation.shape[::-1])))
    best = correlation[distance > period / 2].max(initial=0)
    shifts = (correlation > 0.9 * local_max) & (correlation > MIN_RELATIVE_CORRELATION * best)
    dilated = cv2.dilate(padded.read(shifts.view(np.uint8)), np.ones((3, 3)))[radius:-radius, radius:-radius] > 0

    def count(line: np.ndarray) -> int:
        counts = range(min(MAX_REPEATS, len(line) // 4), 0, -1)
        return next(n for n in counts if line[np.rint(np.arange(n) * len(line) / n).astype(int)].all())

    return Lattice(shifts, (count(dilated[:, 0]), count(dilated[0])), period / max(correlation.shape))


@threadpool_limits.wrap(1, "blas")
def synthesise(tile: Material, shape: Sequence[int], lattice: Lattice | None, seed: int) -> dict[str, np.ndarray]:
    """Synthesises seamless maps of a given height and width from patches of a tile.

    With a `lattice`, `shape` must hold a whole number of the pattern's periods.
    """
    # Rotating by 180° doubles the choice of patches and keeps a grain's direction, but it would put a periodic pattern
    # out of phase and lettering upside down.
    sources = [tile] if lattice else [tile, rotated(tile, 180)]
    longest = min(GUIDE_SIZE, max(round(CANVAS_GUIDE_SIZE * max(tile.shape) / max(shape)), 48))
    guides = [guide(source, max(longest, 16 * max(tile.shape) // min(tile.shape))) for source in sources]
    donors = [FullSizeMaps(each.stored, small.shape, wraps=True) for each, small in zip(sources, guides, strict=True)]
    height, width = np.rint(shape / donors[0].scale).astype(int).tolist()

    sides, shifts = np.array(guides[0].shape[:2]), None
    margin = PATCH_MARGIN * math.sqrt(sides.prod())
    if lattice:
        margin = max(margin, 0.6 * lattice.period * sides.max())  # so that a cut can go around a whole cell
        rows, columns = np.rint(np.argwhere(lattice.shifts) * sides / lattice.shifts.shape).astype(int).T
        shifts = np.zeros(guides[0].shape[:2], bool)
        shifts[rows % sides[0], columns % sides[1]] = True
    # Elongate the patches along a grain, since seams across the grain are the visible ones.
    verticality = mean_orientation(guides[0][..., 0]).real
    spacing = PATCH_SPACING * sides * ELONGATION ** (np.clip(verticality / MIN_COHERENCE, -1, 1) * np.array([1, -1]))
    max_patch = np.minimum(sides, (height, width))  # no patch may be larger than the sample or the result
    min_spacing = np.divide((height, width), MAX_PATCHES)
    spacing = spacing.clip(min_spacing, 0.6 * max_patch).astype(int)
    margin = max(int(min(margin, (max_patch - spacing - 1).min() / 2)), 1)
    cores = split_window(Window(0, 0, height, width), spacing.tolist())
    blank, rng = Canvas.blank((height, width, guides[0].shape[2])), np.random.default_rng(seed)
    patches = plan(blank, Donors(guides, wraps=True, lattice=shifts), cores, margin, rng, 0 if lattice else margin // 2)

    maps = {name: np.zeros((*shape, image.shape[2]), image.dtype) for name, image in tile.stored.items()}
    canvas = FullSizeMaps(maps, (height, width), np.ones(shape, bool))
    composite(canvas, donors, patches, pattern=bool(lattice), verticality=verticality)
    return maps


def downsample_for_output(material: Material, extent: np.ndarray, size: Size | None) -> tuple[Material, float]:
    """Downsamples a sample to the resolution that the output needs, and returns it with the scale factor.

    `extent` is the output's width and height in pixels of the sample.
    """
    wanted = pixels_for(size or min(round(extent.max()), DEFAULT_MAX_SIDE), extent.tolist())
    scale = min(max(max(wanted / extent), 2 * MIN_SIDE / min(material.shape)), 1)
    width, height = (round(side * scale) for side in material.shape[::-1])
    return resized(material, (width, height)), scale


def finish_tile(tile: Material, maps: dict[str, np.ndarray], size: Size | None) -> Material:
    """Turns seamless `maps` at the resolution of `tile` into a tileable material of the requested size."""
    sides = maps["diffuse"].shape[1::-1]
    pixels = pixels_for(size or min(max(sides), DEFAULT_MAX_SIDE), sides)
    return roll_to_smoothest_edges(resized(with_new_maps(tile, maps, sides, True), pixels))


def _whole_repeats(wanted: np.ndarray, repeat: np.ndarray, exact: bool) -> np.ndarray:
    """The multiples of `repeat` nearest to the `wanted` sides. If `exact`, keeping the aspect ratio has priority."""

    def error(sides: np.ndarray) -> float:
        first, second = np.log(sides / wanted)
        return abs(first) + abs(second) + 10 * exact * abs(first - second)

    counts = (np.maximum(np.rint(wanted / repeat) + step, 1) for step in itertools.product(range(-2, 3), repeat=2))
    return min((each * repeat for each in counts), key=error)


def grow_material(material: Material, factor: float, size: Size | None, seed: int, even: float) -> Material:
    """Grows a sample into a seamless material `factor` times as wide and as high.

    If `size` has another aspect ratio, the result has that ratio and covers the same area.
    """
    extent = np.multiply(material.shape[::-1], factor)
    if isinstance(size, tuple):
        extent = np.multiply(size, math.sqrt(extent.prod() / math.prod(size)))
    sample, scale = downsample_for_output(material, extent, size)
    tile, shape = as_tile(sample, even), extent[::-1] * scale
    if lattice := find_lattice(tile):
        shape = _whole_repeats(shape, np.divide(tile.shape, lattice.counts), isinstance(size, tuple))
    return finish_tile(tile, synthesise(tile, np.rint(shape).astype(int).tolist(), lattice, seed), size)

"""Making a crop of the sample seamless, by covering its wrap-around seams with patches from the whole sample."""

import numpy as np

from svcap.editing.synthesis.composite import FullSizeMaps, composite
from svcap.editing.synthesis.guide import guide, mean_orientation
from svcap.editing.synthesis.plan import Canvas, Donors, plan
from svcap.editing.synthesis.windows import Window, split_window
from svcap.material.material import Material

GUIDE_SIZE, MIN_GUIDE_SIDE = 320, 48  # pixels on the longer side, and at least on the shorter
# As fractions of the tile's shorter side. Patches cover at least BAND on each side of a seam, which gives blending room
# to work, less the size of a pattern's cell. They may extend further by a margin within the range MARGINS.
BAND, MARGINS = 0.07, (0.08, 0.24)


def _best_start(small: np.ndarray, period: int, axis: int) -> int:
    """The row or column at which to start the tile: the one most similar to the line `period` pixels further on.

    In a mosaic, that is a joint.
    """
    lines = small.swapaxes(0, axis)
    if len(lines) <= period:
        return 0
    differences = lines[period:] - lines[: len(lines) - period]
    return int(np.square(differences).mean((1, 2)).argmin())


def cover_seams(sample: Material, shape: tuple[int, int], cell: float) -> dict[str, np.ndarray]:
    """Returns seamless maps of `shape`, cropped from a slightly larger sample.

    `cell` is the size in pixels of the pattern's cells, which seams should be able to go around, or 0.
    """
    small = guide(sample, max(GUIDE_SIZE, max(sample.shape) * MIN_GUIDE_SIDE // min(sample.shape)))
    donor = FullSizeMaps(sample.stored, small.shape)
    height, width = np.rint(shape / donor.scale).astype(int).tolist()
    crop = Window(_best_start(small, height, 0), _best_start(small, width, 1), height, width)
    corner = np.minimum(crop.scaled(donor.scale).corner, np.subtract(sample.shape, shape))
    maps = {name: Window(0, 0, *shape).moved_to(corner).read(image) for name, image in sample.stored.items()}

    side, cell = min(height, width), cell / donor.scale.max()
    band = max(round(BAND * side - cell), 1)
    margin = max(int(np.clip(1.1 * cell, *np.multiply(MARGINS, side))), 2)
    seams, everywhere = np.ones((height, width), bool), np.ones((height, width), bool)
    seams[band:-band, band:-band] = False
    length = min(2 * (margin + band), side - 2 * margin)
    # The corner, where both seams meet, is patched first, so that later patches can cover that patch's edges.
    cores = [Window(-length // 2, -length // 2, length, length)]
    cores += split_window(Window(length // 2 - 1, -band, height - length + 2, 2 * band), (length, 2 * band))
    cores += split_window(Window(-band, length // 2 - 1, 2 * band, width - length + 2), (2 * band, length))
    canvas = Canvas(crop.read(small), everywhere, seams, everywhere, wraps=True)
    patches = plan(canvas, Donors([small]), cores, margin, clearance=0 if cell else margin // 4)
    verticality = mean_orientation(small[..., 0]).real
    composite(FullSizeMaps(maps, crop.shape), [donor], patches, pattern=cell > 0, verticality=verticality)
    return maps

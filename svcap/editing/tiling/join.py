"""Making a part of the sample wrap: the seams along its edges are covered with patches from the whole sample."""

import numpy as np

from svcap.editing.synthesis.guide import grain, guide
from svcap.editing.synthesis.paint import Sheet, paint
from svcap.editing.synthesis.plan import Canvas, Donors, plan
from svcap.editing.synthesis.windows import Window, divided
from svcap.material.material import Material

GUIDE_SIZE, NARROWEST_GUIDE = 320, 48  # pixels on the longer side, and at least on the shorter
# Of the tile's shorter side. A patch covers at least a band on each side of a seam, over which the level can change,
# unless the pattern's cells are larger; and it may reach further by a margin between these two.
BAND, MARGINS = 0.07, (0.08, 0.24)


def _first_line(small: np.ndarray, period: int, axis: int) -> int:
    """Where the tile starts: at the line that is most like the one a period on, which in a mosaic is a joint."""
    lines = small.swapaxes(0, axis)
    if len(lines) <= period:
        return 0
    return int(np.square(lines[period:] - lines[: len(lines) - period]).mean((1, 2)).argmin())


def joined(sample: Material, shape: tuple[int, int], cell: float) -> dict[str, np.ndarray]:
    """Maps of that `shape` that wrap. `cell` is the size in pixels of what a cut should be able to go around."""
    small = guide(sample, max(GUIDE_SIZE, max(sample.shape) * NARROWEST_GUIDE // min(sample.shape)))
    donor = Sheet(sample.stored, small.shape)
    height, width = np.rint(shape / donor.scale).astype(int).tolist()
    kept = Window(_first_line(small, height, 0), _first_line(small, width, 1), height, width)
    corner = np.minimum(kept.scaled(donor.scale).corner, np.subtract(sample.shape, shape))
    maps = {name: Window(0, 0, *shape).moved_to(corner).read(image) for name, image in sample.stored.items()}

    side, cell = min(height, width), cell / donor.scale.max()
    band = max(round(BAND * side - cell), 1)
    margin = max(int(np.clip(1.1 * cell, *np.multiply(MARGINS, side))), 2)
    seams, everywhere = np.ones((height, width), bool), np.ones((height, width), bool)
    seams[band:-band, band:-band] = False
    length = min(2 * (margin + band), side - 2 * margin)
    # The corners, where both seams meet, come first, so that the other patches can tidy their edges.
    cores = [Window(-length // 2, -length // 2, length, length)]
    cores += divided(Window(length // 2 - 1, -band, height - length + 2, 2 * band), (length, 2 * band))
    cores += divided(Window(-band, length // 2 - 1, 2 * band, width - length + 2), (2 * band, length))
    canvas = Canvas(kept.read(small), everywhere, seams, everywhere, wraps=True)
    patches = plan(canvas, Donors([small]), cores, margin, clearance=0 if cell else margin // 4)
    paint(Sheet(maps, kept.shape), [donor], patches, pattern=cell > 0, grain=grain(small[..., 0]).real)
    return maps

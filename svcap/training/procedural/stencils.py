"""Tileable outlines as signed distances, from which a swatch makes bevelled shapes of any width and steepness."""

from collections.abc import Callable

import cv2
import numpy as np

from svcap.training.procedural.fields import Canvas, Field, height_to_slope

Outline = tuple[Field, Field]  # a field that is positive inside the shapes, and a value in [0, 1) for each shape


def cells(c: Canvas) -> Outline:
    found = c.cells(c.count(3, 22), c.between(0.3, 1), c.scale(0.005, 0.15))
    inside = found.edge - c.scale(0.04, 0.3)
    return np.minimum(inside, c.between(0.45, 0.7) - found.centre) if c.chance(0.4) else inside, found.label


def _lattice(c: Canvas, columns: int, rows: int) -> tuple[Field, Field, Field]:
    """Distances from each cell's centre, as shares of the tile, and the cells' labels."""
    u, v = c.wobbled(c.scale(0.0001, 0.003), c.scale(5, 25))
    u, v = (u + v, u - v) if columns == rows and c.chance(0.2) else (u, v)
    row = v * rows
    column = u * columns + (np.floor(row) % 2 / 2 if rows % 2 == 0 and c.chance(0.5) else 0)
    return abs(column % 1 - 0.5) / columns, abs(row % 1 - 0.5) / rows, c.per_cell(column, row, columns, rows)


def tiles(c: Canvas) -> Outline:
    columns = c.count(1, 12)
    rows = columns * int(c.rng.choice([1, 1, 1, 2, 3, 4]))
    x, y, label = _lattice(c, columns, rows)
    return np.minimum(0.5 / columns - x, 0.5 / rows - y) - c.scale(0.01, 0.12) / rows - 0.001, label


def studs(c: Canvas) -> Outline:
    count, power = c.count(3, 24), float(c.rng.choice([1, 2, 2, 2, 4]))
    x, y, label = _lattice(c, count, count)
    return c.between(0.15, 0.45) / count - (x**power + (y * c.scale(1, 2) ** c.chance(0.3)) ** power) ** (
        1 / power
    ), label


def ribs(c: Canvas) -> Outline:
    count = c.count(1, 24)
    v = (c.v + c.noise(c.scale(1, 5)) * c.scale(0.0001, 0.02)) * count
    return c.between(0.1, 0.46) - abs(v % 1 - 0.5), c.per_cell(c.u, v, 1, count)


def lettering(c: Canvas) -> Outline:
    return c.motifs() - 0.5, c.constant(0.5)


def ellipses(c: Canvas) -> Outline:
    sheet, radius = np.zeros((2 * c.size,) * 2, np.uint8), c.scale(0.015, 0.12)
    for _ in range(round(c.between(0.05, 0.6) / radius**2)):
        axes = 2 * radius * c.size * c.between(0.4, 1.2) * np.array([1, c.between(0.3, 1)])
        box = (c.rng.uniform(0.5, 1.5, 2) * c.size).tolist(), axes.tolist(), c.between(0, 180)
        cv2.ellipse(sheet, box, int(c.rng.integers(1, 255)), -1)
        cv2.ellipse(sheet, box, 0, 2)  # so that one lies on another
    label = c.wrapped(sheet)
    return label - 1e-3, label


def blobs(c: Canvas) -> Outline:
    return c.noise(c.scale(1, 14), c.between(2.5, 5), c.scale(1, 2)) - c.between(-0.8, 0.8), c.constant(0.5)


def flakes(c: Canvas) -> Outline:
    """Chipped paint, rust, puddles and leaf."""
    return c.noise(c.scale(1, 10), c.between(1.6, 2.3), c.scale(1, 3)) - c.between(-1, 1.2), c.constant(0.5)


def scratches(c: Canvas) -> Outline:
    return 0.1 - c.blur(c.scratches(c.count(10, 300)), c.scale(0.001, 0.004)), c.constant(0.5)


def parquet(c: Canvas) -> Outline:
    """A herringbone."""
    length = c.count(2, 5)
    count = 2 * length * c.count(1, 3)
    u, v = (t * count for t in ((c.u + c.v, c.u - c.v) if c.chance(0.6) else (c.u, c.v)))
    along_u, along_v = (u - np.floor(v)) % (2 * length), (v - np.floor(u) - 1) % (2 * length)
    lying = along_u < length
    along, across = np.where(lying, along_u, along_v), np.where(lying, v, u) % 1
    label = c.per_cell(np.where(lying, u - along + 0.5, u), np.where(lying, v, v - along + 0.5), count, count)
    edge = np.minimum(np.minimum(along, length - along), np.minimum(across, 1 - across))
    return edge - c.scale(0.01, 0.08) - 0.0015 * count, label


def ornament(c: Canvas) -> Outline:
    """Another outline, seen in a kaleidoscope and repeated, as on decorated tiles, cards and wallpaper."""
    field, label = (lettering, lettering, blobs, cells, ellipses)[c.rng.integers(5)](c)
    count, mirrors = c.count(1, 6), int(c.rng.choice([2, 4, 4, 6, 8]))
    x, y = c.u * count % 1 - 0.5, c.v * count % 1 - 0.5
    angle = abs(np.arctan2(y, x) * mirrors / (2 * np.pi) % 1 - 0.5) * (2 * np.pi / mirrors)
    radius = np.hypot(x, y) * c.scale(0.9, 2.5) / count**0.5
    u, v = radius * np.cos(angle) + 0.3, radius * np.sin(angle) + 0.3
    return c.look_up(field.astype(np.float32), u, v), c.look_up(label.astype(np.float32), u, v)


OUTLINES: tuple[Callable[[Canvas], Outline], ...] = (
    cells,
    cells,
    tiles,
    tiles,
    tiles,
    parquet,
    studs,
    ribs,
    lettering,
    lettering,
    ornament,
    ornament,
    ellipses,
    blobs,
    flakes,
    scratches,
)


def generate_stencil(seed: int, size: int = 512) -> np.ndarray:
    """(4, size, size): the distance to the outline in texels, positive inside; its gradient; and each shape's label."""
    c = Canvas(size, np.random.default_rng([seed, 1]))
    field, label = OUTLINES[c.rng.integers(len(OUTLINES))](c)
    pad = size // 4
    inside = np.pad(field > 0, pad, mode="wrap").astype(np.uint8)
    inward, outward = (cv2.distanceTransform(m, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) for m in (inside, 1 - inside))
    reach = np.minimum(np.maximum(inward, outward), size)  # a blank has no outline to be near
    exact = np.sqrt(np.rint(np.square(reach)))  # OpenCV's last bit depends on where the memory lies
    signed = np.where(inside, exact - 0.5, 0.5 - exact)[pad:-pad, pad:-pad].clip(-pad, pad)
    distance = c.blur(signed, 1 / size)  # which takes the pixels' steps out of the gradient
    return np.stack([distance, *np.moveaxis(height_to_slope(distance) / -size, 2, 0), label]).astype(np.float16)

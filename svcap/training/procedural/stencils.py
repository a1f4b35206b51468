"""Stencils: tileable signed distance fields of shapes, which `Swatch` bevels to any width and steepness."""

from collections.abc import Callable

import cv2
import numpy as np

from svcap.training.procedural.fields import Canvas, Field, height_to_slope

Outline = tuple[Field, Field]  # a field that is positive inside the shapes, and a value in [0, 1) for each shape


def cells(c: Canvas) -> Outline:
    found = c.cells(c.log_uniform_int(3, 22), c.between(0.3, 1), c.log_uniform(0.005, 0.15))
    inside = found.edge - c.log_uniform(0.04, 0.3)
    return np.minimum(inside, c.between(0.45, 0.7) - found.centre) if c.chance(0.4) else inside, found.label


def _lattice(c: Canvas, columns: int, rows: int) -> tuple[Field, Field, Field]:
    """A regular lattice: the distances along u and v from each cell's centre, in tile widths, and a cell label."""
    u, v = c.warped(c.log_uniform(0.0001, 0.003), c.log_uniform(5, 25))
    u, v = (u + v, u - v) if columns == rows and c.chance(0.2) else (u, v)
    row = v * rows
    column = u * columns + (np.floor(row) % 2 / 2 if rows % 2 == 0 and c.chance(0.5) else 0)
    return abs(column % 1 - 0.5) / columns, abs(row % 1 - 0.5) / rows, c.per_cell(column, row, columns, rows)


def tiles(c: Canvas) -> Outline:
    columns = c.log_uniform_int(1, 12)
    rows = columns * int(c.rng.choice([1, 1, 1, 2, 3, 4]))
    x, y, label = _lattice(c, columns, rows)
    return np.minimum(0.5 / columns - x, 0.5 / rows - y) - c.log_uniform(0.01, 0.12) / rows - 0.001, label


def studs(c: Canvas) -> Outline:
    count, power = c.log_uniform_int(3, 24), float(c.rng.choice([1, 2, 2, 2, 4]))
    x, y, label = _lattice(c, count, count)
    radius, aspect = c.between(0.15, 0.45) / count, c.log_uniform(1, 2) ** c.chance(0.3)
    return radius - (x**power + (y * aspect) ** power) ** (1 / power), label


def ribs(c: Canvas) -> Outline:
    count = c.log_uniform_int(1, 24)
    v = (c.v + c.noise(c.log_uniform(1, 5)) * c.log_uniform(0.0001, 0.02)) * count
    return c.between(0.1, 0.46) - abs(v % 1 - 0.5), c.per_cell(c.u, v, 1, count)


def lettering(c: Canvas) -> Outline:
    return c.motifs() - 0.5, c.constant(0.5)


def ellipses(c: Canvas) -> Outline:
    sheet, radius = np.zeros((2 * c.size,) * 2, np.uint8), c.log_uniform(0.015, 0.12)
    for _ in range(round(c.between(0.05, 0.6) / radius**2)):
        axes = 2 * radius * c.size * c.between(0.4, 1.2) * np.array([1, c.between(0.3, 1)])
        box = (c.rng.uniform(0.5, 1.5, 2) * c.size).tolist(), axes.tolist(), c.between(0, 180)
        cv2.ellipse(sheet, box, int(c.rng.integers(1, 255)), -1)
        cv2.ellipse(sheet, box, 0, 2)  # a border keeps overlapping ellipses separate
    label = c.wrapped(sheet)
    return label - 1e-3, label


def blobs(c: Canvas) -> Outline:
    return c.noise(c.log_uniform(1, 14), c.between(2.5, 5), c.log_uniform(1, 2)) - c.between(-0.8, 0.8), c.constant(0.5)


def flakes(c: Canvas) -> Outline:
    """Ragged patches, as of chipped paint, rust, puddles and gold leaf."""
    return c.noise(c.log_uniform(1, 10), c.between(1.6, 2.3), c.log_uniform(1, 3)) - c.between(-1, 1.2), c.constant(0.5)


def scratches(c: Canvas) -> Outline:
    return 0.1 - c.blur(c.scratches(c.log_uniform_int(10, 300)), c.log_uniform(0.001, 0.004)), c.constant(0.5)


def parquet(c: Canvas) -> Outline:
    """Planks in a herringbone pattern."""
    length = c.log_uniform_int(2, 5)
    count = 2 * length * c.log_uniform_int(1, 3)
    u, v = (t * count for t in ((c.u + c.v, c.u - c.v) if c.chance(0.6) else (c.u, c.v)))
    along_u, along_v = (u - np.floor(v)) % (2 * length), (v - np.floor(u) - 1) % (2 * length)
    horizontal = along_u < length
    along, across = np.where(horizontal, along_u, along_v), np.where(horizontal, v, u) % 1
    label = c.per_cell(np.where(horizontal, u - along + 0.5, u), np.where(horizontal, v, v - along + 0.5), count, count)
    edge = np.minimum(np.minimum(along, length - along), np.minimum(across, 1 - across))
    return edge - c.log_uniform(0.01, 0.08) - 0.0015 * count, label


def ornament(c: Canvas) -> Outline:
    """A random other outline, mirrored as in a kaleidoscope and repeated, as on decorated tiles and wallpaper."""
    field, label = (lettering, lettering, blobs, cells, ellipses)[c.rng.integers(5)](c)
    count, mirrors = c.log_uniform_int(1, 6), int(c.rng.choice([2, 4, 4, 6, 8]))
    x, y = c.u * count % 1 - 0.5, c.v * count % 1 - 0.5
    angle = abs(np.arctan2(y, x) * mirrors / (2 * np.pi) % 1 - 0.5) * (2 * np.pi / mirrors)
    radius = np.hypot(x, y) * c.log_uniform(0.9, 2.5) / count**0.5
    u, v = radius * np.cos(angle) + 0.3, radius * np.sin(angle) + 0.3
    return c.sample(field.astype(np.float32), u, v), c.sample(label.astype(np.float32), u, v)


# Repeated entries are drawn more often.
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
    """Generate a stencil, (4, size, size) in float16.

    Its channels are the signed distance in texels, positive inside; the x and y of its gradient; and each shape's
    label.
    """
    c = Canvas(size, np.random.default_rng([seed, 1]))
    field, label = OUTLINES[c.rng.integers(len(OUTLINES))](c)
    pad = size // 4
    inside = np.pad(field > 0, pad, mode="wrap").astype(np.uint8)
    inward, outward = (cv2.distanceTransform(m, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) for m in (inside, 1 - inside))
    unsigned = np.minimum(np.maximum(inward, outward), size)  # unbounded if there is no outline
    exact = np.sqrt(np.rint(np.square(unsigned)))  # OpenCV's last bit varies with memory alignment
    signed = np.where(inside, exact - 0.5, 0.5 - exact)[pad:-pad, pad:-pad].clip(-pad, pad)
    distance = c.blur(signed, 1 / size)  # removes the pixel staircase from the gradient
    return np.stack([distance, *np.moveaxis(height_to_slope(distance) / -size, 2, 0), label]).astype(np.float16)

"""One generator for each kind of procedural material. Each builds a height field, from which the normals follow."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from svcap.images.colour import srgb_to_linear
from svcap.images.curves import smoothstep
from svcap.training.procedural.fields import Canvas, Field, mix

# Linear colours of metals, up to brightness: neutral (listed twice, to be drawn more often), steel, gold, brass,
# copper.
METAL_TINTS = ((1, 1, 1), (1, 1, 1), (0.95, 0.97, 1), (1, 0.77, 0.35), (1, 0.85, 0.5), (1, 0.64, 0.5))


@dataclass
class Surface:
    """A metallic-roughness material under construction. Height is in widths of the tile."""

    colour: np.ndarray  # (N, N, 3) or (3,): linear base colour
    height: Field
    roughness: Field
    metal: Field

    def cover(self, top: "Surface", mask: Field) -> "Surface":
        """Blend `top` over this surface, fully where the mask is 1."""
        pairs = (self.height, top.height), (self.roughness, top.roughness), (self.metal, top.metal)
        return Surface(mix(self.colour, top.colour, mask), *(a + (b - a) * mask for a, b in pairs))

    def shade(self, log_factor: Field) -> None:
        self.colour = self.colour * np.exp(log_factor)[..., None]


def plain(c: Canvas, colour: np.ndarray, roughness: float, rms_slope: float, metal: float = 0) -> Surface:
    """A surface of uniform colour and roughness, with fine bumps whose slopes have the given root mean square."""
    height = c.with_rms_slope(c.noise(c.log_uniform(15, 160), c.between(2.5, 5)), rms_slope)
    return Surface(colour, height, c.constant(roughness), c.constant(metal))


def metal_colour(c: Canvas) -> np.ndarray:
    return np.array(METAL_TINTS[c.rng.integers(len(METAL_TINTS))], np.float32) * c.between(0.35, 0.95)


def wood(c: Canvas) -> Surface:
    u, v, gap, tone = c.u, c.v, c.constant(0), c.constant(0)
    if c.chance(0.5):  # planks, each cut from another part of the log
        rows = c.log_uniform_int(1, 8)
        along = c.u + c.per_cell(c.u, c.v * rows, 1, rows)
        tone = c.per_cell(along, c.v * rows, 1, rows) - 0.5
        border = np.minimum((0.5 - abs(c.v * rows % 1 - 0.5)) / rows, 0.5 - abs(along % 1 - 0.5))
        u, v, gap = along + tone * 7, c.v + tone * 3, 1 - smoothstep(border, 0, c.log_uniform(0.003, 0.015))
    bend = c.noise(c.log_uniform(1, 4), 4, c.between(2, 6))
    rings = ((c.v * c.log_uniform_int(5, 50) + bend * c.log_uniform(0.3, 3)) % 1) ** c.log_uniform(1, 4)
    v = v + bend * c.between(0, 0.01)
    rings = c.sample(c.blur(rings, 0.001), u, v)
    fibre = c.sample(c.noise(c.log_uniform(15, 120), c.between(1, 2), c.log_uniform(6, 30)), u, v)
    streaks = c.noise(c.log_uniform(100, 250), 3, c.log_uniform(4, 14))
    pores = c.sample(smoothstep(streaks, c.between(0.6, 1.6), 2.4), u, v)
    value = c.between(0.2, 0.9)
    green = c.between(0.5, 0.72) + 0.2 * value
    colour = srgb_to_linear(np.array([1, green, green * c.between(0.5, 0.9)], np.float32) * value)
    varnished = c.chance(0.7)
    surface = plain(c, colour, c.between(0.15, 0.45) if varnished else c.between(0.45, 0.8), c.log_uniform(0.003, 0.03))
    darkening = rings * c.between(0.05, 0.7) + fibre * c.between(0.04, 0.25) + pores * c.between(0, 0.8)
    darkening += tone * c.between(0, 0.8) + gap * c.between(0.5, 2.5) + c.noise(4, 2, 4) * c.between(0, 0.2)
    surface.colour = colour * np.exp(-darkening[..., None] * np.array([0.85, 1, 1.15], np.float32))
    rms_slope = c.log_uniform(0.01, 0.08) if varnished else c.log_uniform(0.04, 0.25)
    surface.height += c.with_rms_slope(-pores * c.between(0, 4) - fibre - rings * c.between(0, 3), rms_slope)
    waviness = c.noise(c.log_uniform(3, 20), 4, c.log_uniform(0.3, 3))
    surface.height += c.with_rms_slope(waviness, c.log_uniform(0.003, 0.04))
    surface.height -= gap * c.log_uniform(0.001, 0.006)
    surface.roughness += pores * c.between(0, 0.25) + gap * 0.3 + fibre * c.between(0, 0.02)
    return surface


def stone(c: Canvas) -> Surface:
    polished = c.chance(0.6)
    roughness = c.between(0.08, 0.4) if polished else c.between(0.4, 0.85)
    surface = plain(c, c.colour(0.4, hue=(0, 0.25)), roughness, c.log_uniform(0.003, 0.05 if polished else 0.25))
    surface.shade(c.noise(c.log_uniform(2, 30), c.between(0.8, 1.8)) * c.log_uniform(0.03, 0.4))
    if c.chance(0.4):  # veins
        veins = np.exp(-abs(c.noise(c.log_uniform(1, 5), 2, c.log_uniform(1, 3))) * c.log_uniform(4, 25))
        surface.colour = mix(surface.colour, c.colour(0.4), veins * c.between(0.4, 1))
    for _ in range(c.rng.integers(3)):  # chips
        wear, low = c.noise(c.log_uniform(15, 120), 3.5), c.between(0.6, 2.2)
        chips = smoothstep(wear, low, low + c.log_uniform(0.1, 0.6))
        surface.colour = mix(surface.colour, c.colour(0.4, 0.05), chips)
        surface.height += chips * c.between(-0.0002, 0.0002) * (0.2 if polished else 3)
    if not polished:
        surface.height += c.with_rms_slope(c.noise(c.log_uniform(3, 20), c.between(1.8, 2.6)), c.log_uniform(0.04, 0.3))
    return surface


def tiles(c: Canvas) -> Surface:
    if c.chance(0.2):
        cells = c.cells(count := c.log_uniform_int(4, 20), c.between(0.4, 1), c.between(0, 0.08))
        border, label, tilt = cells.edge / count / 2, cells.label, c.constant(0)
    else:
        columns = c.log_uniform_int(1, 14)
        count = columns * int(c.rng.choice([1, 1, 1, 2, 3]))
        u, v = c.warped(c.log_uniform(0.0001, 0.002), 15)
        row = v * count
        column = u * columns + (np.floor(row) % 2 / 2 if count % 2 == 0 and c.chance(0.5) else 0)
        x, y = column % 1 - 0.5, row % 1 - 0.5
        border = np.minimum((0.5 - abs(x)) / columns, (0.5 - abs(y)) / count)
        label, lean_x, lean_y = (c.per_cell(column, row, columns, count) for _ in range(3))
        tilt = ((lean_x - 0.5) * x / columns + (lean_y - 0.5) * y / count) * c.log_uniform(0.005, 0.1)
    tile = stone(c) if c.chance(0.5) else plain(c, c.colour(), c.between(0.08, 0.5), c.log_uniform(0.003, 0.05))
    tile.shade((label - 0.5) * c.log_uniform(0.03, 1))
    if c.chance(0.25):
        tile.colour = mix(tile.colour, c.colour(), (label > c.between(0.4, 0.8)).astype(np.float32))
    joint, bevel = c.log_uniform(0.01, 0.07) / count + 0.001, c.log_uniform(0.02, 0.15) / count + 0.002
    tile.height += tilt + c.with_rms_slope(c.noise(c.log_uniform(4, 30)), c.log_uniform(0.005, 0.2))
    grout = plain(c, c.colour(0.2), c.between(0.6, 0.95), c.log_uniform(0.04, 0.2))
    surface = grout.cover(tile, smoothstep(border, joint - 0.001, joint + 0.002))
    surface.height += (1 - (1 - np.clip((border - joint) / bevel, 0, 1)) ** 2) * bevel * c.between(0.1, 0.6)
    return surface


def weave(c: Canvas) -> Surface:
    period = int(c.rng.choice([2, 2, 3, 4]))
    columns = period * c.log_uniform_int(4, 40)
    rows = columns if c.chance(0.6) else period * c.log_uniform_int(4, 40)
    u, v = c.warped(c.log_uniform(0.02, 0.15) / max(columns, rows), c.log_uniform(4, 20))
    x, y = u * columns, v * rows
    width, round_ = c.between(0.8, 1.1), c.between(0.3, 0.8)
    warp_body, weft_body = (np.clip(1 - ((t % 1 - 0.5) * 2 / width) ** 2, 0, 1) ** round_ for t in (x, y))
    warp = warp_body * (1.2 + 0.7 * np.cos((y - 0.5 + np.floor(x)) * 2 * np.pi / period))
    weft = weft_body * (1.2 - 0.7 * np.cos((x - 0.5 + np.floor(y)) * 2 * np.pi / period))
    on_top, height = smoothstep(warp - weft, -0.05, 0.05), np.maximum(warp, weft)
    colour = c.colour(0.8)
    roughness = c.between(0.25, 0.5) if c.chance(0.3) else c.between(0.55, 0.95)  # cane and plastic, or cloth
    warp_and_weft = mix(colour, c.colour() if c.chance(0.3) else colour, on_top)
    surface = plain(c, warp_and_weft, roughness, c.log_uniform(0.02, 0.15))
    if c.chance(0.25):
        stripes = smoothstep(np.sin(2 * np.pi * c.log_uniform_int(2, 10) * u), -0.05, 0.05)
        surface.colour = mix(surface.colour, c.colour(), stripes * (on_top if c.chance(0.5) else 1))
    threads = on_top * c.per_cell(x, y, columns, 1) + (1 - on_top) * c.per_cell(x, y, 1, rows)
    fibres = on_top * c.noise(150, 2, 5).T + (1 - on_top) * c.noise(150, 2, 5)
    surface.shade((threads - 0.5) * c.log_uniform(0.05, 0.6) + fibres * c.between(0, 0.15))
    surface.shade((smoothstep(height, 0, c.between(0.5, 1.6)) - 1) * c.between(0.3, 2.2))
    interlacing = c.with_rms_slope(c.blur(height, 0.001), c.log_uniform(0.15, 0.6))
    surface.height += interlacing + c.with_rms_slope(fibres, c.log_uniform(0.02, 0.12))
    return surface


def leather(c: Canvas) -> Surface:
    cells = c.cells(c.log_uniform_int(14, 110), 1, c.between(0.05, 0.25))
    pebbles = smoothstep(cells.edge, -0.1, c.between(0.2, 0.8)) - cells.centre**2 * c.between(0, 1)
    pebbles *= 1 + 0.25 * c.noise(c.log_uniform(5, 30))
    creases = smoothstep(abs(c.noise(c.log_uniform(3, 15), 3, c.log_uniform(1, 4))), 0, c.log_uniform(0.05, 0.3))
    colour = c.colour(hue=(-0.02, 0.1) if c.chance(0.6) else (0, 1)) * c.log_uniform(0.2, 1)
    surface = plain(c, colour, c.between(0.25, 0.6), c.log_uniform(0.01, 0.06))
    pebbling = c.with_rms_slope(c.blur(pebbles, 0.001), c.log_uniform(0.06, 0.4))
    surface.height += pebbling + c.with_rms_slope(creases, c.log_uniform(0.005, 0.1))
    surface.height += c.with_rms_slope(c.noise(c.log_uniform(2, 8)), c.log_uniform(0.005, 0.06))
    surface.shade((pebbles - 0.5) * c.between(-0.05, 0.5) + c.noise(6, 1.5) * c.log_uniform(0.01, 0.15))
    surface.roughness += (0.5 - pebbles) * c.between(0, 0.15)
    return surface


def plaster(c: Canvas) -> Surface:
    colour = c.colour(0.25, 0.7) if c.chance(0.6) else c.colour(0.7, 0.3)
    surface = plain(c, colour, c.between(0.3, 0.9), c.log_uniform(0.01, 0.12))
    lumps = c.noise(c.log_uniform(6, 60), c.between(2.2, 5), c.log_uniform(1, 3) if c.chance(0.2) else 1)
    if c.chance(0.5):  # knocked down with a trowel
        lumps = smoothstep(lumps, low := c.between(-1, 0.8), low + c.between(0.5, 2))
    surface.height += c.with_rms_slope(lumps, c.log_uniform(0.04, 0.35))
    surface.shade(c.noise(4, 1.3) * c.log_uniform(0.003, 0.08))
    return surface


def embossing(c: Canvas) -> Field:
    """A moulded pattern in [0, 1]: motifs, studs, pyramids, ribs or a grid."""
    kind, count = c.rng.integers(5), c.log_uniform_int(2, 45)
    if kind == 0:
        return c.blur(c.motifs(), c.log_uniform(0.001, 0.008))
    x, y = (abs(t * count % 1 - 0.5) * 2 for t in ((c.u + c.v, c.u - c.v) if c.chance(0.4) else (c.u, c.v)))
    distance = (np.hypot(x, y), np.maximum(x, y), x, np.minimum(x, y))[kind - 1]
    low = c.between(0, 0.6)
    shape = c.blur(smoothstep(distance, low, low + c.log_uniform(0.08, 1)), 0.001)
    return shape if c.chance(0.4) else 1 - shape


def plastic(c: Canvas) -> Surface:
    surface = plain(c, c.colour(), c.between(0.1, 0.65), c.log_uniform(0.002, 0.15))
    if c.chance(0.6):
        pattern = embossing(c)
        surface.height += c.with_rms_slope(pattern, c.log_uniform(0.05, 0.35))
        surface.roughness += (pattern - 0.5) * c.between(-0.2, 0.2) * c.chance(0.4)
    return surface


def brushed_metal(c: Canvas) -> Surface:
    surface = plain(c, metal_colour(c), c.between(0.2, 0.6), c.log_uniform(0.002, 0.03), metal=1)
    lines = c.noise(c.log_uniform(60, 250), 1.5, c.log_uniform(10, 100))
    surface.height += c.with_rms_slope(lines, c.log_uniform(0.01, 0.12))
    surface.roughness += lines * c.between(0, 0.04)
    surface.shade(lines * c.between(0, 0.08))
    if c.chance(0.3):
        surface.height += c.with_rms_slope(embossing(c), c.log_uniform(0.05, 0.3))
    return surface


def painted_metal(c: Canvas) -> Surface:
    paint = plain(c, c.colour(), c.between(0.12, 0.55), c.log_uniform(0.004, 0.07))
    under = plain(c, metal_colour(c) * 0.7, c.between(0.3, 0.6), 0.04, metal=1)
    if c.chance(0.4):  # rust
        under = plain(c, np.array([0.2, 0.07, 0.03], np.float32), 0.8, 0.2)
        under.shade(c.noise(20, 1.2) * 0.4)
    under.height -= c.log_uniform(0.0001, 0.001)
    chipped = smoothstep(c.noise(c.log_uniform(2, 12), 1.8), low := c.between(0.6, 3), low + 0.1)
    surface = paint.cover(under, np.maximum(chipped, c.scratches(c.log_uniform_int(1, 40))))
    surface.height += c.with_rms_slope(c.noise(c.log_uniform(2, 10)), c.log_uniform(0.003, 0.05))
    return surface


def printed_paper(c: Canvas) -> Surface:
    def ink() -> np.ndarray:
        # Many inks are pale, so that the networks do not take every bright pattern for foil.
        return c.colour(0.4, darkest=0.85) if c.chance(0.45) else c.colour(darkest=0.08)

    surface = plain(c, c.colour() * (0.3 if c.chance(0.3) else 1), c.between(0.18, 0.8), c.log_uniform(0.003, 0.06))
    if c.chance(0.35):  # a picture
        for _ in range(3):
            patch = smoothstep(c.noise(c.log_uniform(1, 6), c.between(1.8, 3)), 0, c.log_uniform(0.03, 2))
            surface.colour = mix(surface.colour, c.colour(), patch)
    for _ in range(c.rng.integers(3)):  # ink, which is flat
        mask = c.motifs()
        surface.colour = mix(surface.colour, ink(), mask)
        surface.roughness += mask * c.between(-0.2, 0.1) * c.chance(0.3)
    mask = c.motifs()
    if c.chance(0.45):  # foil or glitter, often embossed
        rms_slope = c.log_uniform(0.1, 0.3) if c.chance(0.25) else c.log_uniform(0.005, 0.05)
        surface = surface.cover(plain(c, metal_colour(c), c.between(0.2, 0.55), rms_slope, c.between(0.6, 1)), mask)
        radius = c.log_uniform(0.001, 0.008)
        surface.height += c.blur(mask, radius) * radius * c.between(-0.3, 1.2) * c.chance(0.7)
    else:
        surface.colour = mix(surface.colour, ink(), mask)
    surface.height += c.with_rms_slope(c.noise(c.log_uniform(1, 6), 3), c.log_uniform(0.003, 0.04))
    return surface


RECIPES: dict[str, Callable[[Canvas], Surface]] = {
    recipe.__name__: recipe
    for recipe in (wood, tiles, weave, leather, plaster, plastic, brushed_metal, painted_metal, printed_paper, stone)
}

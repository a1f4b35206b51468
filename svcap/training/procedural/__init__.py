"""Procedural materials, so that training needs no data."""

import numpy as np

from svcap.material.derived import smoothstep
from svcap.training.procedural.fields import Canvas, height_to_slope
from svcap.training.procedural.recipes import RECIPES, Surface
from svcap.training.texture import Texture

# How often training draws each kind, where that is not once: more of what scanned collections lack.
EMPHASIS = {
    "wood": 1.8,
    "printed_paper": 2.2,
    "tiles": 1.3,
    "plastic": 1.2,
    "brushed_metal": 0.4,
    "painted_metal": 0.5,
    "weave": 2.5,
}


def wear(c: Canvas, surface: Surface) -> None:
    """What use does to any material: smudges, scratches, dust, and shadow or dirt in the hollows."""
    surface.roughness += c.noise(c.scale(2, 20), 1.5) * c.scale(0.003, 0.04)
    if c.chance(0.25):
        scratches = c.scratches(c.count(3, 60))
        surface.height -= scratches * c.scale(0.00005, 0.0005)
        surface.roughness += scratches * c.between(0, 0.2)
    if c.chance(0.2):
        dust = Surface(c.colour(0.2), surface.height, c.constant(0.8), c.constant(0))
        dusty = surface.cover(dust, smoothstep(c.noise(c.scale(50, 200), 3), c.between(2.3, 3), 3.5))
        surface.colour, surface.roughness, surface.metal = dusty.colour, dusty.roughness, dusty.metal
    if c.chance(0.6):
        radius = c.scale(0.003, 0.012)
        depth = (c.blur(surface.height, radius) - surface.height) / radius
        surface.shade(-np.clip(depth * c.between(0.3, 2), -0.1, 1.5))


def generate(seed: int, size: int = 512, kind: str | None = None) -> Texture:
    """The tileable material that `seed` stands for: of that kind, or of any."""
    rng = np.random.default_rng(seed)
    if kind is None:
        shares = np.array([EMPHASIS.get(name, 1) for name in RECIPES])
        kind = str(rng.choice(list(RECIPES), p=shares / shares.sum()))
    canvas = Canvas(size, rng)
    surface = RECIPES[kind](canvas)
    wear(canvas, surface)
    colour = np.broadcast_to(surface.colour, (size, size, 3)).clip(0.003, 0.95)
    roughness, slope = surface.roughness.clip(0.08, 1), height_to_slope(surface.height).clip(-2, 2)
    return Texture.from_metal_rough(colour, surface.metal[..., None], roughness[..., None], slope)

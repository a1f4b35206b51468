"""Procedural materials, so that training needs no data."""

import numpy as np

from svcap.images.curves import smoothstep
from svcap.training.procedural.fields import Canvas, height_to_slope
from svcap.training.procedural.recipes import RECIPES, Surface
from svcap.training.texture import Texture

# Relative sampling weight of each recipe, 1 by default. They favour what scanned datasets lack.
RECIPE_WEIGHTS = {
    "wood": 1.8,
    "printed_paper": 2.2,
    "tiles": 1.3,
    "plastic": 1.2,
    "brushed_metal": 0.4,
    "painted_metal": 0.5,
    "weave": 2.5,
}


def add_wear(c: Canvas, surface: Surface) -> None:
    """Add signs of use to a surface, in place: smudges, scratches, dust, and shadow or dirt in the hollows."""
    surface.roughness += c.noise(c.log_uniform(2, 20), 1.5) * c.log_uniform(0.003, 0.04)
    if c.chance(0.25):
        scratches = c.scratches(c.log_uniform_int(3, 60))
        surface.height -= scratches * c.log_uniform(0.00005, 0.0005)
        surface.roughness += scratches * c.between(0, 0.2)
    if c.chance(0.2):
        dust = Surface(c.colour(0.2), surface.height, c.constant(0.8), c.constant(0))
        dusty = surface.cover(dust, smoothstep(c.noise(c.log_uniform(50, 200), 3), c.between(2.3, 3), 3.5))
        surface.colour, surface.roughness, surface.metal = dusty.colour, dusty.roughness, dusty.metal
    if c.chance(0.6):
        radius = c.log_uniform(0.003, 0.012)
        depth = (c.blur(surface.height, radius) - surface.height) / radius
        surface.shade(-np.clip(depth * c.between(0.3, 2), -0.1, 1.5))


def generate(seed: int, size: int = 512, kind: str | None = None) -> Texture:
    """Generate a tileable material from a seed, by the recipe named `kind` or else by a random one."""
    rng = np.random.default_rng(seed)
    if kind is None:
        weights = np.array([RECIPE_WEIGHTS.get(name, 1) for name in RECIPES])
        kind = str(rng.choice(list(RECIPES), p=weights / weights.sum()))
    canvas = Canvas(size, rng)
    surface = RECIPES[kind](canvas)
    add_wear(canvas, surface)
    colour = np.broadcast_to(surface.colour, (size, size, 3)).clip(0.003, 0.95)
    roughness, slope = surface.roughness.clip(0.08, 1), height_to_slope(surface.height).clip(-2, 2)
    return Texture.from_metal_rough(colour, surface.metal[..., None], roughness[..., None], slope)

"""Built-in anisotropic materials, to try a rig on."""

import numpy as np

from svcap.images.curves import smoothstep
from svcap.material.encodings import ANISOTROPIC
from svcap.material.material import Material
from svcap.training.procedural.fields import Canvas, Field, height_to_slope, mix
from svcap.training.procedural.recipes import metal_colour


def _painted_metal(c: Canvas, paint: np.ndarray, metal_mask: Field, brush_angle: Field) -> Material:
    """Glossy paint, with bare metal where `metal_mask` is 1. The metal is brushed at `brush_angle`, in radians."""
    paint_roughness = c.between(0.3, 0.45) + 0.03 * c.noise(5)
    along = paint_roughness + (c.between(0.5, 0.6) + 0.02 * c.noise(12) - paint_roughness) * metal_mask
    across = paint_roughness + (c.between(0.24, 0.3) + 0.01 * c.noise(12) - paint_roughness) * metal_mask
    normal = np.dstack([height_to_slope(c.with_rms_slope(c.noise(6), 0.04)), c.constant(1)])
    normal /= np.linalg.norm(normal, axis=2, keepdims=True)
    specular = mix(np.full(3, 0.04, np.float32), metal_colour(c), metal_mask)
    tangent = np.dstack([-np.sin(brush_angle), np.cos(brush_angle), c.constant(0)])  # grooves scatter light across them
    material = Material.from_maps(paint * (1 - metal_mask[..., None]), specular, along[..., None], normal)
    return material.with_maps(ANISOTROPIC, roughness_2=across[..., None], tangent=tangent)


def brushed_metal(seed: int, size: int = 256) -> Material:
    """A plate that is brushed straight, with a disc that is brushed in circles and a painted stripe."""
    c = Canvas(size, np.random.default_rng(seed))
    x, y = c.u - c.between(0.35, 0.65), c.between(0.3, 0.5) - c.v
    brush_angle = np.where(np.hypot(x, y) < 0.26, np.arctan2(y, x) + np.pi / 2, c.between(0, np.pi))
    return _painted_metal(c, c.colour(darkest=0.5), smoothstep(abs(c.v - 0.88), 0.05, 0.055), brush_angle)


def enamel(seed: int, size: int = 512) -> Material:
    """Mottled, patterned enamel with bands of brushed metal. It wraps from left to right."""
    c = Canvas(size, np.random.default_rng(seed))
    paint = c.colour(darkest=0.5)
    for frequency in (4, 9):
        paint = mix(paint, c.colour(darkest=0.35), smoothstep(c.noise(frequency, 3, 0.5), 0.1, 0.5))
    paint = mix(paint, c.colour(darkest=0.3), c.blur(c.motifs(), 0.002)) * np.exp(0.15 * c.noise(25, 3, 0.5))[..., None]
    phase = 2 * np.pi * (c.v * c.log_uniform_int(3, 5) + c.between(0, 1)) + 0.4 * c.noise(2)
    bands = smoothstep(np.sin(phase), 0.78, 0.86)
    return _painted_metal(c, paint.clip(0.02, 0.9), bands, c.constant(0))

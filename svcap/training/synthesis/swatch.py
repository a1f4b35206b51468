"""Random material samples ("swatches"): two augmented textures, blended or combined through bevelled shapes.

Scanned materials alone have too little large, clean relief and too few mixtures for a network to learn either.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.planes import LinearMaps
from svcap.material.sets import DIELECTRIC
from svcap.rendering.brdf import dot
from svcap.rendering.filters import grey
from svcap.rendering.tensors import constant
from svcap.training.procedural.recipes import METAL_TINTS
from svcap.training.synthesis.library import Assets
from svcap.training.synthesis.sampler import Sampler
from svcap.training.synthesis.texture_array import Placement, TextureArray, rotation_matrices
from svcap.training.texture import STATS_CHANNELS, TextureStats

REFERENCE_SIDE = 256  # a texture spans about this many photo pixels, so a larger photo shows more of it
MAX_SHEEN = 0.04  # the most specular reflectance that a non-metal may take from its diffuse colour
WAVES = 5  # sinusoids that bend a swatch


class Augmentation(NamedTuple):
    """The probability of each augmentation of a swatch."""

    magnified: float = 0.5  # seen up to three times closer
    shaped: float = 0.46  # given bevelled shapes from a stencil
    steepened: float = 0.45  # slopes scaled towards a pronounced relief
    flattened: float = 0.12  # slopes scaled down
    blended: float = 0.3  # blended with a second texture
    repainted: float = 0.2  # given a nearly uniform colour
    dark: float = 0.18  # made dark and glossy


DEFAULT_AUGMENTATION = Augmentation()


def random_rotation(sampler: Sampler, any_angle: Tensor | float = 1.0) -> Tensor:
    """Random rotations and reflections, (B, 2, 2), mostly near a multiple of 90°, as people align their photos.

    Where `any_angle` is 0, the angle is an exact multiple.
    """
    askew = sampler.sometimes(0.25, sampler.between(0, math.pi / 2), sampler.normal(0.015))
    return rotation_matrices(sampler.between(0, 4).floor() * (math.pi / 2) + askew * any_angle, sampler.sign())


def place_texture(assets: Assets, sampler: Sampler, side: int, magnified: float) -> tuple[Placement, TextureStats]:
    """Choose a texture and its placement for each sample, in photos that are `side` pixels across.

    With probability `magnified`, it is seen up to three times closer. A texture that does not tile is kept in bounds.
    """
    cumulative = assets.weights.cumsum(0)
    slot = torch.searchsorted(cumulative, sampler.uniform().flatten() * cumulative[-1]).clamp(max=len(cumulative) - 1)
    stats = TextureStats(*assets.textures.stats[slot, :, None, None].split(STATS_CHANNELS, 1))
    size, tileable = assets.textures.size[slot, :, None, None], stats.tileable > 0
    span = sampler.sometimes(0.3, sampler.log_uniform(0.4, 1), sampler.between(0.8, 1.3)) * (side / REFERENCE_SIDE)
    span = torch.where(tileable, span, sampler.between(0.8, 0.99))  # the photo's width, in widths of the texture
    span = span / sampler.sometimes(magnified, sampler.log_uniform(1, 3), 1.0)
    density = span * size.amin(1, keepdim=True) / 2
    centre = size / 2 + sampler.between(-1, 1, 2) * (size / 2 - torch.where(tileable, 0, density + 1))
    stretch = (sampler.sometimes(0.3, sampler.normal(0.2, 2)) * tileable).exp()
    transform = stretch[..., 0] * random_rotation(sampler, stats.tileable)
    return Placement(assets.textures, slot, transform, density, centre), stats


class Layer(NamedTuple):
    """A placed texture, and an affine map of its nine `LinearMaps` channels that augments colour, gloss and relief."""

    placement: Placement
    matrix: Tensor  # (B, 9, 9)
    offset: Tensor  # (B, 9, 1)

    def sample(self, points: Tensor) -> Tensor:
        """The augmented channels, (..., B, 9, H, W), at `points`, (..., 3, H, W)."""
        return (self.matrix @ self.placement.sample(points) + self.offset).unflatten(-1, points.shape[-2:])


def diagonal_layer(placement: Placement, scale: Tensor, offset: Tensor) -> Layer:
    """A layer with a per-channel `scale` and `offset`, each (B, 9, 1, 1). Slopes are rotated with the texture."""
    matrix = torch.diag_embed(scale.flatten(1))
    matrix[:, 7:, 7:] = placement.transform.mT * scale[:, 7:, 0]
    return Layer(placement, matrix, offset[..., 0])


def _random_albedo(sampler: Sampler) -> Tensor:
    """A random linear albedo, (B, 3, 1, 1): mostly dull and warm, sometimes vivid."""
    warmth = sampler.normal(0.5) + 0.25
    log_tint = sampler.normal(1, 3) * sampler.sometimes(0.35, 0.8, 0.1)
    tint = (log_tint + torch.cat([warmth, 0 * warmth, -warmth], 1)).exp()
    return tint / tint.amax(1, keepdim=True) * sampler.log_uniform(0.03, 0.85)


def _augmented_layer(
    placement: Placement,
    stats: TextureStats,
    sampler: Sampler,
    augmentation: Augmentation,
    white: Tensor,
    grout: Tensor,
    foil: Tensor,
) -> Layer:
    """A layer that randomly changes the placed texture's diffuse, specular, roughness and slopes.

    The masks `white`, `grout` and `foil`, each (B, 1, 1, 1), force matte white paint, grey grout or metal.
    """
    repainted = sampler.chance(augmentation.repainted) | white | grout | foil
    dark = sampler.chance(augmentation.dark) & ~(white | grout | foil)
    colour = torch.where(white | grout, sampler.normal(0.06, 3).exp(), _random_albedo(sampler))
    level = torch.where(white, sampler.between(0.55, 0.85), torch.where(grout, sampler.log_uniform(0.03, 0.7), 1))
    colour = colour * level
    # `contrast` scales the texture's own pattern about its mean.
    faded = sampler.uniform().square() * 0.4
    contrast = torch.where(repainted, faded, sampler.sometimes(0.3, sampler.log_uniform(0.5, 1.5), 1.0))
    tint = (sampler.normal(0.2) + sampler.normal(1, 3) * sampler.sometimes(0.2, 0.3, 0.04)).exp()
    mean = torch.where(repainted, colour, stats.diffuse * tint)
    mean = mean * torch.where(dark, (sampler.log_uniform(0.003, 0.06) / (grey(mean) + 1e-3)).clamp(max=1), 1)
    mean = mean * torch.where(foil, sampler.uniform() ** 4 * 0.15, 1)
    diffuse_scale = mean * contrast / (stats.diffuse + torch.where(repainted, 0.03, 1e-3))
    diffuse_offset = mean * (1 - contrast)

    f0, brightness = sampler.log_uniform(0.026, 0.07), grey(stats.diffuse) + 0.03
    metal = constant(METAL_TINTS, f0)[sampler.between(0, len(METAL_TINTS) - 1e-3).long().flatten(), :, None, None]
    metal = sampler.sometimes(0.15, colour / colour.amax(1, keepdim=True), metal) * sampler.between(0.35, 0.95)
    tarnish = metal * sampler.sometimes(0.6, sampler.uniform()) * foil  # the part of F0 that follows diffuse's pattern
    specular_scale = torch.where(repainted, 0, 1 - f0 + DIELECTRIC).expand_as(metal)
    foil_offset = metal - tarnish * grey(stats.diffuse) / brightness
    specular_offset = torch.where(foil, foil_offset, f0 - specular_scale * DIELECTRIC)

    roughness = stats.roughness * sampler.sometimes(0.15, sampler.between(0.5, 0.9), sampler.normal(0.06).exp())
    roughness = torch.where(sampler.chance(0.25) | dark, sampler.between(0.14, 0.44), roughness)
    roughness = torch.where(white | grout, sampler.between(0.45, 0.9), roughness)
    roughness = torch.where(foil, sampler.between(0.15, 0.62), roughness)  # the new mean
    roughness_scale = roughness / (stats.roughness + 0.01) * sampler.sometimes(0.3, sampler.log_uniform(0.3, 1.8), 1.0)
    roughness_per_brightness = sampler.sometimes(0.2, sampler.normal(0.25) - 0.05) * roughness / brightness
    roughness_offset = roughness - roughness_scale * stats.roughness - roughness_per_brightness * grey(stats.diffuse)

    steepening = (sampler.log_uniform(0.03, 0.25) / (stats.rms_slope + 0.004)) ** sampler.between(0.6, 1)
    slope_scale = sampler.sometimes(augmentation.steepened, steepening, sampler.normal(0.2).exp())
    slope_scale = slope_scale * sampler.sometimes(augmentation.flattened, sampler.log_uniform(0.03, 0.4), 1.0)
    slope_scale = slope_scale * torch.where(foil, sampler.log_uniform(0.1, 1), 1)

    scale = torch.cat([diffuse_scale, specular_scale, roughness_scale, slope_scale, slope_scale], 1)
    offset = torch.cat([diffuse_offset, specular_offset, roughness_offset, *[0 * roughness_offset] * 2], 1)
    layer = diagonal_layer(placement, scale, offset)
    sheen = (sampler.uniform() * MAX_SHEEN / (grey(mean) + 1e-3)).clamp(max=1)
    sheen = sheen * (sampler.uniform() < torch.where(dark, 0.4, 0.1))
    # The off-diagonal terms make specular and roughness depend on the texture's diffuse colour.
    layer.matrix[:, 3:6, :3] = layer.matrix[:, :3, :3] * sheen[:, 0] + (tarnish / brightness / 3)[..., 0]
    layer.matrix[:, 6:7, :3] = roughness_per_brightness[:, 0] / 3
    return layer


class Shapes(NamedTuple):
    """Bevelled shapes, made from a placed stencil: a signed distance field from `generate_stencil`.

    Each parameter is (B, 1, 1, 1). They have no effect on a swatch that has no shapes.
    """

    placement: Placement
    bevel_width: Tensor  # in the stencil's texels
    steepness: Tensor  # the bevel's mean slope; negative for sunken shapes
    rounding: Tensor  # 0 for a chamfer, and 1 for a bevel that is steepest at its foot
    brightness_spread: Tensor  # how much the shapes differ in brightness
    dirt: Tensor  # how much darker the low parts are
    tilt: Tensor  # the largest slope by which a whole shape is tilted

    @classmethod
    def random(
        cls, stencils: TextureArray, sampler: Sampler, present: Tensor, flat_probability: Tensor | float
    ) -> "Shapes":
        """Draw shapes for the samples where `present` is true. With `flat_probability`, they have no relief."""
        slot = sampler.between(0, len(stencils.size) - 1e-3).long().flatten()
        size = stencils.size[slot, :, None, None]
        density = size[:, :1] / 2 * sampler.log_uniform(0.35, 1.3)
        steepness = sampler.log_uniform(0.12, 1.5) * sampler.sometimes(0.75, 1.0, -1.0)
        steepness = steepness * present * (sampler.uniform() > flat_probability)
        return cls(
            Placement(stencils, slot, random_rotation(sampler), density, size * sampler.uniform(2)),
            sampler.log_uniform(1, 22) * density * (2 / REFERENCE_SIDE),
            steepness,
            sampler.sometimes(0.6, sampler.uniform()),
            sampler.sometimes(0.4, sampler.log_uniform(0.1, 1)) * present,
            sampler.sometimes(0.35, sampler.between(0, 0.6)) * (steepness != 0),
            sampler.sometimes(0.3, sampler.log_uniform(0.01, 0.12)) * (steepness != 0),
        )

    def evaluate(self, points: Tensor, spacing: float) -> tuple[Tensor, Tensor, Tensor]:
        """The shapes' coverage of each pixel, their slopes, and a factor on diffuse, at points `spacing` apart."""
        sampled = self.placement.sample(points).contiguous()
        distance, _, label = sampled.unflatten(-1, points.shape[-2:]).split((1, 2, 1), -3)
        inward = (self.placement.transform.mT @ sampled[..., 1:3, :]).unflatten(-1, points.shape[-2:])
        texels = self.placement.density * spacing
        # Take the height's finite difference across the pixel, so that a bevel narrower than a pixel keeps its rise.
        near, far = (((distance + texels * side) / self.bevel_width).clamp(0, 1) for side in (-0.5, 0.5))
        slope = (far - near) * (1 + self.rounding * (1 - near - far)) * (self.steepness * self.bevel_width / texels)
        inside, low = (distance / texels + 0.5).clamp(0, 1), 0.5 + self.steepness.sign() * (0.5 - far)
        lean = torch.cat([(label * 40).sin(), (label * 57).sin()], -3) * (self.tilt * (distance > 3))
        shade = (1 + self.brightness_spread * (label - 0.5) * inside) * (1 - self.dirt * low)
        return inside, lean - inward * slope, shade


class Waves(NamedTuple):
    """A sum of sinusoidal slopes. Real samples are not quite flat, which bends and breaks up their highlights.

    Each field is (B, WAVES, n, 1, 1).
    """

    frequency: Tensor  # radians per half-width of the sample, along x and y
    phase: Tensor
    steepness: Tensor  # the slope's amplitude, as a vector along `frequency`

    @classmethod
    def random(cls, sampler: Sampler) -> "Waves":
        frequency, strength = sampler.log_uniform(1, 6), sampler.sometimes(0.25, sampler.log_uniform(0.002, 0.02))
        direction = sampler.normal(1, 2 * WAVES).unflatten(1, (WAVES, 2))
        phase = sampler.between(0, math.tau, WAVES)[:, :, None]
        return cls(direction * frequency[:, None], phase, direction * strength[:, None])

    def slope(self, points: Tensor) -> Tensor:
        return (dot(self.frequency, points[..., None, None, :2, :, :]).add(self.phase).sin() * self.steepness).sum(-4)


class Swatch(NamedTuple):
    """A batch of B random materials, which can be evaluated at any points and resolution."""

    first: Layer
    second: Layer
    shapes: Shapes
    embossing: Shapes  # more shapes, which add relief without switching layers
    waves: Waves
    second_weight: Tensor  # (B, 2, 1, 1): blend weight of the second layer, outside and inside `shapes`
    added_relief: Tensor  # (B, 1, 1, 1): 1 where the layers' slopes are added instead of interpolated
    varnish: Tensor  # (B, 1, 1, 1): a factor on roughness inside the shapes, as spot varnish on print gives
    matte: Tensor  # (B, 1, 1, 1): true for white paint and some rough samples, where a vignette mimics a highlight
    grain: Tensor  # (B, 2, 1, 1): as in `TextureStats`, but in the sample's axes

    @classmethod
    def random(
        cls, assets: Assets, sampler: Sampler, side: int, augmentation: Augmentation = DEFAULT_AUGMENTATION
    ) -> "Swatch":
        """Draw swatches for photos that are `side` pixels across."""
        first, stats = place_texture(assets, sampler, side, augmentation.magnified)
        second, second_stats = place_texture(assets, sampler, side, augmentation.magnified)
        shaped, blended = sampler.chance(augmentation.shaped), sampler.chance(augmentation.blended)
        around, within, grouted, foiled = (kind & shaped for kind in sampler.one_of(0.17, 0.17, 0.2, 0.24))
        inlaid = around | within | grouted | foiled  # the second layer fills the shapes, or the space around them
        blended = blended & ~inlaid
        (white, metal), never = sampler.one_of(0.06, 0.05), torch.zeros_like(shaped)
        blend = torch.where(blended, sampler.uniform().square() * 0.6, 0)
        weight = torch.cat([torch.where(around | grouted, 1, blend), torch.where(within | foiled, 1, blend)], 1)

        varnished = shaped & ~inlaid & sampler.chance(0.4)
        flat_probability = torch.where(foiled | varnished, 0.65, torch.where(within, 0.4, 0.05))
        shapes = Shapes.random(assets.stencils, sampler, shaped, flat_probability)
        varnish = torch.where(varnished, sampler.between(0.3, 0.65), 1)
        embossing = Shapes.random(assets.stencils, sampler, sampler.uniform() < torch.where(shaped, 0.2, 0.03), 0.15)
        # A double-angle vector (p, q) transforms as the traceless symmetric matrix [[p, q], [q, −p]].
        p, q = stats.grain.flatten(1).unbind(1)
        turned = first.transform.mT @ torch.stack([p, q, q, -p], 1).view(-1, 2, 2) @ first.transform
        grain = turned[:, 0, :, None, None]
        layers = (
            _augmented_layer(first, stats, sampler, augmentation, white, never, metal),
            _augmented_layer(second, second_stats, sampler, augmentation, never, grouted, foiled),
        )
        rough = layers[0].matrix[:, 6:7, 6:7, None] * stats.roughness + layers[0].offset[:, 6:7, None] > 0.6
        matte = white | (rough & sampler.chance(0.5))
        return cls(*layers, shapes, embossing, Waves.random(sampler), weight, blended.float(), varnish, matte, grain)

    @property
    def density(self) -> Tensor:
        """Texels of the first layer per half-width of the sample."""
        return self.first.placement.density

    def truth(self, points: Tensor, spacing: float) -> LinearMaps:
        """The ground-truth maps, (..., B, 9, H, W), at `points`, (..., 3, H, W), that are `spacing` apart."""
        inside, bevels, shade = self.shapes.evaluate(points, spacing)
        _, embossed_bevels, embossed_shade = self.embossing.evaluate(points, spacing)
        first, second = LinearMaps(self.first.sample(points)), LinearMaps(self.second.sample(points))
        weight = torch.lerp(self.second_weight[:, :1], self.second_weight[:, 1:], inside)
        mixed = LinearMaps(torch.lerp(first.tensor, second.tensor, weight))
        slope = torch.lerp(mixed.slope, (first.slope + second.slope) * 0.75, self.added_relief)
        slope = slope + bevels + embossed_bevels + self.waves.slope(points)
        specular = mixed.specular.clamp(0, 1)
        diffuse = (mixed.diffuse * shade * embossed_shade).clamp(min=0).minimum((1 - specular) * 0.97)
        roughness = mixed.roughness * (1 + (self.varnish - 1) * inside)
        return LinearMaps.of(diffuse, specular, roughness.clamp(0.08, 1), slope.clamp(-2, 2))

"""Samples to photograph: two textures, varied at random, and blended or cut into bevelled shapes.

Scans alone hold too little large, clean relief and too few mixed materials for a network to learn either.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.planes import Linear
from svcap.rendering.filters import grey
from svcap.rendering.tensors import constant
from svcap.training.synthesis.bank import Placement, turning
from svcap.training.synthesis.dice import Dice
from svcap.training.synthesis.library import Stock
from svcap.training.texture import DIELECTRIC, FACT_CHANNELS, Facts

USUAL_SIDE = 256  # the photo's pixels that a texture spans, give or take; a larger photo shows more of it
MOST_SHEEN = 0.04  # of reflectance, that a non-metal's gloss takes from its colour
METALS = ((1, 1, 1), (1, 1, 1), (0.95, 0.97, 1), (1, 0.77, 0.35), (1, 0.85, 0.5), (1, 0.64, 0.5))


def random_turn(dice: Dice, freely: Tensor | float = 1.0) -> Tensor:
    """Mostly square to the photo, as people hold things."""
    askew = dice.sometimes(0.25, dice.between(0, math.pi / 2), dice.normal(0.015))
    return turning(dice.between(0, 4).floor() * (math.pi / 2) + askew * freely, dice.sign())


def place_texture(stock: Stock, dice: Dice, side: int, magnified: float = 0.5) -> tuple[Placement, Facts]:
    """For photos of `side` pixels. The share `magnified` are seen up to three times closer."""
    cumulative = stock.weights.cumsum(0)
    slot = torch.searchsorted(cumulative, dice.uniform().flatten() * cumulative[-1]).clamp(max=len(cumulative) - 1)
    facts = Facts(*stock.textures.facts[slot, :, None, None].split(FACT_CHANNELS, 1))
    size, tileable = stock.textures.size[slot, :, None, None], facts.tileable > 0
    span = dice.sometimes(0.3, dice.log_uniform(0.4, 1), dice.between(0.8, 1.3)) * (side / USUAL_SIDE)
    span = torch.where(tileable, span, dice.between(0.8, 0.99)) / dice.sometimes(magnified, dice.log_uniform(1, 3), 1.0)
    density = span * size.amin(1, keepdim=True) / 2
    centre = size / 2 + dice.between(-1, 1, 2) * (size / 2 - torch.where(tileable, 0, density + 1))
    return Placement(stock.textures, slot, random_turn(dice, facts.tileable), density, centre), facts


class Layer(NamedTuple):
    """A placed texture, and the affine map that varies its colour, gloss and relief."""

    placement: Placement
    matrix: Tensor  # (B, 9, 9)
    offset: Tensor  # (B, 9, 1)

    def sample(self, points: Tensor) -> Tensor:
        return (self.matrix @ self.placement.sample(points) + self.offset).unflatten(-1, points.shape[-2:])


def plain_layer(placement: Placement, scale: Tensor, offset: Tensor) -> Layer:
    """`scale` and `offset` are (B, 9, 1, 1). Slopes turn with the texture."""
    matrix = torch.diag_embed(scale.flatten(1))
    matrix[:, 7:, 7:] = placement.turn.mT * scale[:, 7:, 0]
    return Layer(placement, matrix, offset[..., 0])


def _paint(dice: Dice) -> Tensor:
    """A linear albedo: mostly dull and warm, sometimes vivid."""
    warmth = dice.normal(0.5) + 0.25
    tint = (dice.normal(1, 3) * dice.sometimes(0.35, 0.8, 0.1) + torch.cat([warmth, 0 * warmth, -warmth], 1)).exp()
    return tint / tint.amax(1, keepdim=True) * dice.log_uniform(0.03, 0.85)


def _varied(placement: Placement, facts: Facts, dice: Dice, white: Tensor, grout: Tensor, foil: Tensor) -> Layer:
    """The three masks each force one kind of paint."""
    repainted = dice.chance(0.2) | white | grout | foil
    dark = dice.chance(0.12) & ~(white | grout | foil)
    colour = torch.where(white | grout, dice.normal(0.06, 3).exp(), _paint(dice))
    colour = colour * torch.where(white, dice.between(0.55, 0.85), torch.where(grout, dice.log_uniform(0.03, 0.7), 1))
    kept = torch.where(repainted, dice.uniform().square() * 0.4, 1)  # of the texture's own pattern
    tint = (dice.normal(0.2) + dice.normal(1, 3) * dice.sometimes(0.2, 0.3, 0.04)).exp()
    mean = torch.where(repainted, colour, facts.diffuse * tint)
    mean = mean * torch.where(dark, (dice.log_uniform(0.006, 0.06) / (grey(mean) + 1e-3)).clamp(max=1), 1)
    mean = mean * torch.where(foil, dice.uniform() ** 4 * 0.15, 1)
    diffuse = mean * kept / (facts.diffuse + torch.where(repainted, 0.03, 1e-3)), mean * (1 - kept)

    level = dice.log_uniform(0.026, 0.07)
    metal = constant(METALS, level)[dice.between(0, len(METALS) - 1e-3).long().flatten(), :, None, None]
    metal = dice.sometimes(0.15, colour / colour.amax(1, keepdim=True), metal) * dice.between(0.35, 0.95)
    own = torch.where(repainted, 0, 1 - level + DIELECTRIC).expand_as(metal)
    specular = own, torch.where(foil, metal, level - own * DIELECTRIC)

    usual = facts.roughness * dice.sometimes(0.15, dice.between(0.5, 0.9), dice.normal(0.06).exp())
    glossy = torch.where(dice.chance(0.25) | dark, dice.between(0.14, 0.44), usual)
    matte = torch.where(white | grout, dice.between(0.45, 0.9), glossy)
    roughness = torch.where(foil, dice.between(0.18, 0.55), matte) / (facts.roughness + 0.01)

    towards = (dice.log_uniform(0.03, 0.25) / (facts.steepness + 0.004)) ** dice.between(0.6, 1)
    relief = dice.sometimes(0.45, towards, dice.normal(0.2).exp()) * dice.sometimes(
        0.12, dice.log_uniform(0.03, 0.4), 1.0
    )
    relief = relief * torch.where(foil, dice.log_uniform(0.1, 1), 1)
    scale = torch.cat([diffuse[0], specular[0], roughness, relief, relief], 1)
    layer = plain_layer(placement, scale, torch.cat([diffuse[1], specular[1], torch.zeros_like(metal)], 1))
    sheen = (dice.uniform() * MOST_SHEEN / (grey(mean) + 1e-3)).clamp(max=1) * (
        dice.uniform() < torch.where(dark, 0.4, 0.1)
    )
    layer.matrix[:, 3:6, :3] = layer.matrix[:, :3, :3] * sheen[:, 0]
    return layer


class Shapes(NamedTuple):
    """A placed stencil. Each parameter is (B, 1, 1, 1), and 0 where a swatch has no shapes."""

    placement: Placement
    wall: Tensor  # the bevel's width, in the stencil's texels
    steepness: Tensor  # its mean slope; negative for shapes that are sunk
    rounding: Tensor  # 0 for a chamfer, and 1 for a bevel that is steepest at its foot
    tone: Tensor  # how much the shapes differ in brightness
    dirt: Tensor  # how much darker the low parts are

    def cut(self, points: Tensor, pixel: float) -> tuple[Tensor, Tensor, Tensor]:
        """How much of each pixel is inside, the walls' slopes, and a factor on diffuse."""
        sampled = self.placement.sample(points).contiguous()
        distance, _, label = sampled.unflatten(-1, points.shape[-2:]).split((1, 2, 1), -3)
        inward = (self.placement.turn.mT @ sampled[..., 1:3, :]).unflatten(-1, points.shape[-2:])
        texels = self.placement.density * pixel
        # The height's difference across a pixel, so that a wall narrower than one keeps its rise.
        near, far = (((distance + texels * side) / self.wall).clamp(0, 1) for side in (-0.5, 0.5))
        slope = (far - near) * (1 + self.rounding * (1 - near - far)) * (self.steepness * self.wall / texels)
        inside, low = (distance / texels + 0.5).clamp(0, 1), 0.5 + self.steepness.sign() * (0.5 - far)
        return inside, inward * -slope, (1 + self.tone * (label - 0.5) * inside) * (1 - self.dirt * low)


class Swatch(NamedTuple):
    """B samples."""

    first: Layer
    second: Layer
    shapes: Shapes
    second_share: Tensor  # (B, 2, 1, 1): outside the shapes, and inside
    added_relief: Tensor  # (B, 1, 1, 1): 1 where the two layers' slopes add, and do not mix
    white: Tensor  # (B, 1, 1, 1): true for white matte paint, which a strong cone makes look like metal
    grain: Tensor  # as in `Facts`, in the sample's axes

    @classmethod
    def random(cls, stock: Stock, dice: Dice, side: int) -> "Swatch":
        """For photos of `side` pixels."""
        (first, facts), (second, other_facts) = place_texture(stock, dice, side), place_texture(stock, dice, side)
        shaped, blended = dice.chance(0.46), dice.chance(0.3)
        around, within, grouted, foiled = (kind & shaped for kind in dice.one_of(0.2, 0.2, 0.22, 0.14))
        blended = blended & ~(around | within | grouted | foiled) | (blended & ~shaped)
        (white, metal), never = dice.one_of(0.06, 0.05), torch.zeros_like(shaped)
        blend = torch.where(blended, dice.uniform().square() * 0.6, 0)
        share = torch.cat([torch.where(around | grouted, 1, blend), torch.where(within | foiled, 1, blend)], 1)

        slot = dice.between(0, len(stock.stencils.size) - 1e-3).long().flatten()
        size = stock.stencils.size[slot, :, None, None]
        density = size[:, :1] / 2 * dice.log_uniform(0.35, 1.2)
        steepness = dice.log_uniform(0.12, 1.1) * dice.sometimes(0.75, 1.0, -1.0)
        steepness = steepness * shaped * (dice.uniform() > torch.where(foiled | within, 0.4, 0.05))
        shapes = Shapes(
            Placement(stock.stencils, slot, random_turn(dice), density, size * dice.uniform(2)),
            dice.log_uniform(1, 22) * density * (2 / USUAL_SIDE),
            steepness,
            dice.sometimes(0.6, dice.uniform()),
            dice.sometimes(0.4, dice.log_uniform(0.1, 1)) * shaped,
            dice.sometimes(0.35, dice.between(0, 0.6)) * (steepness != 0),
        )
        # A vector at twice an angle is a symmetric matrix without trace, and turns like one.
        p, q = facts.grain.flatten(1).unbind(1)
        grain = (first.turn.mT @ torch.stack([p, q, q, -p], 1).view(-1, 2, 2) @ first.turn)[:, 0, :, None, None]
        layers = (
            _varied(first, facts, dice, white, never, metal),
            _varied(second, other_facts, dice, never, grouted, foiled),
        )
        return cls(*layers, shapes, share, blended.float(), white, grain)

    @property
    def density(self) -> Tensor:
        """Texels in a unit length of the sample."""
        return self.first.placement.density

    def truth(self, points: Tensor, pixel: float) -> Linear:
        """The maps, (..., B, 9, H, W), at `points`, (..., 3, H, W), that are `pixel` apart."""
        inside, walls, shade = self.shapes.cut(points, pixel)
        first, second = Linear(self.first.sample(points)), Linear(self.second.sample(points))
        share = torch.lerp(self.second_share[:, :1], self.second_share[:, 1:], inside)
        mixed = Linear(torch.lerp(first.tensor, second.tensor, share))
        slope = torch.lerp(mixed.slope, (first.slope + second.slope) * 0.75, self.added_relief) + walls
        specular = mixed.specular.clamp(0, 1)
        diffuse = (mixed.diffuse * shade).clamp(min=0).minimum((1 - specular) * 0.97)
        return Linear.of(diffuse, specular, mixed.roughness.clamp(0.08, 1), slope.clamp(-2, 2))

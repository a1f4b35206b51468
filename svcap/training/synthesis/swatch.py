"""Samples to photograph: two textures, varied at random, and blended or cut into bevelled shapes.

Scans alone hold too little large, clean relief and too few mixed materials for a network to learn either.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.planes import Linear
from svcap.material.sets import DIELECTRIC
from svcap.rendering.brdf import dot
from svcap.rendering.filters import grey
from svcap.rendering.tensors import constant
from svcap.training.synthesis.bank import Bank, Placement, turning
from svcap.training.synthesis.dice import Dice
from svcap.training.synthesis.library import Stock
from svcap.training.texture import FACT_CHANNELS, Facts

USUAL_SIDE = 256  # the photo's pixels that a texture spans, give or take; a larger photo shows more of it
MOST_SHEEN = 0.04  # of reflectance, that a non-metal's gloss takes from its colour
WAVES = 5
METALS = ((1, 1, 1), (1, 1, 1), (0.95, 0.97, 1), (1, 0.77, 0.35), (1, 0.85, 0.5), (1, 0.64, 0.5))


class Shares(NamedTuple):
    """How often a swatch gets each of these variations."""

    magnified: float = 0.5  # seen up to three times closer
    shaped: float = 0.46  # cut into shapes
    steepened: float = 0.45  # its slopes scaled towards a marked relief
    flattened: float = 0.12
    blended: float = 0.3  # with a second texture
    repainted: float = 0.2  # in a nearly plain colour
    dark: float = 0.18  # and glossy


USUAL_SHARES = Shares()


def random_turn(dice: Dice, freely: Tensor | float = 1.0) -> Tensor:
    """Mostly square to the photo, as people hold things."""
    askew = dice.sometimes(0.25, dice.between(0, math.pi / 2), dice.normal(0.015))
    return turning(dice.between(0, 4).floor() * (math.pi / 2) + askew * freely, dice.sign())


def place_texture(stock: Stock, dice: Dice, side: int, magnified: float) -> tuple[Placement, Facts]:
    """For photos of `side` pixels. The share `magnified` are seen up to three times closer."""
    cumulative = stock.weights.cumsum(0)
    slot = torch.searchsorted(cumulative, dice.uniform().flatten() * cumulative[-1]).clamp(max=len(cumulative) - 1)
    facts = Facts(*stock.textures.facts[slot, :, None, None].split(FACT_CHANNELS, 1))
    size, tileable = stock.textures.size[slot, :, None, None], facts.tileable > 0
    span = dice.sometimes(0.3, dice.log_uniform(0.4, 1), dice.between(0.8, 1.3)) * (side / USUAL_SIDE)
    span = torch.where(tileable, span, dice.between(0.8, 0.99)) / dice.sometimes(magnified, dice.log_uniform(1, 3), 1.0)
    density = span * size.amin(1, keepdim=True) / 2
    centre = size / 2 + dice.between(-1, 1, 2) * (size / 2 - torch.where(tileable, 0, density + 1))
    stretch = (dice.sometimes(0.3, dice.normal(0.2, 2)) * tileable).exp()
    return Placement(stock.textures, slot, stretch[..., 0] * random_turn(dice, facts.tileable), density, centre), facts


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


def _varied(
    placement: Placement, facts: Facts, dice: Dice, shares: Shares, white: Tensor, grout: Tensor, foil: Tensor
) -> Layer:
    """The three masks each force one kind of paint."""
    repainted = dice.chance(shares.repainted) | white | grout | foil
    dark = dice.chance(shares.dark) & ~(white | grout | foil)
    colour = torch.where(white | grout, dice.normal(0.06, 3).exp(), _paint(dice))
    colour = colour * torch.where(white, dice.between(0.55, 0.85), torch.where(grout, dice.log_uniform(0.03, 0.7), 1))
    # Of the texture's own pattern.
    kept = torch.where(repainted, dice.uniform().square() * 0.4, dice.sometimes(0.3, dice.log_uniform(0.5, 1.5), 1.0))
    tint = (dice.normal(0.2) + dice.normal(1, 3) * dice.sometimes(0.2, 0.3, 0.04)).exp()
    mean = torch.where(repainted, colour, facts.diffuse * tint)
    mean = mean * torch.where(dark, (dice.log_uniform(0.003, 0.06) / (grey(mean) + 1e-3)).clamp(max=1), 1)
    mean = mean * torch.where(foil, dice.uniform() ** 4 * 0.15, 1)
    diffuse = mean * kept / (facts.diffuse + torch.where(repainted, 0.03, 1e-3)), mean * (1 - kept)

    level, brightness = dice.log_uniform(0.026, 0.07), grey(facts.diffuse) + 0.03
    metal = constant(METALS, level)[dice.between(0, len(METALS) - 1e-3).long().flatten(), :, None, None]
    metal = dice.sometimes(0.15, colour / colour.amax(1, keepdim=True), metal) * dice.between(0.35, 0.95)
    own = torch.where(repainted, 0, 1 - level + DIELECTRIC).expand_as(metal)
    tarnish = metal * dice.sometimes(0.6, dice.uniform()) * foil  # the part that has the texture's pattern
    specular = own, torch.where(foil, metal - tarnish * grey(facts.diffuse) / brightness, level - own * DIELECTRIC)

    usual = facts.roughness * dice.sometimes(0.15, dice.between(0.5, 0.9), dice.normal(0.06).exp())
    glossy = torch.where(dice.chance(0.25) | dark, dice.between(0.14, 0.44), usual)
    matte = torch.where(white | grout, dice.between(0.45, 0.9), glossy)
    typical = torch.where(foil, dice.between(0.15, 0.62), matte)
    roughness = typical / (facts.roughness + 0.01) * dice.sometimes(0.3, dice.log_uniform(0.3, 1.8), 1.0)
    by_shade = dice.sometimes(0.2, dice.normal(0.25) - 0.05) * typical / brightness
    base = typical - roughness * facts.roughness - by_shade * grey(facts.diffuse)

    towards = (dice.log_uniform(0.03, 0.25) / (facts.steepness + 0.004)) ** dice.between(0.6, 1)
    relief = dice.sometimes(shares.steepened, towards, dice.normal(0.2).exp()) * dice.sometimes(
        shares.flattened, dice.log_uniform(0.03, 0.4), 1.0
    )
    relief = relief * torch.where(foil, dice.log_uniform(0.1, 1), 1)
    scale = torch.cat([diffuse[0], specular[0], roughness, relief, relief], 1)
    layer = plain_layer(placement, scale, torch.cat([diffuse[1], specular[1], base, 0 * base, 0 * base], 1))
    sheen = (dice.uniform() * MOST_SHEEN / (grey(mean) + 1e-3)).clamp(max=1) * (
        dice.uniform() < torch.where(dark, 0.4, 0.1)
    )
    layer.matrix[:, 3:6, :3] = layer.matrix[:, :3, :3] * sheen[:, 0] + (tarnish / brightness / 3)[..., 0]
    layer.matrix[:, 6:7, :3] = by_shade[:, 0] / 3
    return layer


class Shapes(NamedTuple):
    """A placed stencil. Each parameter is (B, 1, 1, 1), and 0 where a swatch has no shapes."""

    placement: Placement
    wall: Tensor  # the bevel's width, in the stencil's texels
    steepness: Tensor  # its mean slope; negative for shapes that are sunk
    rounding: Tensor  # 0 for a chamfer, and 1 for a bevel that is steepest at its foot
    tone: Tensor  # how much the shapes differ in brightness
    dirt: Tensor  # how much darker the low parts are
    tilt: Tensor  # the slope at which each shape is set, at most

    @classmethod
    def random(cls, stencils: Bank, dice: Dice, present: Tensor, flat_share: Tensor | float) -> "Shapes":
        slot = dice.between(0, len(stencils.size) - 1e-3).long().flatten()
        size = stencils.size[slot, :, None, None]
        density = size[:, :1] / 2 * dice.log_uniform(0.35, 1.3)
        steepness = dice.log_uniform(0.12, 1.5) * dice.sometimes(0.75, 1.0, -1.0)
        steepness = steepness * present * (dice.uniform() > flat_share)
        return cls(
            Placement(stencils, slot, random_turn(dice), density, size * dice.uniform(2)),
            dice.log_uniform(1, 22) * density * (2 / USUAL_SIDE),
            steepness,
            dice.sometimes(0.6, dice.uniform()),
            dice.sometimes(0.4, dice.log_uniform(0.1, 1)) * present,
            dice.sometimes(0.35, dice.between(0, 0.6)) * (steepness != 0),
            dice.sometimes(0.3, dice.log_uniform(0.01, 0.12)) * (steepness != 0),
        )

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
        lean = torch.cat([(label * 40).sin(), (label * 57).sin()], -3) * (self.tilt * (distance > 3))
        return inside, lean - inward * slope, (1 + self.tone * (label - 0.5) * inside) * (1 - self.dirt * low)


class Waves(NamedTuple):
    """Real things are not quite flat, which bends and breaks their highlights. Each is (B, WAVES, n, 1, 1)."""

    frequency: Tensor  # radians in a unit length, along x and y
    phase: Tensor
    steepness: Tensor  # as a vector along `frequency`

    @classmethod
    def random(cls, dice: Dice) -> "Waves":
        usual, strength = dice.log_uniform(1, 6), dice.sometimes(0.25, dice.log_uniform(0.002, 0.02))
        direction = dice.normal(1, 2 * WAVES).unflatten(1, (WAVES, 2))
        return cls(
            direction * usual[:, None], dice.between(0, math.tau, WAVES)[:, :, None], direction * strength[:, None]
        )

    def slope(self, points: Tensor) -> Tensor:
        return (dot(self.frequency, points[..., None, None, :2, :, :]).add(self.phase).sin() * self.steepness).sum(-4)


class Swatch(NamedTuple):
    """B samples."""

    first: Layer
    second: Layer
    shapes: Shapes
    embossing: Shapes  # further ones, which change no material
    waves: Waves
    second_share: Tensor  # (B, 2, 1, 1): outside the shapes, and inside
    added_relief: Tensor  # (B, 1, 1, 1): 1 where the two layers' slopes add, and do not mix
    varnish: Tensor  # (B, 1, 1, 1): a factor on roughness inside the shapes, as spot varnish on print gives
    matte: Tensor  # (B, 1, 1, 1): true for white paint and some rough samples, on which a strong cone looks like gloss
    grain: Tensor  # as in `Facts`, in the sample's axes

    @classmethod
    def random(cls, stock: Stock, dice: Dice, side: int, shares: Shares = USUAL_SHARES) -> "Swatch":
        """For photos of `side` pixels."""
        (first, facts), (second, other_facts) = (place_texture(stock, dice, side, shares.magnified) for _ in range(2))
        shaped, blended = dice.chance(shares.shaped), dice.chance(shares.blended)
        around, within, grouted, foiled = (kind & shaped for kind in dice.one_of(0.17, 0.17, 0.2, 0.24))
        blended = blended & ~(around | within | grouted | foiled) | (blended & ~shaped)
        (white, metal), never = dice.one_of(0.06, 0.05), torch.zeros_like(shaped)
        blend = torch.where(blended, dice.uniform().square() * 0.6, 0)
        share = torch.cat([torch.where(around | grouted, 1, blend), torch.where(within | foiled, 1, blend)], 1)

        varnished = shaped & ~(around | within | grouted | foiled) & dice.chance(0.4)
        flat_share = torch.where(foiled | varnished, 0.65, torch.where(within, 0.4, 0.05))
        shapes = Shapes.random(stock.stencils, dice, shaped, flat_share)
        varnish = torch.where(varnished, dice.between(0.3, 0.65), 1)
        embossing = Shapes.random(stock.stencils, dice, dice.uniform() < torch.where(shaped, 0.2, 0.03), 0.15)
        # A vector at twice an angle is a symmetric matrix without trace, and turns like one.
        p, q = facts.grain.flatten(1).unbind(1)
        grain = (first.turn.mT @ torch.stack([p, q, q, -p], 1).view(-1, 2, 2) @ first.turn)[:, 0, :, None, None]
        layers = (
            _varied(first, facts, dice, shares, white, never, metal),
            _varied(second, other_facts, dice, shares, never, grouted, foiled),
        )
        rough = layers[0].matrix[:, 6:7, 6:7, None] * facts.roughness + layers[0].offset[:, 6:7, None] > 0.6
        matte = white | (rough & dice.chance(0.5))
        return cls(*layers, shapes, embossing, Waves.random(dice), share, blended.float(), varnish, matte, grain)

    @property
    def density(self) -> Tensor:
        """Texels in a unit length of the sample."""
        return self.first.placement.density

    def truth(self, points: Tensor, pixel: float) -> Linear:
        """The maps, (..., B, 9, H, W), at `points`, (..., 3, H, W), that are `pixel` apart."""
        inside, walls, shade = self.shapes.cut(points, pixel)
        _, more_walls, more_shade = self.embossing.cut(points, pixel)
        first, second = Linear(self.first.sample(points)), Linear(self.second.sample(points))
        share = torch.lerp(self.second_share[:, :1], self.second_share[:, 1:], inside)
        mixed = Linear(torch.lerp(first.tensor, second.tensor, share))
        slope = torch.lerp(mixed.slope, (first.slope + second.slope) * 0.75, self.added_relief)
        slope = slope + walls + more_walls + self.waves.slope(points)
        specular = mixed.specular.clamp(0, 1)
        diffuse = (mixed.diffuse * shade * more_shade).clamp(min=0).minimum((1 - specular) * 0.97)
        roughness = mixed.roughness * (1 + (self.varnish - 1) * inside)
        return Linear.of(diffuse, specular, roughness.clamp(0.08, 1), slope.clamp(-2, 2))

"""What a phone does between its sensor and its file."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.planes import Observed
from svcap.images.colour import linear_to_srgb, srgb_to_linear
from svcap.photo.capture import CLIPPED
from svcap.rendering.filters import halve
from svcap.rendering.tensors import constant
from svcap.training.synthesis.dice import Dice

TO_YCC = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
FROM_YCC = ((1, 0, 1.402), (1, -0.344136, -0.714136), (1, 1.772, 0))
DCT = tuple(tuple(math.cos(math.pi * k * (n + 0.5) / 8) / (2 if k else 8**0.5) for n in range(8)) for k in range(8))
# Smooth stand-ins for JPEG's usual steps at quality 50, for brightness and the two colours.
_LUMA = tuple(tuple(min(11 + 1.35 * (u * u + v * v), 105) / 255 for u in range(8)) for v in range(8))
_CHROMA = tuple(tuple(min(17 + 5 * (u * u + v * v), 99) / 255 for u in range(8)) for v in range(8))
STEPS = _LUMA, _CHROMA, _CHROMA


def spread(image: Tensor, variance: Tensor | float) -> Tensor:
    """A 3×3 blur, for a variance of up to 2/3 of a square pixel."""
    for axis in (-1, -2):
        size = image.shape[axis]
        padded = torch.cat([image.narrow(axis, 0, 1), image, image.narrow(axis, size - 1, 1)], axis)
        image = torch.lerp(image, (padded.narrow(axis, 0, size) + padded.narrow(axis, 2, size)) / 2, variance)
    return image


def jpeg(image: Tensor, quality: Tensor) -> Tensor:
    """The loss that 4:2:0 JPEG of a quality from 50 to 99 causes, for sides that are multiples of 8."""
    ycc = (constant(TO_YCC, image) @ image.flatten(-2)).view_as(image)
    colour = spread(halve(ycc[..., 1:, :, :]).repeat_interleave(2, -1).repeat_interleave(2, -2), 0.5)
    blocks = torch.cat([ycc[..., :1, :, :], colour], -3).unflatten(-1, (-1, 8)).unflatten(-3, (-1, 8)).transpose(-3, -2)
    dct = torch.kron(constant(DCT, image), constant(DCT, image))
    step = constant(STEPS, image).view(3, 1, 1, 64) * (2 - quality[..., None] / 50)
    blocks = (((blocks.flatten(-2) @ dct.T) / step).round() * step) @ dct
    ycc = blocks.unflatten(-1, (8, 8)).transpose(-3, -2).flatten(-4)
    return (constant(FROM_YCC, image) @ ycc).view_as(image)


class Processing(NamedTuple):
    """From exposed light to the file's pixels. Each broadcasts over images; the defaults only clip and round."""

    softness: Tensor | float = 0.0  # the deviation of the lens's blur, up to 0.8 pixels
    noise: Tensor | float = 0.0  # deviation at white
    denoising: Tensor | float = 0.0  # the share of faint detail that is smoothed away
    sharpening: Tensor | float = 0.0
    quality: Tensor | None = None  # of JPEG, or 100 for none
    white: Tensor | float = 1.0  # what the file's white stands for; above 1 for RAW, whose exposure leaves headroom
    ceiling: Tensor | float = 1e4  # where each colour clips on the sensor, over that white
    # The tone curve. It acts on each colour alone, and so shifts the hue of whatever nears white.
    shoulder: Tensor | float = 0.0  # how softly highlights reach white
    contrast: Tensor | float = 0.0
    black: Tensor | float = 0.0  # how far the darkest stored values are pulled down

    @classmethod
    def random(cls, dice: Dice) -> "Processing":
        raw, toned = dice.one_of(0.08, 0.58)
        return cls(
            softness=dice.between(0.2, 0.8),
            noise=dice.log_uniform(0.002, 0.035),
            denoising=dice.between(-0.7, 0.7).relu() * ~raw,
            sharpening=dice.between(-0.3, 0.9).relu() * ~raw,
            quality=torch.where(raw, 100, dice.between(75, 99)),
            white=torch.where(raw, dice.log_uniform(1, 4), 1),
            ceiling=dice.log_uniform(1.6, 10) * dice.normal(0.25, 3).exp(),
            shoulder=dice.between(0, 0.7) * toned,
            contrast=dice.between(-0.1, 0.4) * toned,
            black=dice.between(-0.1, 0.1).relu() * toned,
        )

    def reduced(self, where: Tensor) -> "Processing":
        """For those samples, what is left of these faults once the photo has been shrunk to a fraction of its size."""
        kept = torch.where(where, 0.125, 1)
        faults = {name: getattr(self, name) * kept for name in ("softness", "noise", "denoising", "sharpening")}
        return self._replace(**faults, quality=None if self.quality is None else torch.where(where, 100, self.quality))

    def develop(self, exposed: Tensor, noise: Tensor) -> Observed:
        """`noise` is standard normal, and broadcasts over `exposed`."""
        light = spread(exposed, self.softness**2) / self.white
        light = (light + noise * (light + 0.005).sqrt() * self.noise).relu().clamp(max=self.ceiling)
        # Linear up to the knee, then rolling off towards a little above white.
        over, room = (light - (1 - self.shoulder)).relu(), self.shoulder * 1.05 + 1e-6
        image = linear_to_srgb(light - over.square() / (over + room))
        image = image + self.contrast * (image.square() * (3 - 2 * image) - image)
        image = image - self.black * (1 - image).square().square()
        fine = image - spread(spread(image, 0.6), 0.6)
        image = (image + fine * self.sharpening - fine.clamp(-0.01, 0.01) * self.denoising).clamp(0, 1)
        if self.quality is not None:
            image = torch.where(self.quality < 100, jpeg(image, self.quality.clamp(max=99)).clamp(0, 1), image)
        image = (image * 255).round() / 255
        return Observed.of(srgb_to_linear(image) * self.white, (image >= CLIPPED).float())

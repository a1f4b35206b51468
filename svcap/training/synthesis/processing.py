"""A phone's image signal processing: everything between the light at its sensor and the pixels in its file."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.planes import PhotoPlanes
from svcap.images.colour import linear_to_srgb, srgb_to_linear
from svcap.photo.capture import CLIPPED
from svcap.rendering.filters import blur_3x3, halve
from svcap.rendering.tensors import constant
from svcap.training.synthesis.sampler import Sampler

TO_YCC = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
FROM_YCC = ((1, 0, 1.402), (1, -0.344136, -0.714136), (1, 1.772, 0))
DCT = tuple(tuple(math.cos(math.pi * k * (n + 0.5) / 8) / (2 if k else 8**0.5) for n in range(8)) for k in range(8))
# Smooth approximations of JPEG's standard quantisation tables at quality 50, for luma and chroma.
_LUMA = tuple(tuple(min(11 + 1.35 * (u * u + v * v), 105) / 255 for u in range(8)) for v in range(8))
_CHROMA = tuple(tuple(min(17 + 5 * (u * u + v * v), 99) / 255 for u in range(8)) for v in range(8))
QUANTISATION_TABLES = _LUMA, _CHROMA, _CHROMA


def jpeg(image: Tensor, quality: Tensor) -> Tensor:
    """Simulate 4:2:0 JPEG compression of an sRGB image whose sides are multiples of 8. `quality` is 50 to 99."""
    ycc = (constant(TO_YCC, image) @ image.flatten(-2)).view_as(image)
    colour = blur_3x3(halve(ycc[..., 1:, :, :]).repeat_interleave(2, -1).repeat_interleave(2, -2), 0.5)
    blocks = torch.cat([ycc[..., :1, :, :], colour], -3).unflatten(-1, (-1, 8)).unflatten(-3, (-1, 8)).transpose(-3, -2)
    dct = torch.kron(constant(DCT, image), constant(DCT, image))
    step = constant(QUANTISATION_TABLES, image).view(3, 1, 1, 64) * (2 - quality[..., None] / 50)
    blocks = (((blocks.flatten(-2) @ dct.T) / step).round() * step) @ dct
    ycc = blocks.unflatten(-1, (8, 8)).transpose(-3, -2).flatten(-4)
    return (constant(FROM_YCC, image) @ ycc).view_as(image)


class Processing(NamedTuple):
    """The parameters of a camera pipeline. Each broadcasts over images; the defaults only clip and quantise."""

    softness: Tensor | float = 0.0  # standard deviation of the lens blur, up to 0.8 pixels
    noise: Tensor | float = 0.0  # standard deviation of the shot noise at white
    denoising: Tensor | float = 0.0  # fraction of low-contrast detail that is smoothed away
    sharpening: Tensor | float = 0.0  # unsharp-mask amount
    quality: Tensor | None = None  # JPEG quality; 100 or None for no compression
    white: Tensor | float = 1.0  # the linear value of the file's white; above 1 for RAW, which leaves headroom
    ceiling: Tensor | float = 1e4  # the sensor's saturation level in each channel, relative to `white`
    # The tone curve is applied per channel, and so shifts the hue of colours that approach white.
    shoulder: Tensor | float = 0.0  # width of the highlight roll-off; 0 clips hard
    contrast: Tensor | float = 0.0  # blend weight of an S-curve
    black: Tensor | float = 0.0  # how far the darkest sRGB values are pulled down

    @classmethod
    def random(cls, sampler: Sampler) -> "Processing":
        raw, tone_mapped = sampler.one_of(0.08, 0.58)
        return cls(
            softness=sampler.between(0.2, 0.8),
            noise=sampler.log_uniform(0.002, 0.035),
            denoising=sampler.between(-0.7, 0.7).relu() * ~raw,
            sharpening=sampler.between(-0.3, 0.9).relu() * ~raw,
            quality=torch.where(raw, 100, sampler.between(75, 99)),
            white=torch.where(raw, sampler.log_uniform(1, 4), 1),
            ceiling=sampler.log_uniform(1.6, 10) * sampler.normal(0.25, 3).exp(),
            shoulder=sampler.between(0, 0.7) * tone_mapped,
            contrast=sampler.between(-0.1, 0.4) * tone_mapped,
            black=sampler.between(-0.1, 0.1).relu() * tone_mapped,
        )

    def downscaled(self, where: Tensor) -> "Processing":
        """Weaken blur, noise, denoising and sharpening, and drop JPEG, where the mask is true, as downscaling would."""
        kept = torch.where(where, 0.125, 1)
        artefacts = {name: getattr(self, name) * kept for name in ("softness", "noise", "denoising", "sharpening")}
        quality = None if self.quality is None else torch.where(where, 100, self.quality)
        return self._replace(**artefacts, quality=quality)

    def develop(self, exposed: Tensor, noise: Tensor) -> PhotoPlanes:
        """Run the pipeline on exposed linear light, and return the 8-bit result, linearised, with its clipping mask.

        `noise` is standard normal, and broadcasts over `exposed`.
        """
        light = blur_3x3(exposed, self.softness**2) / self.white
        light = (light + noise * (light + 0.005).sqrt() * self.noise).relu().clamp(max=self.ceiling)
        # Linear up to the knee, then rolling off towards a little above white.
        excess, headroom = (light - (1 - self.shoulder)).relu(), self.shoulder * 1.05 + 1e-6
        image = linear_to_srgb(light - excess.square() / (excess + headroom))
        image = image + self.contrast * (image.square() * (3 - 2 * image) - image)
        image = image - self.black * (1 - image).square().square()
        fine = image - blur_3x3(blur_3x3(image, 0.6), 0.6)
        image = (image + fine * self.sharpening - fine.clamp(-0.01, 0.01) * self.denoising).clamp(0, 1)
        if self.quality is not None:
            image = torch.where(self.quality < 100, jpeg(image, self.quality.clamp(max=99)).clamp(0, 1), image)
        image = (image * 255).round() / 255
        return PhotoPlanes.of(srgb_to_linear(image) * self.white, (image >= CLIPPED).float())

"""Absolute reflectance, which auto-exposure hides: one estimate, with one prior.

The prior is that the sample is as light as its photo. The evidence is its gloss, since all non-metals have a specular
of about 0.04: the brighter the highlight beside the diffuse light, the darker the sample.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from svcap.estimation.finish.overview import Overview
from svcap.estimation.planes import LinearMaps
from svcap.estimation.shading import Shading
from svcap.rendering.filters import grey

DIELECTRIC_SPECULAR, METAL_SPECULAR = 0.042, 0.6
# Standard deviations of logarithms: of the mean albedo about the photo's mean, and of specular among real materials.
ALBEDO_SIGMA, SPECULAR_SIGMA = 0.8, 0.3
# A rough surface's highlight is as broad as the flash's cone, and cannot be told from it. The standard deviation of
# the measured log specular is 1 at this roughness, and grows with α², the area of the highlight.
AMBIGUOUS_ROUGHNESS = 0.6
FAINTEST_HIGHLIGHT = 0.08  # that deviation is also 1 for a highlight that is at most this fraction of any pixel's light
BRIGHTEST_ALBEDO = 0.92


class Exposure(NamedTuple):
    """The estimated exposure, and the correction of specular that comes with it."""

    scale: float  # the maps at the normalised exposure, over reflectance
    gloss_weight: float | None = None  # in [0, 1]: how far it rests on gloss and not on the prior; None if measured
    specular_factor: float = 1  # corrects a non-metal's specular, where that was measured poorly
    specular_as_diffuse: float = 0  # the diffuse albedo that gives as much of the photo's light as a specular of 1

    def divided_out(self, maps: LinearMaps, metal: Tensor | float) -> LinearMaps:
        """Convert the maps to reflectance, in place. Diffuse takes the light that specular gives up."""
        excess = maps.specular * ((1 - self.specular_factor) * (1 - metal))
        maps.diffuse.add_(excess, alpha=self.specular_as_diffuse).div_(self.scale)
        maps.specular.sub_(excess).div_(self.scale)
        return maps

    def record(self, gain: float) -> dict[str, Any]:
        """For material.json. `gain` is the photo over the maps' radiance."""
        if self.gloss_weight is None:
            return {"gain": gain, "source": "sheet"}
        return {"gain": gain, "source": "estimated", "gloss_weight": round(self.gloss_weight, 2)}


class Gloss(NamedTuple):
    """How reliably the photos measure the maps' specular."""

    sigma: float  # the standard deviation of the error in its logarithm
    as_diffuse: float = 0  # the diffuse albedo that gives as much of the photos' light as a specular of 1


def estimate_exposure(
    maps: LinearMaps, metal: Tensor | float, photo_level: float, gloss: Gloss, measured: float | None = None
) -> Exposure:
    """The posterior mean of the exposure, for Gaussian errors in logarithms.

    `photo_level` is the mean of the photo's linear pixels, `metal` is each pixel's share of metal, and `measured` is
    the scale that a marker sheet gave. Specular is compared with the usual value for whichever covers more of the
    sample, metal or non-metal.
    """
    gloss_sigma, specular_as_diffuse = gloss
    specular, metal = grey(maps.specular), metal + torch.zeros_like(maps.roughness)
    if mostly_metal := bool(metal.mean() > 0.5):
        gloss_sigma = 0  # a metal reflects nothing else, so its specular cannot be mistaken
    weight, usual = (metal, METAL_SPECULAR) if mostly_metal else (1 - metal, DIELECTRIC_SPECULAR)
    log_specular = float((specular.clamp(min=1e-4).log() * weight).sum() / weight.sum())
    albedo = float(maps.diffuse.mean() + specular.mean() * specular_as_diffuse)
    prior = measured or max(albedo, 1e-4) / max(photo_level, 1e-3)
    prior_variance = 0 if measured else ALBEDO_SIGMA**2

    # The gap between the measured specular and the one that the prior implies has three possible causes: the prior, the
    # material's true specular, and the measurement. It is shared among them by their variances. Specular is only ever
    # lowered: falloff can be mistaken for gloss, but a highlight that the photo lacks is not invented.
    gap, variance = log_specular - math.log(usual * prior), prior_variance + SPECULAR_SIGMA**2 + gloss_sigma**2
    gloss_weight, specular_factor = prior_variance / variance, math.exp(-max(gap, 0) * gloss_sigma**2 / variance)
    if measured:
        return Exposure(measured, None, specular_factor, specular_as_diffuse)
    brightest = max(float(maps.diffuse.amax(1).quantile(0.995)), float(maps.specular.amax(1).quantile(0.9)))
    scale = max(prior * math.exp(gap * gloss_weight), brightest / BRIGHTEST_ALBEDO)
    return Exposure(scale, gloss_weight, specular_factor, specular_as_diffuse)


def flash_gloss(roughness: Tensor, shading: Shading) -> Gloss:
    """The reliability of specular under a flash. `shading` is of a flat material with the maps' median gloss."""
    too_broad = (float(roughness.mean()) / AMBIGUOUS_ROUGHNESS) ** 4
    sigma = math.hypot(too_broad, FAINTEST_HIGHLIGHT / (float(shading.specular_share.max()) + 1e-3))
    as_diffuse = grey(shading.highlight / shading.irradiance).median() / (shading.maps.specular.mean() + 1e-6)
    return Gloss(sigma, float(as_diffuse))


def flash_exposure(overview: Overview, metal: Tensor | float) -> Exposure:
    """The exposure of a single flash photo."""
    maps, exposure = overview.maps.linear(), overview.scene.capture.exposure
    gloss = flash_gloss(maps.roughness, overview.shading(overview.grid))
    measured = exposure and exposure / float(overview.flash.brightness)
    return estimate_exposure(maps, metal, float(overview.photo.pixels.mean()), gloss, measured)

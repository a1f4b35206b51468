"""Giving the maps part of the photo's contrast.

The maps are estimated with the phone's tone curve undone, so that the flash leaves no mark. But users know the material
by the contrast and saturation of its photo. So part of the curve is applied again, as one power law for the whole
image.
"""

import math

from torch import Tensor

from svcap.estimation.finish.overview import Correction, Overview
from svcap.estimation.planes import LogMaps
from svcap.estimation.tone_curve import apply_tone
from svcap.rendering.grid import Grid

STEP = 0.05  # in log brightness, over which the curve's slope is taken
RESTORED_SHARE = 0.5  # of the curve's contrast


def contrast_correction(log_diffuse: Tensor, light: Tensor, tone: Tensor) -> Correction:
    """A correction that raises diffuse to a power while keeping its mean, and scales slopes by that power.

    The power follows from the tone curve's mean log-log slope over the values in `light`.
    """
    light = light.clamp(1e-3, 1)
    toned, brighter = (apply_tone(light * math.exp(step), tone) for step in (0, STEP))
    power = 1 + RESTORED_SHARE * ((brighter / toned).log().mean() / STEP - 1)
    shift = log_diffuse.exp().mean().log() - (log_diffuse * power).exp().mean().log()

    def correction(maps: LogMaps, _: Grid) -> None:
        maps.log_diffuse.mul_(power).add_(shift)
        maps.slope.mul_(power)

    return correction


def restore_contrast(overview: Overview) -> Correction:
    flash = overview.flash
    assert flash.tone is not None
    light = overview.shading(overview.grid).radiance * flash.brightness
    return overview.apply(contrast_correction(overview.maps.log_diffuse, light, flash.tone))

"""Giving the maps the photo's contrast.

They are estimated with the phone's tone curve undone, so that the flash leaves no mark. But that curve's contrast and
saturation are how its owner knows the material. So they are put back, as a power law that is the same all over.
"""

import math

from torch import Tensor

from svcap.estimation.finish.overview import Correction, Overview
from svcap.estimation.planes import Coded
from svcap.estimation.tone_curve import apply_tone
from svcap.rendering.grid import Grid

STEP = 0.05  # in log brightness, over which the curve's slope is taken
RESTORED_SHARE = 0.5  # of the curve's contrast


def contrast_correction(log_diffuse: Tensor, light: Tensor, tone: Tensor) -> Correction:
    """Raises diffuse to the curve's mean power over `light`, keeping its mean. Slopes are scaled by that power."""
    light = light.clamp(1e-3, 1)
    toned, brighter = (apply_tone(light * math.exp(step), tone) for step in (0, STEP))
    power = 1 + RESTORED_SHARE * ((brighter / toned).log().mean() / STEP - 1)
    shift = log_diffuse.exp().mean().log() - (log_diffuse * power).exp().mean().log()

    def correction(maps: Coded, _: Grid) -> None:
        maps.log_diffuse.mul_(power).add_(shift)
        maps.slope.mul_(power)

    return correction


def restore_contrast(overview: Overview) -> Correction:
    flash = overview.flash
    assert flash.tone is not None
    light = overview.shading(overview.grid).radiance * flash.brightness
    return overview.apply(contrast_correction(overview.maps.log_diffuse, light, flash.tone))

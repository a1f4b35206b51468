"""Giving the maps the photo's look.

They are estimated with the phone's tone curve undone, so that the flash leaves no mark. But that curve's contrast and
saturation are how its owner knows the material. So they are put back, as a power law that is the same all over.
"""

import math
from typing import NamedTuple

from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.planes import Coded, offset_exp
from svcap.estimation.tone import apply_tone
from svcap.material.derived import MAX_DIELECTRIC
from svcap.rendering.filters import grey
from svcap.rendering.grid import Grid

SIZE = 32
STEP = 0.05  # in log brightness, over which the curve's slope is taken
HIGHLIGHT = 0.9  # the quantile of brightness that stands for it


class Look(NamedTuple):
    contrast: float = 1  # on log diffuse
    diffuse_shift: float = 0  # that keeps its mean
    specular_shift: float = 0  # added to log specular
    gain: float = 1  # the photo's mean over its light's

    def applied(self, maps: Coded) -> Coded:
        diffuse = maps.log_diffuse * self.contrast + self.diffuse_shift
        return Coded.of(diffuse, maps.log_specular + self.specular_shift, maps.roughness, maps.slope)


def find_look(maps: Coded, grid: Grid, fit: Fit, exposure: float, shares: tuple[float, float]) -> Look:
    """For the scene's `maps`. The `shares` of the curve's effect are kept: on diffuse, and on the highlight."""
    assert fit.flash.tone is not None
    shading = fit.shading(grid.scaled(SIZE / max(grid.shape)).points(maps.tensor.device))
    light = (shading.radiance * fit.flash.brightness).clamp(1e-3, 1)
    toned, brighter = (apply_tone(light * math.exp(step), fit.flash.tone) for step in (0, STEP))
    contrast = 1 + shares[0] * (float((brighter / toned).log().mean()) / STEP - 1)
    diffuse_shift = float(maps.log_diffuse.exp().mean().log() - (maps.log_diffuse * contrast).exp().mean().log())

    before, after = (grey(image).log() for image in (light, toned))
    across = float(((before - before.mean()) * after).mean() / (before.var() + 1e-6))
    matte = (fit.diffuse.mean() * fit.flash.brightness * shading.irradiance.mean()).log()
    height = float((before.quantile(HIGHLIGHT) - matte).clamp(min=0))
    room = float(MAX_DIELECTRIC * exposure / (offset_exp(maps.log_specular.mean()) + 1e-6))
    specular_shift = min(shares[1] * (across - 1) * height, math.log(max(room, 1)))
    return Look(contrast, diffuse_shift, specular_shift, float(toned.mean() / light.mean()))

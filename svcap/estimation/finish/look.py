"""Giving the maps the photo's look.

They are estimated with the phone's tone curve undone, so that the flash leaves no mark. But that curve's contrast and
saturation are how its owner knows the material. So they are put back, as a power law that is the same all over.
"""

import math
from typing import NamedTuple

from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.planes import Coded
from svcap.estimation.tone import apply_tone
from svcap.rendering.grid import Grid

SIZE = 32
STEP = 0.05  # in log brightness, over which the curve's slope is taken


class Look(NamedTuple):
    contrast: float = 1  # on log diffuse, and on slopes, whose shading the curve deepens alike
    shift: float = 0  # that keeps its mean
    gain: float = 1  # the photo's mean over its light's

    def applied(self, maps: Coded) -> Coded:
        diffuse = maps.log_diffuse * self.contrast + self.shift
        return Coded.of(diffuse, maps.log_specular, maps.roughness, maps.slope * self.contrast)


def find_look(maps: Coded, grid: Grid, fit: Fit, share: float) -> Look:
    """For the scene's `maps`. They keep that `share` of the curve's contrast."""
    assert fit.flash.tone is not None
    shading = fit.shading(grid.scaled(SIZE / max(grid.shape)).points(maps.tensor.device))
    light = (shading.radiance * fit.flash.brightness).clamp(1e-3, 1)
    toned, brighter = (apply_tone(light * math.exp(step), fit.flash.tone) for step in (0, STEP))
    contrast = 1 + share * (float((brighter / toned).log().mean()) / STEP - 1)
    shift = float(maps.log_diffuse.exp().mean().log() - (maps.log_diffuse * contrast).exp().mean().log())
    return Look(contrast, shift, float(toned.mean() / light.mean()))

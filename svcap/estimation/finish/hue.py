"""Near white, a phone's colours clip and roll off one by one, so their ratios say little about the material."""

from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.planes import Coded, Observed
from svcap.estimation.pyramid import resample
from svcap.rendering.filters import blur, chroma, grey, ramp
from svcap.rendering.grid import Grid

SCALES = (0.03, 0.12, 0.5)  # on the scene, over which colours are borrowed; each fills the gaps of the one before
BOLDEST = 0.2  # in log chroma: a colour that differs more from those nearby is print
LIT = (0.35, 0.6)  # of white: where the fit expects no more than the first, what is near white is a light colour


class Hues(NamedTuple):
    """What a highlight's pixels borrow."""

    planes: Tensor  # (1, 4, H, W): diffuse's chroma where the photo shows it, carried inwards; and `lit`
    grid: Grid
    near_white: float


def whiteness(photo: Observed, lit: Tensor, near_white: float) -> Tensor:
    """In [0, 1]: how far the flash has taken a pixel's brightest colour from `near_white` to white.

    `lit`, in [0, 1], is where the flash is bright.
    """
    return ramp(photo.pixels.amax(1, keepdim=True), near_white, (1 + near_white) / 2) * lit


def hues_nearby(maps: Coded, photo: Observed, grid: Grid, fit: Fit, near_white: float) -> Hues:
    expected = fit.shading(grid.points(photo.tensor.device)).radiance * fit.flash.brightness
    lit = ramp(expected.amax(1, keepdim=True), *LIT)
    trust, own = 1.001 - whiteness(photo, lit, near_white), chroma(maps.log_diffuse)
    weighted = torch.cat([own * trust, trust], 1)
    sums = torch.stack([blur(weighted, scale / grid.dx) * 0.05**n for n, scale in enumerate(SCALES)]).sum(0)
    total, weight = sums.split((3, 1), 1)
    return Hues(torch.cat([total / weight, lit], 1), grid, near_white)


def borrow_hues(maps: Coded, photo: Observed, grid: Grid, hues: Hues) -> None:
    """In place."""
    nearby, lit = resample(hues.planes, hues.grid, grid).split((3, 1), 1)
    shift = nearby - chroma(maps.log_diffuse)
    faint = 1 / (1 + (grey(shift.square()) / BOLDEST**2).square())
    maps.log_diffuse.addcmul_(shift, faint * whiteness(photo, lit, hues.near_white))

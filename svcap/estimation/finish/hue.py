"""Near white, a phone's colours clip and roll off one by one, so their ratios say little about the material."""

import torch
from torch import Tensor

from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.planes import Coded, Observed
from svcap.rendering.filters import blur, chroma, grey
from svcap.rendering.grid import Grid

SCALES = (0.03, 0.12, 0.5)  # on the scene, over which colours are borrowed; each fills the gaps of the one before
BOLDEST = 0.2  # in log chroma: a colour that differs more from those nearby is print
LIT = (0.35, 0.6)  # of white: where the fit expects no more than the first, what is near white is a light colour


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def whiteness(photo: Observed, lit: Tensor, near_white: float) -> Tensor:
    """In [0, 1]: how far the flash has taken a pixel's brightest colour from `near_white` to white."""
    return _ramp(photo.pixels.amax(1, keepdim=True), near_white, (1 + near_white) / 2) * lit


def colours_nearby(maps: Coded, photo: Observed, grid: Grid, fit: Fit, near_white: float) -> Tensor:
    """(1, 4, H, W): the chroma of diffuse where the photo shows it, carried inwards; and where the flash is bright."""
    expected = fit.shading(grid.points(photo.tensor.device)).radiance * fit.flash.brightness
    lit = _ramp(expected.amax(1, keepdim=True), *LIT)
    trust, own = 1.001 - whiteness(photo, lit, near_white), chroma(maps.log_diffuse)
    weighted = torch.cat([own * trust, trust], 1)
    sums = torch.stack([blur(weighted, scale / grid.dx) * 0.05**n for n, scale in enumerate(SCALES)]).sum(0)
    return torch.cat([sums[:, :3] / sums[:, 3:], lit], 1)


def borrow_colours(maps: Coded, photo: Observed, nearby: Tensor, near_white: float) -> None:
    """In place. `nearby` is from `colours_nearby`."""
    shift = nearby[:, :3] - chroma(maps.log_diffuse)
    faint = 1 / (1 + (grey(shift.square()) / BOLDEST**2).square())
    maps.log_diffuse.addcmul_(shift, faint * whiteness(photo, nearby[:, 3:], near_white))

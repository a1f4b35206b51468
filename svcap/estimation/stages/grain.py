"""Statistics of the texture that is too fine for the two-stream network to see, and that tell relief from print."""

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.flash import soft_normalise
from svcap.estimation.stages.inputs import NOISE_VARIANCE
from svcap.rendering.filters import double, gradient, grey


def grain(log_full: Tensor, log_half: Tensor, log_quarter: Tensor, to_light: Tensor) -> Tensor:
    """Five statistics of each of two octaves, (B, 10, H, W), at the size of `log_quarter` and of `to_light`.

    They are the power, the skew, the power in colour, the power of the gradient, and how radial the gradient is. A
    flash shades only slopes that lean towards or away from it, so relief has radial gradients and print does not.
    Relief has no colour of its own. Hollows skew the texture towards dark, and glints towards light.
    """
    x, y = soft_normalise(to_light[:, :2], 0.05).split(1, 1)
    statistics = []
    for fine, coarse in ((log_full, log_half), (log_half, log_quarter)):
        detail = fine - double(coarse)
        light, (gx, gy) = grey(detail), gradient(grey(fine)).split(1, 1)
        moments = [light.square(), light * light.abs(), grey(detail.square()), gx * gx, gy * gy, gx * gy]
        pooled = F.avg_pool2d(torch.cat(moments, 1), fine.shape[-1] // log_quarter.shape[-1])
        power, skew, with_colour, xx, yy, xy = pooled.split(1, 1)
        radial = (xx - yy) * (x * x - y * y) + 4 * xy * x * y
        statistics += [
            (power + NOISE_VARIANCE).log() / 2,
            skew / (power + NOISE_VARIANCE),
            ((with_colour - power).clamp(min=0) + NOISE_VARIANCE / 10).log() / 2,
            (xx + yy + NOISE_VARIANCE).log() / 2,
            radial / (xx + yy + NOISE_VARIANCE),
        ]
    return torch.cat(statistics, 1)

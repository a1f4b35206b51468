"""Each octave of texture at its true strength.

Regression answers uncertainty with flatness: most of all under the highlight, and for the slopes across the way to the
flash, which it does not shade. So the networks also predict by how much each band of their own answer falls short.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.flash import squash
from svcap.estimation.planes import Coded
from svcap.network.architecture import Finish
from svcap.rendering.brdf import dot
from svcap.rendering.filters import grey
from svcap.rendering.tensors import constant

LOG_GAINS = (-0.7, 1.4)  # the least and the most
UNDER_THE_FLASH = 0.02  # radians, within which no direction is the way to it


def texture(maps: Coded) -> Tensor:
    """(B, 3, H, W): the brightness of log diffuse, and the slopes."""
    return torch.cat([grey(maps.log_diffuse), maps.slope], 1)


def add_texture(maps: Coded, more: Tensor) -> None:
    """In place. `more` is as `texture` gives it."""
    maps.log_diffuse.add_(more[:, :1])
    maps.slope.add_(more[:, 1:])


class Band(NamedTuple):
    """One band of `texture`, and the gains that would bring it to its true strength."""

    values: Tensor
    log_gain: Tensor  # (B, 3, H, W): for diffuse, the slope towards the flash, and the slope across
    to_flash: Tensor  # (B, 2, H, W)

    def variances(self, values: Tensor) -> Tensor:
        """The squares of any such band, in the order of `log_gain`."""
        shade, slope = values[:, :1], values[:, 1:]
        way, both = squash(self.to_flash, UNDER_THE_FLASH), dot(slope, slope)
        radial = dot(slope, way).square() + both * (1 - dot(way, way)) / 2
        return torch.cat([shade.square(), radial, both - radial], 1)

    def shortfall(self, finish: Finish) -> Tensor:
        """What to add to the band."""
        strengths = constant((finish.texture_strength, finish.slope_strength, finish.slope_strength), self.values)
        diffuse, radial, across = (self.log_gain.clamp(*LOG_GAINS) * strengths.view(3, 1, 1)).expm1().split(1, 1)
        way, slope = squash(self.to_flash, UNDER_THE_FLASH), self.values[:, 1:]
        return torch.cat(
            [self.values[:, :1] * diffuse, slope * across + way * (dot(slope, way) * (radial - across))], 1
        )

"""Restoring the amplitude of each octave of texture.

Regression shrinks uncertain detail towards zero: most of all under the highlight, and for slopes at right angles to the
flash, which it does not shade. So the networks also predict the gain that each band of their own output lacks.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.flash import soft_normalise
from svcap.estimation.planes import LogMaps
from svcap.rendering.brdf import dot
from svcap.rendering.filters import grey

LOG_GAINS = (-0.7, 1.4)  # the least and the most
UNDER_THE_FLASH = 0.02  # radians, within which the direction to the flash is undefined
TEXTURE_CHANNELS = 4


def texture(maps: LogMaps) -> Tensor:
    """(B, 4, H, W): the brightness of log diffuse, the two slopes, and roughness."""
    return torch.cat([grey(maps.log_diffuse), maps.slope, maps.roughness], 1)


def with_texture(maps: LogMaps, more: Tensor) -> LogMaps:
    """A copy of the maps with `more`, which has the channels of `texture`, added."""
    shade, slope, roughness = more.split((1, 2, 1), 1)
    return LogMaps.of(maps.log_diffuse + shade, maps.log_specular, maps.roughness + roughness, maps.slope + slope)


class Band(NamedTuple):
    """One frequency band of `texture`, and the gains that would bring it to its true strength."""

    values: Tensor
    # (B, 3 or 4, H, W): for diffuse, for the slopes towards the flash and across, and in some models for roughness.
    log_gain: Tensor
    to_flash: Tensor  # (B, 2, H, W)

    def variances(self, values: Tensor) -> Tensor:
        """The squares of a band of `texture`, with slopes split into radial and tangential parts like `log_gain`."""
        shade, slope, roughness = values[:, :1], values[:, 1:3], values[:, 3 : self.log_gain.shape[1]]
        direction, both = soft_normalise(self.to_flash, UNDER_THE_FLASH), dot(slope, slope)
        radial = dot(slope, direction).square() + both * (1 - dot(direction, direction)) / 2
        return torch.cat([shade.square(), radial, both - radial, roughness.square()], 1)

    def missing_detail(self) -> Tensor:
        """What the gains add to the band."""
        log_gain = F.pad(self.log_gain.clamp(*LOG_GAINS), (0, 0, 0, 0, 0, TEXTURE_CHANNELS - self.log_gain.shape[1]))
        for_diffuse, radial, across, for_roughness = (log_gain.exp() - 1).split(1, 1)
        shade, slope, roughness = self.values.split((1, 2, 1), 1)
        direction = soft_normalise(self.to_flash, UNDER_THE_FLASH)
        slope = torch.addcmul(slope * across, direction, dot(slope, direction) * (radial - across))
        return torch.cat([shade * for_diffuse, slope, roughness * for_roughness], 1)

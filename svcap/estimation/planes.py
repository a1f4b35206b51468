"""The three kinds of image that estimation works on. Each is one (B, C, H, W) tensor with named channels.

Estimation works at the normalised exposure: the photo's own, scaled so that its mean is `MEAN_LEVEL`. Albedos carry
that unknown scale until the finish divides it out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from svcap.rendering.brdf import MIN_ROUGHNESS, Maps, slope_to_normal
from svcap.rendering.filters import spatial_median

OFFSET = 0.01  # added before every logarithm, so that noise in the blacks does not look like texture
RANGE = (-8, 6)  # of log maps: far beyond any real value, but an outlier must not overflow
MAP_CHANNELS = (3, 3, 1, 2)  # diffuse, specular, roughness, slope


def offset_log(value: Tensor) -> Tensor:
    return torch.log(value + OFFSET)


def offset_exp(value: Tensor) -> Tensor:
    """The inverse of `offset_log`."""
    return (torch.exp(value) - OFFSET).clamp(min=0)


@dataclass(frozen=True)
class Planes:
    """A tensor with named channels. They are views, through which the tensor can be changed."""

    tensor: Tensor

    @classmethod
    def of(cls, *channels: Tensor) -> Self:
        return cls(torch.cat(channels, -3))

    def map(self, filter_: Callable[[Tensor], Tensor]) -> Self:
        """Apply a resampling or a crop to all channels alike."""
        return type(self)(filter_(self.tensor))

    def _channels(self, start: int, stop: int) -> Tensor:
        return self.tensor[..., start:stop, :, :]


class PhotoPlanes(Planes):
    """A photo and its clipping mask."""

    @property
    def pixels(self) -> Tensor:
        """Linear RGB."""
        return self._channels(0, 3)

    @property
    def clipped(self) -> Tensor:
        """For each colour, the share of the pixel that was clipped."""
        return self._channels(3, 6)


class _MapPlanes(Planes):
    @property
    def roughness(self) -> Tensor:
        return self._channels(6, 7)

    @property
    def slope(self) -> Tensor:
        return self._channels(7, 9)


class LinearMaps(_MapPlanes):
    """Maps with linear albedos, which can be averaged."""

    @property
    def diffuse(self) -> Tensor:
        return self._channels(0, 3)

    @property
    def specular(self) -> Tensor:
        return self._channels(3, 6)

    def maps(self) -> Maps:
        return Maps(self.diffuse, self.specular, self.roughness, slope_to_normal(self.slope))

    def to_log(self) -> "LogMaps":
        return LogMaps.of(offset_log(self.diffuse), offset_log(self.specular), self.roughness, self.slope)


class LogMaps(_MapPlanes):
    """Maps with the albedos under `offset_log`, to which corrections can be added."""

    @property
    def log_diffuse(self) -> Tensor:
        return self._channels(0, 3)

    @property
    def log_specular(self) -> Tensor:
        return self._channels(3, 6)

    def _decoded(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        diffuse, specular, roughness, slope = self.tensor.clamp(*RANGE).split(MAP_CHANNELS, -3)
        return offset_exp(diffuse), offset_exp(specular), roughness.clamp(MIN_ROUGHNESS, 1), slope

    def linear(self) -> LinearMaps:
        return LinearMaps.of(*self._decoded())

    def maps(self) -> Maps:
        diffuse, specular, roughness, slope = self._decoded()
        return Maps(diffuse, specular, roughness, slope_to_normal(slope))

    def uniform(self) -> Maps:
        """One pixel of a flat material, with each map's median."""
        median = LogMaps(spatial_median(self.tensor))
        median.slope.zero_()
        return median.maps()

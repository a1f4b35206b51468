"""The lights of a series of photos, in the single photo's camera model."""

from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.flash import Flash
from svcap.estimation.shading import Incidence, View
from svcap.rendering.point import towards

UNSHADOWED = 0.6  # the sine of the elevation from which a lamp's photo counts fully


class Lights(NamedTuple):
    """The lights and cameras of N photos.

    Either each photo has a camera of its own with the flash beside it, or all share one camera under `lamps`.
    """

    # Its `position` and `aim` have a row for each camera, and its `brightness`, (N, 3), each photo's exposure and
    # white balance. The rest has one row, since the photos share a lens, a tone curve and a sample.
    flash: Flash
    ambient: Tensor  # (N, 3): how much of the unlit photo each contains
    flash_count: int  # so many of the first photos are lit by the flash
    lamps: Tensor | None = None  # (N, 3): under a still camera, the place of each light, the flash included
    # (N, 3, H, W) on `Views.joint_octave`: a smooth log gain on each photo. It absorbs light that the model misses,
    # which would otherwise become slopes.
    drift: Tensor | None = None

    @property
    def position(self) -> Tensor:
        """(N, 3): the place of each photo's light."""
        return self.flash.position if self.lamps is None else self.lamps

    @property
    def power(self) -> Tensor:
        """(N,): the radiance of a white matte surface straight below each light.

        A lamp is scaled so that this radiance is 1 at the origin. Its `brightness` is then the photo's exposure,
        wherever the lamp is moved.
        """
        lamps = self.position[self.flash_count :]
        return torch.cat([lamps.new_ones(self.flash_count), (lamps.norm(dim=1) / lamps[:, 2]) ** 3])

    @property
    def weight(self) -> Tensor:
        """(N, 1, 1, 1): how much each photo counts. Under a low lamp, much of a photo is cast shadow."""
        if self.lamps is None:
            return self.ambient.new_ones(len(self.ambient), 1, 1, 1)
        height = self.lamps[:, 2] / self.lamps.norm(dim=1)
        return (height / height.max().clamp(max=UNSHADOWED)).clamp(max=1).pow(3).view(-1, 1, 1, 1).detach()

    def with_flash(self, **changes: Tensor | None) -> "Lights":
        return self._replace(flash=self.flash._replace(**changes))  # type: ignore[arg-type]

    def at(self, points: Tensor) -> Incidence:
        if self.lamps is None:
            return self.flash.incidence(points)
        (wi, falloff), (wo, _) = towards(self.lamps, points), towards(self.flash.position, points)
        strength = falloff * self.flash.log_vignette(points).exp() * self.power.view(-1, 1, 1, 1)
        return Incidence(wi, strength, View.of(wi, wo))

"""Maps shaded by point lights, with the derivatives that the networks' inputs and the solvers need."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.rendering.brdf import (
    Maps,
    dot,
    ggx_log_derivative,
    retro_lobe,
    retro_lobe_log_derivative,
    roughness_to_alpha2,
    schlick_weight,
    specular_lobe,
    unit,
)
from svcap.rendering.filters import grey
from svcap.rendering.tensors import constant

MIN_COS = 0.1  # interreflections keep steep faces from going black


class Lobes(NamedTuple):
    """The diffuse and the specular radiance for albedos of 1, cosine included."""

    matte: Tensor
    gloss: Tensor

    def radiance(self, diffuse: Tensor, specular: Tensor) -> Tensor:
        return torch.addcmul(diffuse * self.matte, specular, self.gloss)


class FlatSurface(NamedTuple):
    """The geometry of a surface without relief under a light at the lens, which any gloss can share."""

    cos: Tensor  # between the light and the normal
    gloss_cos: Tensor  # see `Incidence.gloss_cos`
    strength: Tensor

    def lobes(self, alpha2: Tensor) -> Lobes:
        return retro_lobes(*self, alpha2)


def retro_lobes(cos: Tensor, gloss_cos: Tensor, strength: Tensor | float, alpha2: Tensor) -> Lobes:
    """The lobes under a light at the lens. The arguments before `alpha2` are as in `FlatSurface`."""
    return Lobes(cos * strength, retro_lobe(gloss_cos, alpha2) * strength)


class View(NamedTuple):
    """The geometry of a camera that is apart from the light."""

    wo: Tensor
    half: Tensor
    grazing: Tensor  # Schlick's (1 − cos θd)⁵

    @classmethod
    def of(cls, wi: Tensor, wo: Tensor) -> "View":
        half = unit(wi + wo)
        return cls(wo, half, schlick_weight(dot(half, wo)))


class Incidence(NamedTuple):
    """The part of shading that does not depend on the maps. Images are (B, C, H, W), for B photos."""

    wi: Tensor  # the direction to the light
    strength: Tensor  # the radiance of a white matte surface that faces the light
    view: View | None = None  # None for a light at the lens
    stretch: Tensor | None = None  # (B, 2), for a light at the lens; see `svcap.estimation.flash.Flash`

    def gloss_cos(self, cos: Tensor, offset: Tensor) -> Tensor:
        """The cosine at which a round highlight is as bright as the stretched one is at `cos`.

        `offset`, (B, 2, H, W), is the direction to the light less the normal.
        """
        if self.stretch is None:
            return cos
        (x, y), (p, q), one = offset.split(1, -3), self.stretch[..., None, None].split(1, -3), constant((1,), cos)
        xx, yy = offset.square().split(1, -3)
        # The factor on tan²θ is cosh(s) − sinh(s) cos(2φ), where s = log(length / width) and φ is the angle from the
        # highlight's long axis.
        along = torch.addcmul(p * (xx - yy), q, x * y, value=2)
        cosh = one.addcmul(p, p).addcmul(q, q).sqrt()
        factor = torch.addcdiv(cosh, along, xx + yy + 1e-9, value=-1)
        return cos * torch.lerp(factor, one, cos.square()).rsqrt()

    def flat(self) -> FlatSurface:
        offset, cos = self.wi.split((2, 1), -3)
        return FlatSurface(cos, self.gloss_cos(cos, offset), self.strength)

    def shade(self, maps: Maps) -> "Shading":
        alpha2, cos_i = roughness_to_alpha2(maps.roughness), _cos(maps.normal, self.wi)
        if self.view is None:
            cos_h = self.gloss_cos(cos_i, self.wi[..., :2, :, :] - maps.normal[..., :2, :, :])
            (matte, gloss), fresnel = retro_lobes(cos_i, cos_h, self.strength, alpha2), maps.specular
        else:
            cos_h, matte = _cos(maps.normal, self.view.half), cos_i * self.strength
            gloss = specular_lobe(cos_i, _cos(maps.normal, self.view.wo), cos_h, alpha2) * (math.pi * matte)
            fresnel = torch.lerp(maps.specular, alpha2.new_ones(()), self.view.grazing)
        highlight = fresnel * gloss
        return Shading(maps, self, cos_i, cos_h, matte, highlight, torch.addcmul(highlight, maps.diffuse, matte))


def _cos(normal: Tensor, w: Tensor) -> Tensor:
    """A clamped dot product, without the temporary of all three channels that `dot` makes."""
    (nx, ny, nz), (x, y, z) = normal.split(1, -3), w.split(1, -3)
    return torch.addcmul(torch.addcmul(nx * x, ny, y), nz, z).clamp(MIN_COS, 1)


class Shading(NamedTuple):
    """A rendering and its parts, from which the derivatives of its logarithm follow."""

    maps: Maps
    incidence: Incidence
    cos_i: Tensor
    cos_h: Tensor
    irradiance: Tensor  # what multiplies diffuse albedo
    highlight: Tensor  # the specular part of the radiance
    radiance: Tensor

    @property
    def direction(self) -> Tensor:
        """The direction to the light."""
        return self.incidence.wi

    @property
    def specular_share(self) -> Tensor:
        """The fraction of the grey radiance that is specular: one channel, in [0, 1]."""
        return grey(self.highlight) / (grey(self.radiance) + 1e-6)

    @property
    def sensitivity(self) -> Tensor:
        """d log(grey radiance) / d slope: two channels."""
        return torch.lerp(*self.by_slope(), self.specular_share)

    def by_slope(self) -> tuple[Tensor, Tensor]:
        """The derivatives of the irradiance and of the highlight by the two slopes, each (B, 2, H, W).

        The first is 0 on a face that is turned from the light. Under a lamp the second leaves out masking, which
        changes slowly.
        """
        alpha2, view = roughness_to_alpha2(self.maps.roughness), self.incidence.view
        of_cos_i = self._cos_by_slope(self.incidence.wi, self.cos_i)
        of_irradiance = of_cos_i * ((self.cos_i - MIN_COS).sign() / self.cos_i)
        if view is None:
            return of_irradiance, of_cos_i * retro_lobe_log_derivative(self.cos_h, alpha2)
        return of_irradiance, self._cos_by_slope(view.half, self.cos_h) * ggx_log_derivative(self.cos_h, alpha2)

    def highlight_by_roughness(self) -> Tensor:
        """d log(highlight) / d roughness, from GGX's D alone."""
        cos2, alpha2 = self.cos_h.square(), roughness_to_alpha2(self.maps.roughness)
        return (1 - 2 * alpha2 * cos2 / (1 - cos2 * (1 - alpha2)).clamp(min=1e-6)) * (4 / self.maps.roughness)

    def _cos_by_slope(self, w: Tensor, cos: Tensor) -> Tensor:
        xy, z = self.maps.normal.split((2, 1), -3)
        return torch.addcmul(w[..., :2, :, :], cos, xy, value=-1) * z

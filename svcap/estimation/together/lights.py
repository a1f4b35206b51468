"""The lights of a series of photos, and what they do to a pixel: the forward model of the solver."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.flash import Flash
from svcap.rendering.brdf import Maps, dot, roughness_to_alpha2, schlick_weight, specular_lobe, unit
from svcap.rendering.point import towards

LEAST_COS = 0.1  # light from neighbours keeps steep faces from going black


class Lights(NamedTuple):
    """For N photos. The first `flashes` of them are lit from the lens; all the rest share the first one's camera."""

    position: Tensor  # (N, 3)
    vignette: Tensor  # (): they share one lens, and one flash or lamp
    log_gain: Tensor  # (N, 3): exposure and white balance, as the photo over the normalised exposure
    room: Tensor  # (N, 3): how much of the unlit photo each contains
    # (N, 3, H, W) at `Views.joint`: a smooth log gain for what the model misses, which must not become slopes.
    drift: Tensor
    flashes: int
    still_camera: Tensor | None = None  # (1, 3), if there are lamps

    @property
    def camera(self) -> Tensor:
        return self.position if self.still_camera is None else self.still_camera

    @property
    def power(self) -> Tensor:
        """(N,): what a white matte surface reads straight below each light. Under a lamp it reads 1 at the origin.

        So a lamp's gain is the photo's exposure, whatever place is tried for it.
        """
        lamps = self.position[self.flashes :]
        return torch.cat([lamps.new_ones(self.flashes), (lamps.norm(dim=1) / lamps[:, 2]) ** 3])

    def at(self, points: Tensor) -> "Incidence":
        wi, falloff = towards(self.position, points)
        camera, ones = self.camera, torch.ones_like(self.camera[:, :1])
        lens = Flash(camera, 0 * camera[:, :2], self.vignette * ones, 0 * ones, ones).log_vignette(points).exp()
        strength = falloff * lens * self.power.view(-1, 1, 1, 1)
        if self.still_camera is None:
            return Incidence(wi, wi, wi, None, strength)
        wo, _ = towards(camera, points)
        half = unit(wi + wo)
        return Incidence(wi, wo, half, schlick_weight(dot(half, wo)), strength)


class Incidence(NamedTuple):
    """What does not depend on the maps. Each is (N, C, H, W), or the same for all photos."""

    wi: Tensor
    wo: Tensor
    half: Tensor
    grazing: Tensor | None  # Schlick's weight; None where all lights are at the lens
    strength: Tensor

    def shade(self, maps: Maps) -> "Shading":
        alpha2, cos_i = roughness_to_alpha2(maps.roughness), _cos(maps.normal, self.wi).clamp(LEAST_COS, 1)
        cos_o, cos_h = (
            cos_i if w is self.wi else _cos(maps.normal, w).clamp(LEAST_COS, 1) for w in (self.wo, self.half)
        )
        matte = cos_i * self.strength
        gloss = specular_lobe(cos_i, cos_o, cos_h, alpha2) * (math.pi * matte)
        fresnel = (
            maps.specular if self.grazing is None else torch.lerp(maps.specular, alpha2.new_ones(()), self.grazing)
        )
        highlight = fresnel * gloss
        return Shading(maps, self, cos_i, cos_h, matte, highlight, torch.addcmul(highlight, maps.diffuse, matte))


def _cos(normal: Tensor, w: Tensor) -> Tensor:
    """As `dot`, without its product of all three channels."""
    (nx, ny, nz), (x, y, z) = normal.split(1, -3), w.split(1, -3)
    return torch.addcmul(torch.addcmul(nx * x, ny, y), nz, z)


class Shading(NamedTuple):
    """A re-rendering, in parts. The derivatives are of logarithms, and leave out masking, which changes slowly."""

    maps: Maps
    incidence: Incidence
    cos_i: Tensor
    cos_h: Tensor
    matte: Tensor  # what multiplies diffuse albedo
    highlight: Tensor  # the specular part of the radiance
    radiance: Tensor

    def matte_by_slope(self) -> Tensor:
        """(N, 2, H, W); 0 for a face that is turned from the light."""
        return self._cos_by_slope(self.incidence.wi, self.cos_i) * ((self.cos_i - LEAST_COS).sign() / self.cos_i)

    def highlight_by_slope(self) -> Tensor:
        smooth = 1 - roughness_to_alpha2(self.maps.roughness)
        by_cos = self.cos_h * (4 * smooth) / self._ggx_root(smooth)
        return self._cos_by_slope(self.incidence.half, self.cos_h) * by_cos

    def highlight_by_roughness(self) -> Tensor:
        alpha2 = roughness_to_alpha2(self.maps.roughness)
        return (1 - 2 * alpha2 * self.cos_h.square() / self._ggx_root(1 - alpha2)) * (4 / self.maps.roughness)

    def _ggx_root(self, smooth: Tensor) -> Tensor:
        """D is α² / π over the square of this."""
        return (1 - self.cos_h.square() * smooth).clamp_(min=1e-6)

    def _cos_by_slope(self, w: Tensor, cos: Tensor) -> Tensor:
        xy, z = self.maps.normal.split((2, 1), -3)
        return torch.addcmul(w[:, :2], cos, xy, value=-1).mul_(z)

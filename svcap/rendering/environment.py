"""Shading under a panorama. Every pixel takes the same samples, so there is no noise."""

import itertools
import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from svcap.rendering.brdf import (
    GRAZING,
    Anisotropy,
    Maps,
    anisotropic_ggx,
    anisotropic_lobe,
    anisotropic_smith,
    roughness_to_alpha2,
    schlick_weight,
    tangent_frame,
    to_local,
    unit,
)
from svcap.rendering.panorama import Environment, Lamp
from svcap.rendering.shapes import Horizon

SAMPLES = 32
MIRROR_ROUGHNESS = 0.16  # below this, a surface would show that a window has been made into lamps
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
PLASTIC = 1.324718  # multiples of its inverse are spread evenly, and independently of the golden ratio's
VALUES_AT_ONCE = 1 << 17  # few enough to stay in the CPU's cache


def render_environment(
    maps: Maps,
    wo: Tensor,
    environment: Environment,
    horizon: Horizon | None = None,
    anisotropy: Anisotropy | None = None,
    samples: int = SAMPLES,
) -> Tensor:
    """Linear radiance, (3, H, W). Normals and `wo`, the directions to the eye, are in the panorama's frame."""
    # A fixed tangent, unlike one tied to the view, has no pole in the picture.
    anisotropy = anisotropy or Anisotropy(maps.roughness, wo.new_tensor([1, 0, 0]).view(3, 1, 1).expand_as(wo))

    def runs(images: Iterable[Tensor]) -> Iterator[tuple[Tensor, ...]]:
        return zip(
            *(image.reshape(len(image), 1, -1).split(VALUES_AT_ONCE // samples, 2) for image in images), strict=True
        )

    lamps, parts = _Lamps(environment.lamps) if environment.lamps else None, []
    horizons = (Horizon(*sides) for sides in runs(horizon)) if horizon else itertools.repeat(None)
    for its_maps, brushed, (its_wo,), its_horizon in zip(
        runs(maps), runs(anisotropy), runs([wo]), horizons, strict=False
    ):
        run = _Run(Maps(*its_maps), Anisotropy(*brushed), its_wo, its_horizon)
        parts.append(run.under_remainder(environment, samples) + (run.under_lamps(lamps) if lamps else 0))
    return torch.cat(parts, 2).view(wo.shape)


class _Lamps:
    """All L lamps at once."""

    def __init__(self, lamps: list[Lamp]) -> None:
        self.directions = torch.stack([lamp.direction for lamp in lamps])  # (L, 3)
        self.powers = torch.stack([lamp.power for lamp in lamps], 1)  # (3, L)
        self.spreads = torch.tensor([[lamp.spread] for lamp in lamps])  # (L, 1)
        self.compact = torch.tensor([[lamp.compact] for lamp in lamps])

    def dot(self, vectors: Tensor) -> Tensor:
        """(1, L, N) from (3, 1, N)."""
        return (self.directions @ vectors[:, 0])[None]

    def total(self, weights: Tensor) -> Tensor:
        """Of the powers, (3, 1, N), by weights of (1, L, N)."""
        return (self.powers @ weights[0])[:, None]


class _Run:
    """A run of N pixels as images of one row, (C, 1, N). Lamps, or samples, then take the place of rows."""

    def __init__(self, maps: Maps, anisotropy: Anisotropy, wo: Tensor, horizon: Horizon | None) -> None:
        self.maps, self.wo, self.frame, self.horizon = maps, wo, tangent_frame(maps.normal, anisotropy.tangent), horizon
        self.wo_local = to_local(wo, self.frame)
        self.alpha2 = roughness_to_alpha2(maps.roughness), roughness_to_alpha2(anisotropy.roughness_2)
        self.mirror = torch.maximum(maps.roughness, anisotropy.roughness_2) < MIRROR_ROUGHNESS

    def under_lamps(self, lamps: _Lamps) -> Tensor:
        x, y, z = map(lamps.dot, self.frame)
        cos_i = z.clamp_(min=GRAZING) - GRAZING
        if self.horizon:
            cos_i *= self.horizon.passes(lamps.directions.T[..., None], lamps.spreads)
        # A lamp's size blurs its highlight as roughness would; half vectors spread half as far as directions.
        lobe = anisotropic_lobe((x, y, z), self.wo_local, *(alpha2 + lamps.spreads / 4 for alpha2 in self.alpha2))
        lobe *= cos_i * (lamps.compact | ~self.mirror) if self.mirror.any() else cos_i
        grazing = schlick_weight(lamps.dot(self.wo).add_(1).mul_(0.5).clamp_(min=0).sqrt_())
        specular = torch.lerp(lamps.total(lobe * grazing), lamps.total(lobe), self.maps.specular)
        return self.maps.diffuse / math.pi * lamps.total(cos_i) + specular

    def under_remainder(self, environment: Environment, samples: int) -> Tensor:
        """Filtered importance sampling: each visible facet reads a blur as wide as its share of the lobe."""
        maps, horizon, (tangent, bitangent, normal) = self.maps, self.horizon, self.frame
        (ox, oy, oz), (alpha_x, alpha_y) = self.wo_local, (alpha2.sqrt() for alpha2 in self.alpha2)
        sx, sy, sz = unit(torch.cat([alpha_x * ox, alpha_y * oy, oz])).split(1)
        # Visible normals are uniform on a spherical cap around the stretched view (Dupuy and Benyoub 2023).
        index = torch.arange(samples)[:, None]
        angle, drop = index * GOLDEN_ANGLE, (index + 0.5) / samples * (1 + sz)
        radius = (2 - drop).mul_(drop).clamp_(min=0).sqrt_()
        hx, hy = sx.addcmul(radius, angle.cos()).mul_(alpha_x), sy.addcmul(radius, angle.sin()).mul_(alpha_y)
        hz = (1 + sz) - drop
        along, length2 = (hx * ox).addcmul_(hy, oy).addcmul_(hz, oz), (hx * hx).addcmul_(hy, hy).addcmul_(hz, hz)
        twice = (along / length2).mul_(2)
        x, y, z = (-ox).addcmul(twice, hx), (-oy).addcmul(twice, hy), (-oz).addcmul(twice, hz)
        wi = (tangent * x).addcmul_(bitangent, y).addcmul_(normal, z)
        visibility = anisotropic_smith(self.wo_local, *self.alpha2)
        share = 2 / (samples * visibility) / anisotropic_ggx((hx, hy, hz), *self.alpha2)
        light = environment.remainder(wi, share, self.mirror, (index / PLASTIC + 0.5) % 1)
        unmasked = anisotropic_smith((x, y, z.clamp_(min=0)), *self.alpha2).mul_(z)
        light *= unmasked * horizon.passes(wi, share / (4 * math.pi)) if horizon else unmasked
        total, grazing = light.sum(1, keepdim=True), light.mul_(schlick_weight(along * length2.rsqrt())).sum(1, True)
        matte = maps.diffuse * environment.matte(normal) * (horizon.openness(normal) if horizon else 1)
        return matte + torch.lerp(grazing, total, maps.specular) * (2 / samples)

"""Shading under an environment map. Every pixel uses the same low-discrepancy samples, so there is no noise."""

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
from svcap.rendering.panorama import DirectionalLight, Environment
from svcap.rendering.shapes import Horizon

SAMPLES = 32
MIRROR_ROUGHNESS = 0.16  # smoother surfaces would show that an area light was replaced by directional ones
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
PLASTIC_NUMBER = 1.324718  # its inverse gives a low-discrepancy sequence independent of the golden angle's
BATCH_VALUES = 1 << 17  # pixels times samples: few enough to stay in the CPU's cache


def render_environment(
    maps: Maps,
    wo: Tensor,
    environment: Environment,
    horizon: Horizon | None = None,
    anisotropy: Anisotropy | None = None,
    samples: int = SAMPLES,
) -> Tensor:
    """Linear radiance, (3, H, W). Normals and `wo`, the directions to the eye, are in the panorama's frame."""
    # A fixed tangent, unlike one derived from the view direction, has no singularity in the image.
    anisotropy = anisotropy or Anisotropy(maps.roughness, wo.new_tensor([1, 0, 0]).view(3, 1, 1).expand_as(wo))

    def batches(images: Iterable[Tensor]) -> Iterator[tuple[Tensor, ...]]:
        pieces = (image.reshape(len(image), 1, -1).split(BATCH_VALUES // samples, 2) for image in images)
        return zip(*pieces, strict=True)

    lights, parts = _StackedLights(environment.lights) if environment.lights else None, []
    horizons = (Horizon(*sides) for sides in batches(horizon)) if horizon else itertools.repeat(None)
    for batch_maps, batch_anisotropy, (batch_wo,), batch_horizon in zip(
        batches(maps), batches(anisotropy), batches([wo]), horizons, strict=False
    ):
        batch = _PixelBatch(Maps(*batch_maps), Anisotropy(*batch_anisotropy), batch_wo, batch_horizon)
        parts.append(batch.shade_residual(environment, samples) + (batch.shade_lights(lights) if lights else 0))
    return torch.cat(parts, 2).view(wo.shape)


class _StackedLights:
    """The L directional lights of an environment, stacked into tensors."""

    def __init__(self, lights: list[DirectionalLight]) -> None:
        self.directions = torch.stack([light.direction for light in lights])  # (L, 3)
        self.powers = torch.stack([light.power for light in lights], 1)  # (3, L)
        self.variances = torch.tensor([[light.variance] for light in lights])  # (L, 1)
        self.compact = torch.tensor([[light.compact] for light in lights])

    def dot(self, vectors: Tensor) -> Tensor:
        """The dot products of vectors, (3, 1, N), with each light's direction, (1, L, N)."""
        return (self.directions @ vectors[:, 0])[None]

    def weighted_power(self, weights: Tensor) -> Tensor:
        """The sum of the lights' powers, (3, 1, N), weighted by (1, L, N)."""
        return (self.powers @ weights[0])[:, None]


class _PixelBatch:
    """N pixels to shade, as images of one row, (C, 1, N). Lights or samples broadcast along the row axis."""

    def __init__(self, maps: Maps, anisotropy: Anisotropy, wo: Tensor, horizon: Horizon | None) -> None:
        self.maps, self.wo, self.frame, self.horizon = maps, wo, tangent_frame(maps.normal, anisotropy.tangent), horizon
        self.wo_local = to_local(wo, self.frame)
        self.alpha2 = roughness_to_alpha2(maps.roughness), roughness_to_alpha2(anisotropy.roughness_2)
        self.mirror = torch.maximum(maps.roughness, anisotropy.roughness_2) < MIRROR_ROUGHNESS

    def shade_lights(self, lights: _StackedLights) -> Tensor:
        x, y, z = map(lights.dot, self.frame)
        cos_i = z.clamp_(min=GRAZING) - GRAZING
        if self.horizon:
            cos_i *= self.horizon.visibility(lights.directions.T[..., None], lights.variances)
        # A light's angular size widens its highlight as roughness would. Half vectors vary half as much as its
        # directions.
        lobe = anisotropic_lobe((x, y, z), self.wo_local, *(alpha2 + lights.variances / 4 for alpha2 in self.alpha2))
        lobe *= cos_i * (lights.compact | ~self.mirror) if self.mirror.any() else cos_i
        grazing = schlick_weight(lights.dot(self.wo).add_(1).mul_(0.5).clamp_(min=0).sqrt_())
        specular = torch.lerp(lights.weighted_power(lobe * grazing), lights.weighted_power(lobe), self.maps.specular)
        return self.maps.diffuse / math.pi * lights.weighted_power(cos_i) + specular

    def shade_residual(self, environment: Environment, samples: int) -> Tensor:
        """Shades under the residual panorama by filtered importance sampling of the visible normals.

        Each sample reads a prefiltered level as wide as the solid angle that it stands for.
        """
        maps, horizon, (tangent, bitangent, normal) = self.maps, self.horizon, self.frame
        (ox, oy, oz), (alpha_x, alpha_y) = self.wo_local, (alpha2.sqrt() for alpha2 in self.alpha2)
        sx, sy, sz = unit(torch.cat([alpha_x * ox, alpha_y * oy, oz])).split(1)
        # Visible normals are uniform on a spherical cap around the stretched view (Dupuy and Benyoub 2023).
        index = torch.arange(samples)[:, None]
        angle, drop = index * GOLDEN_ANGLE, (index + 0.5) / samples * (1 + sz)
        radius = (2 - drop).mul_(drop).clamp_(min=0).sqrt_()
        hx, hy = sx.addcmul(radius, angle.cos()).mul_(alpha_x), sy.addcmul(radius, angle.sin()).mul_(alpha_y)
        hz = (1 + sz) - drop
        wo_dot_h, length2 = (hx * ox).addcmul_(hy, oy).addcmul_(hz, oz), (hx * hx).addcmul_(hy, hy).addcmul_(hz, hz)
        mirror_scale = (wo_dot_h / length2).mul_(2)
        x, y, z = (-ox).addcmul(mirror_scale, hx), (-oy).addcmul(mirror_scale, hy), (-oz).addcmul(mirror_scale, hz)
        wi = (tangent * x).addcmul_(bitangent, y).addcmul_(normal, z)
        smith_o = anisotropic_smith(self.wo_local, *self.alpha2)
        solid_angle = 2 / (samples * smith_o) / anisotropic_ggx((hx, hy, hz), *self.alpha2)
        radiance = environment.residual(wi, solid_angle, self.mirror, (index / PLASTIC_NUMBER + 0.5) % 1)
        masking = anisotropic_smith((x, y, z.clamp_(min=0)), *self.alpha2).mul_(z)
        radiance *= masking * horizon.visibility(wi, solid_angle / (4 * math.pi)) if horizon else masking
        total = radiance.sum(1, keepdim=True)
        fresnel_part = radiance.mul_(schlick_weight(wo_dot_h * length2.rsqrt())).sum(1, keepdim=True)
        diffuse = maps.diffuse * environment.irradiance(normal) * (horizon.ambient_occlusion(normal) if horizon else 1)
        return diffuse + torch.lerp(fresnel_part, total, maps.specular) * (2 / samples)

"""A lumitexel: one point's response to each emitter alone.

It is π × BRDF × cos θ at the surface × cos θ at the emitter × (`Rig.distance` / distance)², so 1 for a white matte
surface at the origin that faces the nearest emitter.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.multiplex.rig import Emitters, Rig
from svcap.rendering.brdf import anisotropic_lobe, schlick_weight
from svcap.rendering.tensors import constant

CPU_CHUNK_VALUES = 1 << 16  # points × emitters for each thread: few enough to stay in a core's cache
GPU_CHUNK_VALUES = 1 << 24


class Points(NamedTuple):
    """The geometry and roughness of B surface points, in the rig's frame."""

    position: Tensor  # (B, 3)
    normal: Tensor  # (B, 3)
    tangent: Tensor  # (B, 3), perpendicular to the normal
    alpha: Tensor  # (B, 2): GGX's α along the tangent and across it

    def select(self, index: slice | Tensor) -> "Points":
        return Points(*(values[index] for values in self))

    @property
    def frame(self) -> Tensor:
        """The shading frames, (B, 3, 3), whose rows are tangent, bitangent and normal."""
        return torch.stack([self.tangent, torch.linalg.cross(self.normal, self.tangent), self.normal], 1)


class ShadingTerms(NamedTuple):
    """Reflected light, split into terms that do not depend on the albedos. It is linear in those; see `combine`."""

    lambert: Tensor  # for a diffuse albedo of 1
    f0_lobe: Tensor  # the specular lobe times (1 - Schlick's weight), which F0 multiplies
    grazing_lobe: Tensor  # the specular lobe times Schlick's weight

    def combine(self, diffuse: Tensor, f0: Tensor) -> Tensor:
        return diffuse * self.lambert + f0 * self.f0_lobe + self.grazing_lobe


def chunks(rows: Tensor, emitters: int) -> Iterator[slice]:
    """Slices that divide `rows` into batches that suit their device, when each row expands to `emitters` values."""
    step = max((CPU_CHUNK_VALUES * torch.get_num_threads() if rows.is_cpu else GPU_CHUNK_VALUES) // emitters, 1)
    return (slice(start, start + step) for start in range(0, len(rows), step))


def project_to_tangent(normal: Tensor, along: Tensor) -> Tensor:
    """The unit vector nearest to `along` that is perpendicular to `normal`. All are (..., 3)."""
    return F.normalize(along - normal * (normal * along).sum(-1, keepdim=True), dim=-1)


class LightGeometry(NamedTuple):
    """The directions and falloff from B positions to K emitters and the camera, which no BRDF parameter affects."""

    wi: Tensor  # (B, 3, K): unit vectors to the emitters
    wo: Tensor  # (B, 3, 1): unit vectors to the camera
    irradiance: Tensor  # (B, K), of a surface that faces the emitter
    half_length2: Tensor  # (B, K): the squared length of wi + wo
    fresnel_weight: Tensor  # (B, K): Schlick's weight

    def select(self, index: Tensor) -> "LightGeometry":
        return LightGeometry(*(values.index_select(0, index) for values in self))


def _incident_light(rig: Rig, position: Tensor, emitters: Emitters) -> tuple[Tensor, Tensor]:
    """The `wi` and `irradiance` of a `LightGeometry`."""
    offset = emitters.position - position[..., None]
    (x, y, z), facing = offset.unbind(1), emitters.normal.unbind(-2)
    inverse = (x * x).addcmul_(y, y).addcmul_(z, z).rsqrt_()
    # Minus the distance in front of the emitter's plane; 0 behind it, where it sheds no light.
    depth = (x * facing[0]).addcmul_(y, facing[1]).addcmul_(z, facing[2]).clamp_(max=0)
    return offset.mul_(inverse[:, None]), depth.mul_(inverse.pow(3)).mul_(-(rig.distance**2))


def light_geometry(rig: Rig, position: Tensor, emitters: Emitters) -> LightGeometry:
    wi, irradiance = _incident_light(rig, position, emitters)
    wo = F.normalize(constant(rig.camera.position, position) - position, dim=1)[..., None]
    half_length2 = (2 * wo.mT @ wi)[:, 0].add_(2).clamp_(min=1e-6)
    return LightGeometry(wi, wo, irradiance, half_length2, schlick_weight(half_length2.sqrt().mul_(0.5)))


def diffuse_lumitexel(rig: Rig, position: Tensor, normal: Tensor, emitters: Emitters) -> Tensor:
    """The lumitexel of a white Lambertian surface, (B, N)."""
    wi, irradiance = _incident_light(rig, position, emitters)
    return (normal[:, None] @ wi)[:, 0].clamp_(min=0).mul_(irradiance)


def lumitexel(rig: Rig, points: Points, emitters: Emitters | None = None) -> ShadingTerms:
    """The points' lumitexels, with terms of (B, N), or (B, K) for each point's own `emitters`.

    By default the emitters are all of the rig's, on the CPU.
    """
    geometry, frame = light_geometry(rig, points.position, emitters or rig.emitters), points.frame
    (x, y, z), (ox, oy, oz) = (frame @ geometry.wi).unbind(1), (frame @ geometry.wo).unbind(1)
    # A shading normal may face away from the camera, so the view's cosine has a floor.
    wi_local, wo_local = (x, y, z.clamp(min=0)), (ox, oy, oz.clamp(min=1e-3))
    lambert = wi_local[2] * geometry.irradiance
    alpha2_x, alpha2_y = (points.alpha.square() + rig.emitter_alpha2).split(1, 1)
    lobe = anisotropic_lobe(wi_local, wo_local, alpha2_x, alpha2_y) * lambert * math.pi
    grazing_lobe = lobe * geometry.fresnel_weight
    return ShadingTerms(lambert, lobe - grazing_lobe, grazing_lobe)


def render_patterns(rig: Rig, points: Points, patterns: Tensor) -> ShadingTerms:
    """The radiance of each point under `patterns`, (P, N), summed over every emitter. Each term is (B, P)."""
    weighted = (patterns * rig.weights.to(patterns)).T.contiguous()
    sums = weighted.new_empty(3, len(points.position), len(patterns))
    for chunk in chunks(points.position, len(weighted)):
        sums[:, chunk] = torch.stack(lumitexel(rig, points.select(chunk))) @ weighted
    return ShadingTerms(*sums)


def sample_emitters(specular: Tensor, count: int, offset: Tensor | float = 0.5) -> tuple[Tensor, Tensor]:
    """Importance-sample `count` emitters for each specular lumitexel, (B, N), in strata shifted by `offset` in [0, 1).

    Returns their indices, and how many emitters each represents; both are (B, count). The density follows the
    lumitexel's square root, mixed with a uniform fifth.
    """
    if specular.shape[1] <= count:  # few enough to take them all
        return torch.arange(specular.shape[1], device=specular.device).expand_as(specular), torch.ones_like(specular)
    importance = specular.sqrt()
    cumulative = (importance + (importance.mean(1, keepdim=True) / 4 + 1e-6)).cumsum(1)
    spacing = cumulative[:, -1:] / count
    strata = (torch.arange(count, device=specular.device) + offset) * spacing
    indices = torch.searchsorted(cumulative, strata).clamp(max=specular.shape[1] - 1)
    before = cumulative.gather(1, (indices - 1).clamp(min=0)) * (indices > 0)
    return indices, spacing / (cumulative.gather(1, indices) - before).clamp(min=1e-7)

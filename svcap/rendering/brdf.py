"""The one BRDF of svcap: diffuse / π + D F G / (4 cos θi cos θo).

D is GGX at α = roughness², G is separable exact Smith masking, and F is Schlick's. Images are (..., C, H, W), and
directions are unit vectors along C that point away from the surface.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

MIN_ROUGHNESS = 0.05  # below this, a point light's highlight is narrower than float32 cosines resolve
GRAZING = 1e-4  # the least cosine in a local frame


class Maps(NamedTuple):
    """A material as tensors."""

    diffuse: Tensor  # (..., 3, H, W) linear albedo
    specular: Tensor  # (..., 3, H, W) linear reflectance at normal incidence
    roughness: Tensor  # (..., 1, H, W) in [0, 1]
    normal: Tensor  # (..., 3, H, W) unit vectors


class Anisotropy(NamedTuple):
    """What makes `Maps` anisotropic. Their roughness is then the one along the tangent."""

    roughness_2: Tensor  # (..., 1, H, W): across the tangent
    tangent: Tensor  # (..., 3, H, W) unit vectors


Local = tuple[Tensor, Tensor, Tensor]  # along the tangent, the bitangent and the normal


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-3, keepdim=True)


def unit(v: Tensor) -> Tensor:
    return v * torch.rsqrt(dot(v, v) + 1e-20)


def slope_to_normal(slope: Tensor) -> Tensor:
    """A slope is (nx / nz, ny / nz): minus the gradient of height."""
    nz = torch.rsqrt(1 + dot(slope, slope))
    return torch.cat([slope * nz, nz], -3)


def roughness_to_alpha2(roughness: Tensor) -> Tensor:
    return roughness.clamp(min=MIN_ROUGHNESS).square().square()


def ggx(cos_h: Tensor, alpha2: Tensor) -> Tensor:
    """D, the density of microfacet normals."""
    cos2 = cos_h.square()
    sin2 = (1 - cos2).clamp(min=0)  # rounding can put a cosine just above 1
    return alpha2 / math.pi / torch.addcmul(sin2, cos2, alpha2).square()


def ggx_log_derivative(cos_h: Tensor, alpha2: Tensor) -> Tensor:
    """d log(D) / d cos θh."""
    cos2 = cos_h.square()
    return 4 * cos_h * (1 - alpha2) / ((1 - cos2).clamp(min=0) + cos2 * alpha2)


def smith(cos: Tensor, alpha2: Tensor) -> Tensor:
    """G₁ / (2 cos θ), which unlike either factor stays finite at the horizon."""
    return (cos + torch.addcmul(alpha2, 1 - alpha2, cos.square()).sqrt()).reciprocal()


def schlick_weight(cos_d: Tensor) -> Tensor:
    """How far F has risen from F0 towards 1."""
    rest = (1 - cos_d).clamp(0, 1)
    return rest.square().square() * rest


def schlick(f0: Tensor, cos_d: Tensor) -> Tensor:
    grazing = schlick_weight(cos_d)
    return f0 * (1 - grazing) + grazing


def specular_lobe(cos_i: Tensor, cos_o: Tensor, cos_h: Tensor, alpha2: Tensor) -> Tensor:
    """D G / (4 cos θi cos θo), without F or the cosine."""
    return ggx(cos_h, alpha2) * smith(cos_i, alpha2) * smith(cos_o, alpha2)


def anisotropic_ggx(half_local: Local, alpha2_x: Tensor, alpha2_y: Tensor) -> Tensor:
    """D. The half vector may have any length."""
    xx, yy, zz = (part * part for part in half_local)
    stretched = torch.addcmul(torch.addcmul(zz, xx, 1 / alpha2_x), yy, 1 / alpha2_y)
    return ((xx + yy + zz) / stretched).square() * (torch.rsqrt(alpha2_x * alpha2_y) / math.pi)


def anisotropic_smith(w_local: Local, alpha2_x: Tensor, alpha2_y: Tensor) -> Tensor:
    """G₁ / (2 cos θ), as `smith`."""
    x, y, z = w_local
    return 1 / (z + torch.addcmul(torch.addcmul(z * z, x * x, alpha2_x), y * y, alpha2_y).sqrt())


def anisotropic_lobe(wi_local: Local, wo_local: Local, alpha2_x: Tensor, alpha2_y: Tensor) -> Tensor:
    """D G / (4 cos θi cos θo), without F or the cosine. `wo_local` must be strictly above the horizon."""
    half = wi_local[0] + wo_local[0], wi_local[1] + wo_local[1], wi_local[2] + wo_local[2]
    masking = anisotropic_smith(wi_local, alpha2_x, alpha2_y) * anisotropic_smith(wo_local, alpha2_x, alpha2_y)
    return anisotropic_ggx(half, alpha2_x, alpha2_y) * masking


def tangent_frame(normal: Tensor, along: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Tangent, bitangent and normal; the tangent is `along`, laid onto the surface."""
    tangent = unit(along - normal * dot(normal, along) + 1e-7)
    (nx, ny, nz), (tx, ty, tz) = normal.unbind(-3), tangent.unbind(-3)  # `linalg.cross` is slow across planes
    return tangent, torch.stack([ny * tz - nz * ty, nz * tx - nx * tz, nx * ty - ny * tx], -3), normal


def to_local(w: Tensor, frame: Local) -> Local:
    """Directions below the horizon are raised just above it."""
    return dot(w, frame[0]), dot(w, frame[1]), dot(w, frame[2]).clamp(min=GRAZING)


def reflect(maps: Maps, wi: Tensor, wo: Tensor, anisotropy: Anisotropy | None = None) -> Tensor:
    """π f cos θi: radiance under a distant light that gives a white matte surface facing it radiance 1."""
    half, alpha2 = unit(wi + wo), roughness_to_alpha2(maps.roughness)
    cos_i, cos_o, cos_h = (dot(maps.normal, w).clamp(min=0) for w in (wi, wo, half))
    if anisotropy is None:
        lobe = specular_lobe(cos_i, cos_o, cos_h, alpha2)
    else:
        frame, across = tangent_frame(maps.normal, anisotropy.tangent), roughness_to_alpha2(anisotropy.roughness_2)
        lobe = anisotropic_lobe(to_local(wi, frame), to_local(wo, frame), alpha2, across)
    return (maps.diffuse + schlick(maps.specular, dot(wo, half)) * (math.pi * lobe)) * cos_i


def retro_lobe(cos: Tensor, alpha2: Tensor) -> Tensor:
    """The specular part of `reflect` for F = 1 and wi = wo, as under a flash. The cosine is included."""
    return math.pi * ggx(cos, alpha2) * smith(cos, alpha2).square() * cos


def retro_lobe_log_derivative(cos: Tensor, alpha2: Tensor) -> Tensor:
    """d log(retro_lobe) / d cos."""
    smooth = 1 - alpha2
    root = torch.sqrt(alpha2 + smooth * cos.square())
    return ggx_log_derivative(cos, alpha2) - 2 * (1 + smooth * cos / root) / (cos + root) + 1 / cos

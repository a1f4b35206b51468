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

VALUES_AT_ONCE = 1 << 16  # few enough to stay in a core's cache
VALUES_ON_A_GPU = 1 << 24


class Points(NamedTuple):
    """Everything about B points of a surface but their albedos, in the rig's frame."""

    position: Tensor  # (B, 3)
    normal: Tensor  # (B, 3)
    tangent: Tensor  # (B, 3), square to the normal
    alpha: Tensor  # (B, 2): GGX's α along the tangent and across it

    def part(self, index: slice | Tensor) -> "Points":
        return Points(*(values[index] for values in self))

    @property
    def frame(self) -> Tensor:
        """(B, 3, 3), whose rows are tangent, bitangent and normal."""
        return torch.stack([self.tangent, torch.linalg.cross(self.normal, self.tangent), self.normal], 1)


class Parts(NamedTuple):
    """Light is linear in the albedos: it is diffuse × matte + F0 × gloss + rim."""

    matte: Tensor
    gloss: Tensor
    rim: Tensor

    def mixed(self, diffuse: Tensor, f0: Tensor) -> Tensor:
        return diffuse * self.matte + f0 * self.gloss + self.rim


def chunks(rows: Tensor, emitters: int) -> Iterator[slice]:
    """As many of the rows at a time as suits their device, if each is worked on at that many emitters."""
    step = max((VALUES_AT_ONCE * torch.get_num_threads() if rows.is_cpu else VALUES_ON_A_GPU) // emitters, 1)
    return (slice(start, start + step) for start in range(0, len(rows), step))


def square_to(normal: Tensor, along: Tensor) -> Tensor:
    """`along`, laid onto the surface and of unit length."""
    return F.normalize(along - normal * (normal * along).sum(-1, keepdim=True), dim=-1)


class Incidence(NamedTuple):
    """How K emitters and the camera lie from B places, whatever the surface there."""

    wi: Tensor  # (B, 3, K)
    wo: Tensor  # (B, 3, 1)
    irradiance: Tensor  # (B, K), of a surface that faces the emitter
    half2: Tensor  # (B, K): the squared length of wi + wo
    grazing: Tensor  # (B, K): Schlick's weight

    def select(self, index: Tensor) -> "Incidence":
        return Incidence(*(values.index_select(0, index) for values in self))


def _falling(rig: Rig, position: Tensor, emitters: Emitters) -> tuple[Tensor, Tensor]:
    """The `wi` and `irradiance` of an `Incidence`."""
    offset = emitters.position - position[..., None]
    (x, y, z), facing = offset.unbind(1), emitters.normal.unbind(-2)
    inverse = (x * x).addcmul_(y, y).addcmul_(z, z).rsqrt_()
    depth = (x * facing[0]).addcmul_(y, facing[1]).addcmul_(z, facing[2]).clamp_(max=0)  # behind the emitter's plane
    return offset.mul_(inverse[:, None]), depth.mul_(inverse.pow(3)).mul_(-(rig.distance**2))


def incidence(rig: Rig, position: Tensor, emitters: Emitters) -> Incidence:
    wi, irradiance = _falling(rig, position, emitters)
    wo = F.normalize(constant(rig.camera.position, position) - position, dim=1)[..., None]
    half2 = (2 * wo.mT @ wi)[:, 0].add_(2).clamp_(min=1e-6)
    return Incidence(wi, wo, irradiance, half2, schlick_weight(half2.sqrt().mul_(0.5)))


def matte_lumitexel(rig: Rig, position: Tensor, normal: Tensor, emitters: Emitters) -> Tensor:
    """The first of `lumitexel`'s parts alone."""
    wi, irradiance = _falling(rig, position, emitters)
    return (normal[:, None] @ wi)[:, 0].clamp_(min=0).mul_(irradiance)


def lumitexel(rig: Rig, points: Points, emitters: Emitters | None = None) -> Parts:
    """Each part is (B, N), or (B, K) for chosen emitters. By default the emitters are the rig's, on the host."""
    falling, frame = incidence(rig, points.position, emitters or rig.emitters), points.frame
    (x, y, z), (ox, oy, oz) = (frame @ falling.wi).unbind(1), (frame @ falling.wo).unbind(1)
    wi_local, wo_local = (x, y, z.clamp(min=0)), (ox, oy, oz.clamp(min=1e-3))  # a bump may face away from the camera
    matte = wi_local[2] * falling.irradiance
    alpha2_x, alpha2_y = (points.alpha.square() + rig.blur).split(1, 1)
    lobe = anisotropic_lobe(wi_local, wo_local, alpha2_x, alpha2_y) * matte * math.pi
    rim = lobe * falling.grazing
    return Parts(matte, lobe - rim, rim)


def under_patterns(rig: Rig, points: Points, patterns: Tensor) -> Parts:
    """Radiance under `patterns`, (P, N); each part is (B, P)."""
    weighted = (patterns * rig.weights.to(patterns)).T.contiguous()
    sums = weighted.new_empty(3, len(points.position), len(patterns))
    for chunk in chunks(points.position, len(weighted)):
        sums[:, chunk] = torch.stack(lumitexel(rig, points.part(chunk))) @ weighted
    return Parts(*sums)


def choose_emitters(specular: Tensor, count: int, offset: Tensor | float = 0.5) -> tuple[Tensor, Tensor]:
    """`count` emitters that stand for a specular lumitexel, (B, N), and how many each stands for; both (B, count).

    They crowd in and around the highlight, and a fifth are spread over all the rest. `offset` in [0, 1) shifts them.
    """
    if specular.shape[1] <= count:  # each stands for itself
        return torch.arange(specular.shape[1], device=specular.device).expand_as(specular), torch.ones_like(specular)
    interest = specular.sqrt()
    cumulative = (interest + (interest.mean(1, keepdim=True) / 4 + 1e-6)).cumsum(1)
    spacing = cumulative[:, -1:] / count
    marks = (torch.arange(count, device=specular.device) + offset) * spacing
    indices = torch.searchsorted(cumulative, marks).clamp(max=specular.shape[1] - 1)
    before = cumulative.gather(1, (indices - 1).clamp(min=0)) * (indices > 0)
    return indices, spacing / (cumulative.gather(1, indices) - before).clamp(min=1e-7)

"""Random surface points to learn from and to score on, and what a camera does to their light."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.multiplex.lumitexel import Points, square_to
from svcap.multiplex.rig import Rig

NOISE = 0.01  # multiplicative, on each photo
LAMP_SPREAD = 0.15  # in the log of what a dome's lamps give a point: they differ in power, aim and distance
FULL_WELL, READ_NOISE = 20_000, 5  # electrons
SCREEN_EXPOSURES = (1.0, 8.0)  # the screen's white over the level at which the sensor clips
ROOM_LIGHT = 0.1  # at most, of that level


class Albedos(NamedTuple):
    """Grey, each (B, 1)."""

    diffuse: Tensor
    f0: Tensor
    scale: Tensor  # on the whole specular term; 1 in svcap's BRDF


def _log_uniform(like: Tensor, low: float, high: float) -> Tensor:
    return (torch.rand_like(like) * math.log(high / low)).exp() * low


def random_points(rig: Rig, count: int, paper_ranges: bool, device: torch.device) -> Points:
    """Uniform in the rig's volume and over the normals that it allows, with each α log-uniform."""
    position = (torch.rand(count, 3, device=device) * 2 - 1) * torch.tensor(rig.volume, device=device)
    axis, lowest = F.normalize(position.new_tensor(rig.camera.position) - position, dim=1), 0.0
    if rig.max_tilt_degrees:
        axis, lowest = position.new_tensor([[0, 0, 1]]), math.cos(math.radians(rig.max_tilt_degrees))
    cos = lowest + (1 - lowest) * torch.rand_like(position[:, :1])
    normal = axis * cos + square_to(axis, torch.randn_like(position)) * (1 - cos.square()).sqrt()
    alpha = _log_uniform(position[:, :2], 0.006, 0.5 if paper_ranges else 0.8)
    if not paper_ranges:  # most real surfaces are isotropic
        alpha = torch.where(torch.rand_like(cos) < 0.3, alpha[:, :1], alpha)
    return Points(position, normal, square_to(normal, torch.randn_like(position)), alpha)


def random_albedos(count: int, paper_ranges: bool, device: torch.device) -> Albedos:
    """Half are dielectrics, a quarter metals, and a quarter anything between."""
    kind, diffuse = torch.rand(2, count, 1, device=device)
    if paper_ranges:
        return Albedos(diffuse, torch.full_like(kind, 0.04), kind * 10)
    f0 = torch.where(kind < 0.5, _log_uniform(kind, 0.02, 0.08), _log_uniform(kind, 0.04, 1))
    f0 = torch.where(kind > 0.75, 0.15 + 0.85 * torch.rand_like(kind), f0)
    return Albedos(diffuse**1.5 * (1 - f0) * torch.where(kind > 0.75, 0.03, 1), f0, torch.ones_like(kind))


def as_lit(rig: Rig, lumitexels: Tensor) -> Tensor:
    """The lumitexels, (B, parts, N), as real emitters would give them."""
    return lumitexels * (LAMP_SPREAD * torch.randn_like(lumitexels[:, :1])).exp() if rig.is_dome else lumitexels


def sensed(rig: Rig, radiance: Tensor, exposure: Tensor | float) -> Tensor:
    """Photos' pixels, in [0, 1]. LEDs are bright enough that shot noise is within the multiplicative noise."""
    light = radiance * exposure * (1 + NOISE * torch.randn_like(radiance))
    if rig.screen:
        light = light + torch.randn_like(light) * (light.detach().abs() * FULL_WELL + READ_NOISE**2).sqrt() / FULL_WELL
    return light.clamp(0, 1)


def photograph(rig: Rig, radiance: Tensor) -> Tensor:
    """Noisy radiance, (B, photos), from the true one: for a screen, each at its own exposure and room light."""
    if not rig.screen:
        return radiance * (1 + NOISE * torch.randn_like(radiance))
    exposure = _log_uniform(radiance[:, :1], *SCREEN_EXPOSURES)
    room = torch.rand_like(exposure).square() * ROOM_LIGHT / exposure
    return sensed(rig, radiance + room, exposure) / exposure

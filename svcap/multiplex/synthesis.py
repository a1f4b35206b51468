"""Random surface points for training and evaluation, and the noise models of lamps and camera."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.multiplex.lumitexel import Points, project_to_tangent
from svcap.multiplex.rig import Rig

NOISE_SIGMA = 0.01  # of each photo's multiplicative noise
LAMP_POWER_SIGMA = 0.15  # of the log irradiance from a dome's lamps, which differ in power, aim and distance
FULL_WELL, READ_NOISE = 20_000, 5  # electrons
SCREEN_EXPOSURES = (1.0, 8.0)  # the range of the screen's white, relative to the level at which the sensor clips
ROOM_LIGHT = 0.1  # the most ambient light, relative to the level at which the sensor clips


class Albedos(NamedTuple):
    """Grey reflectances of B points, each (B, 1)."""

    diffuse: Tensor
    f0: Tensor
    scale: Tensor  # multiplies the whole specular term, as in the paper; 1 in svcap's BRDF


def _log_uniform(like: Tensor, low: float, high: float) -> Tensor:
    return (torch.rand_like(like) * math.log(high / low)).exp() * low


def random_points(rig: Rig, count: int, paper_ranges: bool, device: torch.device) -> Points:
    """Random points, uniform in the rig's volume and over the normals that it allows, with each α log-uniform."""
    position = (torch.rand(count, 3, device=device) * 2 - 1) * torch.tensor(rig.volume, device=device)
    axis, lowest = F.normalize(position.new_tensor(rig.camera.position) - position, dim=1), 0.0
    if rig.max_tilt_degrees:
        axis, lowest = position.new_tensor([[0, 0, 1]]), math.cos(math.radians(rig.max_tilt_degrees))
    cos = lowest + (1 - lowest) * torch.rand_like(position[:, :1])
    normal = axis * cos + project_to_tangent(axis, torch.randn_like(position)) * (1 - cos.square()).sqrt()
    alpha = _log_uniform(position[:, :2], 0.006, 0.5 if paper_ranges else 0.8)
    if not paper_ranges:  # most real surfaces are isotropic
        alpha = torch.where(torch.rand_like(cos) < 0.3, alpha[:, :1], alpha)
    return Points(position, normal, project_to_tangent(normal, torch.randn_like(position)), alpha)


def random_albedos(count: int, paper_ranges: bool, device: torch.device) -> Albedos:
    """Random albedos: half are dielectrics, a quarter metals, and a quarter anything between."""
    kind, diffuse = torch.rand(2, count, 1, device=device)
    if paper_ranges:
        return Albedos(diffuse, torch.full_like(kind, 0.04), kind * 10)
    f0 = torch.where(kind < 0.5, _log_uniform(kind, 0.02, 0.08), _log_uniform(kind, 0.04, 1))
    f0 = torch.where(kind > 0.75, 0.15 + 0.85 * torch.rand_like(kind), f0)
    return Albedos(diffuse**1.5 * (1 - f0) * torch.where(kind > 0.75, 0.03, 1), f0, torch.ones_like(kind))


def vary_lamp_power(rig: Rig, lumitexels: Tensor) -> Tensor:
    """Scale lumitexels, (B, terms, N), by a random power for each lamp if the rig is a dome."""
    return lumitexels * (LAMP_POWER_SIGMA * torch.randn_like(lumitexels[:, :1])).exp() if rig.is_dome else lumitexels


def sensor_response(rig: Rig, radiance: Tensor, exposure: Tensor | float) -> Tensor:
    """Noisy pixel values, in [0, 1], of `radiance`. LEDs are bright enough that only screens need shot noise."""
    light = radiance * exposure * (1 + NOISE_SIGMA * torch.randn_like(radiance))
    if rig.screen:
        light = light + torch.randn_like(light) * (light.detach().abs() * FULL_WELL + READ_NOISE**2).sqrt() / FULL_WELL
    return light.clamp(0, 1)


def add_capture_noise(rig: Rig, radiance: Tensor) -> Tensor:
    """Add noise to radiance, (B, photos). Under a screen, each point also gets a random exposure and room light."""
    if not rig.screen:
        return radiance * (1 + NOISE_SIGMA * torch.randn_like(radiance))
    exposure = _log_uniform(radiance[:, :1], *SCREEN_EXPOSURES)
    room = torch.rand_like(exposure).square() * ROOM_LIGHT / exposure
    return sensor_response(rig, radiance + room, exposure) / exposure

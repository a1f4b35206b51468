"""A flat sample under a point light."""

import torch
from torch import Tensor

from svcap.rendering.brdf import Anisotropy, Maps, dot, reflect, unit


def towards(position: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Directions from `points` (..., 3, H, W) to `position` (..., 3), and the inverse-square falloff.

    The falloff is 1 straight below `position`.
    """
    position = position[..., None, None]
    offset = position - points
    inverse = torch.rsqrt(dot(offset, offset))
    return offset * inverse, (position[..., 2:, :, :] * inverse).square()


def render_point(
    maps: Maps, points: Tensor, light: Tensor, camera: Tensor, anisotropy: Anisotropy | None = None
) -> Tensor:
    """Renders maps at `points` under a point light, as linear radiance, (..., 3, H, W).

    A white Lambertian surface straight below the light has radiance 1.
    """
    wi, falloff = towards(light, points)
    return reflect(maps, wi, unit(camera[..., None, None] - points), anisotropy) * falloff

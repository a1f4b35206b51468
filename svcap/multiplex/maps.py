"""Conversion between a `Material`'s maps and surface points.

A `frame`, (3, 3) or (B, 3, 3), has as its rows the maps' x, y and z axes in the rig's frame.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.material.encodings import ANISOTROPIC
from svcap.material.material import Material
from svcap.multiplex.lumitexel import Points, project_to_tangent
from svcap.multiplex.reflectance import Reflectance
from svcap.rendering.brdf import MIN_ROUGHNESS
from svcap.rendering.tensors import material_to_anisotropy, material_to_maps

CHANNELS = (3, 3, 1, 3, 1, 3, 1)  # of diffuse, specular, roughness, normal, roughness_2, tangent and validity
BLANK_TEXEL = (0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 1, 1, 0, 0, 0)  # black, rough, flat and invalid


class SurfaceSamples(NamedTuple):
    """Surface points with their RGB albedos."""

    points: Points
    diffuse: Tensor  # (B, 3)
    specular: Tensor  # (B, 3): F0


def sample_image(image: Tensor, uv: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample an image, (C, H, W), at `uv`, (..., 2) in [0, 1] from the top left, giving (..., C)."""
    values = F.grid_sample(image[None], uv.reshape(1, 1, -1, 2) * 2 - 1, mode, "border", align_corners=False)
    return values[0, :, 0].T.reshape(*uv.shape[:-1], -1)


def sample_material(material: Material, uv: Tensor, position: Tensor, frame: Tensor) -> SurfaceSamples:
    """Sample a material's maps at `uv`, (B, 2), for points that lie at `position`, (B, 3)."""
    diffuse, specular, along, normal = (sample_image(image, uv) for image in material_to_maps(material))
    across, tangent = along, normal.new_tensor([1, 0, 0]).expand_as(normal)
    if anisotropy := material_to_anisotropy(material):
        across, tangent = sample_image(anisotropy.roughness_2, uv), sample_image(anisotropy.tangent, uv, "nearest")
    normal, tangent = (F.normalize((vector[:, None] @ frame)[:, 0], dim=1) for vector in (normal, tangent))
    alpha = torch.cat([along, across], 1).clamp(min=MIN_ROUGHNESS).square()
    return SurfaceSamples(Points(position, normal, project_to_tangent(normal, tangent), alpha), diffuse, specular)


def to_texels(reflectance: Reflectance, frame: Tensor) -> Tensor:
    """The linear values of every map, (B, 15), in the order of `CHANNELS`."""
    points = reflectance.points
    normal, tangent = ((frame @ vector[..., None])[..., 0] for vector in (points.normal, points.tangent))
    normal = F.normalize(torch.cat([normal[:, :2], normal[:, 2:].clamp(min=0.05)], 1), dim=1)
    # The map stores a direction in the xy plane whose projection onto the surface is the tangent.
    tangent_xy = F.normalize(tangent - normal * tangent[:, 2:] / normal[:, 2:], dim=1)
    along, across = points.alpha.sqrt().split(1, 1)
    channels = reflectance.diffuse, reflectance.specular, along, normal, across, tangent_xy, reflectance.valid
    return torch.cat(channels, 1)


def to_material(texels: np.ndarray) -> Material:
    """The material whose maps are `texels`, (H, W, 15), in the order of `CHANNELS`."""
    *four, across, tangent, validity = np.split(texels, np.cumsum(CHANNELS)[:-1], 2)
    kinds = ANISOTROPIC | {"validity": "linear"}
    return Material.from_maps(*four).with_maps(kinds, roughness_2=across, tangent=tangent, validity=validity)

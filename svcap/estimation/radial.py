"""The part of an image that depends only on the distance, in the plane, from the point under the flash."""

import torch
from torch import Tensor

from svcap.estimation.flash import Flash
from svcap.rendering.brdf import dot


def radial_trend(
    image: Tensor, weight: Tensor, flash: Flash, points: Tensor, rings: int = 7, rounds: int = 3
) -> Tensor:
    """A robust fit to `image`, (B, C, H, W), of `rings` radial basis functions of the distance from the flash.

    A real material is not correlated with the flash's position, so such a trend is light that the model missed: a
    second lobe, a tone curve, the edge of the flash's cone. `weight` is (B, 1, H, W), `points` are the pixels'
    positions, and `rounds` counts the reweightings.
    """
    offset = points[:2] - flash.position[:, :2, None, None]
    sqrt_radius = (dot(offset, offset).flatten(2) + 1e-3) ** 0.25  # rings are closer near the highlight
    nearest, farthest = sqrt_radius.aminmax(dim=2, keepdim=True)
    ring = (sqrt_radius - nearest) / (farthest - nearest + 1e-6) * (rings - 1)
    basis = torch.softmax(-(ring - torch.arange(rings, device=image.device)[:, None]).square(), 1)
    values, weight = image.flatten(2), weight.flatten(2)
    steps = torch.eye(rings, device=image.device).diff(dim=0)
    stiffness = (steps.T @ steps * 2e-4 + torch.eye(rings, device=image.device) * 1e-6) * values.shape[2]
    robust = weight
    for _ in range(rounds):
        weighted = basis * robust
        trend = torch.linalg.solve_ex(weighted @ basis.mT + stiffness, weighted @ values.mT).result.mT @ basis
        robust = weight * torch.rsqrt(1 + (values - trend).square().mean(1, keepdim=True) / 0.1**2)
    return trend.view_as(image)

"""Depth for each view, by matching what does not change with the view: diffuse albedo and the normal."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.multiplex.calibration import lit_pixels
from svcap.multiplex.capture import View
from svcap.multiplex.decoders import Network
from svcap.multiplex.maps import sample_image
from svcap.multiplex.reflectance import Solver, diffuse_albedo
from svcap.multiplex.rig import Camera, Rig
from svcap.multiplex.shape.pose import Pose
from svcap.rendering.filters import blur

NEIGHBOURS, SILHOUETTES = 4, 8
DEPTH_STEP = 2.0  # pixels' widths
ALBEDO_DOUBT, NORMAL_DOUBT = 0.05, 0.14  # in the root of albedo, and in radians
WINDOW = 1.6  # pixels
AGREEMENT = 2.5  # pixels' widths, between two views' depths


class Features(NamedTuple):
    """One view, decoded. Images are (H, W, C), and vectors are in the object's frame."""

    albedo: Tensor
    normal: Tensor
    position: Tensor  # too rough for geometry
    mask: Tensor  # (H, W)


@torch.no_grad()
def decode_points(network: Network, photos: Tensor) -> Tensor:
    """(B, 3, photos) to (B, 9): albedo, and normal and position in the rig's frame."""
    grey, colours = network(photos.mean(1)), network(photos.flatten(0, 1)).diffuse.unflatten(0, (-1, 3))
    return torch.cat([diffuse_albedo(network, colours, grey.position, grey.normal), grey.normal, grey.position], 1)


def decode_features(solver: Solver, view: View, gain: Tensor, pose: Pose) -> Features:
    mask, rows = lit_pixels(view), []
    for photos in (view.photos[mask] / gain).split(solver.points_at_once):
        albedo, normal, position = decode_points(solver.network, photos.to(solver.device)).cpu().split(3, 1)
        rows.append(torch.cat([albedo, normal @ pose.rotation, pose.to_object(position)], 1))
    images = torch.zeros(*mask.shape, 9)
    images[mask] = torch.cat(rows)
    albedo, normal, position = images.split(3, 2)
    return Features(albedo, normal, position, mask)


class Sight(NamedTuple):
    """A view of the object."""

    camera: Camera
    pose: Pose
    features: Features

    @property
    def eye(self) -> Tensor:
        return self.pose.to_object(torch.tensor(self.camera.position).float())

    @property
    def pixel(self) -> float:
        """A pixel's width at the object."""
        return float(self.eye.norm()) / self.camera.focal(self.features.mask.shape)

    def locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Where points of the object fall, in [0, 1]², and their depths."""
        shape = self.features.mask.shape
        pixels, depth = self.camera.project(self.pose.to_rig(points), shape)
        return pixels / torch.tensor(shape[::-1]), depth

    def points(self, depth: Tensor) -> Tensor:
        """The masked pixels at depths (B, ...), as (B, ..., 3)."""
        rays = self.camera.rays(self.features.mask.shape)[self.features.mask] @ self.pose.rotation
        return self.eye + rays.view(len(rays), *[1] * (depth.ndim - 1), 3) * depth[..., None]

    def descriptors(self) -> Tensor:
        """(6, H, W), in units of their doubt."""
        parts = (self.features.albedo + 0.01).sqrt() / ALBEDO_DOUBT, self.features.normal / NORMAL_DOUBT
        return torch.cat(parts, 2).permute(2, 0, 1).contiguous()

    def neighbours(self, sights: list["Sight"]) -> list[int]:
        apart = torch.stack([(other.eye - self.eye).norm() / self.eye.norm() for other in sights])
        return torch.where(apart > 0.05, apart, torch.inf).argsort()[: min(NEIGHBOURS, len(sights) - 1)].tolist()


def sweep(own: Sight, sights: list[Sight], rig: Rig) -> Tensor:
    """The depth of each pixel, (H, W); 0 outside the mask."""
    mask, reach, step = own.features.mask, float(torch.tensor(rig.volume).norm()), DEPTH_STEP * own.pixel
    middle = float(torch.tensor(rig.camera.position).float().norm())
    depths = torch.arange(middle - reach, middle + reach, step)
    points, mine = own.points(depths.expand(int(mask.sum()), -1)), own.descriptors()[:, mask].T

    # Only what lies within every silhouette is worth matching.
    pixel, level = torch.ones(points.shape[:2], dtype=torch.bool).nonzero().T
    points = points.flatten(0, 1)
    for other in sights[:: max(len(sights) // SILHOUETTES, 1)]:
        outline = F.max_pool2d(other.features.mask[None].float(), 5, 1, 2)
        inside = sample_image(outline, other.locate(points)[0], "nearest")[:, 0] > 0
        pixel, level, points = pixel[inside], level[inside], points[inside]
    costs = []
    for other in (sights[index] for index in own.neighbours(sights)):
        distance2 = (sample_image(other.descriptors(), other.locate(points)[0]) - mine[pixel]).square().sum(1)
        costs.append(distance2 / (distance2 + 6))
    # A point may be hidden from the views on one side, so the better half count most.
    ranked = torch.stack(costs).sort(0).values
    cost = torch.ones(len(depths), *mask.shape)
    row, column = mask.nonzero()[pixel].T
    cost[level, row, column] = 0.5 * ranked[: (len(costs) + 1) // 2].mean(0) + 0.5 * ranked.mean(0)
    cost = blur(cost * mask, WINDOW)

    best = cost[1:-1].argmin(0, keepdim=True) + 1
    before, least, after = (cost.gather(0, best + offset)[0] for offset in (-1, 0, 1))
    between = ((before - after) / (2 * (before + after - 2 * least) + 1e-9)).clamp(-0.5, 0.5)
    return (depths[best[0]] + between * step) * mask


def agreed_points(sights: list[Sight], depths: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The points, and their normals, whose depth two other views confirm."""
    kept = []
    for own, depth in zip(sights, depths, strict=True):
        points, normals = own.points(depth[own.features.mask]), own.features.normal[own.features.mask]
        votes = torch.zeros(len(points))
        for index in own.neighbours(sights):
            where, expected = sights[index].locate(points)
            votes += (sample_image(depths[index][None], where)[:, 0] - expected).abs() < AGREEMENT * own.pixel
        facing = (F.normalize(own.eye - points) * normals).sum(1) > 0.25
        kept.append(torch.cat([points, normals], 1)[(votes >= 2) & facing])
    points, normals = torch.cat(kept).split(3, 1)
    return points, normals

"""Multi-view stereo on features that do not change with the view: diffuse albedo and the normal."""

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

NEIGHBOURS, SILHOUETTES = 4, 8  # about how many views a depth is matched against, and culled by
DEPTH_STEP = 2.0  # between the sweep's planes, in pixel footprints
ALBEDO_SIGMA, NORMAL_SIGMA = 0.05, 0.14  # matching noise: in the square root of albedo, and in radians
AGGREGATION_SIGMA = 1.6  # of the blur over the matching costs, in pixels
MAX_DEPTH_DIFFERENCE = 2.5  # for two views' depths to agree, in pixel footprints


class Features(NamedTuple):
    """One view's decoded images, each (H, W, 3), and its silhouette. Vectors are in the object's frame."""

    albedo: Tensor
    normal: Tensor
    position: Tensor  # as decoded, which is too inaccurate for meshing
    mask: Tensor  # (H, W)


@torch.no_grad()
def decode_points(network: Network, photos: Tensor) -> Tensor:
    """Decode photos, (B, 3, photos), to (B, 9): RGB diffuse albedo, and normal and position in the rig's frame."""
    grey, colours = network(photos.mean(1)), network(photos.flatten(0, 1)).diffuse.unflatten(0, (-1, 3))
    return torch.cat([diffuse_albedo(network, colours, grey.position, grey.normal), grey.normal, grey.position], 1)


def decode_features(solver: Solver, view: View, gain: Tensor, pose: Pose) -> Features:
    mask, rows = lit_pixels(view), []
    for photos in (view.photos[mask] / gain).split(solver.batch_size):
        albedo, normal, position = decode_points(solver.network, photos.to(solver.device)).cpu().split(3, 1)
        rows.append(torch.cat([albedo, normal @ pose.rotation, pose.to_object(position)], 1))
    images = torch.zeros(*mask.shape, 9)
    images[mask] = torch.cat(rows)
    albedo, normal, position = images.split(3, 2)
    return Features(albedo, normal, position, mask)


class PosedView(NamedTuple):
    """One view's decoded features, with the camera and the object's pose."""

    camera: Camera
    pose: Pose
    features: Features

    @property
    def eye(self) -> Tensor:
        """The camera's position in the object's frame."""
        return self.pose.to_object(torch.tensor(self.camera.position).float())

    @property
    def pixel(self) -> float:
        """A pixel's footprint: its width in millimetres at the object."""
        return float(self.eye.norm()) / self.camera.focal(self.features.mask.shape)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The image coordinates, in [0, 1]², and the depths of points in the object's frame."""
        shape = self.features.mask.shape
        pixels, depth = self.camera.project(self.pose.to_rig(points), shape)
        return pixels / torch.tensor(shape[::-1]), depth

    def points(self, depth: Tensor) -> Tensor:
        """Back-project the B pixels of the silhouette to `depth`, (B, ...), as (B, ..., 3) in the object's frame."""
        rays = self.camera.rays(self.features.mask.shape)[self.features.mask] @ self.pose.rotation
        return self.eye + rays.view(len(rays), *[1] * (depth.ndim - 1), 3) * depth[..., None]

    def descriptors(self) -> Tensor:
        """The features to match, (6, H, W), each divided by its standard deviation."""
        parts = (self.features.albedo + 0.01).sqrt() / ALBEDO_SIGMA, self.features.normal / NORMAL_SIGMA
        return torch.cat(parts, 2).permute(2, 0, 1).contiguous()

    def neighbours(self, views: list["PosedView"]) -> list[int]:
        """The indices of the nearest views that have a usable baseline to this one."""
        baselines = torch.stack([(other.eye - self.eye).norm() / self.eye.norm() for other in views])
        return torch.where(baselines > 0.05, baselines, torch.inf).argsort()[: min(NEIGHBOURS, len(views) - 1)].tolist()


def plane_sweep(reference: PosedView, views: list[PosedView], rig: Rig) -> Tensor:
    """The depth of each of the reference view's pixels, (H, W), by a plane sweep; 0 outside its silhouette."""
    mask, radius, step = reference.features.mask, float(torch.tensor(rig.volume).norm()), DEPTH_STEP * reference.pixel
    middle = float(torch.tensor(rig.camera.position).float().norm())
    depths = torch.arange(middle - radius, middle + radius, step)
    points, descriptors = (reference.points(depths.expand(int(mask.sum()), -1)), reference.descriptors()[:, mask].T)

    # Only points inside the visual hull are matched.
    pixel, plane = torch.ones(points.shape[:2], dtype=torch.bool).nonzero().T
    points = points.flatten(0, 1)
    for other in views[:: max(len(views) // SILHOUETTES, 1)]:
        silhouette = F.max_pool2d(other.features.mask[None].float(), 5, 1, 2)
        inside = sample_image(silhouette, other.project(points)[0], "nearest")[:, 0] > 0
        pixel, plane, points = pixel[inside], plane[inside], points[inside]
    costs = []
    for other in (views[index] for index in reference.neighbours(views)):
        distance2 = (sample_image(other.descriptors(), other.project(points)[0]) - descriptors[pixel]).square().sum(1)
        costs.append(distance2 / (distance2 + 6))
    # A point may be occluded in the views on one side, so the lower half of the costs get more weight.
    ranked = torch.stack(costs).sort(0).values
    cost = torch.ones(len(depths), *mask.shape)
    row, column = mask.nonzero()[pixel].T
    cost[plane, row, column] = 0.5 * ranked[: (len(costs) + 1) // 2].mean(0) + 0.5 * ranked.mean(0)
    cost = blur(cost * mask, AGGREGATION_SIGMA)

    best = cost[1:-1].argmin(0, keepdim=True) + 1
    before, least, after = (cost.gather(0, best + offset)[0] for offset in (-1, 0, 1))
    subpixel = ((before - after) / (2 * (before + after - 2 * least) + 1e-9)).clamp(-0.5, 0.5)
    return (depths[best[0]] + subpixel * step) * mask


def consistent_points(views: list[PosedView], depths: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The positions and normals of the pixels whose depth agrees with those of two neighbouring views."""
    kept = []
    for reference, depth in zip(views, depths, strict=True):
        points = reference.points(depth[reference.features.mask])
        normals = reference.features.normal[reference.features.mask]
        votes = torch.zeros(len(points))
        for index in reference.neighbours(views):
            uv, expected = views[index].project(points)
            difference = sample_image(depths[index][None], uv)[:, 0] - expected
            votes += difference.abs() < MAX_DEPTH_DIFFERENCE * reference.pixel
        facing = (F.normalize(reference.eye - points) * normals).sum(1) > 0.25
        kept.append(torch.cat([points, normals], 1)[(votes >= 2) & facing])
    points, normals = torch.cat(kept).split(3, 1)
    return points, normals

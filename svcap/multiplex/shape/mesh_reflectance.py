"""Fitting reflectance at points on a mesh, each at its known position, from its best view and with self-shadowing."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.multiplex.capture import View
from svcap.multiplex.maps import sample_image
from svcap.multiplex.reflectance import Reflectance, Solver
from svcap.multiplex.shape.mesh import Mesh
from svcap.multiplex.shape.stereo import PosedView


def best_views(mesh: Mesh, points: Tensor, normals: Tensor, posed_views: list[PosedView]) -> Tensor:
    """The index of the view that sees each point most frontally and away from the silhouette; −1 if none does."""
    cosines = []
    for posed in posed_views:
        eroded_mask = -F.max_pool2d(-posed.features.mask[None].float(), 3, 1, 1)
        clear = mesh.unoccluded(points, normals, posed.eye) * sample_image(eroded_mask, posed.project(points)[0])[:, 0]
        cosines.append((F.normalize(posed.eye - points) * normals).sum(1) * clear)
    quality, best = torch.stack(cosines).max(0)
    return torch.where(quality > 0.05, best, -1)


def fit_on_mesh(
    solver: Solver, mesh: Mesh, corners: Tensor, weights: Tensor, posed: PosedView, view: View
) -> Iterator[Reflectance]:
    """Yield the reflectance of points on the mesh, a batch at a time and in the rig's frame.

    Each point is a sum of the vertices `corners` with `weights`, both (B, n). `view` holds radiance.
    """
    image, emitters = view.photos.flatten(2).permute(2, 0, 1).contiguous(), posed.pose.to_object(solver.tree.roots)
    step = solver.batch_size
    for chunk in (slice(start, start + step) for start in range(0, len(corners), step)):
        points = F.embedding_bag(corners[chunk], mesh.vertices, mode="sum", per_sample_weights=weights[chunk])
        vertices, corner_indices = corners[chunk].unique(return_inverse=True)
        normals, uv = mesh.normals[vertices, None], posed.project(points)[0]
        # Shading already culls emitters below the fitted normal's horizon, so the mesh's horizon is not a shadow.
        below_horizon = (F.normalize(emitters - mesh.vertices[vertices, None], dim=2) * normals).sum(2) < 0
        clear = mesh.unoccluded(mesh.vertices[vertices, None], normals, emitters) | below_horizon
        visible = F.embedding_bag(corner_indices, clear.float(), mode="sum", per_sample_weights=weights[chunk])
        reflectance = solver(sample_image(image, uv).unflatten(1, (3, -1)), posed.pose.to_rig(points), visible)
        yield reflectance._replace(valid=reflectance.valid & (sample_image(view.clipped[None].float(), uv) < 0.25))


def vertex_normals(solver: Solver, mesh: Mesh, vertices: Tensor, posed: PosedView, view: View) -> Tensor:
    """The fitted normals, (V, 3), at the vertices with those indices, in the object's frame."""
    fits = fit_on_mesh(solver, mesh, vertices[:, None], torch.ones(len(vertices), 1), posed, view)
    return torch.cat([torch.zeros(0, 3), *(reflectance.points.normal for reflectance in fits)]) @ posed.pose.rotation

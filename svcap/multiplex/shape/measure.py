"""Reflectance at places on a mesh: each at its true position, from its best view, in the mesh's own shadow."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.multiplex.capture import View
from svcap.multiplex.maps import sample_image
from svcap.multiplex.reflectance import Reflectance, Solver
from svcap.multiplex.shape.mesh import Mesh
from svcap.multiplex.shape.stereo import Sight


def best_views(mesh: Mesh, points: Tensor, normals: Tensor, sights: list[Sight]) -> Tensor:
    """For each point, the view that faces it most squarely, away from the silhouette; −1 if none sees it."""
    cosines = []
    for sight in sights:
        inner = -F.max_pool2d(-sight.features.mask[None].float(), 3, 1, 1)
        clear = mesh.sees(points, normals, sight.eye) * sample_image(inner, sight.locate(points)[0])[:, 0]
        cosines.append((F.normalize(sight.eye - points) * normals).sum(1) * clear)
    quality, best = torch.stack(cosines).max(0)
    return torch.where(quality > 0.05, best, -1)


def fit_on_mesh(
    solver: Solver, mesh: Mesh, corners: Tensor, weights: Tensor, sight: Sight, view: View
) -> Iterator[Reflectance]:
    """A batch at a time, in the rig's frame. Places are vertices with weights, and `view` holds radiance."""
    image, emitters = view.photos.flatten(2).permute(2, 0, 1).contiguous(), sight.pose.to_object(solver.tree.roots)
    step = solver.points_at_once
    for chunk in (slice(start, start + step) for start in range(0, len(corners), step)):
        points = F.embedding_bag(corners[chunk], mesh.vertices, mode="sum", per_sample_weights=weights[chunk])
        vertices, back = corners[chunk].unique(return_inverse=True)
        normals, where = mesh.normals[vertices, None], sight.locate(points)[0]
        # The lumitexel has its own horizon, at the fitted normal, so the mesh's is not counted as shadow.
        level = (F.normalize(emitters - mesh.vertices[vertices, None], dim=2) * normals).sum(2) < 0
        clear = mesh.sees(mesh.vertices[vertices, None], normals, emitters) | level
        visible = F.embedding_bag(back, clear.float(), mode="sum", per_sample_weights=weights[chunk])
        found = solver(sample_image(image, where).unflatten(1, (3, -1)), sight.pose.to_rig(points), visible)
        yield found._replace(valid=found.valid & (sample_image(view.clipped[None].float(), where) < 0.25))


def vertex_normals(solver: Solver, mesh: Mesh, vertices: Tensor, sight: Sight, view: View) -> Tensor:
    """In the object's frame."""
    fits = fit_on_mesh(solver, mesh, vertices[:, None], torch.ones(len(vertices), 1), sight, view)
    return torch.cat([torch.zeros(0, 3), *(found.points.normal for found in fits)]) @ sight.pose.rotation

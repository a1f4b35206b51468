"""Triangle meshes, with and without texture coordinates. z is up."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import open3d as o3d
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.material.material import Material
from svcap.multiplex.lumitexel import project_to_tangent


class Hits(NamedTuple):
    """Points on a mesh, in barycentric coordinates."""

    face: Tensor  # (B,)
    weights: Tensor  # (B, 3): of the face's corners


class Mesh:
    """An indexed triangle mesh with a normal and texture coordinates at each vertex, and ray queries."""

    def __init__(
        self, vertices: Tensor, faces: Tensor, normals: Tensor | None = None, uv: Tensor | None = None
    ) -> None:
        """`uv` has its origin at the texture's top left. `normals` default to the faces' area-weighted means."""
        self.vertices, self.faces = vertices.float(), faces.long()
        a, b, c = self.vertices[self.faces].unbind(1)
        normals = self.sum_at_vertices(torch.linalg.cross(b - a, c - a)) if normals is None else normals
        self.normals = F.normalize(normals)
        self.uv = torch.zeros(len(vertices), 2) if uv is None else uv.float()

    @classmethod
    def from_open3d(cls, mesh: o3d.geometry.TriangleMesh) -> "Mesh":
        return cls(torch.tensor(np.asarray(mesh.vertices)), torch.tensor(np.asarray(mesh.triangles)))

    def arrays(self) -> dict[str, Tensor]:
        return {"vertices": self.vertices, "faces": self.faces, "normals": self.normals, "uv": self.uv}

    @property
    def diagonal(self) -> float:
        return float((self.vertices.amax(0) - self.vertices.amin(0)).norm())

    def sum_at_vertices(self, per_face: Tensor) -> Tensor:
        """Sum values, (faces, C), over the faces around each vertex, giving (V, C)."""
        total = per_face.new_zeros(len(self.vertices), per_face.shape[1])
        return total.index_add_(0, self.faces.flatten(), per_face.repeat_interleave(3, 0))

    def interpolate(self, hits: Hits, per_vertex: Tensor) -> Tensor:
        return (per_vertex[self.faces[hits.face]] * hits.weights[..., None]).sum(1)

    @cached_property
    def tangents(self) -> Tensor:
        """The vertices' glTF tangents, (V, 4): the direction of increasing u, and the bitangent's sign."""
        edges, steps = (values[self.faces[:, 1:]] - values[self.faces[:, :1]] for values in (self.vertices, self.uv))
        (du1, dv1), (du2, dv2) = (step.split(1, 1) for step in steps.unbind(1))
        side = (du1 * dv2 - du2 * dv1).sign()
        right = self.sum_at_vertices((edges[:, 0] * dv2 - edges[:, 1] * dv1) * side)
        up = self.sum_at_vertices((edges[:, 0] * du2 - edges[:, 1] * du1) * side)
        fallback = F.one_hot(self.normals.abs().argmin(1), 3) * 1e-9  # for a vertex whose faces have no area
        right = project_to_tangent(self.normals, F.normalize(right + fallback))
        mirrored = (torch.linalg.cross(self.normals, right) * up).sum(1, keepdim=True) < 0
        return torch.cat([right, 1 - 2 * mirrored], 1)

    def frames(self, hits: Hits) -> Tensor:
        """The tangent frames at `hits`, (B, 3, 3), whose rows are the texture's right and up, and the normal."""
        normal, tangent = F.normalize(self.interpolate(hits, self.normals)), self.interpolate(hits, self.tangents)
        right = project_to_tangent(normal, tangent[:, :3])
        handedness = torch.where(tangent[:, 3:] < 0, -1, 1)
        return torch.stack([right, torch.linalg.cross(normal, right) * handedness, normal], 1)

    @cached_property
    def _scene(self) -> o3d.t.geometry.RaycastingScene:
        scene = o3d.t.geometry.RaycastingScene()
        scene.add_triangles(self.vertices.contiguous().numpy(), self.faces.numpy().astype(np.uint32))
        return scene

    def cast(self, origins: Tensor, directions: Tensor) -> tuple[Tensor, Hits]:
        """Intersect B rays with the mesh. Returns a mask, (B,), of those that hit it, and their `Hits`."""
        found = self._scene.cast_rays(torch.cat([origins, directions.expand_as(origins)], 1).numpy())
        hit = torch.tensor(found["t_hit"].numpy()).isfinite()
        u, v = torch.tensor(found["primitive_uvs"].numpy())[hit].unbind(1)
        face = torch.tensor(found["primitive_ids"].numpy().astype(np.int64))[hit]
        return hit, Hits(face, torch.stack([1 - u - v, u, v], 1))

    def unoccluded(self, points: Tensor, normals: Tensor, targets: Tensor) -> Tensor:
        """Whether shadow rays from `points` on the mesh reach `targets`. All are (..., 3), and broadcast."""
        starts, targets = torch.broadcast_tensors(points + normals * (0.003 * self.diagonal), targets)
        rays = torch.cat([starts, targets - starts], -1).numpy()
        return ~torch.tensor(self._scene.test_occlusions(rays, tfar=1.0).numpy())

    def distances(self, points: Tensor) -> Tensor:
        return torch.tensor(self._scene.compute_distance(points.contiguous().numpy()).numpy())


class Model(NamedTuple):
    mesh: Mesh
    material: Material

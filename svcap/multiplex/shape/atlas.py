"""A mesh's texture atlas, and the reflectance of its texels."""

import numpy as np
import scipy.ndimage
import scipy.spatial
import torch
import torch.nn.functional as F
import xatlas
from torch import Tensor

from svcap.material.material import Material
from svcap.multiplex.capture import View
from svcap.multiplex.maps import to_material, to_texels
from svcap.multiplex.reflectance import Solver
from svcap.multiplex.shape.measure import best_views, fit_on_mesh
from svcap.multiplex.shape.mesh import Mesh
from svcap.multiplex.shape.stereo import Sight
from svcap.rendering.grid import Grid

GUTTER = 2  # texels between charts


def unwrap(mesh: Mesh, size: int) -> Mesh:
    atlas, packing = xatlas.Atlas(), xatlas.PackOptions()
    atlas.add_mesh(mesh.vertices.numpy(), mesh.faces.numpy().astype(np.uint32))
    packing.resolution, packing.padding = size, GUTTER
    atlas.generate(pack_options=packing)
    original, faces, uv = (torch.tensor(part.astype(np.float64)) for part in atlas[0])
    return Mesh(mesh.vertices[original.long()], faces, mesh.normals[original.long()], uv)


class Atlas:
    """The texels that lie on an unwrapped mesh, each with the view that sees it best."""

    def __init__(self, mesh: Mesh, size: int, sights: list[Sight]) -> None:
        self.mesh, self.sights = mesh, sights
        centres = Grid(size, size, 0, 0, 1 / size, -1 / size).points().flatten(1).T + torch.tensor([0, 0, 1])
        used, self.hits = Mesh(F.pad(mesh.uv, (0, 1)), mesh.faces).cast(centres, torch.tensor([0.0, 0, -1]))
        self.used, self.frames = used.view(size, size), mesh.frames(self.hits)
        self.points = mesh.at(self.hits, mesh.vertices)
        self.best = best_views(mesh, self.points, self.frames[:, 2], sights)

    def fit(self, solver: Solver, index: int, view: View) -> Tensor:
        """The texels that belong to one view."""
        sight, own, texels = self.sights[index], self.best == index, [torch.zeros(0, 15)]
        corners, weights = self.mesh.faces[self.hits.face[own]], self.hits.weights[own]
        frames = (self.frames[own] @ sight.pose.rotation.T).split(solver.points_at_once)
        texels += map(to_texels, fit_on_mesh(solver, self.mesh, corners, weights, sight, view), frames)
        return torch.cat(texels)

    def material(self, fitted: list[Tensor]) -> Material:
        """From each view's `fit`. What no view saw takes after the nearest surface that one did, and is marked."""
        values, seen = torch.zeros(len(self.best), 15), self.best >= 0
        for index, texels in enumerate(fitted):
            values[self.best == index] = texels
        nearest = scipy.spatial.KDTree(self.points[seen]).query(self.points[~seen])[1]
        values[~seen] = values[seen][nearest]
        values[~seen, 7:10], values[~seen, -1] = torch.tensor([0.0, 0, 1]), 0
        image = np.zeros((*self.used.shape, 15), np.float32)
        image[self.used] = values
        rows, columns = scipy.ndimage.distance_transform_edt(~self.used, return_distances=False, return_indices=True)
        return to_material(image[rows, columns])

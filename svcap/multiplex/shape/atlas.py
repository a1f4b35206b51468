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
from svcap.multiplex.shape.mesh import Mesh
from svcap.multiplex.shape.mesh_reflectance import best_views, fit_on_mesh
from svcap.multiplex.shape.stereo import PosedView
from svcap.rendering.grid import Grid

GUTTER = 2  # texels between charts


def unwrap(mesh: Mesh, size: int) -> Mesh:
    """The mesh with texture coordinates for an atlas of `size` texels a side. Vertices are split along seams."""
    atlas, packing = xatlas.Atlas(), xatlas.PackOptions()
    atlas.add_mesh(mesh.vertices.numpy(), mesh.faces.numpy().astype(np.uint32))
    packing.resolution, packing.padding = size, GUTTER
    atlas.generate(pack_options=packing)
    original, faces, uv = (torch.tensor(part.astype(np.float64)) for part in atlas[0])
    return Mesh(mesh.vertices[original.long()], faces, mesh.normals[original.long()], uv)


class Atlas:
    """The texels that lie on an unwrapped mesh, each with the view that sees it best."""

    def __init__(self, mesh: Mesh, size: int, posed_views: list[PosedView]) -> None:
        self.mesh, self.posed_views = mesh, posed_views
        centres = Grid(size, size, 0, 0, 1 / size, -1 / size).points().flatten(1).T + torch.tensor([0, 0, 1])
        used, self.hits = Mesh(F.pad(mesh.uv, (0, 1)), mesh.faces).cast(centres, torch.tensor([0.0, 0, -1]))
        self.used, self.frames = used.view(size, size), mesh.frames(self.hits)
        self.points = mesh.interpolate(self.hits, mesh.vertices)
        self.best = best_views(mesh, self.points, self.frames[:, 2], posed_views)

    def fit(self, solver: Solver, index: int, view: View) -> Tensor:
        """Fit the texels whose best view is number `index`, as rows of `to_texels`. `view` holds radiance."""
        posed, selected, texels = self.posed_views[index], self.best == index, [torch.zeros(0, 15)]
        corners, weights = self.mesh.faces[self.hits.face[selected]], self.hits.weights[selected]
        frames = (self.frames[selected] @ posed.pose.rotation.T).split(solver.batch_size)
        texels += map(to_texels, fit_on_mesh(solver, self.mesh, corners, weights, posed, view), frames)
        return torch.cat(texels)

    def material(self, fitted: list[Tensor]) -> Material:
        """Assemble the maps from each view's `fit`. Unseen texels copy the nearest seen one, and are marked invalid."""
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

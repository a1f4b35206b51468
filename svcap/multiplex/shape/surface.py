"""Meshing oriented points, and refining the mesh with measured normals."""

import numpy as np
import open3d as o3d
import scipy.sparse
import scipy.sparse.linalg
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.multiplex.shape.mesh import Mesh

MAX_FACES = 30_000
MIN_POINTS = 200
MAX_GAP = 0.05  # of the diagonal: surface further than this from any point was not seen, and is removed
STIFFNESS = 0.05  # the weight of a vertex's squared displacement, relative to one edge's squared error


def poisson(points: Tensor, normals: Tensor, pixel: float) -> Mesh:
    """Screened Poisson reconstruction, with cells about two pixels wide."""
    if len(points) < MIN_POINTS:
        raise SvcapError("the views do not agree on a surface; check the poses, and the sense in which the table turns")
    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points.double().numpy()))
    cloud.normals = o3d.utility.Vector3dVector(normals.double().numpy())
    cloud = cloud.voxel_down_sample(1.5 * pixel).normalize_normals().remove_statistical_outlier(12, 3.0)[0]
    extent = cloud.get_axis_aligned_bounding_box().get_extent()
    depth = int(np.clip(np.ceil(np.log2(extent.max() / pixel / 2)), 5, 9))
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        mesh = o3d.geometry.TriangleMesh.create_from_point_cloud_poisson(cloud, depth, scale=1.3, n_threads=1)[0]
    gaps = np.asarray(o3d.geometry.PointCloud(mesh.vertices).compute_point_cloud_distance(cloud))
    mesh.remove_vertices_by_mask(gaps > MAX_GAP * np.linalg.norm(extent))
    pieces, _, areas = map(np.asarray, mesh.cluster_connected_triangles())
    mesh.remove_triangles_by_mask(areas[pieces] < 0.05 * areas.max())
    mesh = mesh.simplify_quadric_decimation(MAX_FACES)
    return Mesh.from_open3d(mesh.remove_degenerate_triangles().remove_unreferenced_vertices())


def refine(mesh: Mesh, measured: Tensor) -> Mesh:
    """Move vertices along their normals, by least squares, to make edges perpendicular to the `measured` normals.

    Stereo is accurate at low frequencies and noisy at high ones, and measured normals are the reverse.
    """
    a, b = torch.stack([mesh.faces, mesh.faces.roll(1, 1)]).flatten(1).sort(0).values.unique(dim=1)
    normal, edge = F.normalize(measured[a] + measured[b]), mesh.vertices[b] - mesh.vertices[a]
    coefficients = torch.cat([(normal * mesh.normals[b]).sum(1), -(normal * mesh.normals[a]).sum(1)])
    indices = np.tile(np.arange(len(a)), 2), torch.cat([b, a]).numpy()
    matrix = scipy.sparse.csr_array((coefficients.numpy(), indices), (len(a), len(mesh.vertices)))
    displacements = scipy.sparse.linalg.lsqr(matrix, -(normal * edge).sum(1).numpy(), damp=STIFFNESS**0.5)[0]
    return Mesh(mesh.vertices + torch.tensor(displacements)[:, None] * mesh.normals, mesh.faces)

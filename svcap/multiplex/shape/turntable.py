"""Simulating the photos that a rig would take of an object on a turntable."""

import math
from pathlib import Path

import numpy as np
import open3d as o3d
import torch
import torch.nn.functional as F

from svcap.errors import SvcapError
from svcap.material.material import Material
from svcap.multiplex.capture import manifest_file, photo_files
from svcap.multiplex.decoders import Network
from svcap.multiplex.rig import Rig
from svcap.multiplex.samples import enamel
from svcap.multiplex.shape.atlas import unwrap
from svcap.multiplex.shape.mesh import Mesh, Model
from svcap.multiplex.shape.pose import Pose
from svcap.multiplex.shape.tracer import render_patterns
from svcap.multiplex.simulate import expose_photos, rgb_radiance
from svcap.progress import Progress, quiet, tracked

EXPOSURE = 0.9  # nothing is brighter than an emitter, so nothing clips


def gourd(seed: int, rows: int = 96) -> Mesh:
    """The built-in test object: a ball with twisted ribs, a waist, knobs and dents, which occlude each other."""
    generator = torch.Generator().manual_seed(seed)
    v, u = torch.meshgrid(torch.linspace(0, 1, rows + 1), torch.linspace(0, 1, 2 * rows + 1), indexing="ij")
    polar, azimuth = v * math.pi, u * 2 * math.pi
    direction = torch.stack([polar.sin() * azimuth.cos(), polar.sin() * azimuth.sin(), polar.cos()], -1).flatten(0, 1)
    ribs, twist, waist = torch.rand(3, generator=generator).tolist()
    ridges = 0.09 * polar.sin() ** 2 * torch.cos(round(3 + 3 * ribs) * azimuth + (6 * twist - 3) * polar)
    radius = (1 + ridges - 0.25 * torch.exp(-(((v - 0.3 - 0.15 * waist) / 0.08) ** 2))).flatten()
    centres = F.normalize(torch.randn(10, 3, generator=generator) + torch.tensor([0, 0, 0.4]))
    radius = radius * (torch.exp((direction @ centres.T - 1) * 22) @ torch.tensor([0.25, -0.28] * 5)).exp()
    corner = torch.arange(len(radius)).view(rows + 1, -1)[:-1, :-1].reshape(-1, 1)
    faces = (corner + torch.tensor([0, 2 * rows + 1, 2 * rows + 2, 0, 2 * rows + 2, 1])).view(-1, 3)
    vertices = direction * radius[:, None]
    return Mesh(vertices, faces, _smooth_normals(vertices, faces), torch.stack([u, v], -1).flatten(0, 1))


def _smooth_normals(vertices: torch.Tensor, faces: torch.Tensor) -> torch.Tensor:
    """Vertex normals that are shared by vertices at the same position, so that texture seams do not show."""
    centres, index = (vertices / vertices.abs().max() * 1e4).round().unique(dim=0, return_inverse=True)
    return Mesh(centres, index[faces]).normals[index]


def read_mesh(path: Path) -> Mesh:
    """Read a mesh file with y up, and convert it to z up. A mesh without texture coordinates is unwrapped."""
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        loaded = o3d.io.read_triangle_mesh(str(path)) if path.is_file() else None
    if loaded is None or not loaded.has_triangles():
        raise SvcapError(f"{path} is missing, or is not a triangle mesh in .obj, .ply or .stl form")
    plain = Mesh.from_open3d(loaded if loaded.has_triangle_uvs() else loaded.remove_duplicated_vertices())
    vertices, faces = plain.vertices[:, [0, 2, 1]] * torch.tensor([1, -1, 1]), plain.faces
    uv = torch.tensor(np.asarray(loaded.triangle_uvs))
    if not uv.any():
        return unwrap(Mesh(vertices, faces), 512)
    corners, normals = faces.flatten(), _smooth_normals(vertices, faces)
    uv[:, 1] = 1 - uv[:, 1]
    return Mesh(vertices[corners], torch.arange(len(corners)).view(-1, 3), normals[corners], uv)


def place_object(rig: Rig, path: Path | None, material: Material | None, seed: int) -> Model:
    """The mesh at `path`, or the built-in one, centred and scaled to the largest that can turn in the rig's volume."""
    if rig.max_tilt_degrees:
        raise SvcapError(f"the rig '{rig.name}' is for flat samples; an object needs light from all round")
    mesh = read_mesh(path) if path else gourd(seed)
    centred = mesh.vertices - (mesh.vertices.amax(0) + mesh.vertices.amin(0)) / 2
    scale = min(min(rig.volume[:2]) / centred[:, :2].norm(dim=1).max(), rig.volume[2] / centred[:, 2].abs().max())
    return Model(Mesh(centred * scale, mesh.faces, mesh.normals, mesh.uv), material or enamel(seed))


def simulate_turntable(
    network: Network, model: Model, views: int, size: int, seed: int, progress: Progress = quiet
) -> dict[str, bytes]:
    """The files of a simulated turntable capture, with self-shadowing and without interreflection."""
    torch.manual_seed(seed)
    poses = {f"view-{number + 1:02}": 360 * number / views for number in range(views)}
    files, patterns = manifest_file(network, exposure=EXPOSURE, poses=poses), network.encoder.patterns()
    for name, degrees in tracked(poses.items(), "rendering", progress):
        terms, surface, covered = render_patterns(network.rig, patterns, model, Pose.about_z(degrees), size)
        radiance = rgb_radiance(terms, surface.diffuse, surface.specular)
        files |= photo_files(expose_photos(network.rig, radiance, covered, EXPOSURE), f"{name}/")
    return files

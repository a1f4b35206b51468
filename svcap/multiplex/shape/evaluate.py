"""End-to-end evaluation: a random object is photographed, reconstructed and compared with the original."""

import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F

from svcap.files import write_folder
from svcap.images.colour import linear_to_srgb
from svcap.multiplex.capture import read_manifest
from svcap.multiplex.decoders import Network
from svcap.multiplex.rig import Camera
from svcap.multiplex.shape.mesh import Hits, Mesh, Model
from svcap.multiplex.shape.reconstruct import Reconstruction
from svcap.multiplex.shape.stereo import PosedView
from svcap.multiplex.shape.surface import poisson
from svcap.multiplex.shape.tracer import render_point_light
from svcap.multiplex.shape.turntable import place_object, simulate_turntable
from svcap.progress import Progress, quiet

SURFACE_SAMPLES = 20_000
# The camera is between two turntable views and below the rig's own; the light is to one side of it.
NEW_CAMERA, NEW_LIGHT = Camera((58, -440, 256), 14), (-250.0, -350.0, 380.0)


def _sample_surface(mesh: Mesh) -> tuple[torch.Tensor, torch.Tensor]:
    """Points sampled uniformly over a mesh's area, and their normals."""
    a, b, c = mesh.vertices[mesh.faces].unbind(1)
    faces = torch.multinomial(torch.linalg.cross(b - a, c - a).norm(dim=1), SURFACE_SAMPLES, replacement=True)
    hits = Hits(faces, F.normalize(torch.empty(SURFACE_SAMPLES, 3).exponential_(), p=1))
    return mesh.interpolate(hits, mesh.vertices), F.normalize(mesh.interpolate(hits, mesh.normals))


def surface_error(ours: Mesh, truth: Mesh, posed_views: list[PosedView]) -> float:
    """The Chamfer distance between two meshes, over the true one's diagonal. Unseen parts of `truth` are left out."""
    points, normals = _sample_surface(truth)

    def visible_from(eye: torch.Tensor) -> torch.Tensor:
        return truth.unoccluded(points, normals, eye) & (((eye - points) * normals).sum(1) > 0)

    seen = torch.stack([visible_from(view.eye) for view in posed_views])
    accuracy = truth.distances(_sample_surface(ours)[0]).mean()
    completeness = ours.distances(points[seen.any(0)]).mean()
    return float(accuracy + completeness) / 2 / truth.diagonal


def relight_error(ours: Model, truth: Model, size: int) -> float:
    """RMSE in sRGB over the pixels that the true object covers. As in a camera, a pixel is the mean over its area."""
    light = torch.tensor(NEW_LIGHT)
    (image, _), (true, covered) = (render_point_light(model, NEW_CAMERA, light, 3 * size) for model in (ours, truth))
    a, b = (linear_to_srgb(F.avg_pool2d(picture.permute(2, 0, 1), 3)) for picture in (image, true))
    return float((a - b)[:, F.avg_pool2d(covered[None].float(), 3)[0] > 0.5].square().mean().sqrt())


def evaluate_shape(network: Network, seed: int, views: int, size: int, progress: Progress = quiet) -> dict[str, float]:
    truth, started = place_object(network.rig, None, None, seed), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        capture = Path(scratch, "capture")
        write_folder(capture, simulate_turntable(network, truth, views, size, seed, progress))
        rendered = time.monotonic()
        job = Reconstruction(network, capture, read_manifest(capture), Path(scratch, "stages"), 2 * size)
        ours, finished, posed_views = job.model(progress), time.monotonic(), job.posed_views()
    decoded = torch.cat([torch.cat([f.position, f.normal], 2)[f.mask] for _, _, f in posed_views])
    return {
        "surface_error": surface_error(ours.mesh, truth.mesh, posed_views),
        "decoded_surface_error": surface_error(
            poisson(decoded[:, :3], decoded[:, 3:], posed_views[0].pixel), truth.mesh, posed_views
        ),
        "relight": relight_error(ours, truth, size),
        "rendering_seconds": rendered - started,
        "reconstruction_seconds": finished - rendered,
    }

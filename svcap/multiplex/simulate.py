"""Simulating the photos that a rig would take of a flat material."""

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.material.material import Material
from svcap.multiplex.capture import manifest_file, photo_files
from svcap.multiplex.decoders import Network
from svcap.multiplex.lumitexel import ShadingTerms, render_patterns
from svcap.multiplex.maps import sample_material
from svcap.multiplex.reflectance import CPU_BATCH_SIZE
from svcap.multiplex.rig import Rig
from svcap.multiplex.synthesis import sensor_response
from svcap.network.device import tune_cpu
from svcap.photo.framing.rectify import SQUARE
from svcap.progress import Progress, quiet, tracked

PEAK_LEVEL = 0.85  # the brightest pixel's value, where 1 clips
BLEED = 2  # pixels by which the sample is continued past its corners, so that its edge does not fade to black


def rgb_radiance(terms: ShadingTerms, diffuse: Tensor, specular: Tensor) -> Tensor:
    """The radiance, (B, 3, photos), of `terms`, each (B, photos), with RGB albedos, (B, 3)."""
    return ShadingTerms(*(part[:, None] for part in terms)).combine(diffuse[..., None], specular[..., None])


def expose_photos(rig: Rig, radiance: Tensor, covered: Tensor, exposure: float) -> Tensor:
    """Noisy photos, (H, W, 3, photos), from the radiance of the `covered` pixels; the rest is a black backdrop."""
    photos = radiance.new_zeros(*covered.shape, *radiance.shape[1:])
    photos[covered] = sensor_response(rig, radiance, exposure)
    return photos


def simulate_flat(
    network: Network, material: Material, size: int, seed: int, progress: Progress = quiet
) -> dict[str, bytes]:
    """The files of a simulated capture. The material lies at z = 0, as large as fits the rig's volume."""
    tune_cpu()
    torch.manual_seed(seed)
    rig, shape, sides = network.rig, (size, size), torch.tensor(material.shape[::-1])
    half = sides * (torch.tensor(rig.volume[:2]) / sides).min()
    eye, rays = torch.tensor(rig.camera.position), rig.camera.rays(shape)
    hits = eye - rays * (eye[2] / rays[..., 2:])
    pixel = eye.square().sum() / eye[2] / rig.camera.focal(shape)
    covered = (hits[..., :2].abs() < half + BLEED * pixel).all(-1)
    uv = hits[covered][:, :2] / half * torch.tensor([0.5, -0.5]) + 0.5
    surface = sample_material(material.resized(min(size, max(material.shape))), uv, hits[covered], torch.eye(3))

    patterns, chunks = network.encoder.patterns(), torch.arange(len(uv)).split(CPU_BATCH_SIZE)
    rendering = tracked(chunks, "rendering", progress)
    batches = [render_patterns(rig, surface.points.select(chunk), patterns) for chunk in rendering]
    terms = ShadingTerms(*map(torch.cat, zip(*batches, strict=True)))
    radiance = rgb_radiance(terms, surface.diffuse, surface.specular)
    exposure = min(PEAK_LEVEL / float(radiance.max() + 1e-6), 8)
    corners = rig.camera.project(F.pad(torch.tensor(SQUARE).float() * half, (0, 1)), shape)[0]
    manifest = manifest_file(network, exposure=exposure, corners=corners.flatten().tolist())
    return photo_files(expose_photos(rig, radiance, covered, exposure)) | manifest

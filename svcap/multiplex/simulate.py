"""The photos that a rig would take of a flat material."""

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.material.material import Material
from svcap.multiplex.capture import manifest_file, photo_files
from svcap.multiplex.decoders import Network
from svcap.multiplex.lumitexel import Parts, under_patterns
from svcap.multiplex.maps import read_maps
from svcap.multiplex.reflectance import POINTS_AT_ONCE
from svcap.multiplex.rig import Rig
from svcap.multiplex.synthesis import sensed
from svcap.network.device import tune_cpu
from svcap.photo.framing.rectify import SQUARE
from svcap.progress import Progress, quiet, tracked

BRIGHTEST = 0.85  # of the level at which a photo clips
BLEED = 2  # pixels by which the sample is continued past its corners, so that its edge does not fade to black


def in_colour(parts: Parts, diffuse: Tensor, specular: Tensor) -> Tensor:
    """Radiance, (B, 3, photos)."""
    return Parts(*(part[:, None] for part in parts)).mixed(diffuse[..., None], specular[..., None])


def exposed(rig: Rig, radiance: Tensor, covered: Tensor, exposure: float) -> Tensor:
    """Noisy photos, (H, W, 3, photos), from the radiance of the `covered` pixels; the rest is a black backdrop."""
    photos = radiance.new_zeros(*covered.shape, *radiance.shape[1:])
    photos[covered] = sensed(rig, radiance, exposure)
    return photos


def simulate_flat(
    network: Network, material: Material, size: int, seed: int, progress: Progress = quiet
) -> dict[str, bytes]:
    """A capture's files. The material lies at z = 0, as large as fits the rig's volume."""
    tune_cpu()
    torch.manual_seed(seed)
    rig, shape, sides = network.rig, (size, size), torch.tensor(material.shape[::-1])
    half = sides * (torch.tensor(rig.volume[:2]) / sides).min()
    eye, rays = torch.tensor(rig.camera.position), rig.camera.rays(shape)
    hits = eye - rays * (eye[2] / rays[..., 2:])
    pixel = eye.square().sum() / eye[2] / rig.camera.focal(shape)
    covered = (hits[..., :2].abs() < half + BLEED * pixel).all(-1)
    uv = hits[covered][:, :2] / half * torch.tensor([0.5, -0.5]) + 0.5
    patch = read_maps(material.resized(min(size, max(material.shape))), uv, hits[covered], torch.eye(3))

    shown, chunks = network.encoder.shown(), torch.arange(len(uv)).split(POINTS_AT_ONCE)
    lit = [under_patterns(rig, patch.points.part(chunk), shown) for chunk in tracked(chunks, "rendering", progress)]
    radiance = in_colour(Parts(*map(torch.cat, zip(*lit, strict=True))), patch.diffuse, patch.specular)
    exposure = min(BRIGHTEST / float(radiance.max() + 1e-6), 8)
    corners = rig.camera.project(F.pad(torch.tensor(SQUARE).float() * half, (0, 1)), shape)[0]
    described = manifest_file(network, exposure=exposure, corners=corners.flatten().tolist())
    return photo_files(exposed(rig, radiance, covered, exposure)) | described

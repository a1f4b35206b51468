"""Materials, photos and models that many tests need."""

import json
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torch.utils._python_dispatch import TorchDispatchMode

from svcap import Material
from svcap.estimation.tone_curve import apply_tone
from svcap.images.arrays import to_float, to_integers
from svcap.images.colour import linear_to_srgb, srgb_to_linear
from svcap.material.derived import metal_rough
from svcap.material.encodings import encode
from svcap.network.architecture import PAPER, Architecture, Streams
from svcap.photo.capture import CLIPPED, Capture
from svcap.photo.decoding.read import Photo
from svcap.rendering.brdf import Maps, slope_to_normal
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array
from svcap.training.procedural import generate
from svcap.training.synthesis.camera import Lighting, auto_exposure
from svcap.training.synthesis.processing import Processing

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared data")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

NARROW = Streams(8, (8,) * 9, (8, 8))
TINY = Architecture(
    coarse=NARROW, structure=replace(NARROW, depth=1, least_attention=0.5), relief_width=8, detail_width=8
)
TINY_PAPER = replace(PAPER, coarse=replace(NARROW, stem_kernel=3, stem_skip=False), size=32)


def uniform(shape, diffuse=(0.3, 0.2, 0.1), specular=0.04, roughness=0.35):
    """Flat maps of the given (H, W), with one value each."""

    def fill(value, channels=3):
        return torch.tensor(value, dtype=torch.float32).view(-1, 1, 1).expand(channels, *shape).clone()

    return Maps(fill(diffuse), fill(specular), fill(roughness, 1), fill((0, 0, 1)))


_generate_once = cache(generate)


def procedural(kind, seed=0, size=256):
    """Fresh maps, which the caller may modify."""
    texture = (_generate_once if size <= 512 else generate)(seed, size, kind)
    return Maps(*(image.clone() for image in texture.maps()))


def develop(light, **processing):
    return Processing(**processing).develop(light, torch.randn(light.shape, generator=torch.Generator().manual_seed(0)))


def photograph(maps, camera=(0.1, -0.1, 2.5), gain=1.0, vignette=0.0, quality=None, **processing):
    """A `Capture` of the maps that knows only the camera's distance. A `quality` puts it through real JPEG."""
    position, points = torch.tensor(camera).float(), Grid.whole(*maps.diffuse.shape[1:]).points()
    photo = develop(Lighting(position, position, vignette=vignette).radiance(maps, points) * gain, **processing)
    pixels, clipped = to_array(photo.pixels), to_array(photo.clipped)
    if quality:
        file = cv2.imencode(
            ".jpg", to_integers(linear_to_srgb(pixels))[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality]
        )[1]
        stored = to_float(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB))
        pixels, clipped = srgb_to_linear(stored), np.float32(stored >= CLIPPED)
    return Capture(pixels, to_integers(clipped), (0, 0, camera[2]))


def frame(maps, distance=1.5, vignette=4.0, flash=(0, 0), tone=None, level=0.2, **lighting):
    """A `Photo` of the maps as a phone's whole frame, with the strong vignette of its flash."""
    camera, points = torch.tensor([*flash, distance]).float(), Grid.whole(*maps.diffuse.shape[1:]).points()
    light = Lighting(camera, camera, vignette=vignette, **lighting).radiance(maps, points)
    light = light * auto_exposure(light, level)
    photo = develop(apply_tone(light, torch.tensor(tone)) if tone else light, noise=0.004, shoulder=0 if tone else 0.3)
    height, width = light.shape[1:]
    focal = distance * width / 2 / np.hypot(height, width)
    return Photo(to_array(photo.pixels), to_integers(to_array(photo.clipped)), focal)


def stops(a, b):
    """The absolute ratio of two arrays' means, in stops."""
    return abs(np.log2(a.mean() / b.mean()))


def metallic(material):
    return metal_rough(material.diffuse, material.specular).metallic


def curl_share(slope):
    """The relative curl of slopes, (2, H, W): 0 for those of a height field, and about 1 if x or y is negated."""
    x, y = slope
    across, up = y[1:-1, 2:] - y[1:-1, :-2], x[:-2, 1:-1] - x[2:, 1:-1]
    return float((across - up).norm() / (across.norm() + up.norm()))


def save_photo(path, pixels, focal=35, flash=None, **options):
    """Save linear pixels as an 8-bit file with a phone's EXIF."""
    exif = Image.Exif()
    tags = {ExifTags.Base.FocalLengthIn35mmFilm: focal, ExifTags.Base.Flash: flash}
    exif.get_ifd(ExifTags.IFD.Exif).update({tag: value for tag, value in tags.items() if value is not None})
    Image.fromarray(encode(pixels, "srgb")).save(path, exif=exif, **{"quality": 95} | options)
    return path


def largest_difference(a, b):
    return max(np.abs(to_float(a.stored[name]) - to_float(b.stored[name])).max() for name in a.stored)


def gltf_report(path):
    """The issues that Khronos' validator finds in a file. Skips the test if the validator is not installed."""
    if not (ROOT / "tests/export/node_modules").exists():
        pytest.skip("needs gltf-validator; see docs/development.md")
    script = """require('gltf-validator').validateBytes(new Uint8Array(fs.readFileSync(process.argv[1])))
        .then(report => console.log(JSON.stringify(report.issues)))"""
    return json.loads(subprocess.check_output(["node", "-e", script, path], cwd=ROOT / "tests/export"))


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def as_material(maps, **record):
    return replace(Material.from_maps(*map(to_array, maps)), record=record)


def bumpy(size=(96, 128)):
    """Maps of paint with a gold band, a patch of higher specular and round bumps; asymmetric, so any flip shows."""
    maps, (x, y, _) = uniform(size, (0.1, 0.2, 0.4), 0.03, 0.4), Grid.whole(*size).points()
    maps.diffuse[:, y > 0.45], maps.specular[:, y > 0.45] = 0, torch.tensor([[0.9], [0.7], [0.3]])
    maps.specular[:, (x < -0.3) & (y < 0)] = 0.075
    maps.roughness[:, x > 0.5] = 0.6
    return maps._replace(normal=slope_to_normal(0.25 * torch.stack([torch.sin(9 * x), torch.sin(11 * y)])))


NOT_ON_MPS = {"_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_lstsq", "linalg_qr", "take", "_pdist_forward"}


class Operations(TorchDispatchMode):
    """Records the names of the kernels that this thread runs."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.names.add(function.overloadpacket.__name__)
        return function(*arguments, **options or {})

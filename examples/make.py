"""Makes the synthetic photo and panorama in this folder. Run it from the repository's root."""

from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image

from svcap.estimation.planes import LinearMaps
from svcap.images.arrays import encode_image
from svcap.material.encodings import encode
from svcap.photo.decoding.read import FULL_FRAME_DIAGONAL_MM
from svcap.rendering.grid import Grid
from svcap.rendering.panorama import studio
from svcap.rendering.tensors import to_array
from svcap.training.procedural import generate
from svcap.training.synthesis.camera import Lighting, auto_exposure
from svcap.training.synthesis.processing import Processing

FOLDER = Path(__file__).parent
FOCAL_LENGTH_MM = 35


def flash_photo(kind: str, seed: int, width: int = 1024, level: float = 0.22) -> np.ndarray:
    """Linear pixels of a procedural material that training never sees, through a simulated phone."""
    grid = Grid.whole(width * 3 // 4, width)
    maps = LinearMaps(generate(seed, width, kind).planes[:, : grid.height].float()).maps()
    camera = torch.tensor([0.05, 0.03, FOCAL_LENGTH_MM / FULL_FRAME_DIAGONAL_MM * 2.5])
    light = Lighting(camera, camera + torch.tensor([0.04, 0.02, 0]), vignette=0.5).radiance(maps, grid.points())
    phone = Processing(softness=0.5, noise=0.006, sharpening=0.3)
    noise = torch.randn(light.shape, generator=torch.Generator().manual_seed(0))
    return to_array(phone.develop(light * auto_exposure(light, level), noise).pixels)


if __name__ == "__main__":
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "Synthetic: rendered by svcap from a procedural material"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = FOCAL_LENGTH_MM
    Image.fromarray(encode(flash_photo("leather", 2), "srgb")).save(
        FOLDER / "synthetic-photo.jpg", quality=90, exif=exif
    )
    (FOLDER / "synthetic-studio.hdr").write_bytes(encode_image(to_array(studio()), ".hdr"))

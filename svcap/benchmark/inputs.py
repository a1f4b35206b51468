"""Made-up inputs. `inputs FOLDER WIDTH...` writes `panorama.hdr`, and a 4:3 photo `WIDTH.jpg` of each width."""

import sys
from pathlib import Path

import cv2
import numpy as np
import torch

from svcap.images.arrays import encode_image
from svcap.material.encodings import encode
from svcap.rendering.grid import Grid
from svcap.rendering.panorama import studio
from svcap.rendering.point import render_point
from svcap.rendering.tensors import to_array
from svcap.training.procedural import generate
from svcap.training.synthesis.camera import auto_exposure

CAMERA = (0.0, 0.0, 1.5)


def made_up_photo(height: int, width: int) -> np.ndarray:
    """8-bit sRGB of leather under a flash, with a sensor's noise."""
    camera, maps = torch.tensor(CAMERA), generate(2, 1024, "leather").maps()
    light = render_point(maps, Grid.whole(1024, 1024).points(), camera, camera)
    photo = cv2.resize(encode(to_array(light * auto_exposure(light, 0.2)), "srgb"), (width, height))
    return cv2.add(photo, np.random.default_rng(0).integers(0, 6, photo.shape, np.uint8))


def write_photo(path: Path, width: int) -> None:
    path.write_bytes(encode_image(made_up_photo(width * 3 // 4, width), ".jpg"))


if __name__ == "__main__":
    Path(sys.argv[1], "panorama.hdr").write_bytes(encode_image(to_array(studio(512)), ".hdr"))
    for width in sys.argv[2:]:
        write_photo(Path(sys.argv[1], f"{width}.jpg"), int(width))

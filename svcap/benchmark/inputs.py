"""Synthetic inputs, made in a process of their own.

`inputs FOLDER WIDTH...` writes `panorama.hdr`, and a 4:3 photo `WIDTH.jpg` of each width.
`inputs FOLDER KIND PHOTO` writes a series of that kind, or a mask, with about the size of `PHOTO`.
"""

import math
import sys
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch

from svcap.images.arrays import encode_image
from svcap.material.encodings import encode
from svcap.photo.decoding.read import read_photo
from svcap.rendering.brdf import Maps
from svcap.rendering.grid import Grid
from svcap.rendering.panorama import studio
from svcap.rendering.point import render_point
from svcap.rendering.tensors import to_array
from svcap.training.procedural import generate
from svcap.training.synthesis.camera import auto_exposure

CAMERA = (0.0, 0.0, 1.5)
HANDHELD_CAMERAS = (CAMERA, (0.45, 0.3, 1.5), (-0.4, 0.35, 1.6), (0.1, -0.45, 1.4))
LAMPS, DOME_LAMPS, LAMP_DISTANCE = 8, 48, 6
DOME_SCALE = 0.5  # of the photo's width and height
HOLES, HOLE_RADIUS = 10, 0.022  # of the width; together they cover 2% of a 4:3 photo
Point = tuple[float, float, float]


@cache
def _leather() -> Maps:
    return generate(2, 1024, "leather").maps()


def synthetic_photo(
    height: int, width: int, light: Point = CAMERA, camera: Point = CAMERA, seed: int = 0
) -> np.ndarray:
    """8-bit sRGB of leather under a point light, with a sensor's noise. A `camera` that is off centre is tilted."""
    radiance = render_point(_leather(), Grid.whole(1024, 1024).points(), torch.tensor(light), torch.tensor(camera))
    small = encode(to_array(radiance * auto_exposure(radiance, 0.2)), "srgb")
    if camera[:2] != (0, 0):
        to_centre = np.array([[1 / 512, 0, -1], [0, 1 / 512, -1], [0, 0, 1]])
        tilt = np.array([[1.2, 0, 0], [0, 1.2, 0], [-camera[0] / 4, camera[1] / 4, 1]])
        small = cv2.warpPerspective(small, np.linalg.inv(to_centre) @ tilt @ to_centre, (1024, 1024))
    photo = cv2.resize(small, (width, height))
    return cv2.add(photo, np.random.default_rng(seed).integers(0, 6, photo.shape, np.uint8))


def write_photo(path: Path, width: int) -> None:
    path.write_bytes(encode_image(synthetic_photo(width * 3 // 4, width), ".jpg"))


def _lamp(turns: float, elevation: float) -> Point:
    """A lamp's position, so many turns clockwise from the top of the picture."""
    across, azimuth = LAMP_DISTANCE * math.cos(math.radians(elevation)), 2 * math.pi * turns
    return across * math.sin(azimuth), across * math.cos(azimuth), LAMP_DISTANCE * math.sin(math.radians(elevation))


def write_series(folder: Path, kind: str, height: int, width: int) -> None:
    """Photos for `--together`, for `--lamp`, or of a dome, which also gets a `dome.lp`."""
    lights = list(HANDHELD_CAMERAS) if kind == "together" else [_lamp(n / LAMPS, 40) for n in range(LAMPS)]
    if kind == "dome":
        lights = [_lamp(0.382 * n, 15 + 60 * n / DOME_LAMPS) for n in range(DOME_LAMPS)]
        lines = [f"{n}.jpg " + " ".join(str(value / LAMP_DISTANCE) for value in at) for n, at in enumerate(lights)]
        (folder / "dome.lp").write_text("\n".join([str(len(lines)), *lines]), encoding="utf-8")
        height, width = round(height * DOME_SCALE), round(width * DOME_SCALE)
    for number, light in enumerate(lights):
        photo = synthetic_photo(height, width, light, light if kind == "together" else (0, 0, 3.0), number)
        (folder / f"{number}.jpg").write_bytes(encode_image(photo, ".jpg"))


def write_mask(path: Path, height: int, width: int) -> None:
    mask = np.zeros((height, width, 1), np.uint8)
    for x, y in np.random.default_rng(0).uniform(0.1, 0.9, (HOLES, 2)):
        cv2.circle(mask, (round(x * width), round(y * height)), round(HOLE_RADIUS * width), 255, cv2.FILLED)
    path.write_bytes(encode_image(mask))


def main(folder: Path, first: str, *rest: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if first.isdigit():
        (folder / "panorama.hdr").write_bytes(encode_image(to_array(studio(512)), ".hdr"))
        for side in (first, *rest):
            write_photo(folder / f"{side}.jpg", int(side))
        return
    height, width, _ = read_photo(Path(*rest)).pixels.shape
    if first == "mask":
        write_mask(folder / "mask.png", height, width)
    else:
        write_series(folder, first, height, width)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])

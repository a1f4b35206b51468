"""A shared folder shows nothing legible that its maps do not cover."""

import base64
import io
import re

import cv2
import numpy as np
import pytest
from PIL import Image
from support import photograph, procedural, save_photo

from svcap.material.folder import write_previews

MARKER = np.array([0.02, 0.02, 0.6])  # blue, which the wood is not


def pictures(folder):
    for path in (folder / "previews").glob("*"):
        found = re.findall(rb"data:image/jpeg;base64,([\w+/=]+)", path.read_bytes())
        for data in map(base64.b64decode, found) if path.suffix == ".html" else [path.read_bytes()]:
            yield path.name, np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), np.float32)


def showing_stripes(folder):
    """The files that have fine blue stripes."""

    def striped(picture):
        blue = (picture[..., 2] - 2 * picture[..., :2].max(2)).clip(0)  # which a normal map is not
        return (cv2.blur(np.abs(blue - cv2.blur(blue, (7, 7))), (25, 25)) > 15).any()

    return {name for name, picture in pictures(folder) if striped(picture)}


@pytest.fixture
def desk(tmp_path):
    """Wood, with a striped note at its right."""
    pixels = photograph(procedural("wood", 1, 256)).pixels[:192].copy()
    pixels[60:130, 190:250][:, np.arange(60) % 6 < 3] = MARKER
    return save_photo(tmp_path / "desk.jpg", pixels)


def test_what_lies_outside_the_crop_is_blurred_also_in_an_older_folder(svcap, desk, tmp_path):
    svcap("infer", desk, "--corners", "10,10,170,10,170,180,10,180", "-o", maps := tmp_path / "maps")
    assert {"photo.jpg", "crop.jpg", "viewer.html"} <= dict(pictures(maps)).keys()
    assert not showing_stripes(maps)
    write_previews(maps, dict.fromkeys(("photo.jpg", "crop.jpg"), desk.read_bytes()), force=False)
    assert showing_stripes(maps) == {"photo.jpg", "crop.jpg"}
    svcap("edit", maps, "-o", tmp_path / "edited", "--brightness", 1)
    svcap("view", maps, "--no-open")
    assert not showing_stripes(tmp_path / "edited") | showing_stripes(maps)
    assert "photo.jpg" in dict(pictures(maps))


def test_an_edit_drops_what_it_cuts(svcap, desk, tmp_path):
    svcap("infer", desk, "--crop", "none", "-o", maps := tmp_path / "maps")
    assert "sample.jpg" in showing_stripes(maps)
    mask = np.zeros((192, 256), np.uint8)
    mask[55:135, 185:255] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    edits = ["--crop", "0,0,170,192"], ["--crop", "0,0,170,192", "--tileable", "--no-previews"]
    for options in (*edits, ["--size", "100x192"], ["--heal", tmp_path / "mask.png"]):
        assert svcap("edit", maps, "-o", tmp_path / "edited", *options).exit_code == 0
        assert not showing_stripes(tmp_path / "edited"), options

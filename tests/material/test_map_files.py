import json
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from awkward import SRGB_TO_P3, p3_profile, with_chunk
from PIL import Image, ImageCms
from support import as_material, bumpy

from svcap import Material, SvcapError
from svcap.images.arrays import encode_image, to_integers
from svcap.images.colour import linear_to_srgb

MATERIAL = as_material(bumpy(), size_cm=[20, 15])


@pytest.fixture
def folder(tmp_path):
    MATERIAL.save(tmp_path)
    return tmp_path


def edit(folder, change, names=MATERIAL.stored):
    for name in names:
        (folder / f"{name}.png").write_bytes(encode_image(np.atleast_3d(change(MATERIAL.stored[name]))))


@pytest.mark.parametrize(
    ("values", "chunk", "body"),
    [
        (linear_to_srgb(MATERIAL.diffuse @ SRGB_TO_P3.T), b"iCCP", b"P3\0\0" + zlib.compress(p3_profile())),
        (MATERIAL.diffuse, b"gAMA", struct.pack(">I", 100_000)),
        (MATERIAL.diffuse, b"cICP", bytes([1, 8, 0, 1])),
    ],
    ids=["P3", "linear", "linear by its code"],
)
def test_a_colour_map_has_the_colours_that_the_editor_showed(folder, values, chunk, body):
    (folder / "diffuse.png").write_bytes(with_chunk(encode_image(to_integers(values, np.uint16)), chunk, body))
    (folder / "roughness.png").write_bytes(with_chunk((folder / "roughness.png").read_bytes(), chunk, body))
    assert Material.load(folder).diffuse == pytest.approx(MATERIAL.diffuse, abs=1e-3)
    assert np.array_equal(Material.load(folder).roughness, MATERIAL.roughness)


def test_an_srgb_profile_changes_nothing(folder):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(MATERIAL.stored["diffuse"]).save(folder / "diffuse.png", icc_profile=profile)
    assert np.array_equal(Material.load(folder).stored["diffuse"], MATERIAL.stored["diffuse"])


def test_float_maps_are_linear(folder):
    for name in MATERIAL.stored:
        tifffile.imwrite(folder / f"{name}.png", MATERIAL.linear(name) * np.ones(3, np.float32), photometric="rgb")
    for name in MATERIAL.stored:
        assert Material.load(folder).linear(name) == pytest.approx(MATERIAL.linear(name), abs=1e-3)


@pytest.mark.parametrize(
    ("change", "size", "without_pixels"),
    [
        (lambda image: image[::2, ::2], [20, 15], [20, 15]),
        (np.rot90, [15, 20], [15, 20]),
        (lambda image: image[:, :96], [15, 15], [15, 15]),
        (lambda image: image[:32, :64], [10, 5], [20, 10]),
        (lambda image: np.rot90(image[:32]), [5, 20], [5, 20]),
    ],
    ids=["resized", "turned", "cut square", "cut on all sides", "cut and turned"],
)
def test_the_real_size_follows_the_maps(folder, change, size, without_pixels):
    edit(folder, change)
    assert Material.load(folder).record["size_cm"] == size
    manifest = json.loads((folder / "material.json").read_text())
    del manifest["pixels"]
    (folder / "material.json").write_text(json.dumps(manifest))
    assert Material.load(folder).record["size_cm"] == without_pixels


def test_a_size_that_was_typed_for_unchanged_maps_stands(folder):
    manifest = json.loads((folder / "material.json").read_text()) | {"size_cm": [30, 10]}
    for typed in manifest, {key: value for key, value in manifest.items() if key != "pixels"}:
        (folder / "material.json").write_text(json.dumps(typed))
        assert Material.load(folder).record["size_cm"] == [30, 10]


def test_a_map_turned_only_in_its_exif_is_read_upright(folder):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(np.rot90(MATERIAL.stored["diffuse"])).save(folder / "diffuse.png", exif=exif)
    assert np.array_equal(Material.load(folder).diffuse, MATERIAL.diffuse)


@pytest.mark.parametrize("change", [np.rot90, lambda image: image[:, :96], lambda image: cv2.resize(image, (256, 256))])
def test_one_map_of_another_shape_is_named(folder, change):
    edit(folder, change, ["diffuse"])
    with pytest.raises(SvcapError, match=r"diffuse\.png is \d+×\d+, and the other maps are 128×96"):
        Material.load(folder)


def test_a_map_of_one_colour_may_have_any_shape(folder):
    edit(folder, lambda image: image[:1, :1], ["specular"])
    assert Material.load(folder).specular.shape == (96, 128, 3)

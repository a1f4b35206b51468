"""Size, depth, weight and occlusion."""

import ast
import io
import json
import struct

import cv2
import numpy as np
import pytest
from PIL import Image
from support import as_material, bumpy, gltf_report

from svcap import Material
from svcap.cli.export import Target


@pytest.fixture
def export(svcap, tmp_path):
    """Gives an export's pictures by the end of their names, or by number in a .glb."""
    as_material(bumpy(), size_cm=[20, 15]).save(tmp_path / "m")

    def run(target, *options):
        assert svcap("export", tmp_path / "m", "--to", target, "-o", tmp_path / "out", *options).exit_code == 0
        files = {path.stem.split("_")[-1].lower(): path.read_bytes() for path in (tmp_path / "out").rglob("*.png")}
        files = files or dict(enumerate(in_glb((tmp_path / "out/m.glb").read_bytes())))
        return {name: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) for name, data in files.items()}

    return run


def in_glb(data):
    (length,) = struct.unpack_from("<I", data, 12)
    document, binary = json.loads(data[20 : 20 + length]), data[28 + length :]
    for image in document["images"]:
        view = document["bufferViews"][image["bufferView"]]
        picture = binary[view["byteOffset"] :][: view["byteLength"]]
        assert Image.open(io.BytesIO(picture)).get_format_mimetype() == image["mimeType"]
        yield picture


@pytest.mark.parametrize("target", Target)
def test_size_and_bits_hold_for_every_picture(export, target):
    for options, expected in {("64x64", 8): (64, 64, np.uint8), (256, 16): (192, 256, np.uint16)}.items():
        pictures = export(target, "--size", options[0], "--bits", options[1]).values()
        assert {(*picture.shape[:2], picture.dtype.type) for picture in pictures} == {expected}


@pytest.mark.parametrize(
    ("target", "deep"),
    [("gltf", ""), ("unity", ""), ("godot", ""), ("unreal", "h"), ("blender", "normal roughness relief")],
)
def test_by_default_only_what_the_tool_keeps_is_deep(export, target, deep):
    assert {name for name, picture in export(target).items() if picture.dtype == np.uint16} == set(deep.split())


def test_other_proportions_are_cropped_and_the_real_size_follows(export, tmp_path):
    diffuse = export("pbr", "--size", "96x96")["diffuse"][..., ::-1]
    assert np.array_equal(diffuse, Material.load(tmp_path / "m").stored["diffuse"][:, 16:112])
    assert json.loads((tmp_path / "out/svcap-export.json").read_text())["size_cm"] == [15, 15]


def test_occlusion_has_a_strength(export):
    none, usual, strong = (255 - export("pbr", "--occlusion", value)["occlusion"].mean() for value in (0, 1, 3))
    assert 0 == none < usual < strong / 4


def test_a_grainy_glb_of_2048_is_under_ten_megabytes_and_still_true(export, tmp_path):
    grain = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((2048, 2048, 3), np.float32), (0, 0), 0.8)
    normal = np.dstack([grain[..., :2] * 0.4, np.ones((2048, 2048, 1), np.float32)])
    normal /= np.linalg.norm(normal, axis=2, keepdims=True)
    Material.from_maps(0.3 + 0.15 * grain, 0.04 + 0.02 * grain, 0.5 + 0.2 * grain[..., :1], normal).save(
        tmp_path / "m", force=True
    )
    pictures = export("gltf")
    assert (tmp_path / "out/m.glb").stat().st_size < 10**7
    assert np.abs(pictures[2][..., ::-1] / 127.5 - 1 - normal).mean() < 0.25 * np.abs(normal[..., 0]).mean()
    report = gltf_report(tmp_path / "out/m.glb")
    assert (report["numErrors"], report["numWarnings"]) == (0, 0), report


def test_a_folders_name_stays_text_in_blenders_script(svcap, tmp_path):
    as_material(bumpy()).save(folder := tmp_path / "a'); import os #")
    svcap("export", folder, "--to", "blender", "-o", tmp_path / "out")
    script = ast.parse((tmp_path / "out/material.py").read_text())
    assert next(node.value.value for node in script.body if isinstance(node, ast.Assign)) == "a_import_os"

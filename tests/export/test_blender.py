"""Validators pass files that render wrongly, so these ask Blender itself. See docs/development.md."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import as_material, bumpy

from svcap.images.arrays import read_stored
from svcap.images.colour import linear_to_srgb
from svcap.material.height import height
from svcap.rendering.relight import Renderer, point_light

BLENDER = os.environ.get("SVCAP_BPY")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not BLENDER, reason="SVCAP_BPY must name a Python that has bpy")]


def blender(*arguments):
    return subprocess.check_output(
        [BLENDER, Path(__file__).with_name("in_blender.py"), *map(str, arguments)], text=True
    )


@pytest.fixture
def material(tmp_path):
    material = as_material(bumpy(), size_cm=[20, 15])
    material.save(tmp_path / "m")
    return material


@pytest.mark.parametrize(("target", "file"), [("gltf", "m.glb"), ("usd", "m.usda")])
@pytest.mark.parametrize("light", [(-0.8, -0.6, 2), (1, 1.5, 1.5)])
def test_cycles_renders_the_export_as_svcap_does(svcap, material, tmp_path, target, file, light):
    svcap("export", tmp_path / "m", "--to", target, "-o", tmp_path / "out")
    blender(tmp_path / "out" / file, tmp_path / "cycles.exr", *light)
    theirs = linear_to_srgb(read_stored(tmp_path / "cycles.exr"))

    def error(shown):
        return np.sqrt(np.mean((Renderer(shown, 128).picture(point_light(light)) / 255 - theirs) ** 2))

    maps = bumpy()
    flipped = [
        error(as_material(maps._replace(normal=maps.normal * maps.normal.new_tensor(signs).view(3, 1, 1))))
        for signs in ([-1, 1, 1], [1, -1, 1])
    ]
    print(f"\n{target}, light {light}: RMSE {error(material):.4f}; with a slope flipped, at least {min(flipped):.4f}")
    assert error(material) <= 0.03
    assert min(flipped) > 3 * error(material)


def test_the_script_builds_the_material_at_its_real_size_and_height(svcap, material, tmp_path):
    svcap("export", tmp_path / "m", "--to", "blender", "-o", tmp_path / "out")
    printed = blender(tmp_path / "out/material.py", tmp_path / "cycles.exr", -0.8, -0.6, 2)
    assert json.loads(printed.split("SIZE")[1].splitlines()[0]) == pytest.approx([0.2, 0.15, 0], abs=1e-4)
    ours = Renderer(material, 128).picture(point_light((-0.8, -0.6, 2))) / 255
    inside = np.s_[3:-3, 3:-3]  # displaced, the sample's edges move in the picture
    error = np.sqrt(np.mean((ours - linear_to_srgb(read_stored(tmp_path / "cycles.exr")))[inside] ** 2))
    displaced = read_stored(tmp_path / "cycles-position.exr")[..., 2] - 10
    displaces = subprocess.check_output([BLENDER, "-c", "import bpy; print(bpy.app.version >= (5, 0))"], text=True)
    relief = height(material, wraps=False) * 20 / 128
    expected = relief * ("True" in displaces)
    print(f"\nscript: RMSE {error:.4f}; height off by {np.abs(displaced - expected)[inside].mean():.4f} cm")
    assert error <= 0.03
    assert np.abs(displaced - expected)[inside].mean() < 0.1 * relief.std()


def test_node_wrangler_wires_each_file_to_its_socket(svcap, material, tmp_path):
    svcap("export", tmp_path / "m", "--to", "blender", "-o", tmp_path / "out")
    wiring = json.loads(blender(tmp_path / "out").split("WIRING")[1].splitlines()[0])
    files = {
        "base_color": "basecolor",
        "metallic": "metallic",
        "specular": "specular",
        "rough": "roughness",
        "normal": "normal",
    }
    assert wiring == {slot: f"{name}.png" for slot, name in files.items()}

"""Other tools' PBR sets, through every command that reads a material."""

import numpy as np
import pytest
from PIL import Image
from support import SHARED, as_material, bumpy, contents, needs_shared, procedural

from svcap import Material, SvcapError
from svcap.export.textures import Textures
from svcap.training.datasets import find_sources

MAPS = bumpy()._replace(normal=procedural("leather", 1, 128).normal[:, :96])
MAPS.specular[MAPS.specular < 0.1] = 0.04
TRUE = as_material(MAPS)


def pictures():
    t = Textures(TRUE, "true", bits=8)
    rough, metal = t.packed(t.roughness), t.metallic
    return {
        "colour": t.base_colour,
        "gl": t.normal(),
        "dx": t.normal(green_sign=-1),
        "rough": rough,
        "gloss": ~rough,
        "metal": metal,
        "orm": t.packed(t.white, rough, metal),
    }


def write(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for kind, name in names.items():
        Image.fromarray(pictures()[kind].squeeze()).save(folder / name, quality=100, subsampling=0, lossless=True)
    return folder


SETS = {
    "plain": {"colour": "color.jpg", "gl": "normal.jpg", "rough": "roughness.jpg", "metal": "metallic.jpg"},
    "unnamed DirectX": {"colour": "Albedo.tga", "dx": "Normal.tga", "gloss": "Smoothness.tga", "metal": "Metal.bmp"},
    "Poliigon": {
        "colour": "Clay001_COL_VAR1_3K_METALNESS.jpg",
        "gl": "Clay001_NRM16_3K_METALNESS.tif",
        "gloss": "Clay001_GLOSS_3K_METALNESS.jpg",
        "metal": "Clay001_METALNESS_3K_METALNESS.jpg",
    },
    "Poly Haven": {
        "colour": "rusty_metal_diff_4k.webp",
        "dx": "rusty_metal_nor_dx_4k.png",
        "orm": "rusty_metal_arm_4k.png",
    },
    "Substance": {
        "colour": "Lid_Base_Color.png",
        "gl": "Lid_Normal_OpenGL.png",
        "orm": "Lid_OcclusionRoughnessMetallic.png",
    },
    "Unreal": {"colour": "T_Lid_BC.png", "dx": "T_Lid_N.png", "orm": "T_Lid_ORM.png"},
    "spaces": {"colour": "my lid base color.png", "gl": "my lid normal-ogl.png", "orm": "my lid orm.png"},
}


@pytest.mark.parametrize("names", SETS.values(), ids=SETS)
def test_a_set_is_read_as_the_material_that_it_shows(tmp_path, names):
    material = Material.load(write(tmp_path / "download/3K", names).parents[1])
    for name in ("diffuse", "specular", "roughness", "normal"):
        assert np.abs(material.linear(name) - TRUE.linear(name)).mean() < 0.006, name
    kind, file = next((kind, name) for kind, name in names.items() if kind in ("gl", "dx"))
    named = any(word in file.lower() for word in ("gl", "dx"))
    assert [("DirectX" in line) == (kind == "dx") for line in material.warnings] == [True] * (not named)
    (source,), skipped = find_sources([tmp_path])
    assert not skipped
    assert np.allclose(source.load().maps().normal.permute(1, 2, 0), material.normal, atol=0.002)


def test_every_command_takes_a_set_and_leaves_it_readable(svcap, tmp_path):
    before = contents(folder := write(tmp_path / "set", SETS["unnamed DirectX"]))
    for command in (
        ["view", "--no-open"],
        ["view", "--no-open"],
        ["relight", "--light", "0,0,2", "--size", 32],
        ["edit", "--tileable", "--no-previews", "-o", tmp_path / "tile"],
        ["export", "--to", "gltf", "-o", tmp_path / "a.glb"],
    ):
        result = svcap(command[0], folder, *command[1:])
        assert result.exit_code == 0, result.stderr
        assert "green down (DirectX)" in result.stdout
    assert {name: data for name, data in contents(folder).items() if "previews" not in name} == before


def test_what_is_missing_or_ambiguous_is_named(tmp_path):
    with pytest.raises(SvcapError, match="has no roughness map"):
        Material.load(write(tmp_path / "a", {"colour": "color.png", "gl": "normal.png"}))
    write(tmp_path / "b", SETS["Unreal"])
    with pytest.raises(SvcapError, match="holds 2 materials, such as T_Lid and rusty_metal"):
        Material.load(write(tmp_path / "b", SETS["Poly Haven"]))


@needs_shared
@pytest.mark.parametrize("name", ["plain-set", "gloss-set"])
def test_real_downloads(name):
    assert 0.2 < Material.load(SHARED / "awkward/sets" / name).roughness.mean() < 1

import json
import re

import cv2
import MaterialX as mx
import numpy as np
import pytest
import yaml
from pxr import Usd, UsdGeom, UsdValidation
from support import as_material, bumpy, contents, gltf_report

from svcap import Material
from svcap.cli.export import Target

NAME = '2 "rough" <métal> & co'
PLAIN = "material_2_rough_metal_co"


@pytest.fixture
def source(tmp_path):
    as_material(bumpy(), size_cm=[20, 15]).save(tmp_path / NAME)
    return tmp_path / NAME


@pytest.fixture
def exported(svcap, source, tmp_path):
    def run(target, name="out", *options):
        assert svcap("export", source, "--to", target, "-o", tmp_path / name, *options).exit_code == 0
        return tmp_path / name

    return run


def read(path):
    image = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
    return image[..., [2, 1, 0, 3][: image.shape[2]] if image.shape[2] > 1 else [0]] / np.iinfo(image.dtype).max


PAINT, GOLD, POLISHED = (60, 60), (5, 60), (80, 10)


def test_pbr_has_every_map_and_a_height_in_scale(exported):
    folder = exported("pbr")
    names = {
        "basecolor",
        "metallic",
        "specular_level",
        "roughness",
        "normal",
        "diffuse",
        "specular",
        "height",
        "occlusion",
    }
    assert {path.stem for path in folder.glob("*.png")} == names
    assert cv2.imread(str(folder / "height.png"), cv2.IMREAD_UNCHANGED).dtype == np.uint16
    record = json.loads((folder / "svcap-export.json").read_text())
    assert record["size_cm"] == [20, 15]
    assert record["height_range_over_width"] == pytest.approx(0.25 / 9 + 0.25 / 11, rel=0.3)


def test_blender_gets_a_specular_level_and_not_our_specular(exported):
    folder = exported("blender")
    level, metallic = read(folder / "specular.png"), read(folder / "metallic.png")
    assert [level[PAINT].item(), level[POLISHED].item()] == pytest.approx([0.03 / 0.08, 0.075 / 0.08], abs=0.015)
    assert [metallic[PAINT].item(), metallic[POLISHED].item(), metallic[GOLD].item()] == [0, 0, 1]


@pytest.mark.parametrize(
    ("target", "normal", "green", "packed", "paint", "gold"),
    [
        ("unreal", "T_{}_N.png", -1, "T_{}_ORM.png", [1, 0.4, 0], [1, 0.4, 1]),
        ("unity", "{}_Normal.png", 1, "{}_MaskMap.png", [0, 1, 1, 0.6], [1, 1, 1, 0.6]),
        ("godot", "{}_normal.png", 1, "{}_orm.png", [1, 0.4, 0], [1, 0.4, 1]),
    ],
)
def test_engines_get_their_green_and_packing(exported, source, target, normal, green, packed, paint, gold):
    folder = exported(target, "out", "--bits", 16)
    assert read(folder / normal.format(PLAIN)) * 2 - 1 == pytest.approx(
        Material.load(source).normal * [1, green, 1], abs=1e-3
    )
    mask = read(folder / packed.format(PLAIN))
    assert [*mask[PAINT], *mask[GOLD]] == pytest.approx(paint + gold, abs=0.05)


def test_godots_resource_wires_every_texture_and_the_specular_level(exported):
    folder = exported("godot")
    head, body = (folder / f"{PLAIN}.tres").read_text().split("[resource]\n")
    paths = {f'ExtResource("{slot}")': path for path, slot in re.findall(r'path="(.+)" id="(.+)"', head)}
    values = dict(line.split(" = ") for line in body.splitlines())

    def texel(name, at):
        return read(folder / paths[values[f"{name}_texture"]])[at][int(values[f"{name}_texture_channel"])]

    assert 'type="StandardMaterial3D"' in head
    assert set(paths.values()) == {path.name for path in folder.glob("*.png")}
    assert set(paths) <= set(values.values())
    assert [texel("metallic", at) * float(values["metallic"]) for at in (PAINT, GOLD)] == [0, 1]
    assert texel("roughness", PAINT) * float(values["roughness"]) == pytest.approx(0.4, abs=0.01)
    assert 0.16 * float(values["metallic_specular"]) ** 2 == pytest.approx(0.035, abs=0.0055)
    assert float(values["heightmap_scale"]) / 100 == pytest.approx(0.25 / 9 + 0.25 / 11, rel=0.3)


def unity_material(folder):
    """The .mat's saved properties, with each texture as its file and import settings."""
    metas = {path: yaml.safe_load(path.read_text()) for path in folder.glob("*.png.meta")}
    textures = {meta["guid"]: (path.with_suffix(""), meta["TextureImporter"]) for path, meta in metas.items()}
    material = yaml.safe_load((folder / f"{PLAIN}.mat").read_text().split("&2100000")[1])["Material"]
    saved = material["m_SavedProperties"]
    floats, slots = ({k: v for entry in saved[kind] for k, v in entry.items()} for kind in ("m_Floats", "m_TexEnvs"))
    return floats | {slot: textures[value["m_Texture"]["guid"]] for slot, value in slots.items()}


def test_unity_needs_no_step_by_hand(exported):
    material = unity_material(exported("unity"))
    smoothness = read(material["_MetallicGlossMap"][0])[PAINT][3] * material["_Smoothness"]
    assert 1 - smoothness == pytest.approx(0.4, abs=0.01)
    importers = [material[slot][1] for slot in ("_BaseMap", "_BumpMap", "_MetallicGlossMap", "_ParallaxMap")]
    assert [(each["mipmaps"]["sRGBTexture"], each["textureType"]) for each in importers] == [
        (1, 0),
        (0, 1),
        (0, 0),
        (0, 0),
    ]


def test_exporting_again_keeps_what_unity_has_saved_and_every_guid(svcap, exported, source):
    folder = exported("unity")
    before = contents(folder)
    assert contents(exported("unity")) == before
    for name in (f"{PLAIN}.mat", f"{PLAIN}_Normal.png.meta"):
        (folder / name).write_bytes(before[name] + b"  userData: saved by Unity\n")
    imported = contents(folder)
    cv2.imwrite(str(source / "diffuse.png"), np.full((96, 128, 3), 99, np.uint8))
    changed = {name for name, data in contents(exported("unity")).items() if data != imported[name]}
    assert changed == {f"{PLAIN}_BaseMap.png", "svcap-export.json"}
    svcap("export", source, "--to", "unity", "-o", folder, "--force")
    assert {name for name, data in contents(folder).items() if data != before[name]} == changed


def test_gltf_passes_khronos_validator(exported):
    report = gltf_report(exported("gltf", "a.glb"))
    assert (report["numErrors"], report["numWarnings"]) == (0, 0), report


def test_materialx_validates_and_compiles(exported):
    from MaterialX import PyMaterialXGenGlsl, PyMaterialXGenShader

    folder, document, library = exported("materialx"), mx.createDocument(), mx.createDocument()
    mx.loadLibraries(mx.getDefaultDataLibraryFolders(), mx.getDefaultDataSearchPath(), library)
    mx.readFromXmlFile(document, str(folder / f"{PLAIN}.mtlx"))
    document.setDataLibrary(library)
    assert document.validate() == (True, "")
    assert all(node.getNodeDef() for node in document.getNodes())
    assert all((folder / node.getInputValue("file")).exists() for node in document.getNodes("image"))
    generator = PyMaterialXGenGlsl.GlslShaderGenerator.create()
    context = PyMaterialXGenShader.GenContext(generator)
    context.registerSourceCodeSearchPath(mx.getDefaultDataSearchPath())
    assert "open_pbr_surface" in generator.generate("m", document.getMaterialNodes()[0], context).getSourceCode("pixel")


def test_usd_validates_and_has_the_real_size(exported):
    stage = Usd.Stage.Open(str(exported("usd") / f"{PLAIN}.usda"))
    errors = UsdValidation.ValidationContext(UsdValidation.ValidationRegistry().GetOrLoadAllValidators()).Validate(
        stage
    )
    assert [error.GetMessage() for error in errors] == []
    points = UsdGeom.Mesh(stage.GetPrimAtPath(f"/{PLAIN}/Sample")).GetPointsAttr().Get()
    assert np.ptp(points, axis=0) == pytest.approx([0.2, 0, 0.15])


@pytest.mark.parametrize("target", Target)
def test_edits_carry_through_and_edited_exports_are_kept(svcap, exported, source, target):
    folder = exported(target)
    before = contents(folder)
    cv2.imwrite(str(source / "diffuse.png"), np.full((96, 128, 3), 99, np.uint8))
    assert contents(exported(target)) != before

    next(path for path in sorted(folder.rglob("*")) if path.suffix in (".png", ".glb")).write_bytes(b"mine")
    before = contents(folder)
    assert "--force" in svcap("export", source, "--to", target, "-o", folder).stderr
    assert contents(folder) == before
    assert svcap("export", source, "--to", target, "-o", folder, "--force").exit_code == 0


def test_a_material_is_never_exported_over_itself(svcap, source):
    before = contents(source)
    assert svcap("export", source, "--to", "blender", "-o", source, "--force").exit_code == 1
    assert contents(source) == before

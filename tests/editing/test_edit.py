import json
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from support import as_material, bumpy, contents, uniform

from svcap import Material, SvcapError, edit
from svcap.images.arrays import encode_image
from svcap.images.colour import srgb_to_linear
from svcap.material.derived import metal_rough, slopes
from svcap.material.encodings import ANISOTROPIC
from svcap.material.height import height

MATERIAL = as_material(bumpy(), size_cm=[20, 15], photo={"sha256": "1"})
PAINT, GOLD = (60, 60), (5, 60)


@pytest.fixture(autouse=True)
def _saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MATERIAL.save("m")


def changed(result, original=MATERIAL):
    return {name for name, image in original.stored.items() if not np.array_equal(image, result.stored[name])}


def test_with_no_option_no_pixel_changes_even_in_a_retouched_folder(svcap, tmp_path):
    grey = np.random.default_rng(0).integers(65535, size=(96, 128, 1), dtype=np.uint16)
    (tmp_path / "m/diffuse.png").write_bytes(encode_image(grey))
    (tmp_path / "m/material.json").unlink()
    before = contents(tmp_path / "m")
    assert svcap("edit", "m", "-o", "out").exit_code == 0
    assert changed(Material.load("out"), Material.load("m")) == set()
    assert contents(tmp_path / "m") == before
    assert edit(Material.load("m"), brightness=-1).diffuse == pytest.approx(Material.load("m").diffuse / 2, abs=1e-4)


def test_brightness_scales_paint_and_metal_but_not_a_coats_gloss():
    darker = edit(MATERIAL, brightness=-1)
    assert darker.diffuse[PAINT] == pytest.approx(MATERIAL.diffuse[PAINT] / 2, rel=0.03)
    assert darker.specular[GOLD] == pytest.approx(MATERIAL.specular[GOLD] / 2, rel=0.03)
    assert np.array_equal(darker.specular[PAINT], MATERIAL.specular[PAINT])
    assert changed(darker) == {"diffuse", "specular"}
    black = edit(MATERIAL, brightness=-6)
    assert metal_rough(black.diffuse, black.specular).metallic[GOLD] == 1


@pytest.mark.parametrize("source", [MATERIAL, as_material(uniform((8, 8), (0.4, 0, 0)))], ids=["mixed", "pure red"])
@pytest.mark.parametrize("colour", ["#a08060", "EEDDCC"])
def test_colour_sets_the_mean_albedo_even_where_some_of_it_clips(source, colour):
    result = edit(source, colour=colour)
    mean = metal_rough(result.diffuse, result.specular).base_colour.mean((0, 1))
    assert mean == pytest.approx(srgb_to_linear(np.array([*bytes.fromhex(colour[-6:])]) / 255), rel=0.02)


def test_roughness_and_relief():
    result, mean = edit(MATERIAL, roughness=0.1, roughness_contrast=2, relief=3), MATERIAL.roughness.mean()
    assert result.roughness == pytest.approx((MATERIAL.roughness - mean) * 2 + mean + 0.1, abs=1e-4)
    assert slopes(result.normal) == pytest.approx(3 * slopes(MATERIAL.normal), abs=1e-3)
    assert changed(result) == {"roughness", "normal"}


@pytest.mark.parametrize(("metal", "share"), [("yes", 1), ("no", 0)])
def test_metal_keeps_the_colour_and_is_exported_as_told(metal, share):
    result = edit(MATERIAL, metal=metal)
    before, after = (metal_rough(each.diffuse, each.specular) for each in (MATERIAL, result))
    assert after.metallic == pytest.approx(share, abs=0.001)
    assert after.base_colour == pytest.approx(before.base_colour, abs=0.01)
    dark = edit(as_material(uniform((8, 8), 0.01)), metal=metal)
    assert metal_rough(dark.diffuse, dark.specular).metallic == pytest.approx(share, abs=0.001)


@pytest.mark.parametrize(
    ("mode", "ground", "paint"), [("L", 0, 255), ("1", 0, 1), ("RGBA", (255, 255, 255, 0), (0, 0, 0, 255))]
)
def test_a_mask_of_any_size_and_kind_is_cropped_and_turned_with_the_maps(svcap, mode, ground, paint):
    (mask := Image.new(mode, (256, 192), ground)).paste(paint, (0, 0, 128, 192))
    mask.save("mask.png")
    svcap("edit", "m", "-o", "out", "--metal", "mask.png", "--crop", "32,0,128,96", "--rotate", 180, "--no-previews")
    result = Material.load("out")
    assert metal_rough(result.diffuse, result.specular).metallic[9, :, 0].round().tolist() == [0] * 64 + [1] * 32


@pytest.mark.parametrize("degrees", [90, 180, -90, 25, -130])
def test_turning_turns_the_normals_and_keeps_the_scale(degrees):
    y, x = np.mgrid[-48:48, -64:64] + 0.5
    normal = np.dstack([x, -y, np.full_like(x, 200)])  # a dome, which is the same at any angle
    dome = MATERIAL.with_maps({"normal": "normal_gl"}, normal=normal / np.linalg.norm(normal, axis=2, keepdims=True))
    brushed = dome.with_maps(ANISOTROPIC, roughness_2=dome.roughness, tangent=np.zeros_like(normal) + np.eye(3)[0])
    result = edit(brushed, rotate=degrees)
    y, x = np.meshgrid(*(np.arange(side) - (side - 1) / 2 for side in result.shape), indexing="ij")
    assert slopes(result.normal) == pytest.approx(np.dstack([x, -y]) / 200, abs=3e-3)
    along = [np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0]
    assert np.abs(result.linear("tangent") @ along) == pytest.approx(1, abs=1e-4)
    assert result.record["size_cm"] == pytest.approx(np.multiply(result.shape[::-1], 20 / 128), abs=1e-3)


def test_a_quarter_turn_is_anticlockwise_and_loses_nothing():
    turned = edit(MATERIAL, rotate=90)
    assert np.array_equal(turned.stored["diffuse"], np.rot90(MATERIAL.stored["diffuse"]))
    assert height(turned, False) == pytest.approx(np.rot90(height(MATERIAL, False)), abs=1e-3)
    assert changed(edit(turned, rotate=-90)) == set()


def flawed_grid(centre):
    y, x = np.mgrid[:240, :240] * 2 * np.pi / 24
    wave = (0.4 + 0.1 * np.sin(x) + 0.1 * np.sin(y))[..., None]
    normal = np.dstack([0.2 * np.cos(x), -0.2 * np.cos(y), np.ones_like(x)])
    clean = Material.from_maps(wave.repeat(3, 2), wave.repeat(3, 2) / 10, wave, normal / 1.04)
    hole = np.roll(cv2.circle(np.zeros((240, 240), np.uint8), (120, 120), 26, 1, -1) > 0, centre - 120, (0, 1))
    return clean, replace(clean, stored={n: image * ~hole[..., None] for n, image in clean.stored.items()}), hole


@pytest.mark.parametrize(("centre", "tileable"), [(100, False), (30, False), (3, True)])
def test_healing_continues_the_pattern_in_all_maps_and_touches_nothing_else(centre, tileable):
    clean, flawed, hole = flawed_grid(centre)
    result = edit(replace(flawed, record={"tileable": tileable}), heal=hole)
    for name, image in result.stored.items():
        assert np.array_equal(image[~hole], clean.stored[name][~hole])
        assert np.abs(result.linear(name) - clean.linear(name)).max() <= 0.01


def test_healing_keeps_the_grain_and_meets_a_gradient():
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(240, 240)), (0, 0), 1)[..., None] * 0.1
    clean, _, hole = flawed_grid(100)
    ramp = np.linspace(0.2, 0.7, 240)[:, None]
    stained = clean.with_maps({"roughness": "linear"}, roughness=np.where(hole[..., None], 1, ramp + noise))
    result = edit(stained, heal=hole)
    rest = (result.roughness - ramp)[hole]
    assert (rest.mean(), rest.std()) == (pytest.approx(0, abs=0.01), pytest.approx(noise.std(), rel=0.2))


def test_healing_does_not_copy_another_mark():
    texture = np.tile(np.random.default_rng(0).normal(0.5, 0.02, (240, 120, 1)), (1, 2, 1))
    clean, _, hole = flawed_grid(60)
    texture[57:63, 177:183] = 0.9  # just where the surroundings match best
    flat = as_material(uniform(clean.shape)).with_maps({"roughness": "linear"}, roughness=texture)
    assert edit(flat, heal=hole).roughness[hole].max() < 0.65


def test_the_command_and_python_agree_and_record_what_they_did(svcap, tmp_path):
    options = "--brightness", -0.5, "--colour", "#806040", "--crop", "100,90,4,2", "--size", "64x32", "--no-previews"
    assert svcap("edit", "m", "-o", "a", *options).exit_code == 0
    edit(Material.load("m"), brightness=-0.5, colour="#806040", crop=(4, 2, 100, 90), size=(64, 32)).save("b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    svcap("edit", "a", "-o", "c", "--relief", 2, "--no-previews")
    record = json.loads((tmp_path / "c/material.json").read_text())
    assert [{k: v for k, v in each.items() if k != "source"} for each in record["edits"]] == [
        {"brightness": -0.5, "colour": "#806040", "crop": [4, 2, 100, 90], "size": [64, 32]},
        {"relief": 2},
    ]
    assert (record["pixels"], record["size_cm"]) == ([64, 32], [15, 7.5])


def test_it_replaces_only_its_own_untouched_output_from_the_same_material(svcap, tmp_path):
    def run(source, output, *more):
        return svcap("edit", source, "-o", output, "--relief", 2, "--no-previews", *more).exit_code

    MATERIAL.save("twin")
    assert [run("m", "out"), run("m", "out", "--brightness", 1)] == [0, 0]
    before = contents(tmp_path)
    assert [run("m", "m"), run("m", "twin"), run("twin", "out"), run("out", "m"), run("out", "out")] == [1] * 5
    for material, folder in (MATERIAL, "out"), *((edit(Material.load(name), relief=2), name) for name in ("m", "out")):
        with pytest.raises(SvcapError, match="--force"):
            material.save(folder)
    assert contents(tmp_path) == before
    assert run("m", "m", "--force") == 0
    assert changed(Material.load("m")) == {"normal"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--colour red", "hex"),
        ("--crop 0,0,200,50", "128×96"),
        ("--crop 5,5,5,50", "an area"),
        ("--brightness nan", "brightness"),
        ("--relief -21", "relief"),
        ("--rotate inf", "angle"),
        ("--metal maybe", "no mask file maybe"),
        ("--heal square.png", "64×64"),
        ("--heal white.png", "more than half"),
        ("--heal m/material.json", "not an image"),
        ("--size 99999", "limit"),
        ("--crop 0,0,9,9 --tileable", "32 pixels"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(svcap, tmp_path, options, cause):
    Image.new("L", (64, 64)).save("square.png")
    Image.new("L", (64, 48), 255).save("white.png")
    result = svcap("edit", "m", "-o", "out", *options.split())
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, cause in line, (tmp_path / "out").exists()) == (1, True, False)


def test_a_maps_name_cannot_lead_out_of_the_folder(svcap, tmp_path):
    manifest = json.loads((tmp_path / "m/material.json").read_text())
    manifest["maps"].append({"name": "../../x", "file": "diffuse.png", "encoding": "srgb"})
    (tmp_path / "m/material.json").write_text(json.dumps(manifest))
    assert "outside the folder" in svcap("edit", "m", "-o", "out").stderr


def test_without_previews_it_needs_no_torch():
    command = "-X", "importtime", "-m", "svcap", "edit", "m", "-o", "out", "--tileable", "--no-previews"
    assert "torch" not in subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True).stderr


def test_where_limits_tone_edits_to_a_colour_and_takes_their_means_there():
    paint = "#{:02x}{:02x}{:02x}".format(*MATERIAL.stored["diffuse"][PAINT].tolist())
    result = edit(MATERIAL, where=paint, colour="804020", roughness=0.2, relief=0)
    selected = MATERIAL.diffuse.any(2)
    assert all(
        np.array_equal(result.stored[name][~selected], MATERIAL.stored[name][~selected]) for name in result.stored
    )
    assert result.diffuse[selected].mean(0) == pytest.approx(srgb_to_linear(np.array([128, 64, 32]) / 255), rel=0.02)
    assert result.roughness[selected] == pytest.approx(MATERIAL.roughness[selected] + 0.2, abs=1e-3)
    assert np.abs(result.normal[selected][:, :2]).max() < 1e-3


def test_a_where_mask_is_cropped_and_turned_and_leaves_other_metal_alone(svcap):
    (mask := Image.new("L", (128, 96))).paste(255, (0, 48, 64, 96))
    mask.save("mask.png")
    svcap("edit", "m", "-o", "out", "--metal", "yes", "--where", "mask.png", "--crop", "32,0,128,96", "--rotate", 180)
    result = Material.load("out")
    metallic = metal_rough(result.diffuse, result.specular).metallic[..., 0].round()
    assert metallic[9].tolist() == [0] * 64 + [1] * 32
    assert metallic[-3].all()


def test_specular_sets_a_non_metals_level_and_leaves_metal():
    result = edit(MATERIAL, specular=0.25)
    assert result.specular[PAINT] == pytest.approx(0.02, abs=0.001)
    assert result.specular[GOLD] == pytest.approx(MATERIAL.specular[GOLD], abs=0.005)
    assert changed(result) == {"specular"}


@pytest.mark.parametrize("options", [{"metal": np.ones((8, 8))}, {"metal": "yes", "where": "604820"}])
def test_metal_made_by_a_mask_has_the_hue_of_all_that_was_reflected(options):
    foil = as_material(uniform((8, 8), (0.12, 0.065, 0.015), specular=0.06))
    shown, metal = (foil.diffuse + foil.specular)[0, 0], edit(foil, **options).specular[0, 0]
    assert metal / metal.mean() == pytest.approx(shown / shown.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": "00ff00", "relief": 2}, "no pixel has about"),
        ({"where": "123", "rotate": 90}, "give one"),
        ({"where": "gone.png", "relief": 2}, "no mask file"),
        ({"specular": 1.5}, "between 0 and 1"),
    ],
)
def test_a_selection_that_changes_nothing_is_an_error(options, cause):
    with pytest.raises(SvcapError, match=cause):
        edit(MATERIAL, **options)


@pytest.mark.parametrize("chosen", [0, 1])
def test_a_colour_tells_grout_from_tiles_that_are_much_like_it(chosen):
    maps, grout = uniform((64, 64), 0.07), np.arange(64) % 8 == 0
    maps.diffuse[..., grout] = 0.13
    tiles = as_material(maps)
    colour = bytes(tiles.stored["diffuse"][0, 1 - chosen]).hex()
    rougher = edit(tiles, where=colour, roughness=0.3).roughness[0, :, 0] - 0.35
    assert rougher == pytest.approx(0.3 * (grout == chosen), abs=0.001)

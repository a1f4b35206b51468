import cv2
import numpy as np
import pytest
import torch
from lamplit import Studio, agreement, by_hand, snap
from PIL import ExifTags, Image
from scenes import Shot, sheet_frame, surface
from support import procedural, save_photo, uniform

import svcap as package
from svcap import Material, SvcapError
from svcap.estimation.series.directions import ShadingCovariance, check_directions, falloff
from svcap.estimation.series.views import Views
from svcap.material.derived import metal_rough
from svcap.photo.framing.prepare import Framing
from svcap.photo.series import fixed_camera
from svcap.photo.series.fixed_camera import prepare_lamp_series
from svcap.rendering.brdf import slope_to_normal
from svcap.rendering.filters import gradient
from svcap.rendering.grid import Grid
from svcap.rendering.point import render_point
from svcap.rendering.tensors import to_array
from svcap.training.procedural.fields import Canvas

WHOLE = Framing(crop="none")
LAMPS = by_hand()


def speckled_bumps(size=160):
    canvas = Canvas(size, np.random.default_rng(0))
    slope = -gradient(torch.from_numpy(canvas.noise(size / 10, 2)).float()[None, None])[0]
    pigment = torch.from_numpy(np.stack([canvas.noise(size / 8, 2) for _ in range(3)])).float()
    maps = uniform((size, size), roughness=0.45)
    return maps._replace(
        diffuse=maps.diffuse * (0.15 * pigment).exp(), normal=slope_to_normal(slope * 0.2 / slope.std())
    )


@pytest.fixture(scope="module")
def studio():
    return Studio(speckled_bumps(), (128, 96))


@pytest.fixture(scope="module")
def lit(studio):
    return [studio.light(lamp) for lamp in LAMPS]


@pytest.fixture(scope="module")
def photos(lit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lamp")
    return [snap(folder / f"{n}.jpg", light) for n, light in enumerate(lit)]


def write_lights(path, photos, lamps):
    rows = [f"C:\\scans\\{photo.stem}.TIF {x} {y} {z}" for photo, (x, y, z) in zip(photos, lamps, strict=True)]
    path.write_text("\r\n".join([str(len(rows)), *rows]))
    return path


def degrees_off(directions, truth):
    return np.abs(np.angle((np.asarray(directions)[:, :2] @ [1, 1j]) / (truth[:, :2] @ [1, 1j]), deg=True)).max()


def directions_found(photos, lights=None):
    series = prepare_lamp_series(photos, WHOLE, lights)
    views = Views(series, 64, torch.device("cpu"))
    directions, notes, warnings = check_directions(
        series.lamps, falloff(views, 0), ShadingCovariance.of(views, 0, series.lamps)
    )
    return directions, next(iter(warnings + notes), None)


def test_a_folder_gives_normals_lamps_gloss_and_previews(studio, photos, svcap, tmp_path):
    result = svcap("infer", photos[0].parent, "--lamp", "-o", tmp_path)
    assert (result.exit_code, len(result.output.splitlines())) == (0, 2)
    assert "±" in result.output
    material = Material.load(tmp_path)
    correlation, strength = agreement(material.normal, studio.normal)
    assert correlation > 0.95
    assert 0.9 < strength < 1.3  # the phone adds contrast, and sharpens
    assert degrees_off([shot["lamp"] for shot in material.record["together"]], LAMPS) < 6
    assert material.roughness.mean() == pytest.approx(0.45, abs=0.1)
    assert Image.open(tmp_path / "previews/together.jpg").width > 8 * 300
    assert svcap("export", tmp_path, "--to", "gltf", "-o", tmp_path / "out.glb").exit_code == 0


def test_four_photos_are_enough_and_tile(studio, photos, hasty):
    assert agreement(package.infer(photos[::2], lamp=True).normal, studio.normal)[0] > 0.9
    tile = package.infer(photos[::2], lamp=True, corners=[8, 8, 120, 8, 120, 88, 8, 88], size=64, tileable=True)
    assert (max(tile.shape), tile.record["tileable"], tile.record["capture"]["crop"]) == (64, True, "corners")


@pytest.mark.parametrize("order", [[0, 7, 6, 5, 4, 3, 2, 1], [2, 3, 4, 5, 6, 7, 0, 1], [0, 1, 5, 3, 4, 2, 6, 7]])
def test_a_wrong_order_is_named_and_put_right(photos, order):
    directions, line = directions_found([photos[n] for n in order])
    assert "not clockwise from the top" in line
    assert "2.jpg from 3" in line or "5.jpg from" in line or "7.jpg from 1" in line
    assert degrees_off(directions, LAMPS[order]) < 25


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_torch_aimed_at_the_far_edge_does_not_invert_the_relief(studio, lit, tmp_path, estimator, hasty, in_a_file):
    y, x = np.mgrid[0.75:-0.75:96j, -1:1:128j]
    beams = [np.exp(-1.2 * (x * lamp[0] + y * lamp[1]) / np.hypot(*lamp[:2]))[..., None] for lamp in LAMPS]
    photos = [snap(tmp_path / f"{n}.jpg", light * beam) for n, (light, beam) in enumerate(zip(lit, beams, strict=True))]
    lights = write_lights(tmp_path / "dirs.lp", photos, LAMPS) if in_a_file else None
    material, notes, warnings = estimator.together(prepare_lamp_series(photos, WHOLE, lights))
    assert agreement(material.normal, studio.normal)[0] > 0.9
    assert not warnings
    assert "--relief -1" in notes[0]


def test_starting_at_the_bottom_inverts_the_relief_and_the_printed_edit_restores_it(studio, photos, estimator, hasty):
    material, notes, _ = estimator.together(prepare_lamp_series(photos[4:] + photos[:4], WHOLE))
    assert "edit --relief -1" in notes[0]
    assert agreement(package.edit(material, relief=-1).normal, studio.normal)[0] > 0.93


def test_without_falloff_the_order_decides_and_an_unknowable_one_is_refused(tmp_path):
    maps, points, camera = speckled_bumps(96), Grid.whole(96, 96).points(), torch.tensor([0, 0, 200.0])
    lit = [render_point(maps, points, torch.tensor(100 * lamp).float(), camera) for lamp in LAMPS]
    photos = [save_photo(tmp_path / f"{n}.jpg", to_array(light), 300) for n, light in enumerate(lit)]
    assert directions_found(photos)[1] is None
    backwards = [0, 7, 6, 5, 4, 3, 2, 1]
    assert degrees_off(directions_found([photos[n] for n in backwards])[0], LAMPS[backwards]) < 25
    with pytest.raises(SvcapError, match="no falloff shows which way is up"):
        directions_found(photos[2:] + photos[:2])


def test_a_file_gives_the_directions_in_any_order_and_is_checked(studio, photos, tmp_path, hasty):
    path, order = write_lights(tmp_path / "dirs.lp", photos, LAMPS), [3, 0, 6, 1, 7, 4, 2, 5]
    material = package.infer([photos[n] for n in order], lights=path)
    assert agreement(material.normal, studio.normal)[0] > 0.95
    directions, line = directions_found(photos, write_lights(path, photos, LAMPS * [1, -1, 1]))
    assert "--lights does not fit" in line
    assert degrees_off(directions, LAMPS) < 25
    assert "--relief -1" in directions_found(photos, write_lights(path, photos, LAMPS * [-1, -1, 1]))[1]


def test_small_shifts_are_undone_and_large_ones_and_strangers_named(studio, photos, estimator, tmp_path, hasty):
    shifts = {2: (1.5, -1), 3: (-1, 2), 4: (2, 1), 6: (14, -3)}
    moved = [
        snap(tmp_path / f"{n}.jpg", studio.light(LAMPS[n], shifts[n])) if n in shifts else photos[n] for n in range(8)
    ]
    turned = Image.open(moved[5])
    turned.rotate(90, expand=True).save(tmp_path / "5.jpg", exif=turned.getexif(), quality=95)
    photo = save_photo(tmp_path / "blue.jpg", to_array(procedural("wood", 1, 128).diffuse)[16:112, :, ::-1])
    moved[5], moved[7] = tmp_path / "5.jpg", photo
    series = prepare_lamp_series(moved, WHOLE)
    stranger, large = series.warnings
    assert f"{photo} is left out" in stranger
    assert "6.jpg is aligned, but the camera moved" in large
    assert agreement(estimator.together(series).material.normal, studio.normal)[0] > 0.92


def test_a_photo_without_the_lamp_takes_out_the_room(studio, lit, estimator, tmp_path, hasty):
    room = studio.light((0.5, 1, 6)) * [0.5, 0.4, 0.3] * np.linspace(0.7, 1.3, 128)[:, None]
    photos = [save_photo(tmp_path / f"{n}.jpg", np.float32(light + room)) for n, light in enumerate(lit)]
    series = prepare_lamp_series([save_photo(tmp_path / "dark.jpg", np.float32(room)), *photos], WHOLE)
    assert "dark.jpg has no lamp" in series.notes[-1]
    without, taken_out = (
        agreement(estimator.together(each).material.normal, studio.normal)[1]
        for each in (series._replace(ambient=None), series)
    )
    assert abs(taken_out - 1) < min(0.2, abs(without - 1) / 2)
    assert "is black" in prepare_lamp_series([*photos, snap(tmp_path / "dark.jpg", 0 * room, 1)], WHOLE).notes[-1]


@pytest.mark.parametrize("exif", [1, None])
def test_a_flash_photo_is_known_with_or_without_exif(studio, photos, tmp_path, exif):
    flash = snap(tmp_path / "flash.jpg", studio.light(studio.camera), flash=exif)
    series = prepare_lamp_series([*photos[:3], flash, *photos[3:]], WHOLE)
    assert "flash.jpg has the flash" in series.notes[-1]
    assert series.lamps.names == [photo.name for photo in photos]


def test_a_flash_photo_gives_gloss_and_leaves_the_normals(studio, photos, tmp_path):
    flash = snap(tmp_path / "flash.jpg", studio.light(studio.camera), flash=1)
    material = package.infer([*photos, flash], lamp=True)
    correlation, strength = agreement(material.normal, studio.normal)
    assert correlation > 0.95
    assert 0.9 < strength < 1.3  # the phone adds contrast, and sharpens
    assert material.roughness.mean() == pytest.approx(0.45, abs=0.1)
    assert "lamp" not in material.record["flash"]


def test_the_sheet_gives_crop_size_and_albedo_under_a_tilted_camera(tmp_path, hasty):
    albedo = to_array(speckled_bumps(64).diffuse)
    objects, shot = (
        sheet_frame(dots_per_mm=2) | {"sample": surface(albedo, (150, 150), 0)},
        Shot(300, 10, 30, 90, (480, 360)),
    )
    lamps = by_hand(4, distance=500) @ [[0, -1, 0], [1, 0, 0], [0, 0, 1]]  # the photo's top is the sheet's right
    photos = [
        save_photo(tmp_path / f"{n}.jpg", shot.photo(objects, 1.2, (1.1, 1, 0.8), lamp=lamp).pixels, 29)
        for n, lamp in enumerate(lamps)
    ]
    material = package.infer(photos, lamp=True, size=96)
    assert (material.record["capture"]["crop"], material.record["exposure"]["source"]) == ("sheet", "sheet")
    assert sorted(material.record["size_cm"]) == pytest.approx([11.6, 16.8], rel=0.02)
    assert material.diffuse.mean((0, 1)) == pytest.approx(albedo.mean((0, 1)), rel=0.2)


def test_numbered_photos_in_a_shells_order_are_taken_by_number(lit, tmp_path):
    photos = [snap(tmp_path / f"{n + 6}.jpg", light) for n, light in enumerate(lit)]
    assert prepare_lamp_series(sorted(photos), WHOLE).lamps.names == [photo.name for photo in photos]


def test_bad_input_is_one_line_and_writes_nothing(photos, svcap, tmp_path):
    others = write_lights(tmp_path / "others.lp", [tmp_path / "x.jpg"], LAMPS[:1])
    copies = [tmp_path / f"copy{n}.jpg" for n in range(4)]
    for copy in copies:
        copy.write_bytes(photos[0].read_bytes())
    for arguments, cause in [
        (photos[:3], "takes 4 to 256 photos"),
        ([*photos, tmp_path / "gone.jpg"], "gone.jpg"),
        ([*photos, "--lights", tmp_path / "gone.lp"], "gone.lp"),
        ([*photos, "--lights", others], "names none of these photos"),
        (copies, "lamp did not move"),
    ]:
        result = svcap("infer", *arguments, "--lamp", "-o", tmp_path / "maps")
        assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
        assert cause in result.output
    assert svcap("infer", *photos, "--lamp", "--together", "-o", tmp_path / "maps").exit_code == 2
    assert not (tmp_path / "maps").exists()


@pytest.fixture(scope="module")
def dome(studio, tmp_path_factory):
    """Five rings of distant lamps, of which the lowest two mostly cast shadows. Its exposure is fixed."""
    azimuth, up = np.arange(20) * 2.4, np.radians(np.repeat([6, 15, 35, 52, 70], 4))
    lamps = 30 * np.stack([np.sin(azimuth) * np.cos(up), np.cos(azimuth) * np.cos(up), np.sin(up)], 1)
    folder, lit = tmp_path_factory.mktemp("dome"), [studio.light(lamp) for lamp in lamps]
    photos = [snap(folder / f"{n}.jpg", light, 0.3 / lit[-1].mean()) for n, light in enumerate(lit)]
    return photos, write_lights(folder / "dirs.lp", photos, lamps)


def test_low_lamps_leave_the_depth_and_the_colour(studio, dome, estimator):
    material, _, warnings = estimator.together(prepare_lamp_series(dome[0], WHOLE, dome[1]))
    correlation, strength = agreement(material.normal, studio.normal)
    assert not warnings
    assert correlation > 0.95
    assert 0.9 < strength < 1.3  # the phone adds contrast, and sharpens
    ours, true = material.diffuse.mean((0, 1)), to_array(speckled_bumps().diffuse).mean((0, 1))
    assert ours / ours.mean() == pytest.approx(true / true.mean(), abs=0.12)


def test_a_series_in_a_temporary_file_gives_the_same_maps(studio, photos, estimator, tmp_path, monkeypatch, hasty):
    moved = [snap(tmp_path / f"{n}.jpg", studio.light(LAMPS[n], (1.5 * (-1) ** n, n % 3))) for n in range(8)]
    expected = estimator.together(prepare_lamp_series(moved, WHOLE)).material
    monkeypatch.setattr(fixed_camera, "PIXELS_IN_MEMORY", 0)
    series = prepare_lamp_series(moved, WHOLE)
    assert not any(isinstance(capture.pixels, np.ndarray) for capture in series.captures)
    assert np.array_equal(estimator.together(series).material.normal, expected.normal)


def test_a_bare_metal_exports_as_metal_also_where_it_is_dark(photos, hasty):
    material = package.infer(photos, lamp=True, metal="yes")
    assert metal_rough(material.diffuse, material.specular).metallic.min() > 0.95


def tagged(photo, folder, orientation):
    exif = (image := Image.open(photo)).getexif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(folder / photo.name, exif=exif, quality="keep", subsampling="keep")
    return folder / photo.name


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_files_axes_are_the_stored_pixels_whatever_the_tags(photos, tmp_path, orientation):
    lights = write_lights(tmp_path / "dirs.lp", photos, LAMPS)
    plain, turned = (
        prepare_lamp_series(photos, WHOLE, lights),
        [tagged(photo, tmp_path, orientation) for photo in photos],
    )
    one = prepare_lamp_series([turned[0], *photos[1:]], WHOLE, lights)
    assert one.lamps.directions == pytest.approx(plain.lamps.directions)
    assert np.abs(one.captures[0].pixels - plain.captures[0].pixels).max() < 0.05
    assert directions_found(turned, lights)[1] is None


def test_corners_are_in_the_first_photo_as_it_is_shown(photos, tmp_path):
    upside_down = [tagged(photos[0], tmp_path, 3), *photos[1:]]
    series = prepare_lamp_series(upside_down, Framing(corners=[8, 8, 60, 8, 60, 40, 8, 40]))
    assert sorted(series.captures[0].record["capture"]["corners"]) == [[68, 56], [68, 88], [120, 56], [120, 88]]


@pytest.mark.parametrize("exif", [0, None])
def test_a_lamp_photo_with_a_bright_middle_is_not_taken_for_the_flash(studio, lit, tmp_path, exif):
    y, x = np.mgrid[0.75:-0.75:96j, -1:1:128j]
    even = lit[0] / cv2.GaussianBlur(lit[0], (0, 0), 12) * np.exp(-0.8 * (x * x + y * y))[..., None]
    photos = [snap(tmp_path / f"{n}.jpg", light, flash=exif) for n, light in enumerate([even, *lit[2::2]])]
    assert len(prepare_lamp_series(photos, WHOLE).lamps.names) == 4

import copy
import json

import cv2
import numpy as np
import pytest
import torch
from handheld import STANCES, Floor
from PIL import ExifTags, Image
from scenes import Shot, sheet_frame, surface
from support import photograph, procedural, save_photo, uniform

import svcap as package
from svcap import Material
from svcap.estimation import prediction, pyramid
from svcap.estimation.flash import Flash
from svcap.estimation.metal import Verdict
from svcap.estimation.planes import LinearMaps, LogMaps
from svcap.estimation.series import calibration, flashes, prior, solver
from svcap.estimation.series.gloss import appearance, fit_gloss
from svcap.estimation.series.lamp_gloss import flat_start
from svcap.estimation.series.per_pixel import Problem
from svcap.estimation.series.views import Observations, Views
from svcap.estimation.series.warp import find_warp
from svcap.material.derived import metal_rough
from svcap.photo.framing.prepare import Framing
from svcap.photo.framing.rectify import project
from svcap.photo.series.handheld import prepare_series
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array, to_tensor
from svcap.training.losses import slope_correlation
from svcap.training.procedural.fields import Canvas

PLACES = [[0.1, 0, 3], [0.7, 0.6, 3], [-0.7, 0.5, 3.2], [-0.2, -0.7, 2.9]]


def speckled_leather(size):
    maps, canvas = procedural("leather", 2, size), Canvas(size, np.random.default_rng(0))
    pigment = np.stack([canvas.noise(size / 8, 2) for _ in range(3)])
    return maps._replace(diffuse=torch.from_numpy(0.08 * np.exp(0.15 * pigment)))


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    floor = Floor(speckled_leather(320), tmp_path_factory.mktemp("floor"), (320, 240), 1.4)
    return floor, floor.four()


@pytest.fixture(scope="module")
def pair(floor):
    return prepare_series(floor[1][:2], Framing(size=96))


@pytest.fixture
def rectified(tmp_path):
    maps, gains = speckled_leather(128), (1.5, 1, 2, 1.3)
    pixels = [photograph(maps, place, gain).pixels for place, gain in zip(PLACES, gains, strict=True)]
    (tmp_path / "poses.json").write_text(json.dumps({"camera": PLACES}))
    return maps, [save_photo(tmp_path / f"{n}.jpg", image, focal=46) for n, image in enumerate(pixels)]


def test_tilted_photos_are_aligned_posed_and_give_both_slopes(floor, estimator):
    floor, photos = floor
    series = prepare_series(photos, Framing())
    capture = series.captures[0].record["capture"]
    assert capture["tilt_degrees"] == pytest.approx(STANCES[0][0], abs=1)
    corners = project(np.linalg.inv(floor.to_photo["0.jpg"]), np.array(capture["corners"]))
    sides = corners - np.roll(corners, 1, 0)
    assert np.abs(sides[0] @ sides[1]) < 0.01 * np.prod(np.linalg.norm(sides[:2], axis=1))
    fine = [np.subtract(*np.log(c.pixels[40:-40, 40:-40, ::2] + 0.01).T) for c in series.captures]
    assert all(np.hypot(*cv2.phaseCorrelate(fine[0].copy(), image)[0]) < 0.6 for image in fine[1:])

    material, _, warnings = estimator.together(series)
    assert not warnings
    assert floor.normal_correlation(material) > 0.8
    gains = np.array([shot["gain"] for shot in material.record["together"]])
    assert (gains[1, 0] / gains[1, 2]) / (gains[0, 0] / gains[0, 2]) == pytest.approx(1.05 / 0.95, rel=0.04)


@pytest.mark.parametrize("metal", [False, True])
def test_the_users_word_on_metal_holds(pair, estimator, hasty, metal):
    material = estimator.together(copy.deepcopy(pair), metal=metal).material
    assert material.diffuse.any() != metal
    assert metal or material.specular.max() < 0.1


def test_a_stranger_is_named_and_left_out_even_when_first(floor, svcap, photo, tmp_path, hasty):
    result = svcap("infer", photo, *floor[1][:2], "--together", "--size", 96, "-o", tmp_path / "maps")
    assert result.exit_code == 0
    assert f"{photo} is left out" in result.output
    assert len(Material.load(tmp_path / "maps").record["together"]) == 2
    assert Image.open(tmp_path / "maps/previews/together.jpg").width > 700


def test_photos_from_one_spot_get_advice(floor, svcap, tmp_path, hasty):
    photos = [floor[0].photograph(f"still{n}.jpg", 3, 0, 4 * n, 0.2 + 0.03 * n) for n in range(2)]
    result = svcap("infer", *photos, "--together", "--size", 64, "--no-previews", "-o", tmp_path / "maps")
    assert "moving the phone" in result.output


def test_a_photo_without_flash_takes_out_the_rooms_light(tmp_path, estimator):
    floor = Floor(speckled_leather(256), tmp_path, (256, 192), 1.3)
    photos = floor.four(room=0.5, flash=1)
    dark = floor.photograph("dark.jpg", 5, 0, 0, room=0.5, lit=0, flash=0)

    def blotchiness(paths):
        material = estimator.together(series := prepare_series(paths, Framing(size=96))).material
        assert (series.ambient is not None) == (dark in paths)
        return np.log(
            cv2.blur(material.diffuse.mean(2), (9, 9)) / cv2.blur(floor.truth(material)[0].mean(2), (9, 9))
        ).std()

    assert blotchiness([*photos, dark]) < 0.5 * blotchiness(photos)


def test_a_photo_without_flash_or_exif_is_known_by_its_even_light(rectified, tmp_path):
    maps, photos = rectified
    dark = save_photo(tmp_path / "dark.jpg", to_array(maps.diffuse) * 2, focal=46)
    assert prepare_series(photos, Framing()).ambient is None
    assert "dark.jpg has no flash" in prepare_series([*photos, dark], Framing()).notes[-1]


def test_a_folder_in_the_list_stands_for_its_photos(rectified, tmp_path, hasty):
    assert len(package.infer([tmp_path], device="cpu").record["together"]) == len(rectified[1])


@pytest.mark.parametrize("given", [True, False])
def test_rectified_photos_beat_one_with_or_without_poses(rectified, tmp_path, given):
    maps, photos = rectified
    material = package.infer(photos, poses=tmp_path / "poses.json" if given else None, device="cpu")
    alone = package.infer(photos[0], device="cpu")
    ours, one = (slope_correlation(to_tensor(m.normal), maps.normal) for m in (material, alone))
    assert ours > max(0.8, one + 0.1)
    assert np.array([shot["position"] for shot in material.record["together"]]) == pytest.approx(
        np.array(PLACES), abs=0.15, rel=0.12
    )


def test_tiles_leave_no_trace_also_above_where_the_networks_stop(rectified, estimator, monkeypatch, hasty):
    monkeypatch.setattr(prior, "PRIOR_PIXELS", 128 * 128)
    series = prepare_series(rectified[1][:2], Framing(size=256))
    whole = estimator.together(copy.deepcopy(series)).material
    monkeypatch.setitem(pyramid.TILES, "cpu", 4096)
    tiled = estimator.together(series).material
    assert np.abs(whole.normal - tiled.normal).max() < 2 / 255
    assert np.abs(whole.diffuse - tiled.diffuse).max() < 0.01


def test_the_sheet_aligns_a_blank_sample_from_any_side(tmp_path):
    albedo = np.full((8, 8, 3), 0.3)
    objects = sheet_frame() | {"sample": surface(albedo, (150, 150), 0)}
    shots = [Shot(300, 15, 30, 90), Shot(300, 20, 200, 265)]
    photos = [save_photo(tmp_path / f"{n}.jpg", s.photo(objects, 0.8).pixels, 29, flash=1) for n, s in enumerate(shots)]
    first, second = prepare_series(photos, Framing()).captures
    assert first.record["capture"]["crop"] == "sheet"
    apart = np.linalg.norm(shots[0].origin - shots[1].origin) / 300
    assert np.linalg.norm(np.subtract(first.camera, second.camera)) / np.linalg.norm(first.camera) == pytest.approx(
        apart, rel=0.06
    )


def test_bad_input_is_one_line_and_writes_nothing(rectified, svcap, photo, tmp_path):
    photos, poses = rectified[1], tmp_path / "poses.json"
    blank = save_photo(tmp_path / "blank.jpg", photograph(uniform((96, 128)), noise=0.01).pixels)
    for arguments, text, cause in [
        ([photo], "", "takes 2 to"),
        ([photo, blank], "", "can be aligned"),
        ([photo, tmp_path / "gone.jpg"], "", "gone.jpg"),
        ([*photos, "--poses", poses], '{"camera": [[0, 0, 3]]}', "1 positions for 4 photos"),
        ([*photos[1:], "--poses", poses], json.dumps({"camera": PLACES}), "4 positions for 3 photos"),
        ([*photos, "--poses", poses], '{"camera": [[0, 0]]}', "must hold"),
    ]:
        poses.write_text(text)
        result = svcap("infer", *arguments, "--together", "-o", tmp_path / "maps")
        assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
        assert cause in result.output
    assert svcap("infer", *photos, "--poses", poses, "-o", tmp_path / "maps").exit_code == 2
    assert not (tmp_path / "maps").exists()


def test_a_lenss_distortion_is_found(rectified, tmp_path):
    series = prepare_series(rectified[1], Framing(), tmp_path / "poses.json")
    pixels, (y, x) = series.captures[2].pixels, np.indices((128, 128), np.float32) - 63.5
    bulge = 0.02 * (x * x + y * y) / 63.5**2  # 3.6 pixels at the corners
    pixels[:] = cv2.remap(pixels, x + x * bulge + 63.5, y + y * bulge + 63.5, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
    views = Views(series, 64, torch.device("cpu"))
    lights = calibration.first_lights(views, torch.tensor(PLACES), flashes=4)
    warp, _ = find_warp(views, lights, flat_start(views, lights, metal=False), flashes.WARP_DEGREE)
    error = warp.at(views.whole) / views.whole.dx
    error[2] += torch.from_numpy(np.stack([x * bulge, -y * bulge]))
    assert error.norm(dim=1)[:, 6:-6, 6:-6].mean((1, 2)).max() < 0.3


def test_gloss_is_pooled_over_pixels_of_one_colour():
    grid, maps = Grid.whole(48, 48), uniform((48, 48), roughness=0.55)
    glazed = torch.arange(48) // 6 % 2 == 0
    maps.diffuse[..., glazed], maps.roughness[..., glazed] = torch.tensor([0.05, 0.1, 0.3]).view(3, 1, 1), 0.25
    places = torch.tensor([[-0.8, y, 2] for y in (-0.7, -0.2, 0.2, 0.7)])  # no highlight reaches the right half
    incidence = Flash(places, places[:, :2], *torch.zeros(3, 1, 1)).incidence(grid.points())
    photos = incidence.shade(maps).radiance
    start = LinearMaps.of(maps.diffuse, maps.specular, torch.full((1, 48, 48), 0.4), torch.zeros(2, 48, 48)).to_log()
    problem = Problem(
        LogMaps(start.tensor[None]), Observations.of(photos, 0 * photos, torch.ones(4, 1, 48, 48)), incidence, 4
    )
    looks = appearance(problem, problem.prior)
    with torch.no_grad():
        far = LogMaps(start.tensor + fit_gloss(problem, problem.prior, looks)(looks)).roughness[0, 0, :, 36:]
    assert far[:, glazed[36:]].mean() == pytest.approx(0.25, abs=0.06)
    assert far[:, ~glazed[36:]].mean() == pytest.approx(0.55, abs=0.06)


def rectified_photos(folder, maps, places=PLACES):
    (folder / "poses.json").write_text(json.dumps({"camera": places}))
    photos = [
        save_photo(folder / f"{n}.jpg", photograph(maps, place).pixels, focal=46) for n, place in enumerate(places)
    ]
    return prepare_series(photos, Framing(), folder / "poses.json")


def test_foil_that_the_networks_miss_is_measured_with_sharp_edges(tmp_path, estimator, monkeypatch):
    maps, foil = uniform((128, 128), (0.05, 0.1, 0.3), roughness=0.5), torch.arange(128) // 12 % 3 == 1
    maps.diffuse[..., foil], maps.roughness[..., foil] = 0, 0.35
    maps.specular[..., foil] = torch.tensor([0.8, 0.6, 0.25]).view(3, 1, 1)
    series = rectified_photos(tmp_path, maps)
    monkeypatch.setattr(prediction, "decide", lambda *_: Verdict(holds_metal=False))
    material = estimator.together(copy.deepcopy(series)).material
    metallic = metal_rough(material.diffuse, material.specular).metallic[..., 0].mean(0)
    assert metallic[foil].min() > 0.6
    assert metallic[~foil].max() < 0.2
    red, _, blue = material.specular[:, foil].mean((0, 1))
    assert red > 2 * blue
    assert estimator.together(series, metal=False).material.specular.max() < 0.1


def test_black_glaze_beside_matte_grout_is_no_metal(tmp_path, estimator):
    maps, glazed = uniform((128, 128), (0.4, 0.4, 0.4), roughness=0.9), torch.arange(128) // 12 % 3 > 0
    maps.diffuse[..., glazed], maps.roughness[..., glazed] = 0.01, 0.2
    material = estimator.together(rectified_photos(tmp_path, maps)).material
    assert not metal_rough(material.diffuse, material.specular).metallic.any()


def test_aligned_photos_of_mere_relief_are_not_moved(tmp_path):
    maps = uniform((128, 128), roughness=0.35)._replace(normal=procedural("tiles", 1, 128).normal)
    views = Views(rectified_photos(tmp_path, maps), 64, torch.device("cpu"))
    lights = calibration.first_lights(views, torch.tensor(PLACES), flashes=4)
    shifts = find_warp(views, lights, flat_start(views, lights, metal=False), flashes.WARP_DEGREE)[0].at(views.whole)
    assert (shifts - shifts.mean(0)).norm(dim=1).mean() / views.whole.dx < 0.15


def test_the_detail_network_makes_the_largest_octaves(rectified, estimator, monkeypatch, hasty):
    sizes, upsample_maps = [], solver.upsample_maps
    monkeypatch.setattr(prior, "PRIOR_PIXELS", 256 * 256)
    monkeypatch.setattr(
        solver, "upsample_maps", lambda *arguments: sizes.append(arguments[-1]) or upsample_maps(*arguments)
    )
    monkeypatch.setitem(pyramid.TILES, "cpu", 2048)
    series = prepare_series(rectified[1][:2], Framing(size=512))
    whole = estimator.together(copy.deepcopy(series)).material
    assert set(sizes) == {2}
    monkeypatch.setitem(pyramid.TILES, "cpu", 384)
    assert np.abs(whole.normal - estimator.together(series).material.normal).max() < 4 / 255


def test_the_largest_group_is_kept_and_not_the_first(floor, tmp_path):
    other = Floor(speckled_leather(200)._replace(diffuse=procedural("stone", 3, 200).diffuse), tmp_path, (320, 240))
    strays = [other.photograph(f"stray{n}.jpg", *STANCES[n]) for n in range(2)]
    assert len(prepare_series(strays, Framing()).captures) == 2
    series = prepare_series([*strays, *floor[1][:3]], Framing())
    assert len(series.captures) == 3
    assert [f"{stray} is left out" in line for stray, line in zip(strays, series.warnings, strict=True)] == [True] * 2


def test_each_photo_of_a_crop_keeps_its_surround(floor, estimator, hasty):
    series = prepare_series(floor[1][:2], Framing(corners=[120, 80, 200, 80, 200, 160, 120, 160]))
    assert all(capture.surround for capture in series.captures)
    alone = estimator(series.captures[0])
    assert estimator.together(series).material.roughness.mean() == pytest.approx(alone.roughness.mean(), abs=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("exposure_times", [True, False])
def test_a_room_that_was_lit_only_for_its_own_photo_is_not_subtracted(tmp_path, estimator, exposure_times):
    maps = speckled_leather(128)
    flash = save_photo(tmp_path / "flash.jpg", photograph(maps, (0, 0, 2.2)).pixels, 33, flash=1)
    room = save_photo(tmp_path / "room.jpg", to_array(maps.diffuse) * 2, 33, flash=0)
    for path, seconds in ((flash, 0.1), (room, 0.02)) if exposure_times else ():
        exif = (image := Image.open(path)).getexif()
        exif.get_ifd(ExifTags.IFD.Exif).update(
            {ExifTags.Base.ExposureTime: seconds, ExifTags.Base.ISOSpeedRatings: 100}
        )
        image.save(path, exif=exif, quality="keep", subsampling="keep")
    series = prepare_series([flash, room], Framing(crop="none"))
    assert ("is not used" in series.notes[-1]) == exposure_times
    material, alone = estimator.together(series).material, package.infer(flash, crop="none")
    assert material.normal[..., :2].std() == pytest.approx(alone.normal[..., :2].std(), rel=0.15)
    assert material.diffuse.mean() == pytest.approx(alone.diffuse.mean(), rel=0.15)

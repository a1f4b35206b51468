"""Choosing the crop, against scenes from Mitsuba."""

from functools import cache

import numpy as np
import pytest
from scenes import Shot, sheet_frame, surface
from support import SHARED, needs_shared, photograph, procedural, uniform

from svcap.errors import SvcapError
from svcap.photo.decoding.read import Photo, read_photo
from svcap.photo.framing import markers, sheet
from svcap.photo.framing.outline import find_outline
from svcap.photo.framing.prepare import Framing, prepare
from svcap.photo.framing.rectify import SQUARE
from svcap.rendering.tensors import to_array


@cache
def albedo(kind, seed):
    return to_array(procedural(kind, seed, 512).diffuse)


def corner_error(found, truth):
    """The worst corner's error, as a share of the sample's diagonal."""
    distances = np.linalg.norm(np.array(found)[:, None] - truth, axis=2)
    return distances.min(0).max() / np.linalg.norm(truth[0] - truth[2])


BACKGROUNDS = {
    "wood": lambda: albedo("wood", 3),
    "white desk": lambda: np.full((2, 2, 3), 0.8),
    "dark cloth": lambda: np.tile(albedo("weave", 2), (3, 3, 1)) * 0.15,
    "stone": lambda: albedo("stone", 4),
}


@pytest.mark.parametrize(
    ("background", "kind", "seed", "tilt", "azimuth", "roll"),
    [
        ("wood", "leather", 1, 0, 0, 3),
        ("wood", "weave", 4, 30, 200, -12),
        ("white desk", "wood", 2, 15, 80, 20),
        ("white desk", "leather", 1, 30, 10, 0),
        ("dark cloth", "plaster", 3, 22, 300, -8),
        ("dark cloth", "wood", 6, 30, 130, 10),
        ("stone", "weave", 7, 10, 45, -25),
        ("stone", "wood", 8, 28, 260, 5),
    ],
)
def test_outline_gives_corners_aspect_and_pose(background, kind, seed, tilt, azimuth, roll):
    shot, half = Shot(290, tilt, azimuth, roll), np.array([90, 65])
    table, sample = surface(BACKGROUNDS[background](), (500, 500), -1), surface(albedo(kind, seed), half, 0)
    capture = prepare(shot.photo({"table": table, "sample": sample}), Framing()).capture
    found = capture.record["capture"]
    assert found["crop"] == "outline"
    corners = corner_error(found["corners"], shot.project(np.c_[SQUARE * half, np.zeros(4)]))
    aspect = abs(capture.pixels.shape[1] / capture.pixels.shape[0] / (90 / 65) - 1)
    print(f"\noutline: corners {corners:.2%}, aspect {aspect:.2%}")
    assert corners < 0.005
    assert aspect < 0.02
    assert capture.camera == pytest.approx(shot.origin / 90, abs=0.15)


@pytest.mark.parametrize(
    ("kind", "tilt", "azimuth", "roll", "covered"),
    [
        ("wood", 0, 0, 90, ()),
        ("plaster", 18, 70, 265, ()),
        ("stone", 30, 200, 95, (0, 1, 4, 5, 6, 7, 8)),
        ("weave", 30, 100, 80, (0, 5, 8, 13, 18, 21, 26)),
    ],
)
def test_sheet_gives_corners_size_colour_and_albedo(estimator, kind, tilt, azimuth, roll, covered):
    shot, truth = Shot(290, tilt, azimuth, roll, (1000, 750)), albedo(kind, 6)
    objects = {"material": surface(truth, (400, 400), 0), **sheet_frame(covered)}
    capture = prepare(shot.photo(objects, gain=0.9, tint=(1.1, 1, 0.8)), Framing()).capture
    found, material = capture.record["capture"], estimator(capture)
    assert (found["crop"], material.record["exposure"]["source"]) == ("sheet", "sheet")
    (left, top), (right, bottom) = (256 + np.array([[-1], [1]]) * markers.CROP_HALF_SIZE * 256 / 400).astype(int)
    colour = truth[top:bottom, left:right].mean((0, 1))
    errors = {
        "corners": corner_error(found["corners"], shot.project(np.c_[SQUARE * markers.CROP_HALF_SIZE, np.zeros(4)])),
        "aspect": abs(material.shape[0] / material.shape[1] / np.divide(*markers.CROP_HALF_SIZE) - 1),
        "size": np.abs(np.array(material.record["size_cm"]) / (markers.CROP_HALF_SIZE[::-1] / 5) - 1).max(),
        "albedo": np.linalg.norm(material.diffuse.mean((0, 1)) - colour) / np.linalg.norm(colour),
    }
    print("\nsheet:", ", ".join(f"{name} {error:.2%}" for name, error in errors.items()))
    assert errors["corners"] < 0.005
    assert errors["aspect"] < 0.02
    assert errors["size"] < 0.01
    assert errors["albedo"] < 0.1


def test_a_blank_rectangle_on_a_blank_ground_may_be_print_and_is_not_cropped():
    table, card = surface(BACKGROUNDS["white desk"](), (500, 500), -1), surface(np.full((2, 2, 3), 0.02), (90, 65), 0)
    assert find_outline(Shot(290, 30, 10, 0).photo({"table": table, "card": card}).pixels) is None


def test_an_evenly_lit_photo_without_exif_is_said_to_lack_flash():
    pixels = albedo("plaster", 1)
    (line,) = prepare(Photo(pixels, np.zeros(pixels.shape, np.uint8)), Framing()).advice
    assert "flash" in line


def test_clipped_paper_is_not_trusted_for_exposure():
    objects = {"material": surface(albedo("leather", 1), (400, 400), 0), **sheet_frame()}
    capture, _, advice = prepare(Shot(290, 5, 0, 90).photo(objects, gain=3), Framing())
    assert capture.record["capture"]["crop"] == "sheet"
    assert capture.exposure is None
    assert any("paper is clipped" in line for line in advice)


def test_sheet_with_its_window_out_of_frame_is_refused():
    shot = Shot(175, 0, 0, 0)
    with pytest.raises(SvcapError, match="window is not all in the photo"):
        prepare(shot.photo(sheet_frame()), Framing())


@pytest.mark.parametrize("paper", sheet.PAPERS)
def test_sheet_pdf_has_the_papers_size(paper):
    box = sheet.sheet_pdf(paper).split(b"/MediaBox [")[1].split(b"]")[0].split()
    assert [float(points) * 25.4 / 72 for points in box[2:]] == pytest.approx(sheet.PAPERS[paper], abs=0.1)


@pytest.mark.parametrize("kind", ["tiles", "wood", "printed_paper", "plastic", "painted_metal"])
def test_a_material_that_fills_the_frame_is_never_cropped(kind):
    for seed in range(8):
        assert find_outline(photograph(procedural(kind, seed, 320), gain=1.5, noise=0.005).pixels) is None


def test_one_odd_tile_in_a_floor_is_not_the_sample():
    maps = uniform((480, 640), (0.6, 0.6, 0.55))
    maps.diffuse[:, 120:360, 200:440] = procedural("stone", 1, 240).diffuse * 0.3
    for row, column in ((120, 200), (360, 440)):
        maps.diffuse[:, row - 3 : row + 3] = maps.diffuse[:, :, column - 3 : column + 3] = 0.2
    assert find_outline(photograph(maps, noise=0.005).pixels) is None


@pytest.mark.parametrize("ink", [(0.1, 0.2, 0.8), (0.06, 0.06, 0.06), (0.9, 0.15, 0.1)])
@pytest.mark.parametrize("paper", ["plain", "grained"])
def test_a_printed_rectangle_is_not_the_sample(ink, paper):
    maps = uniform((512, 512), (0.7, 0.7, 0.7), roughness=0.6) if paper == "plain" else procedural("plaster", 3, 512)
    maps.diffuse[:, 130:380, 100:410] *= maps.diffuse.new_tensor(ink).view(3, 1, 1)
    assert find_outline(photograph(maps, noise=0.005, quality=92).pixels) is None


@needs_shared
def test_real_photos_keep_their_frame_and_get_no_advice():
    paths = [*SHARED.glob("photos/*.jpg"), *SHARED.glob("real/*/[0-9].jpg")]
    results = {path: prepare(read_photo(path), Framing())[1:] for path in paths}
    assert len(results) > 100
    assert [path for path, (notes, _) in results.items() if notes[0] != "whole frame"] == []
    assert {path: advice for path, (_, advice) in results.items() if advice} == {}

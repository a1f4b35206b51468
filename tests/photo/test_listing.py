from pathlib import Path

import pytest
from support import as_material, uniform

from svcap.errors import SvcapError
from svcap.photo.framing.prepare import Framing
from svcap.photo.listing import folder_names, in_glob_order, list_photos, prefer_raw
from svcap.photo.series.handheld import prepare_series


def test_a_phones_clutter_is_passed_over(tmp_path):
    for name in ("IMG_1.HEIC", "IMG_1.MOV", "IMG_1.AAE", "._IMG_1.HEIC", ".DS_Store", "m.dng"):
        (tmp_path / name).touch()
    expected = [tmp_path / "IMG_1.HEIC", tmp_path / "m.dng"]
    assert list_photos([tmp_path]) == expected
    assert list_photos([*sorted(tmp_path.iterdir()), tmp_path]) == expected


def test_a_shot_saved_both_ways_counts_once():
    paths = [*map(Path, ("a.JPG", "a.DNG", "b.jpg", "other/a.jpg"))]
    assert prefer_raw(paths) == paths[1:]
    with pytest.raises(SvcapError, match="different photos, not 1"):
        prepare_series(paths[:2], Framing())


def test_a_folder_without_photos_is_an_error(tmp_path):
    with pytest.raises(SvcapError, match="no photos"):
        list_photos([tmp_path])


def test_no_two_photos_share_a_folder():
    photos = ["a/IMG_1.jpg", "a/IMG_1.HEIC", "b/img_1.JPG", "a/IMG_1-heic.png", "a/c.jpg", "a/...jpg"]
    names = list(folder_names(map(Path, photos)).values())
    assert names == ["IMG_1-jpg", "IMG_1-heic-2", "img_1-jpg-2", "IMG_1-heic", "c", "...jpg"]


def test_a_folders_photos_are_in_natural_order_and_named_ones_as_given(tmp_path):
    photos = [tmp_path / f"{'Ss'[number % 2]}hot {number}.jpg" for number in range(1, 13)]
    for photo in photos:
        photo.touch()
    assert list_photos([tmp_path]) == photos
    assert list_photos(photos[::-1]) == photos[::-1]


def test_a_shells_order_is_told_from_one_that_was_meant():
    orders = "1 10 2", "10 1 2", "1 2 10", "2 1 10", "01 02 10"
    found = [in_glob_order([Path(f"{number}.jpg") for number in order.split()]) for order in orders]
    assert found == [True, True, False, False, False]


def test_a_materials_maps_and_previews_are_not_photos(tmp_path):
    as_material(uniform((8, 8))).save(tmp_path, previews={"flash.jpg": b"picture"})
    for paths in [tmp_path], [tmp_path / "previews"], sorted(tmp_path.iterdir()):
        with pytest.raises(SvcapError, match="material"):
            list_photos(paths)
    (tmp_path / "a.jpg").touch()
    assert list_photos([tmp_path]) == [tmp_path / "a.jpg"]

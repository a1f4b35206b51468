"""Masks as people save them."""

import numpy as np
import pytest
from PIL import Image
from support import as_material, procedural

from svcap import SvcapError, edit
from svcap.editing.masks import read_mask

MATERIAL = as_material(procedural("wood", 1, 128))
SPOT = np.hypot(*(np.indices((128, 128)) - [[[40]], [[70]]])) < 14


def assert_is_the_spot(mask):
    assert ((mask[..., 0] > 127) != SPOT).mean() < 0.008
    assert np.median(mask[SPOT]) == 255
    assert (mask[~SPOT] > 12).mean() < 0.015


@pytest.mark.parametrize("file", ["a.png", "a.jpg", "large.png"])
@pytest.mark.parametrize(("paint", "opacity"), [(255, 1), (0, 1), ((255, 0, 255), 0.5)])
@pytest.mark.parametrize("name", ["diffuse", "normal"])
def test_strokes_flattened_onto_a_map_are_where_it_differs(tmp_path, name, paint, opacity, file):
    picture = MATERIAL.stored[name] / np.iinfo(MATERIAL.stored[name].dtype).max * 255
    picture[SPOT] += opacity * (np.array(paint) - picture[SPOT])
    image = Image.fromarray(picture.round().astype(np.uint8))
    image.resize((256, 256) if "large" in file else (128, 128), Image.BILINEAR).save(tmp_path / file, quality=90)
    assert_is_the_spot(read_mask(tmp_path / file, MATERIAL))


@pytest.mark.parametrize(
    "save",
    [
        lambda path: Image.fromarray(np.uint8(SPOT * 110)).save(path),
        lambda path: Image.fromarray(np.uint8(SPOT[..., None] * [0, 0, 0, 100])).save(path),
        lambda path: Image.fromarray(np.uint8(~SPOT * 255)).save(path, transparency=255),
        lambda path: Image.fromarray(np.uint16(~SPOT * 65535)).save(path, transparency=65535),
        lambda path: Image.fromarray(~SPOT).save(path, transparency=1),
        lambda path: Image.fromarray(np.uint8(SPOT[..., None] * [255, 0, 0])).save(path),
    ],
    ids=["half opacity", "half opacity on a layer", "tRNS", "16-bit tRNS", "1-bit tRNS", "red on black"],
)
def test_plain_masks(tmp_path, save):
    save(tmp_path / "a.png")
    assert_is_the_spot(read_mask(tmp_path / "a.png", MATERIAL))


def test_a_mostly_white_mask_is_not_taken_for_a_white_material(tmp_path):
    white = edit(MATERIAL, colour="fff")
    Image.fromarray(np.uint8(~SPOT * 255)).save(tmp_path / "a.png")
    assert_is_the_spot(~read_mask(tmp_path / "a.png", white))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16, np.int64, np.float32])
def test_arrays_of_zeros_and_ones(dtype):
    assert_is_the_spot(read_mask(SPOT.astype(dtype), MATERIAL))


def test_a_mask_that_selects_nothing_or_is_another_picture_is_an_error(tmp_path):
    pictures = {
        "black.png": np.zeros((128, 128), np.uint8),
        "clear.png": np.zeros((128, 128, 4), np.uint8),
        "unpainted.png": MATERIAL.stored["diffuse"],
    }
    for name, picture in pictures.items():
        Image.fromarray(picture).save(tmp_path / name)
    for mask in (*(tmp_path / name for name in pictures), np.zeros((128, 128))):
        with pytest.raises(SvcapError, match="selects nothing"):
            edit(MATERIAL, heal=mask)
    Image.fromarray(MATERIAL.stored["diffuse"][..., ::-1]).save(tmp_path / "other.png")
    with pytest.raises(SvcapError, match="neither white on black"):
        edit(MATERIAL, metal=tmp_path / "other.png")

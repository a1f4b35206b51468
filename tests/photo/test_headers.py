"""A file's colours and depth are its main picture's, whatever other bytes it holds."""

import io

import imagecodecs
import numpy as np
import pytest
from awkward import with_chunk
from PIL import Image

from svcap.photo.decoding.read import read_photo

RED = np.full((64, 64, 3), (200, 60, 40), np.uint8)


def read(tmp_path, data):
    (tmp_path / "photo").write_bytes(data)
    return read_photo(tmp_path / "photo").pixels.mean((0, 1))


def test_a_png_with_another_pictures_codes_in_a_chunk(tmp_path):
    Image.fromarray(RED).save(file := io.BytesIO(), "png")
    plain, codes = file.getvalue(), bytes([12, 13, 0, 1])
    assert read(tmp_path, with_chunk(plain, b"gmAP", b"\0\0\0\4cICP" + codes)) == pytest.approx(read(tmp_path, plain))
    assert read(tmp_path, with_chunk(plain, b"cICP", codes)) != pytest.approx(read(tmp_path, plain), abs=0.01)


def test_an_avif_with_another_pictures_boxes_before_its_own(tmp_path):
    plain = imagecodecs.avif_encode(RED.astype(np.uint16) * 4, 100, bitspersample=10, primaries=1, transfer=13)
    # Brands can be swapped for others without moving any offset.
    brands = plain[16 : int.from_bytes(plain[:4])]
    assert len(brands) >= 16
    for decoy in (b"colrnclx", b"av1C\x81\0\0\0"):
        data = plain.replace(brands, decoy + b"avifmif1".ljust(len(brands) - 8, b"0"), 1)
        assert read(tmp_path, data) == pytest.approx(read(tmp_path, plain))

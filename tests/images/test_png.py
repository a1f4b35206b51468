import io
import sys
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image

from svcap.images import png
from svcap.images.arrays import decode_pixels


def noise(shape, dtype):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 3), (9, 1, 4), (1100, 601, 1), (900, 700, 3), (3, 300_000, 1)])
def test_libpng_and_svcap_read_what_was_written(shape, dtype):
    for image in (noise(shape, dtype), np.full(shape, np.iinfo(dtype).max, dtype), noise(shape, dtype)[::-1, ::-1]):
        data = png.encode(image)
        assert np.array_equal(np.atleast_3d(imagecodecs.png_decode(data)), image)
        assert np.array_equal(own := png.decode_fast(data), image) and own.dtype == dtype


def test_the_joined_strips_are_one_sound_zlib_stream():
    image = noise((900, 700, 3), np.uint8) // 16
    data = png.encode(image)
    Image.open(io.BytesIO(data)).verify()
    stream = b"".join(body for kind, body in png._chunks(data) if kind == b"IDAT")
    assert len(zlib.decompress(stream)) == 900 * (1 + 700 * 3)
    assert len(data) < 0.75 * image.nbytes


def test_the_bytes_do_not_depend_on_the_threads(monkeypatch):
    image, files = noise((2000, 700, 1), np.uint8) // 64, set()
    for threads in (1, 2, 5):
        monkeypatch.setattr(cv2, "getNumThreads", lambda threads=threads: threads)
        files.add(png.encode(image))
    assert len(files) == 1


def test_other_programs_files_are_left_to_opencv():
    image = noise((40, 50, 3), np.uint8)
    data = imagecodecs.png_encode(image)
    assert png.decode_fast(data) is None
    assert np.array_equal(decode_pixels(data), image)


def test_damage_is_noticed():
    data = png.encode(noise((40, 50, 3), np.uint8))
    assert all(png.decode_fast(data[:length]) is None for length in range(0, len(data), 97))
    for at in range(0, len(data), 53):
        assert png.decode_fast(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]) is None


@pytest.mark.slow
def test_the_bytes_do_not_depend_on_where_the_compressor_is_allocated():
    """About one address in 25,000 changes the output of a compressor that starts with no history."""
    line, occupied, results = bytes([2, *[124, 89, 188] * 8]) + bytes(175), [], set()
    size = sys.getsizeof(png.isal_zlib.compressobj())
    for _ in range(150_000):
        results.add(png.deflate_blocks(line))
        occupied.append(np.empty(size, np.uint8))  # never touched, so it takes addresses and little memory
    assert len(results) == 1

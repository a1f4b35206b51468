import struct

import cv2
import numpy as np
import OpenEXR
import pytest

from svcap.errors import SvcapError
from svcap.images.arrays import encode_image, read_stored
from svcap.rendering.panorama import read_panorama

SKY = np.float32(np.mgrid[1:2:32j, 1:3:64j].prod(0)[..., None] * [3, 2, 1])
RGB = {name: SKY[..., n].copy() for n, name in enumerate("RGB")}
Y, ONE = SKY @ np.float32([0.2126, 0.7152, 0.0722]), np.ones(SKY.shape[:2], np.float32)
ACES = (0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.077, 0.32168, 0.33767)
SRGB_TO_ACES = np.float32([[0.4396, 0.3830, 0.1774], [0.0898, 0.8134, 0.0968], [0.0175, 0.1115, 0.8709]])
SRGB_TO_XYZ = np.float32([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def layer(name, channels):
    return {f"{name}.{letter}": pixels for letter, pixels in channels.items()}


def window(left, top, right, bottom):
    return np.int32([left, top]), np.int32([right, bottom])


OTHER_PASSES = layer("View.Albedo", dict.fromkeys("RGB", ONE)) | layer("View.Normal", dict.fromkeys("XYZ", ONE))
OVERSCAN = {"dataWindow": window(-4, -4, 67, 35), "displayWindow": window(0, 0, 63, 31)}


@pytest.mark.parametrize(
    ("header", "channels", "expected"),
    [
        ({}, layer("View.Combined", RGB | {"A": ONE}) | OTHER_PASSES, SKY),
        ({}, {"Y": Y, "A": ONE}, Y[..., None]),
        ({}, {"Y": Y, "RY": RGB["R"] / Y - 1, "BY": RGB["B"] / Y - 1}, SKY),
        ({"chromaticities": ACES}, {"RGB": SKY @ SRGB_TO_ACES.T}, SKY),
        (OVERSCAN, {"RGB": np.pad(SKY, ((4, 4), (4, 4), (0, 0)))}, SKY),
        (
            {"dataWindow": window(0, 0, 63, 15), "displayWindow": window(0, 0, 63, 31)},
            {"RGB": SKY[:16].copy()},
            np.vstack([SKY[:16], 0 * SKY[16:]]),
        ),
    ],
    ids=["layers", "luminance and alpha", "chroma", "ACES", "overscan", "only the sky"],
)
def test_exr_files_as_renderers_write_them(tmp_path, header, channels, expected):
    OpenEXR.File(dict(header), dict(channels)).write(str(tmp_path / "a.exr"))
    assert read_stored(tmp_path / "a.exr") == pytest.approx(expected, rel=2e-3)


def test_chroma_at_half_the_size(tmp_path):
    """OpenEXR's Python module cannot write this, so the sampling and the lines of an uncompressed file are replaced."""
    channels = {"BY": RGB["B"] / Y - 1, "RY": RGB["R"] / Y - 1, "Y": Y}
    OpenEXR.File({"compression": OpenEXR.NO_COMPRESSION}, dict(channels)).write(str(path := tmp_path / "a.exr"))
    header = path.read_bytes()[: -len(Y) * (16 + 3 * Y[0].nbytes)]
    header = header.replace(struct.pack("<2i", 1, 1), struct.pack("<2i", 2, 2), 2)
    chroma = np.hstack([channels["BY"], channels["RY"]])[:, ::2]
    lines = [(b"" if y % 2 else chroma[y].tobytes()) + Y[y].tobytes() for y in range(len(Y))]
    blocks = [struct.pack("<2i", y, len(line)) + line for y, line in enumerate(lines)]
    offsets = np.cumsum([len(header) + 8 * len(Y), *map(len, blocks[:-1])]).astype("<u8")
    path.write_bytes(header + offsets.tobytes() + b"".join(blocks))
    assert read_stored(path) == pytest.approx(SKY, rel=2e-3)


def test_an_exr_with_a_part_for_each_pass(tmp_path):
    parts = [OpenEXR.Part({}, {"Z": ONE}, "depth"), OpenEXR.Part({}, dict(RGB), "rgba")]
    OpenEXR.File(parts).write(str(tmp_path / "a.exr"))
    assert np.array_equal(read_stored(tmp_path / "a.exr"), SKY)


def test_radiance_files_in_other_colours(tmp_path):
    primaries = f"PRIMARIES= {' '.join(map(str, ACES))}\nFORMAT".encode()
    for matrix, change in (SRGB_TO_XYZ, (b"rle_rgbe", b"rle_xyze")), (SRGB_TO_ACES, (b"FORMAT", primaries)):
        (tmp_path / "a.hdr").write_bytes(encode_image(SKY @ matrix.T, ".hdr").replace(*change, 1))
        assert read_stored(tmp_path / "a.hdr").mean((0, 1)) == pytest.approx(SKY.mean((0, 1)), rel=0.02)


@pytest.mark.parametrize(
    ("header", "channels", "cause"),
    [
        ({"envmap": OpenEXR.ENVMAP_CUBE}, {"RGB": cv2.resize(SKY, (8, 48))}, "cube map"),
        ({}, {"RGB": cv2.resize(SKY, (32, 24))}, "cube map"),
        ({}, {"RGB": cv2.resize(SKY, (32, 32))}, "twice as wide"),
        ({}, layer("day", RGB) | layer("night", RGB), "day, night"),
    ],
)
def test_what_is_not_one_panorama_is_refused_by_name(tmp_path, header, channels, cause):
    OpenEXR.File(dict(header), dict(channels)).write(str(tmp_path / "a.exr"))
    with pytest.raises(SvcapError, match=f"a.exr.*{cause}"):
        read_panorama(tmp_path / "a.exr")


def test_a_jpeg_named_hdr(tmp_path):
    (tmp_path / "a.hdr").write_bytes(encode_image(np.uint8(SKY), ".jpg"))
    with pytest.raises(SvcapError, match="ordinary picture"):
        read_panorama(tmp_path / "a.hdr")

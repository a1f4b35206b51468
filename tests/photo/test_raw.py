import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from awkward import write_dng
from PIL import ExifTags, Image

from svcap.photo.decoding.lens import read_lens
from svcap.photo.decoding.raw import raw_tags
from svcap.photo.decoding.read import read_photo

HEIGHT, WIDTH = 96, 128
COLOUR = np.array([0.3, 0.2, 0.1])
TO_SENSOR = np.array([[0.6, 0.3, 0.1], [0.1, 0.7, 0.2], [0.05, 0.25, 0.7]])


def shading(down, across, strength):
    """Lopsided, so that any flip shows."""
    return 1 + strength * ((down[:, None] - 0.4) ** 2 + 2 * (across - 0.6) ** 2)


def opcodes(tag, kind, *parameters):
    listed = (struct.pack(">4I", kind, 0x01030000, 0, len(each)) + each for each in parameters)
    return tag, 7, struct.pack(">I", len(parameters)) + b"".join(listed)


def gain_map(top, left, pitch, *strengths):
    gains = np.dstack([shading(np.linspace(0, 1, 13), np.linspace(0, 1, 17), strength) for strength in strengths])
    area = struct.pack(">10I", top, left, HEIGHT, WIDTH, 0, len(strengths), pitch, pitch, 13, 17)
    return area + struct.pack(">4dI", 1 / 12, 1 / 16, 0, 0, len(strengths)) + gains.astype(">f4").tobytes()


DOWN, ACROSS = ((np.arange(side) + 0.5) / side for side in (HEIGHT, WIDTH))
TINTED = np.dstack([shading(DOWN, ACROSS, strength) for strength in (3, 2, 1)])
RADIAL = 1 + 2 * (((DOWN[:, None] - 0.5) * HEIGHT) ** 2 + ((ACROSS - 0.5) * WIDTH) ** 2)[..., None] / 80**2
FILTERS = (0, 0, 2, 3), (0, 1, 2, 2), (1, 0, 2, 2), (1, 1, 2, 1)


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    ("loss", "tag"),
    [
        (TINTED, opcodes(51009, 9, *(gain_map(*each) for each in FILTERS))),
        (TINTED[..., 1:2], opcodes(51009, 9, gain_map(0, 0, 1, 2))),
        (TINTED, opcodes(51022, 9, gain_map(0, 0, 1, 3, 2, 1))),
        (RADIAL, opcodes(51022, 3, struct.pack(">7d", 2, 0, 0, 0, 0, 0.5, 0.5))),
    ],
    ids=["a map for each filter", "one map", "a map for each colour", "radial"],
)
def test_a_dngs_lens_shading_is_taken_out(tmp_path, loss, tag, orientation):
    path = write_dng(tmp_path / "a.dng", TO_SENSOR @ COLOUR / loss, orientation, [tag], TO_SENSOR)
    pixels = read_photo(path, as_shot=True).pixels[2:-2, 2:-2]
    assert pixels / COLOUR == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("kind", [4, 5], ids=["whole numbers", "fractions"])
def test_a_dngs_default_crop_is_cut_before_it_is_turned(tmp_path, kind):
    scene = COLOUR / TINTED
    whole = read_photo(write_dng(tmp_path / "a.dng", scene), as_shot=True)
    cut = read_photo(write_dng(tmp_path / "a.dng", scene, 8, [(50719, kind, (10, 4)), (50720, kind, (100, 80))]), True)
    assert np.array_equal(cut.pixels, np.rot90(whole.pixels[4:84, 10:110]))
    assert cut.clipped.shape == cut.pixels.shape


def tiff_block(tags):
    (exif := Image.Exif()).update(tags)
    return exif.tobytes()[6:]


def preview(tags):
    Image.new("RGB", (8, 8)).save(
        file := io.BytesIO(), "JPEG", exif=b"Exif\0\0" + tiff_block({ExifTags.IFD.Exif: tags})
    )
    return file.getvalue()


CANON = {37386: 18.0, 40962: 6000, 40963: 4000, 41486: 6000 / 22.3 * 25.4, 41488: 2, 37385: 9}


@pytest.mark.parametrize(
    ("start", "equivalent"),
    [
        (b"\0\0\0\x18ftypcrx " + b"\0\0\0\0CMT1" + tiff_block({274: 1}) + b"\0\0\0\0CMT2" + tiff_block(CANON), 29.06),
        (b"FUJIFILMCCD-RAW ".ljust(148, b"\0") + preview({37386: 23.0, 41989: 35, 37385: 9}), 35),
        (b"MM\0U" + tiff_block({ExifTags.IFD.Exif: {37386: 12.0, 37385: 9}})[4:] + preview({41989: 24}), 24),
    ],
    ids=["CR3", "RAF", "RW2"],
)
def test_exif_is_found_where_each_maker_keeps_it(start, equivalent):
    tags = raw_tags(start)
    assert read_lens(tags, (4020, 6024), raw=True) == (pytest.approx(equivalent / 43.27, rel=1e-3), None)
    assert tags[ExifTags.Base.Flash] == 9


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("layout", [{"tile": (64, 80)}, {"rowsperstrip": 40}], ids=["tiles", "strips"])
@pytest.mark.parametrize("bits", [16, 10])
def test_a_jpeg_xl_dng_is_read_as_its_uncompressed_twin(tmp_path, byteorder, layout, bits):
    matrix = [
        v
        for each in (3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.204, 1.057)
        for v in (round(each * 1e4), 10000)
    ]
    tags = [
        (50706, 1, 4, (1, 7, 0, 0)),
        (50721, 10, 9, matrix),
        (50728, 5, 3, (1, 1) * 3),
        (50778, 3, 1, 21),
        (274, 3, 1, 6),
    ]
    scene = COLOUR / TINTED
    with tifffile.TiffWriter(tmp_path / "a.dng", byteorder=byteorder) as file:
        file.write(np.zeros((8, 8, 3), np.uint8), subfiletype=1, subifds=1, extratags=tags)
        stored = np.rint(scene * (2**bits - 1)).astype(np.uint16)
        if "tile" in layout:
            padded = np.pad(stored, ((0, 32), (0, 32), (0, 0)))
            parts = [tile for row in np.split(padded, 2) for tile in np.split(row, 2, 1)]
        else:
            parts = np.split(stored, (40, 80))
        encoded = (imagecodecs.jpegxl_encode(part.copy(), lossless=True, bitspersample=bits) for part in parts)
        kind = {"photometric": "linear_raw", "planarconfig": "contig", "extrasamples": False, "bitspersample": bits}
        file.write(encoded, shape=stored.shape, dtype=stored.dtype, compression=52546, **kind, **layout)
    assert read_photo(tmp_path / "a.dng", as_shot=True).pixels == pytest.approx(np.rot90(scene, -1), abs=0.003)

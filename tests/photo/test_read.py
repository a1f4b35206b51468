import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from awkward import SRGB_TO_P3, p3_profile, png_chunk, with_chunk, write_dng
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from support import SHARED, needs_shared, photograph, procedural, save_photo

from svcap.errors import SvcapError
from svcap.images.arrays import encode_image, to_integers
from svcap.images.colour import linear_to_srgb, srgb_to_linear
from svcap.material.encodings import encode
from svcap.photo.decoding.read import read_photo
from svcap.photo.listing import folder_names

LINEAR = cv2.GaussianBlur(photograph(procedural("wood", 1, 128), gain=1.5).pixels[16:112], (0, 0), 1)
PICTURE = Image.fromarray(encode(LINEAR, "srgb"))
DEEP = to_integers(linear_to_srgb(LINEAR), np.uint16)
pillow_heif.register_heif_opener()  # to write the tests' files


def error(path, expected=LINEAR):
    """RMSE in 8-bit steps."""
    pixels = read_photo(path).pixels
    assert (pixels.shape, pixels.dtype) == (expected.shape, np.float32)
    return 255 * np.sqrt(np.mean((linear_to_srgb(pixels) - linear_to_srgb(expected)) ** 2))


def test_every_format_gives_the_same_picture_and_maps(tmp_path, svcap):
    names = ["a.jpg", "A.JPEG", "a.png", "a.tif", "a.webp", "a.avif", "a.HEIC", "a.bmp", "dés à 木 [1].jpg"]
    paths, reference = [tmp_path / name for name in names], tmp_path / "reference.png"
    for path in (*paths, reference):
        PICTURE.save(path, quality=98)
    assert svcap("infer", *paths, reference, "-o", tmp_path / "o", "--no-previews").exit_code == 0
    folders = {path: tmp_path / "o" / name for path, name in folder_names([*paths, reference]).items()}
    assert len([*(tmp_path / "o").glob("*/diffuse.png")]) == len(folders)
    for path in paths:
        assert error(path) < 1.5, path.name
        for image in ("diffuse", "specular", "roughness", "normal"):
            a, b = (cv2.imdecode(np.fromfile(folders[p] / f"{image}.png", np.uint8), 1) for p in (path, reference))
            assert cv2.absdiff(a, b).mean() < 4, (path.name, image)


def test_the_contents_decide_the_format_and_an_mpo_gives_its_first_picture(tmp_path):
    PICTURE.save(tmp_path / "a.heic", "MPO", save_all=True, append_images=[Image.new("RGB", (64, 48))], quality=98)
    assert error(tmp_path / "a.heic") < 1.5


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "jpg"), ("LA", "png"), ("P", "png"), ("RGBA", "png"), ("CMYK", "jpg"), ("CMYK", "tif")]
)
def test_colour_modes(tmp_path, mode, suffix):
    image = PICTURE.quantize() if mode == "P" else PICTURE.convert(mode)
    image.save(tmp_path / f"a.{suffix}", **({"quality": 98} if suffix == "jpg" else {}))
    assert error(tmp_path / f"a.{suffix}", srgb_to_linear(np.float32(image.convert("RGB")) / 255)) < 1.5


def test_what_lies_under_transparent_pixels_is_ignored(tmp_path):
    rgba = np.array(PICTURE.convert("RGBA"))
    rgba[:20] = (0, 0, 255, 0)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    assert read_photo(tmp_path / "a.png").pixels[5, 5] == pytest.approx(LINEAR[20:].mean((0, 1)), rel=0.2)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("grey", [False, True])
def test_sixteen_bits_are_kept(tmp_path, suffix, grey):
    (tmp_path / f"a{suffix}").write_bytes(encode_image(DEEP[..., :1] if grey else DEEP, suffix))
    assert error(tmp_path / f"a{suffix}", LINEAR[..., [0, 0, 0]] if grey else LINEAR) < 0.01


def test_ten_bit_heic_and_avif_keep_more_than_eight(tmp_path):
    pillow_heif.from_bytes("RGB;16", PICTURE.size, DEEP.tobytes()).save(tmp_path / "a.heic", quality=-1, chroma=444)
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(DEEP >> 6, 100, bitspersample=10, speed=10))
    for name in ("a.heic", "a.avif"):
        assert error(tmp_path / name) < 0.5
        assert len(np.unique(read_photo(tmp_path / name).pixels[..., 1])) > 256


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic", "16.png", "16.tif", "dng"])
def test_all_orientations_come_out_upright(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    image = PICTURE.convert("L").convert("RGB")
    if suffix == "16.png":
        path.write_bytes(with_chunk(encode_image(np.uint16(image) * 257), b"eXIf", exif.tobytes()[6:]))
    elif suffix == "16.tif":
        Image.fromarray(np.uint16(image)[..., 0] * 257).save(path, exif=exif)
    elif suffix == "dng":
        write_dng(path, srgb_to_linear(np.float32(image) / 255), orientation)
    else:
        image.save(path, exif=exif.tobytes(), **({} if suffix == "tif" else {"quality": 98}))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    assert error(path, srgb_to_linear(np.float32(ImageOps.exif_transpose(image)) / 255)) < 2


def test_display_p3_by_profile_or_by_code(tmp_path):
    p3 = linear_to_srgb(LINEAR @ SRGB_TO_P3.T)
    image, deep = Image.fromarray(to_integers(p3)), encode_image(to_integers(p3, np.uint16))
    image.save(tmp_path / "untagged.png")
    assert error(tmp_path / "untagged.png") > 3
    image.save(tmp_path / "icc.jpg", icc_profile=p3_profile(), quality=98, subsampling=0)
    image.save(tmp_path / "icc.heic", icc_profile=p3_profile(), quality=98)
    image.save(tmp_path / "code.heic", quality=98, color_primaries=12, transfer_characteristics=13)
    (tmp_path / "icc.png").write_bytes(with_chunk(deep, b"iCCP", b"P3\0\0" + zlib.compress(p3_profile())))
    (tmp_path / "code.png").write_bytes(with_chunk(deep, b"cICP", bytes([12, 13, 0, 1])))
    for name, limit in {"icc.jpg": 1.5, "icc.heic": 1.5, "code.heic": 1.5, "icc.png": 0.1, "code.png": 0.1}.items():
        assert error(tmp_path / name) < limit, name


def test_a_linear_png_and_a_damaged_profile(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    Image.fromarray(to_integers(LINEAR)).save(tmp_path / "linear.png", pnginfo=chunks)
    PICTURE.save(tmp_path / "damaged.png", icc_profile=p3_profile()[:150])
    assert error(tmp_path / "linear.png") < 1.5
    assert error(tmp_path / "damaged.png") < 0.5


def test_raw_is_linear_and_knows_its_lens(tmp_path):
    photo = read_photo(write_dng(tmp_path / "a.DNG", LINEAR / 4))
    assert photo.pixels.mean() == pytest.approx(0.2, rel=0.01)
    assert np.abs(photo.pixels / photo.pixels.mean() - LINEAR / LINEAR.mean()).mean() < 0.02
    assert photo.focal_length == pytest.approx(52 / 43.27)
    assert not photo.clipped.any()


def test_focal_length_and_flash_from_exif(tmp_path):
    photo = read_photo(save_photo(tmp_path / "a.jpg", LINEAR, focal=52, flash=0x19))
    assert (photo.focal_length, photo.flash_fired) == (pytest.approx(52 / 43.27), True)
    photo = read_photo(save_photo(tmp_path / "a.jpg", LINEAR, focal=0, flash=0x10))
    assert (photo.focal_length, photo.flash_fired) == (None, False)
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({37386: 20.0, 41486: 80.0, 41488: 3})  # 20 mm, 80 pixels a centimetre
    PICTURE.save(tmp_path / "a.jpg", exif=exif)
    assert read_photo(tmp_path / "a.jpg").focal_length == pytest.approx(1)


def claiming(width, height):
    """A PNG whose header says it has this size."""
    png = encode_image(np.zeros((8, 8, 1), np.uint8))
    return png[:8] + png_chunk(b"IHDR", struct.pack(">II", width, height) + png[24:29]) + png[33:]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.jpg", b"", "empty"),
        ("a.jpg", b"hello", "not a JPEG"),
        ("a.dng", b"hello" * 99, "damaged RAW"),
        ("a.jpg", encode_image(np.asarray(PICTURE), ".jpg")[:1500], "truncated"),
        ("a.png", encode_image(DEEP)[:9000], "truncated"),
        ("a.png", encode_image(np.ones((64, 64, 3), np.uint8)), "all black"),
        ("a.png", encode_image(DEEP[:8]), "only 128×8"),
        ("a.png", claiming(17000, 17000), "limit of 260 megapixels"),
        ("a.png", claiming(90000, 90000), "limit of 260 megapixels"),
        ("a.png", claiming(16320, 12240), "truncated"),  # a 200-megapixel phone gets past the header
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_their_cause_and_print_nothing(tmp_path, capfd, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(SvcapError, match=cause):
        read_photo(tmp_path / name)
    assert capfd.readouterr() == ("", "")


@needs_shared
def test_real_files_open(capfd):
    photos = {path.name: read_photo(path) for path in (SHARED / "formats").iterdir()}
    assert all(np.isfinite(photo.pixels).all() and photo.pixels.min() >= 0 for photo in photos.values())
    assert np.abs(photos["Landscape_1.jpg"].pixels - photos["Landscape_6.jpg"].pixels).mean() < 0.02
    assert capfd.readouterr() == ("", "")


def test_a_tiled_heic_cut_short_is_not_read_with_blank_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr(pillow_heif.options, "GRID_TILE_SIZE", 64)
    PICTURE.resize((256, 192)).save(path := tmp_path / "a.heic", quality=95)
    assert read_photo(path).pixels.shape == (192, 256, 3)
    path.write_bytes(path.read_bytes()[:-1500])
    with pytest.raises(SvcapError, match="truncated"):
        read_photo(path)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (np.moveaxis(DEEP, 2, 0), {"planarconfig": "separate"}),
        (DEEP, {"tile": (32, 32), "compression": "lzw", "byteorder": ">"}),
        (DEEP, {"bigtiff": True}),
        (np.uint32(DEEP) * 65537, {}),
        (np.dstack([DEEP, 0 * DEEP[..., 0]]), {"extrasamples": ["unspecified"]}),
        (LINEAR, {}),
        (np.moveaxis(LINEAR, 2, 0).astype(np.float16), {"planarconfig": "separate", "compression": "zlib"}),
        (np.float32(linear_to_srgb(LINEAR @ SRGB_TO_P3.T)), {"iccprofile": p3_profile()}),
    ],
    ids=["planar", "tiled", "big", "32 bits", "saved selection", "float", "half planar", "float with a profile"],
)
def test_tiffs_of_every_layout_are_the_same_picture(tmp_path, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", **options)
    assert error(tmp_path / "a.tif") < 0.1


def test_a_float_photo_in_other_units_is_exposed(tmp_path):
    for unit in (1e-3, 1e3):
        tifffile.imwrite(tmp_path / "a.tif", LINEAR * unit, photometric="rgb")
        assert error(tmp_path / "a.tif", LINEAR * 0.2 / LINEAR.mean()) < 0.1


@pytest.mark.parametrize("tags", [{40961: 65535, ExifTags.IFD.Interop: {1: "R03"}}, {40961: 2}])
def test_adobe_rgb_that_only_exif_names(tmp_path, tags):
    srgb_to_adobe = np.array([[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]])
    image, exif = Image.fromarray(to_integers((LINEAR @ srgb_to_adobe.T) ** (1 / 2.2))), Image.Exif()
    exif[ExifTags.IFD.Exif] = tags
    image.save(tmp_path / "untagged.jpg", quality=98, subsampling=0)
    image.save(tmp_path / "a.jpg", exif=exif, quality=98, subsampling=0)
    assert error(tmp_path / "a.jpg") < 1.5 < error(tmp_path / "untagged.jpg") / 2


def test_a_pngs_statements_of_colour_rank_as_its_standard_says(tmp_path):
    deep = encode_image(to_integers(linear_to_srgb(LINEAR @ SRGB_TO_P3.T), np.uint16))
    p3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
    profiled = with_chunk(encode_image(DEEP), b"iCCP", b"P3\0\0" + zlib.compress(p3_profile()))
    for data in with_chunk(profiled, b"cICP", bytes([1, 13, 0, 1])), with_chunk(deep, b"cHRM", p3):
        (tmp_path / "a.png").write_bytes(data)
        assert error(tmp_path / "a.png") < 0.1


def test_a_highlight_on_black_is_a_photo_and_hot_pixels_are_not(tmp_path):
    picture = np.zeros((300, 400, 3), np.uint8)
    picture[::40, ::40] = 255
    Image.fromarray(picture).save(tmp_path / "a.png")
    with pytest.raises(SvcapError, match="all black"):
        read_photo(tmp_path / "a.png")
    Image.fromarray(cv2.circle(picture, (200, 150), 5, (255, 255, 255), -1)).save(tmp_path / "a.png")
    assert read_photo(tmp_path / "a.png").pixels[150, 200] == pytest.approx(1)

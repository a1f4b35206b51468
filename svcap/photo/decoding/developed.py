"""Decode a photo that a camera or an editor has developed: anything but RAW."""

import io
import struct

import numpy as np
from PIL import ExifTags, Image

from svcap.errors import SvcapError
from svcap.images import colour_space
from svcap.images.arrays import TIFF_COLOURS, TIFF_MAGIC, decode_plain, sixteen_bits, to_float, to_integers
from svcap.images.colour import linear_to_srgb
from svcap.images.colour_space import ColourSpace
from svcap.images.headers import declared_space, open_header, primary_image_info, profile_space, upright
from svcap.photo.decoding.decoded import Decoded, Tags, check_size, clipping, tags_of

BLACK = {1: 6, 2: 64}  # by bytes a value: stored values up to this show nothing
APPLIED_ORIENTATION = -1  # among the tags: the turn that libheif has made already
Tag = ExifTags.Base


def decode_developed(data: bytes) -> Decoded:
    stored, space, tags = (data.startswith(TIFF_MAGIC) and _deep_tiff(data)) or _by_pillow(data)
    if stored.shape[2] < 3:
        stored = stored[..., [0, 0, 0, 1][: stored.shape[2] + 2]]
    stored = upright(_opaque(stored), tags.get(Tag.Orientation, 1))
    orientation = tags.get(APPLIED_ORIENTATION) or tags.get(Tag.Orientation, 1)
    linear = space.to_linear(stored)
    if stored.dtype.kind == "u":
        black = float(space.to_linear(np.full((1, 1, 3), BLACK[stored.itemsize], stored.dtype)).max())
        return Decoded(linear, clipping(stored), tags, black, orientation=orientation)
    # Floats have no limit, unless they were made from a picture that had one.
    clipped = clipping(to_integers(linear_to_srgb(linear))) if stored.max() <= 1 else np.zeros(stored.shape, np.uint8)
    return Decoded(linear, clipped, tags, 0, bool(linear.mean() < 1 and linear.max() > 0.25), orientation)


def _deep_tiff(data: bytes) -> tuple[np.ndarray, ColourSpace, Tags] | None:
    """None for a TIFF that is not grey or RGB, or whose profile is made of tables. Those go through 8 bits."""
    exif = Image.Exif()
    exif.endian, exif.bigtiff = "<" if data.startswith(b"II") else ">", b"+" in data[:4]
    (first_directory,) = struct.unpack_from(exif.endian + ("8xQ" if exif.bigtiff else "4xI"), data)
    exif.load_from_fp(io.BytesIO(data), first_directory)
    check_size(exif[Tag.ImageWidth], exif[Tag.ImageLength])
    space = profile_space(exif.get(Tag.InterColorProfile))
    if not space or exif.get(Tag.PhotometricInterpretation) not in TIFF_COLOURS:
        return None
    if (stored := decode_plain(data)) is None:
        raise ValueError
    if stored.dtype.kind == "f":
        stored = np.nan_to_num(stored, posinf=0).clip(0)
        space = space if Tag.InterColorProfile in exif else colour_space.from_gamma(1)
    return stored, space, tags_of(exif)


def _by_pillow(data: bytes) -> tuple[np.ndarray, ColourSpace, Tags]:
    image = open_header(data) or _open_heif(data)
    check_size(*image.size)
    if image.format in ("HEIF", "AVIF"):
        _check_complete(data)
    deep = _is_deep(image, data)
    image.load()  # also for deep files: Pillow reports damage, where OpenCV would print it and carry on
    exif = image.getexif()
    tags = tags_of(exif) | {APPLIED_ORIENTATION: image.info.get("original_orientation")}
    if (space := declared_space(image, data, exif)) is None:
        return colour_space.through_tables(image), ColourSpace(), tags
    if deep:
        return _deep_pixels(image, data), space, tags
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")), space, tags


def _open_heif(data: bytes) -> Image.Image:
    import pillow_heif

    if not pillow_heif.is_supported(data):
        raise SvcapError("not a JPEG, HEIC, AVIF, WebP, PNG, TIFF or RAW image, or a damaged one")
    return pillow_heif.HeifImageFile(io.BytesIO(data))


def _check_complete(data: bytes) -> None:
    """libheif leaves the missing tiles of a truncated file blank, so see that the box of picture data is all there."""
    start, size = 0, 8
    while size >= 8 and start + 16 <= len(data):
        size, kind, long_size = struct.unpack_from(">I4sQ", data, start)
        size = long_size if size == 1 else size
        start += size
        if kind == b"mdat" and start > len(data):
            raise EOFError


def _is_deep(image: Image.Image, data: bytes) -> bool:
    """Whether the file has more than 8 bits a channel, which Pillow would cut off."""
    if image.format == "PNG":
        return data[24] > 8
    return (primary_image_info(data) if image.format == "AVIF" else image.info).get("bit_depth", 8) > 8


def _deep_pixels(image: Image.Image, data: bytes) -> np.ndarray:
    """uint16 (H, W, C), turned as Pillow's pixels are."""
    if image.format == "HEIF":
        import pillow_heif

        return np.atleast_3d(pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False))
    if image.format == "AVIF":
        import imagecodecs

        return sixteen_bits(
            np.atleast_3d(imagecodecs.avif_decode(data, index=0)), primary_image_info(data)["bit_depth"]
        )
    if (stored := decode_plain(data)) is None:
        raise ValueError
    return stored


def _opaque(stored: np.ndarray) -> np.ndarray:
    """RGB. What lies under transparent pixels is arbitrary, so the picture is laid over its own mean colour."""
    colours, alpha = stored[..., :3], to_float(stored[..., 3:])
    if not alpha.size or alpha.min() == 1:
        return colours
    if not alpha.any():
        raise SvcapError("the photo is fully transparent")
    mean = ((colours * alpha).sum((0, 1), np.float64) / alpha.sum(dtype=np.float64)).astype(np.float32)
    return (mean + (colours - mean) * alpha).astype(stored.dtype)

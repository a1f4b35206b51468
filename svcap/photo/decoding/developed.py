"""Decode a photo that a camera or an editor has developed: anything but RAW."""

import io
import struct

import numpy as np
from PIL import ExifTags, Image

from svcap.errors import SvcapError
from svcap.images import colour_space
from svcap.images.arrays import TIFF_CHANNELS, TIFF_MAGIC, decode_pixels, to_float, to_integers, to_uint16
from svcap.images.colour import linear_to_srgb
from svcap.images.colour_space import ColourSpace
from svcap.images.headers import declared_space, open_header, primary_image_info, profile_space, upright
from svcap.photo.decoding.decoded import Decoded, Tags, check_size, clipped_mask, exif_tags

NOISE_FLOOR = {1: 6, 2: 64}  # by bytes per channel: the largest stored value that counts as black
APPLIED_ORIENTATION = -1  # a pseudo-tag for the orientation that libheif has already applied
Tag = ExifTags.Base


def decode_developed(data: bytes) -> Decoded:
    stored, space, tags = (data.startswith(TIFF_MAGIC) and _decode_tiff(data)) or _decode_with_pillow(data)
    if stored.shape[2] < 3:
        stored = stored[..., [0, 0, 0, 1][: stored.shape[2] + 2]]
    stored = upright(_flatten_alpha(stored), tags.get(Tag.Orientation, 1))
    orientation = tags.get(APPLIED_ORIENTATION) or tags.get(Tag.Orientation, 1)
    linear = space.to_linear(stored)
    if stored.dtype.kind == "u":
        noise_floor = float(space.to_linear(np.full((1, 1, 3), NOISE_FLOOR[stored.itemsize], stored.dtype)).max())
        return Decoded(linear, clipped_mask(stored), tags, noise_floor, orientation=orientation)
    # A float image does not clip, unless it stays within [0, 1], which suggests it was converted from one that did.
    has_headroom = stored.max() > 1
    clipped = np.zeros(stored.shape, np.uint8) if has_headroom else clipped_mask(to_integers(linear_to_srgb(linear)))
    return Decoded(linear, clipped, tags, 0, bool(linear.mean() < 1 and linear.max() > 0.25), orientation)


def _decode_tiff(data: bytes) -> tuple[np.ndarray, ColourSpace, Tags] | None:
    """Decode a grey or RGB TIFF at full bit depth.

    Returns None for other colour models and for LUT-based ICC profiles, which Pillow must decode at 8 bits.
    """
    exif = Image.Exif()
    exif.endian, exif.bigtiff = "<" if data.startswith(b"II") else ">", b"+" in data[:4]
    (first_directory,) = struct.unpack_from(exif.endian + ("8xQ" if exif.bigtiff else "4xI"), data)
    exif.load_from_fp(io.BytesIO(data), first_directory)
    check_size(exif[Tag.ImageWidth], exif[Tag.ImageLength])
    space = profile_space(exif.get(Tag.InterColorProfile))
    if not space or exif.get(Tag.PhotometricInterpretation) not in TIFF_CHANNELS:
        return None
    if (stored := decode_pixels(data)) is None:
        raise ValueError
    if stored.dtype.kind == "f":
        stored = np.nan_to_num(stored, posinf=0).clip(0)
        space = space if Tag.InterColorProfile in exif else colour_space.from_gamma(1)
    return stored, space, exif_tags(exif)


def _decode_with_pillow(data: bytes) -> tuple[np.ndarray, ColourSpace, Tags]:
    image = open_header(data) or _open_heif(data)
    check_size(*image.size)
    if image.format in ("HEIF", "AVIF"):
        _check_complete(data)
    high_bit_depth = _has_high_bit_depth(image, data)
    image.load()  # even at high bit depth: Pillow reports damage, where OpenCV would print it and carry on
    exif = image.getexif()
    tags = exif_tags(exif) | {APPLIED_ORIENTATION: image.info.get("original_orientation")}
    if (space := declared_space(image, data, exif)) is None:
        return colour_space.apply_lut_profile(image), ColourSpace(), tags
    if high_bit_depth:
        return _decode_high_bit_depth(image, data), space, tags
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")), space, tags


def _open_heif(data: bytes) -> Image.Image:
    import pillow_heif

    if not pillow_heif.is_supported(data):
        raise SvcapError("not a JPEG, HEIC, AVIF, WebP, PNG, TIFF or RAW image, or a damaged one")
    return pillow_heif.HeifImageFile(io.BytesIO(data))


def _check_complete(data: bytes) -> None:
    """Raise EOFError if a HEIF or AVIF file's `mdat` box is truncated. libheif would leave missing tiles blank."""
    start, size = 0, 8
    while size >= 8 and start + 16 <= len(data):
        size, kind, long_size = struct.unpack_from(">I4sQ", data, start)
        size = long_size if size == 1 else size
        start += size
        if kind == b"mdat" and start > len(data):
            raise EOFError


def _has_high_bit_depth(image: Image.Image, data: bytes) -> bool:
    """Whether the file has more than 8 bits per channel, which Pillow would truncate."""
    if image.format == "PNG":
        return data[24] > 8
    return (primary_image_info(data) if image.format == "AVIF" else image.info).get("bit_depth", 8) > 8


def _decode_high_bit_depth(image: Image.Image, data: bytes) -> np.ndarray:
    """Decode to uint16 (H, W, C), in the same orientation as Pillow's pixels."""
    if image.format == "HEIF":
        import pillow_heif

        return np.atleast_3d(pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False))
    if image.format == "AVIF":
        import imagecodecs

        return to_uint16(np.atleast_3d(imagecodecs.avif_decode(data, index=0)), primary_image_info(data)["bit_depth"])
    if (stored := decode_pixels(data)) is None:
        raise ValueError
    return stored


def _flatten_alpha(stored: np.ndarray) -> np.ndarray:
    """Composite any alpha over the image's mean colour, since colours under transparent pixels are arbitrary."""
    colours, alpha = stored[..., :3], to_float(stored[..., 3:])
    if not alpha.size or alpha.min() == 1:
        return colours
    if not alpha.any():
        raise SvcapError("the photo is fully transparent")
    mean = ((colours * alpha).sum((0, 1), np.float64) / alpha.sum(dtype=np.float64)).astype(np.float32)
    return (mean + (colours - mean) * alpha).astype(stored.dtype)

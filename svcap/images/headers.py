"""Colour space and orientation from the metadata of ordinary image files."""

import io
import struct
from typing import Any

import cv2
import numpy as np
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    ExifTags,
    Image,
    ImageCms,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from svcap.images import colour_space, png
from svcap.images.colour import to_srgb_primaries
from svcap.images.colour_space import ColourSpace

PLUGINS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    TiffImagePlugin.TiffImageFile,
    WebPImagePlugin.WebPImageFile,
    AvifImagePlugin.AvifImageFile,
    BmpImagePlugin.BmpImageFile,
)


def open_header(data: bytes) -> Image.Image | None:
    """Open an image with Pillow without decoding its pixels. None for another format or a damaged header.

    `Image.open` would refuse a 200-megapixel photo, by a limit that can be raised only for the whole process.
    """
    for plugin in PLUGINS:
        _, accepts = Image.OPEN[str(plugin.format)]
        if accepts and accepts(data[:16]) is True:
            try:
                return plugin(io.BytesIO(data))
            except SyntaxError:
                continue
    return None


def profile_space(profile: bytes | None, cmyk: bool = False) -> ColourSpace | None:
    """The colour space of an ICC profile, or None if it needs `colour_space.apply_lut_profile`.

    A missing or damaged profile, or one for the wrong colour model, means sRGB, as it does in viewers.
    """
    try:
        if profile and ImageCms.getOpenProfile(io.BytesIO(profile)) and (profile[16:20] == b"CMYK") == cmyk:
            return colour_space.from_icc(profile)
    except (ImageCms.PyCMSError, struct.error, KeyError, IndexError, ValueError):
        pass
    return ColourSpace()


def primary_image_info(data: bytes) -> dict[str, Any]:
    """libheif's metadata for a HEIF or AVIF file's primary image, as opposed to its thumbnails and gain maps."""
    import pillow_heif

    return pillow_heif.open_heif(io.BytesIO(data)).info


def declared_space(image: Image.Image, data: bytes, exif: Image.Exif) -> ColourSpace | None:
    """A file's colour space, from the metadata that takes precedence in its format. None for a LUT-based profile."""
    if image.format == "PNG" and len(codes := png.leading_chunks(data).get(b"cICP", b"")) == 4:
        return colour_space.from_cicp(codes[0], codes[1], limited_range=not codes[3])
    if profile := image.info.get("icc_profile"):
        return profile_space(profile, image.mode == "CMYK")
    if image.format in ("HEIF", "AVIF") and (nclx := primary_image_info(data).get("nclx_profile")):
        return colour_space.from_cicp(nclx["color_primaries"], nclx["transfer_characteristics"])
    if "srgb" in image.info:
        return ColourSpace()
    if _says_adobe_rgb(exif):
        return colour_space.ADOBE_RGB
    gamma, white_first = image.info.get("gamma"), image.info.get("chromaticity")
    # Many programs write a gamma of 1/2.2 to mean sRGB.
    space = colour_space.from_gamma(1 / gamma) if gamma and abs(gamma - 1 / 2.2) > 0.01 else ColourSpace()
    if white_first and all(white_first):
        return space._replace(matrix=to_srgb_primaries([*white_first[2:], *white_first[:2]]))
    return space


def _says_adobe_rgb(exif: Image.Exif) -> bool:
    """Whether EXIF declares Adobe RGB, for which cameras embed no profile.

    They write the DCF interoperability index R03, or the unofficial ColorSpace value 2.
    """
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    index = ExifTags.IFD.Interop in tags and exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
    return tags.get(ExifTags.Base.ColorSpace) == 2 or (index == "R03" and tags.get(ExifTags.Base.ColorSpace) != 1)


def upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate or flip an (H, W, C) image as an EXIF orientation prescribes."""
    if orientation in (5, 6, 7, 8):
        stored = cv2.transpose(stored)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return np.atleast_3d(np.ascontiguousarray(stored) if flip is None else cv2.flip(stored, flip))


def upright_axes(orientation: int) -> np.ndarray:
    """The 2×2 matrix by which `upright` transforms directions, with x right and y up."""
    stored = np.array([[[-1, 1], [1, 1]], [[-1, -1], [1, -1]]], np.float32)  # each corner's own x and y
    (top_left, top_right), (bottom_left, _) = upright(stored, orientation)
    return np.stack([top_right - top_left, top_left - bottom_left]) / 2

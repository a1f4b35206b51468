"""Develop a camera's RAW file, linearly."""

import io
import re
import struct
from contextlib import suppress

import cv2
import numpy as np
import rawpy
from PIL import Image

from svcap.errors import SvcapError
from svcap.images.arrays import to_float
from svcap.images.headers import upright
from svcap.photo.decoding import dng
from svcap.photo.decoding.decoded import Decoded, Tags, check_size, clipped_mask, exif_tags
from svcap.photo.decoding.jpeg_xl import without_jpeg_xl

NOISE_FLOOR = 64 / 65535
ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's, by LibRaw's "flip"
EXIF_SEARCH_BYTES = 1 << 20  # EXIF starts within this distance of the start of the file
TIFF_STARTS = {b"II": b"II*\0", b"MM": b"MM\0*"}
EMBEDDED_EXIF = re.compile(rb"(?:\xff\xe1..Exif\0\0|CMT[12])(?=II\*\0|MM\0\*)", re.DOTALL)


def decode_raw(data: bytes) -> Decoded:
    try:
        with rawpy.imread(io.BytesIO(without_jpeg_xl(data))) as raw:
            sizes = raw.sizes
            check_size(sizes.width, sizes.height)
            corrections = dng.read_corrections(data)
            has_shading = bool(corrections.shading)  # its gains apply in the camera's colour space
            stored = raw.postprocess(
                gamma=(1, 1),
                no_auto_bright=True,
                output_bps=16,
                use_camera_wb=True,
                adjust_maximum_thr=0,
                user_flip=0,
                output_color=rawpy.ColorSpace.raw if has_shading else rawpy.ColorSpace.sRGB,
            )
            stored = np.broadcast_to(stored, (*stored.shape[:2], 3)) if stored.shape[2] == 1 else stored
            linear = to_float(stored)
            if has_shading:
                dng.remove_shading(linear, corrections.shading, _cfa_pattern(raw))
                linear = cv2.transform(linear, raw.color_matrix[:, :3]).clip(0) if raw.color_matrix.any() else linear
    except rawpy.LibRawUnsufficientMemoryError:
        raise MemoryError from None
    except rawpy.LibRawError:
        raise SvcapError("a damaged RAW file, or a kind that LibRaw cannot decode") from None
    window = corrections.window(np.divide(stored.shape[:2], (sizes.height, sizes.width)))
    check_size(*linear[window].shape[1::-1])
    orientation = ORIENTATIONS[sizes.flip & 7]
    linear, clipped = (upright(image[window], orientation) for image in (linear, clipped_mask(stored)))
    return Decoded(linear, clipped, raw_tags(data), NOISE_FLOOR, display_referred=False, orientation=orientation)


def _cfa_pattern(raw: rawpy.RawPy) -> np.ndarray | None:
    """One period of the colour filter array, with 0, 1 and 2 for red, green and blue; None if there is none."""
    if raw.raw_pattern is None or raw.num_colors == 1:
        return None
    rows, columns = raw.raw_pattern.shape
    return np.array([0, 1, 2, 1])[raw.raw_colors_visible[:rows, :columns]]


def raw_tags(data: bytes) -> Tags:
    """Collect a RAW file's EXIF tags from all the places where camera makers keep them.

    Most formats are TIFF; RW2 and ORF differ only in their magic number. CR3 has a small TIFF in each of the boxes CMT1
    and CMT2. RAF keeps all its EXIF in the JPEG preview, and RW2 keeps its 35 mm focal length there.
    """
    blocks = [TIFF_STARTS[data[:2]] + data[4:]] if data[:2] in TIFF_STARTS else []
    starts = (found.end() for found in EMBEDDED_EXIF.finditer(data, 0, EXIF_SEARCH_BYTES))
    blocks += [data[start : start + EXIF_SEARCH_BYTES] for start in starts]
    tags: Tags = {}
    for block in blocks:
        with suppress(SyntaxError, struct.error, ValueError, OSError):
            (exif := Image.Exif()).load(block)
            tags = exif_tags(exif) | tags
    return tags

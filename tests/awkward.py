"""Files as cameras and editors write them."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageCms, TiffImagePlugin

from svcap.images.arrays import to_integers

# Display P3's colorants as its ICC profile gives them, and the published matrix from linear sRGB.
P3_COLORANTS = {
    b"rXYZ": (0.51512, 0.24120, -0.00105),
    b"gXYZ": (0.29198, 0.69225, 0.04189),
    b"bXYZ": (0.15710, 0.06657, 0.78407),
}
SRGB_TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])


def p3_profile():
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for name, xyz in P3_COLORANTS.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(name, 128) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(v * 65536) for v in xyz))
    return bytes(profile)


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def with_chunk(png, kind, body):
    return png[:33] + png_chunk(kind, body) + png[33:]


def write_dng(path, linear, orientation=1, more=(), from_srgb=None):
    """A Bayer DNG whose sensor has sRGB's primaries, or these mixtures of them. `more` are tags, types and values."""
    mosaic = linear[..., 1].copy()
    mosaic[0::2, 0::2], mosaic[1::2, 1::2] = linear[0::2, 0::2, 0], linear[1::2, 1::2, 2]
    xyz_to_srgb = [3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.2040, 1.0570]
    to_sensor = xyz_to_srgb if from_srgb is None else (from_srgb @ np.reshape(xyz_to_srgb, (3, 3))).ravel()
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    for tag, kind, value in [
        (274, 3, orientation),
        (33421, 3, (2, 2)),
        (33422, 1, bytes([0, 1, 1, 2])),
        (41989, 3, 52),
        (50706, 1, bytes([1, 4, 0, 0])),
        (50721, 10, tuple(TiffImagePlugin.IFDRational(round(v * 1e4), 10000) for v in to_sensor)),
        (50728, 5, (1, 1, 1)),
        (50778, 3, 21),
        *more,
    ]:
        tags.tagtype[tag], tags[tag] = kind, value
    file = io.BytesIO()
    Image.fromarray(to_integers(mosaic, np.uint16)).save(file, "TIFF", tiffinfo=tags)
    photometric = struct.pack("<HHI", 262, 3, 1)
    path.write_bytes(file.getvalue().replace(photometric + b"\1\0", photometric + struct.pack("<H", 32803)))
    return path

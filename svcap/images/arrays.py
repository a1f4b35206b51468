"""Texture and panorama files as arrays. Photos, which need EXIF and ICC, are read by `svcap.photo`."""

import io
import struct
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from svcap.errors import SvcapError, error_prefix
from svcap.images import hdr, png
from svcap.images.strips import interleaved

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
TIFF_CHANNELS = {0: 1, 1: 1, 2: 3}  # by photometric interpretation: inverted grey, grey and RGB


def read_stored(path: Path) -> np.ndarray:
    """Read an image in the file's own dtype and encoding: (H, W, 1) or (H, W, 3) in RGB order, without alpha."""
    return decode_stored(path.read_bytes(), path)


def decode_stored(data: bytes, path: Path) -> np.ndarray:
    """Decode a file's bytes as `read_stored` does. The format is found from the bytes; `path` is for messages."""
    with error_prefix(path):
        if data.startswith(hdr.EXR_MAGIC):
            image = hdr.decode_exr(data)
        else:
            image = hdr.decode_radiance(data) if data.startswith(hdr.RADIANCE_MAGIC) else decode_pixels(data)
    if image is None:
        raise SvcapError(f"{path} is damaged, or not an image")
    return np.ascontiguousarray(image[..., : 3 if image.shape[2] > 2 else 1])


def decode_pixels(data: bytes) -> np.ndarray | None:
    """Decode to grey or RGB with any alpha, (H, W, C), ignoring colour profile and orientation. None if damaged."""
    if data.startswith(TIFF_MAGIC):
        return _decode_tiff(data)
    if (decoded := png.decode_fast(data)) is not None:
        return decoded
    if data and (image := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is not None:
        return _swap_red_blue(np.atleast_3d(image))
    try:  # OpenCV has no TGA, and on some systems no AVIF
        return np.array(Image.open(io.BytesIO(data), formats=["AVIF", "TGA"]).convert("RGBA"))
    except (OSError, SyntaxError, ValueError):
        return None


def _decode_tiff(data: bytes) -> np.ndarray | None:
    import tifffile  # OpenCV scrambles planar TIFFs of more than 8 bits

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            page = file.pages.first
            planes, _, height, width, samples = page.shaped
            stored = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, 2).reshape(height, width, planes * samples)
            if page.photometric not in TIFF_CHANNELS or stored.dtype == bool:
                return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    except (ValueError, RuntimeError, LookupError, OSError, struct.error):
        return None
    has_alpha = any(page.extrasamples[:1])  # other extra channels are an editor's saved selections
    stored = stored[..., : TIFF_CHANNELS[page.photometric] + has_alpha]
    if stored.dtype.kind == "f":
        return stored.astype(np.float32)
    bits = page.bitspersample - (stored.dtype.kind == "i")
    stored = stored if bits in (8, 16) else to_uint16(stored, bits)
    return ~stored[..., :1] if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE else stored


def _swap_red_blue(image: np.ndarray) -> np.ndarray:
    swap = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}.get(image.shape[2])
    return image if swap is None else cv2.cvtColor(image, swap)


def to_uint16(stored: np.ndarray, bits: int) -> np.ndarray:
    """Rescale integers of that many bits to the full range of uint16."""
    return to_integers(np.multiply(stored, 1 / (2**bits - 1), dtype=np.float32), np.uint16)


def to_float(stored: np.ndarray) -> np.ndarray:
    """Convert to float32, scaling unsigned integers to [0, 1]."""
    scale = 1 / np.iinfo(stored.dtype).max if stored.dtype.kind == "u" else 1
    return np.multiply(stored, scale, dtype=np.float32)


def to_integers(values: np.ndarray, dtype: type[np.unsignedinteger] = np.uint8) -> np.ndarray:
    """Clip floats to [0, 1] and quantise them to the full range of `dtype`, in C order."""
    return interleaved((values.clip(0, 1) * np.iinfo(dtype).max + 0.5).astype(dtype))


def to_bit_depth(stored: np.ndarray, dtype: type[np.unsignedinteger]) -> np.ndarray:
    """Convert an (H, W, C) image between uint8 and uint16, rescaling its values."""
    if stored.dtype == dtype:
        return stored
    return stored * np.uint16(257) if dtype == np.uint16 else np.atleast_3d(cv2.convertScaleAbs(stored, alpha=1 / 257))


def encode_image(stored: np.ndarray, suffix: str = ".png") -> bytes:
    """The bytes of an image file, from grey, RGB or RGBA values, (H, W, C)."""
    if suffix == ".png":
        return png.encode(np.atleast_3d(stored))
    return cv2.imencode(suffix, _swap_red_blue(stored))[1].tobytes()


def encode_jpeg(stored: np.ndarray, step: int) -> bytes:
    """Encode a uint8 map as JPEG with one quantisation `step` for all frequencies, and no chroma subsampling.

    The standard tables are tuned for how photos look, and do not suit data such as normals.
    """
    image = Image.fromarray(stored if stored.shape[2] == 3 else stored[..., 0])
    with tempfile.TemporaryFile() as file:  # Pillow lets other threads run only while it writes to a real file
        image.save(file, "jpeg", qtables=[[step] * 64], subsampling=0)
        file.seek(0)
        return file.read()


def media_type(picture: bytes) -> str:
    """The MIME type of a PNG or JPEG file's bytes."""
    return "image/png" if picture.startswith(b"\x89PNG") else "image/jpeg"


def fit_within(image: np.ndarray, longest: int, enlarge: bool = False) -> np.ndarray:
    """(H, W, C) resized so that its longer side is `longest`. A smaller image is kept unless `enlarge` is set."""
    scale = longest / max(image.shape[:2])
    if scale == 1 or (scale > 1 and not enlarge):
        return image
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return np.atleast_3d(cv2.resize(image, (width, height), interpolation=interpolation))


def thumbnail(image: np.ndarray, longest: int) -> np.ndarray:
    """Downscale as `fit_within` does, but faster, by repeated halving, which may drop an odd last row or column."""
    size = [max(round(side * longest / max(image.shape[:2])), 1) for side in image.shape[1::-1]]
    halved = image
    while max(halved.shape[:2]) >= max(3 * longest, 2000) and min(halved.shape[:2]) > 100:
        height, width = (side // 2 for side in halved.shape[:2])
        halved = cv2.resize(halved[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    if halved is image:
        return fit_within(image, longest)
    return np.atleast_3d(cv2.resize(halved, size, interpolation=cv2.INTER_AREA))

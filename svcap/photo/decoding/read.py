"""Read a photo as a phone, camera or editor saved it."""

import struct
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from svcap.errors import SvcapError, needs_memory
from svcap.files import sha256
from svcap.images.arrays import fit_within
from svcap.images.headers import upright
from svcap.photo.decoding.decoded import Decoded, number
from svcap.photo.decoding.developed import decode_developed
from svcap.photo.decoding.lens import FULL_FRAME_DIAGONAL_MM, read_lens
from svcap.photo.listing import RAW_SUFFIXES

__all__ = ["FULL_FRAME_DIAGONAL_MM", "Photo", "read_photo"]

LINEAR_MEAN = 0.2  # darker linear files are brought up to this, as a phone would expose them
Tag = ExifTags.Base


@dataclass(frozen=True)
class Photo:
    """An upright photo, with the little that svcap needs from its EXIF."""

    pixels: np.ndarray  # as in `Capture`
    clipped: np.ndarray
    focal_length: float | None = None  # over the photo's diagonal
    flash_fired: bool | None = None
    sha256: str | None = None
    light_gathered: float | None = None  # time × ISO / f-number²: what steady light's pixels are proportional to
    lens_doubt: str | None = None  # why EXIF is not to be trusted; `focal_length` is then None, or a best estimate
    raw: bool = False
    orientation: int = 1  # EXIF's number for the turn from its stored pixels to these

    def turned_as(self, orientation: int) -> "Photo":
        """As it would be read if its file had that orientation. 1 gives the pixels as they are stored."""
        if orientation == self.orientation:
            return self
        undo = {6: 8, 8: 6}.get(self.orientation, self.orientation)
        pixels, clipped = (upright(upright(image, undo), orientation) for image in (self.pixels, self.clipped))
        return replace(self, pixels=pixels, clipped=clipped, orientation=orientation)


def read_photo(path: Path, as_shot: bool = False) -> Photo:
    """Errors name the cause, and leave it to the caller to name the file.

    `as_shot` is for photos whose levels are compared: a black one is accepted, and a linear one is not brightened.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SvcapError(str(error.strerror).lower()) from None
    if not data:
        raise SvcapError("the file is empty")
    raw = path.suffix.lower() in RAW_SUFFIXES
    pixels, clipped, tags, black, exposed, orientation = _decode(data, raw)
    if not as_shot:
        _check_lit(pixels, black)
    gain = 1 if as_shot or exposed else _expose(pixels)
    fired = bool(tags[Tag.Flash] & 1) if isinstance(tags.get(Tag.Flash), int) else None
    seconds, iso, f_number = (number(tags, tag) for tag in (Tag.ExposureTime, Tag.ISOSpeedRatings, Tag.FNumber))
    gathered = gain * seconds * iso / (f_number or 1) ** 2
    lens = read_lens(tags, pixels.shape, raw)
    return Photo(
        pixels, clipped, lens.focal_length, fired, sha256(data), gathered or None, lens.doubt, raw, orientation
    )


def _decode(data: bytes, raw: bool) -> Decoded:
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of oddities in EXIF that it then reads past
        try:
            with needs_memory():
                if not raw:
                    return decode_developed(data)
                from svcap.photo.decoding.raw import decode_raw  # here, since it is slow to load and seldom needed

                return decode_raw(data)
        except Image.DecompressionBombError:
            raise SvcapError("too large for a TIFF of this kind; save it as RGB") from None
        except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, ArithmeticError, struct.error):
            raise SvcapError("the image is truncated or damaged") from None


def _sparse(pixels: np.ndarray) -> np.ndarray:
    step = max(min(pixels.shape[:2]) // 256, 1)
    return pixels[::step, ::step]


def _check_lit(pixels: np.ndarray, black: float) -> None:
    """A black, glossy material shows nothing but a small highlight. The median drops hot pixels."""
    if np.quantile(_sparse(pixels), 0.99) > black:
        return
    if not cv2.medianBlur(fit_within(pixels, 512), 3).max() > black:
        raise SvcapError("the photo is all black")


def _expose(linear: np.ndarray) -> float:
    """Linear files keep stops of headroom above the subject. Returns the gain."""
    mean = float(_sparse(linear).mean() or linear.mean())
    if LINEAR_MEAN < mean < 1:
        return 1
    linear *= LINEAR_MEAN / mean
    return LINEAR_MEAN / mean

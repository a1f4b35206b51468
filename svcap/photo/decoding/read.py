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
from svcap.photo.decoding.decoded import Decoded, positive_tag
from svcap.photo.decoding.developed import decode_developed
from svcap.photo.decoding.lens import FULL_FRAME_DIAGONAL_MM, read_lens
from svcap.photo.listing import RAW_SUFFIXES

__all__ = ["FULL_FRAME_DIAGONAL_MM", "Photo", "read_photo"]

TARGET_MEAN = 0.2  # mean to which scene-referred images are scaled, as a phone's auto-exposure would
Tag = ExifTags.Base


@dataclass(frozen=True)
class Photo:
    """An upright photo, with the little that svcap needs from its EXIF."""

    pixels: np.ndarray  # as `Capture.pixels`
    clipped: np.ndarray  # as `Capture.clipped`
    focal_length: float | None = None  # in units of the photo's diagonal
    flash_fired: bool | None = None
    sha256: str | None = None
    exif_exposure: float | None = None  # time × ISO / f-number²: pixel values under constant light scale with it
    lens_doubt: str | None = None  # why EXIF is not to be trusted; `focal_length` is then None, or a best estimate
    raw: bool = False
    orientation: int = 1  # the EXIF orientation that was applied to the stored pixels

    def with_orientation(self, orientation: int) -> "Photo":
        """This photo as if its file had that EXIF orientation. 1 gives the pixels as they are stored."""
        if orientation == self.orientation:
            return self
        undo = {6: 8, 8: 6}.get(self.orientation, self.orientation)
        pixels, clipped = (upright(upright(image, undo), orientation) for image in (self.pixels, self.clipped))
        return replace(self, pixels=pixels, clipped=clipped, orientation=orientation)


def read_photo(path: Path, as_shot: bool = False) -> Photo:
    """Read a photo as upright, linear pixels. Error messages leave it to the caller to name the file.

    `as_shot` is for photos whose levels are compared: a black one is accepted, and a linear one is not brightened.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SvcapError(str(error.strerror).lower()) from None
    if not data:
        raise SvcapError("the file is empty")
    raw = path.suffix.lower() in RAW_SUFFIXES
    pixels, clipped, tags, noise_floor, display_referred, orientation = _decode(data, raw)
    if not as_shot:
        _check_not_black(pixels, noise_floor)
    gain = 1 if as_shot or display_referred else _auto_expose(pixels)
    fired = bool(tags[Tag.Flash] & 1) if isinstance(tags.get(Tag.Flash), int) else None
    seconds, iso, f_number = (positive_tag(tags, tag) for tag in (Tag.ExposureTime, Tag.ISOSpeedRatings, Tag.FNumber))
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


def _subsample(pixels: np.ndarray) -> np.ndarray:
    step = max(min(pixels.shape[:2]) // 256, 1)
    return pixels[::step, ::step]


def _check_not_black(pixels: np.ndarray, noise_floor: float) -> None:
    """Raise if the photo is all black. A small highlight is enough to pass, but isolated hot pixels are not."""
    if np.quantile(_subsample(pixels), 0.99) > noise_floor:
        return
    if not cv2.medianBlur(fit_within(pixels, 512), 3).max() > noise_floor:
        raise SvcapError("the photo is all black")


def _auto_expose(linear: np.ndarray) -> float:
    """Scale a scene-referred image in place to a mean of `TARGET_MEAN`, and return the gain.

    Such files keep stops of headroom above the subject. One whose mean is between the target and 1 is left alone.
    """
    mean = float(_subsample(linear).mean() or linear.mean())
    if TARGET_MEAN < mean < 1:
        return 1
    linear *= TARGET_MEAN / mean
    return TARGET_MEAN / mean

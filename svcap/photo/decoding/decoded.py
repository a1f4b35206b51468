"""What each of the photo decoders returns, and the sizes that they accept."""

from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from svcap.errors import SvcapError
from svcap.material.size import MAX_PIXELS, MIN_SIDE
from svcap.photo.capture import CLIPPED

Tags = dict[int, Any]


class Decoded(NamedTuple):
    """A decoded image, rotated upright, with no change to its exposure."""

    linear: np.ndarray  # as `Capture.pixels`
    clipped: np.ndarray  # as `Capture.clipped`
    tags: Tags  # from EXIF's IFD0 and Exif IFD, by tag number
    noise_floor: float = 0  # linear value up to which pixels count as black: a few quantisation steps of the file
    display_referred: bool = True  # whether it is already exposed for viewing, unlike RAW and most float files
    orientation: int = 1  # the EXIF orientation that was applied


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise SvcapError(f"more than the limit of {MAX_PIXELS // 10**6} megapixels")
    if min(width, height) < MIN_SIDE:
        raise SvcapError(f"only {width}×{height} pixels; each side needs at least {MIN_SIDE}")


def clipped_mask(stored: np.ndarray) -> np.ndarray:
    """uint8 mask that is 255 where an integer image is clipped, and 0 elsewhere."""
    return (stored >= int(np.ceil(CLIPPED * np.iinfo(stored.dtype).max))).view(np.uint8) * np.uint8(255)


def exif_tags(exif: Image.Exif) -> Tags:
    return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}


def positive_tag(tags: Tags, tag: int) -> float:
    """An EXIF tag's value if it is a finite positive number, or else 0."""
    try:
        return float(tags[tag]) if 0 < float(tags[tag]) < np.inf else 0
    except (KeyError, TypeError, ValueError):
        return 0

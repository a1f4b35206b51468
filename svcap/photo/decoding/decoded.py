"""What each of the photo decoders returns, and the sizes that they accept."""

from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from svcap.errors import SvcapError
from svcap.material.size import MAX_PIXELS, MIN_SIDE
from svcap.photo.capture import CLIPPED

Tags = dict[int, Any]


class Decoded(NamedTuple):
    """An upright picture at its file's own exposure."""

    linear: np.ndarray  # as `Capture.pixels`
    clipped: np.ndarray
    tags: Tags  # of EXIF's first two directories
    black: float = 0  # linear values up to this are a few steps of the file's, and show nothing
    exposed: bool = True  # whether its level was chosen for looking at
    orientation: int = 1  # EXIF's number for the turn that made it upright


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise SvcapError(f"more than the limit of {MAX_PIXELS // 10**6} megapixels")
    if min(width, height) < MIN_SIDE:
        raise SvcapError(f"only {width}×{height} pixels; each side needs at least {MIN_SIDE}")


def clipping(stored: np.ndarray) -> np.ndarray:
    """`Capture.clipped`, from a file's integers."""
    return (stored >= int(np.ceil(CLIPPED * np.iinfo(stored.dtype).max))).view(np.uint8) * np.uint8(255)


def tags_of(exif: Image.Exif) -> Tags:
    return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}


def number(tags: Tags, tag: int) -> float:
    """A tag's value if that is a positive number, or else 0."""
    try:
        return float(tags[tag]) if 0 < float(tags[tag]) < np.inf else 0
    except (KeyError, TypeError, ValueError):
        return 0

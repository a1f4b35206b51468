"""Reading maps that an image editor may have saved with another colour space, bit depth or size."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from svcap.errors import SvcapError
from svcap.images.arrays import decode_stored, to_integers
from svcap.images.colour import linear_to_srgb
from svcap.images.colour_space import ColourSpace, apply_lut_profile
from svcap.images.headers import declared_space, open_header, upright

ASPECT_TOLERANCE = 0.01  # in log aspect ratio


def read_map(path: Path, encoding: str) -> np.ndarray:
    """Read a map as upright integers, (H, W, C). Colour maps are converted to sRGB; data maps ignore any profile."""
    data = path.read_bytes()
    stored = decode_stored(data, path)
    if stored.dtype.kind == "f":  # linear, and for vectors perhaps signed
        values = np.nan_to_num(stored)
        values = values / 2 + 0.5 if encoding in ("normal_gl", "axis") and values.min() < -0.01 else values
        return to_integers(linear_to_srgb(values) if encoding == "srgb" else values, np.uint16)
    if (image := open_header(data)) is None:
        return stored
    # Pillow would decode all of a PNG to look for EXIF at its end.
    exif = image.getexif() if image.format != "PNG" or "exif" in image.info else Image.Exif()
    if encoding == "srgb":
        stored = _to_srgb(stored, image, declared_space(image, data, exif))
    return upright(stored, exif.get(ExifTags.Base.Orientation, 1))


def _to_srgb(stored: np.ndarray, image: Image.Image, space: ColourSpace | None) -> np.ndarray:
    if space is None:
        return apply_lut_profile(image)
    if space.is_srgb():
        return stored
    return to_integers(linear_to_srgb(space.to_linear(stored.repeat(3 // stored.shape[2], 2))), np.uint16)


def same_aspect(sides: Sequence[float], pixels: Sequence[int]) -> bool:
    """Whether an image of these `pixels` has the aspect ratio of `sides`, to within rounding."""
    return abs(math.log(sides[0] / sides[1] * pixels[1] / pixels[0])) < ASPECT_TOLERANCE + 1 / min(pixels)


def match_sizes(maps: Mapping[str, np.ndarray], paths: Mapping[str, Path]) -> dict[str, np.ndarray]:
    """Resize maps to the largest one's size. Raises if aspect ratios differ, except for maps of a constant colour."""
    sizes = {name: image.shape[1::-1] for name, image in maps.items()}
    if len(set(sizes.values())) > 1:
        sizes = {name: size for name, size in sizes.items() if (maps[name] != maps[name][0, 0]).any()} or sizes
    target = max(sizes.values(), key=lambda one: (sum(same_aspect(one, size) for size in sizes.values()), np.prod(one)))
    for name, size in sizes.items():
        if not same_aspect(target, size):
            odd_size, common_size = ("{}×{}".format(*sides) for sides in (size, target))
            raise SvcapError(
                f"{paths[name]} is {odd_size}, and the other maps are {common_size}; crop or turn them all alike"
            )
    return {name: m if m.shape[1::-1] == target else np.atleast_3d(cv2.resize(m, target)) for name, m in maps.items()}


def size_after_editing(size: Sequence[float], written: Sequence[int] | None, now: Sequence[int]) -> list[float]:
    """The physical width and height of maps that were resized, rotated or cropped in an editor.

    `size` is their recorded physical size, `written` their pixel size at that time if known, and `now` the present one.
    """
    for sides in (size, size[::-1]):  # resized, or rotated by 90°
        if same_aspect(sides, now):
            return list(sides)
    if written and all(np.sort(now) <= np.sort(written)):  # cropped
        pitch = max(size) / max(written)
    else:  # cropped and resized, so assume the smallest crop that gives this aspect ratio
        pitch = min(np.sort(size) / np.sort(now))
    return [round(float(pitch * pixels), 3) for pixels in now]

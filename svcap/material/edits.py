"""Maps as image editors save them: in other colours, depths and sizes than svcap wrote."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from svcap.errors import SvcapError
from svcap.images.arrays import decode_stored, to_integers
from svcap.images.colour import linear_to_srgb
from svcap.images.colour_space import ColourSpace, through_tables
from svcap.images.headers import declared_space, open_header, upright

SAME_SHAPE = 0.01


def read_map(path: Path, encoding: str) -> np.ndarray:
    """Upright integers, (H, W, C). Colours become sRGB; other maps hold numbers, which a profile does not change."""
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
        stored = _in_srgb(stored, image, declared_space(image, data, exif))
    return upright(stored, exif.get(ExifTags.Base.Orientation, 1))


def _in_srgb(stored: np.ndarray, image: Image.Image, space: ColourSpace | None) -> np.ndarray:
    if space is None:
        return through_tables(image)
    if space.is_srgb():
        return stored
    return to_integers(linear_to_srgb(space.to_linear(stored.repeat(3 // stored.shape[2], 2))), np.uint16)


def same_shape(sides: Sequence[float], pixels: Sequence[int]) -> bool:
    """Whether a picture of these `pixels` has the proportions of `sides`, to within their rounding."""
    return abs(np.log(sides[0] / sides[1] * pixels[1] / pixels[0])) < SAME_SHAPE + 1 / min(pixels)


def in_register(maps: Mapping[str, np.ndarray], paths: Mapping[str, Path]) -> dict[str, np.ndarray]:
    """All at the size of the largest. One that is of a single colour may have any shape."""
    sizes = {name: image.shape[1::-1] for name, image in maps.items()}
    if len(set(sizes.values())) > 1:
        sizes = {name: size for name, size in sizes.items() if (maps[name] != maps[name][0, 0]).any()} or sizes
    usual = max(sizes.values(), key=lambda one: (sum(same_shape(one, size) for size in sizes.values()), np.prod(one)))
    for name, size in sizes.items():
        if not same_shape(usual, size):
            its, theirs = ("{}×{}".format(*sides) for sides in (size, usual))
            raise SvcapError(f"{paths[name]} is {its}, and the other maps are {theirs}; crop or turn them all alike")
    return {name: m if m.shape[1::-1] == usual else np.atleast_3d(cv2.resize(m, usual)) for name, m in maps.items()}


def size_after_editing(size: Sequence[float], written: Sequence[int] | None, now: Sequence[int]) -> list[float]:
    """The real width and height of maps that had this `size` at the `written` pixels, if those are known."""
    for sides in (size, size[::-1]):  # resized, or turned
        if same_shape(sides, now):
            return list(sides)
    if written and all(np.sort(now) <= np.sort(written)):  # cropped
        pitch = max(size) / max(written)
    else:  # by an unknown amount, so as little as gives this shape
        pitch = min(np.sort(size) / np.sort(now))
    return [round(float(pitch * pixels), 3) for pixels in now]

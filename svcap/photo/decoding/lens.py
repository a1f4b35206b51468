"""The focal length in a photo's EXIF, which editors keep while they crop and resize the picture."""

import math
from typing import NamedTuple

from PIL import ExifTags

from svcap.photo.decoding.decoded import Tags, number

FULL_FRAME_DIAGONAL_MM = 43.27
# Diagonals in mm that sensors have, by their shape. A resized file's focal-plane resolution seldom implies one.
SENSORS = {
    3 / 2: ((15, 16.5), (24.5, 29), (33, 35.5), (42, 44.5), (53, 56)),
    4 / 3: ((5.5, 11.5), (17.5, 24), (53, 56), (60, 68)),
}
CAMERA_SHAPES = (1, 5 / 4, 4 / 3, 3 / 2, 16 / 9)
SCREEN_SHAPES = (1.98, 2.35)  # a phone's "full" mode
SAME_SHAPE = 0.02  # in the logarithm of the sides' ratio
LEAST_CROP = 0.4  # of the longer side: a smaller picture was more likely resized as well
CROPPED = "the photo was cropped after it was taken"
LEAST_ZOOM = 1.05
ZOOM_IS_INCLUDED = {"apple": True, "google": False}  # by maker: whether the 35 mm equivalent includes digital zoom
Tag = ExifTags.Base


class Lens(NamedTuple):
    focal_length: float | None = None  # over the photo's diagonal; the best estimate, if there is any
    doubt: str | None = None  # a clause that says why EXIF is not to be trusted


def read_lens(tags: Tags, shape: tuple[int, ...], raw: bool = False) -> Lens:
    """`shape` starts with the picture's height and width. A `raw` file is as the camera wrote it."""
    lens, zoom = _without_zoom(tags, shape, raw), number(tags, Tag.DigitalZoomRatio)
    if lens.focal_length is None or zoom < LEAST_ZOOM:
        return lens
    included = ZOOM_IS_INCLUDED.get(str(tags.get(Tag.Make, "")).strip("\0 ").casefold())
    if included and Tag.FocalLengthIn35mmFilm in tags:
        return lens
    if included is False and not raw:
        return lens._replace(focal_length=lens.focal_length * zoom)
    return lens._replace(doubt=lens.doubt or f"EXIF may leave out the {zoom:.2g}× digital zoom")


def _without_zoom(tags: Tags, shape: tuple[int, ...], raw: bool) -> Lens:
    short, long = sorted(shape[:2])
    stated = sorted((number(tags, Tag.ExifImageHeight), number(tags, Tag.ExifImageWidth)))
    was_short, was_long = stated if all(stated) else (short, long)
    if equivalent := number(tags, Tag.FocalLengthIn35mmFilm):
        lens = Lens(equivalent / FULL_FRAME_DIAGONAL_MM)
    else:
        lens = _from_sensor(tags, was_short, was_long, raw)
    if not 0.1 < (focal := lens.focal_length or 0) < 50:
        return Lens(None, lens.doubt)
    if raw:
        return lens
    if not _alike(long / short, was_long / was_short, 1 / short):
        as_cut = focal * math.hypot(was_short, was_long) / math.hypot(short, long)
        if short > was_short or not LEAST_CROP * was_long <= long <= was_long:
            return Lens(None, f"{CROPPED}, and perhaps resized")
        # With one side whole, it was not resized too.
        return Lens(as_cut, lens.doubt if {short, long} & {was_short, was_long} else CROPPED)
    usual = any(_alike(long / short, ratio, 1 / short) for ratio in CAMERA_SHAPES)
    if all(stated) and not (usual or SCREEN_SHAPES[0] < long / short < SCREEN_SHAPES[1]):
        return Lens(focal, f"no camera gives this shape, so {CROPPED}")
    return lens


def _alike(ratio: float, other: float, rounding: float = 0) -> bool:
    return abs(math.log(ratio / other)) < SAME_SHAPE + rounding


def _from_sensor(tags: Tags, short: float, long: float, raw: bool) -> Lens:
    """Some cameras give the true focal length, and the pixels in a millimetre of a picture with these sides."""
    millimetres, resolution = number(tags, Tag.FocalLength), number(tags, Tag.FocalPlaneXResolution)
    if not (millimetres and resolution):
        return Lens(None, "EXIF does not give the sensor's size" if millimetres else None)
    unit_mm = {3: 10, 4: 1, 5: 0.001}.get(int(number(tags, Tag.FocalPlaneResolutionUnit)), 25.4)
    width, diagonal = (pixels * unit_mm / resolution for pixels in (long, math.hypot(short, long)))
    # A square picture is cut from the sensor's height, and a wide one from its width.
    shapes = [ratio for ratio in SENSORS if _alike(long / short, ratio)] or SENSORS
    whole = {r: math.hypot(1, r) * (width * short / long if long / short < r else width / r) for r in shapes}
    if not raw and not any(low < whole[r] < high for r in shapes for low, high in SENSORS[r]):
        return Lens(None, "the photo was resized or cropped after it was taken")
    edited = not raw and Tag.Software in tags  # cameras that leave out the 35 mm length do not write this either
    return Lens(millimetres / diagonal, "an editor saved the photo, and may have resized it" if edited else None)

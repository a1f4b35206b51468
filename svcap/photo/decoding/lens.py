"""Reading the focal length from EXIF, allowing for editors that crop or resize a photo and keep its tags."""

import math
from typing import NamedTuple

from PIL import ExifTags

from svcap.photo.decoding.decoded import Tags, positive_tag

FULL_FRAME_DIAGONAL_MM = 43.27
# Ranges of real sensors' diagonals, by aspect ratio. The diagonal implied by a resized file's EXIF seldom lies in one.
SENSOR_DIAGONALS_MM = {
    3 / 2: ((15, 16.5), (24.5, 29), (33, 35.5), (42, 44.5), (53, 56)),
    4 / 3: ((5.5, 11.5), (17.5, 24), (53, 56), (60, 68)),
}
CAMERA_ASPECTS = (1, 5 / 4, 4 / 3, 3 / 2, 16 / 9)
SCREEN_ASPECT_RANGE = (1.98, 2.35)  # a phone's "full" mode
ASPECT_TOLERANCE = 0.02  # in log aspect ratio
MIN_CROP_FRACTION = 0.4  # of the longer side: a smaller picture was more likely resized as well
CROPPED = "the photo was cropped after it was taken"
MIN_ZOOM = 1.05
ZOOM_IS_INCLUDED = {"apple": True, "google": False}  # by maker: whether the 35 mm equivalent includes digital zoom
Tag = ExifTags.Base


class Lens(NamedTuple):
    focal_length: float | None = None  # in units of the photo's diagonal; the best estimate, if there is any
    doubt: str | None = None  # a clause that says why EXIF is not to be trusted


def read_lens(tags: Tags, shape: tuple[int, ...], raw: bool = False) -> Lens:
    """The focal length of an image whose `shape` starts with height and width. A `raw` file cannot have been edited."""
    lens, zoom = _without_zoom(tags, shape, raw), positive_tag(tags, Tag.DigitalZoomRatio)
    if lens.focal_length is None or zoom < MIN_ZOOM:
        return lens
    included = ZOOM_IS_INCLUDED.get(str(tags.get(Tag.Make, "")).strip("\0 ").casefold())
    if included and Tag.FocalLengthIn35mmFilm in tags:
        return lens
    if included is False and not raw:
        return lens._replace(focal_length=lens.focal_length * zoom)
    return lens._replace(doubt=lens.doubt or f"EXIF may leave out the {zoom:.2g}× digital zoom")


def _without_zoom(tags: Tags, shape: tuple[int, ...], raw: bool) -> Lens:
    short, long = sorted(shape[:2])
    stated = sorted((positive_tag(tags, Tag.ExifImageHeight), positive_tag(tags, Tag.ExifImageWidth)))
    exif_short, exif_long = stated if all(stated) else (short, long)
    if equivalent := positive_tag(tags, Tag.FocalLengthIn35mmFilm):
        lens = Lens(equivalent / FULL_FRAME_DIAGONAL_MM)
    else:
        lens = _from_sensor(tags, exif_short, exif_long, raw)
    if not 0.1 < (focal := lens.focal_length or 0) < 50:
        return Lens(None, lens.doubt)
    if raw:
        return lens
    if not _same_aspect(long / short, exif_long / exif_short, 1 / short):
        cropped_focal = focal * math.hypot(exif_short, exif_long) / math.hypot(short, long)
        if short > exif_short or not MIN_CROP_FRACTION * exif_long <= long <= exif_long:
            return Lens(None, f"{CROPPED}, and perhaps resized")
        # If one side still has its original length, the photo was cropped but not resized.
        return Lens(cropped_focal, lens.doubt if {short, long} & {exif_short, exif_long} else CROPPED)
    is_camera_aspect = any(_same_aspect(long / short, ratio, 1 / short) for ratio in CAMERA_ASPECTS)
    if all(stated) and not (is_camera_aspect or SCREEN_ASPECT_RANGE[0] < long / short < SCREEN_ASPECT_RANGE[1]):
        return Lens(focal, f"no camera gives this shape, so {CROPPED}")
    return lens


def _same_aspect(ratio: float, other: float, rounding: float = 0) -> bool:
    return abs(math.log(ratio / other)) < ASPECT_TOLERANCE + rounding


def _from_sensor(tags: Tags, short: float, long: float, raw: bool) -> Lens:
    """The focal length from EXIF's physical focal length and focal-plane resolution, for an image with these sides."""
    millimetres, resolution = positive_tag(tags, Tag.FocalLength), positive_tag(tags, Tag.FocalPlaneXResolution)
    if not (millimetres and resolution):
        return Lens(None, "EXIF does not give the sensor's size" if millimetres else None)
    unit_mm = {3: 10, 4: 1, 5: 0.001}.get(int(positive_tag(tags, Tag.FocalPlaneResolutionUnit)), 25.4)
    width, diagonal = (pixels * unit_mm / resolution for pixels in (long, math.hypot(short, long)))
    # A square picture is cut from the sensor's height, and a wide one from its width.
    aspects = [ratio for ratio in SENSOR_DIAGONALS_MM if _same_aspect(long / short, ratio)] or SENSOR_DIAGONALS_MM
    diagonals = {r: math.hypot(1, r) * (width * short / long if long / short < r else width / r) for r in aspects}
    if not raw and not any(low < diagonals[r] < high for r in aspects for low, high in SENSOR_DIAGONALS_MM[r]):
        return Lens(None, "the photo was resized or cropped after it was taken")
    edited = not raw and Tag.Software in tags  # cameras that leave out the 35 mm length do not write this either
    return Lens(millimetres / diagonal, "an editor saved the photo, and may have resized it" if edited else None)

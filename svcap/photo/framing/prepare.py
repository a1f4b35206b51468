"""From a `Photo` to a `Capture`: choose the crop, find the camera, and rectify."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from svcap.editing.geometry import ENLARGEMENT_THRESHOLD, enlargement_notice
from svcap.errors import SvcapError
from svcap.images.arrays import fit_within
from svcap.material.encodings import encode
from svcap.material.photos import frame_previews
from svcap.material.size import Size, parse_size, pixels_for
from svcap.photo.advice import advise, unevenness
from svcap.photo.capture import Capture
from svcap.photo.decoding.read import FULL_FRAME_DIAGONAL_MM, Photo
from svcap.photo.framing import markers
from svcap.photo.framing.outline import find_outline
from svcap.photo.framing.rectify import Pose, order_corners, recover_pose, rectify
from svcap.photo.framing.surround import find_surround

PHONE_FOCAL_LENGTH_MM = 26  # a phone's main camera, as its 35 mm equivalent
MAX_UNEVENNESS_WITHOUT_FLASH = 0.3  # see `unevenness`
MIN_TILE_FRACTION = 0.6  # about the smallest fraction of each side that is left after making a material tileable
PREVIEW_SIZE = 1024
CROP_NOTES = {
    "sheet": "cropped to the marker sheet's window",
    "outline": "cropped to the sample's outline",
    "corners": "cropped to the given corners",
    "frame": "whole frame",
}


@dataclass(frozen=True)
class Framing:
    """The user's choices of crop, lens and size. Each is an option of `svcap infer`."""

    crop: Literal["auto", "none"] = "auto"
    corners: Sequence[float] | Sequence[Sequence[float]] | None = None
    fov: float | None = None  # degrees across the photo's longer side
    size: Size | None = None
    width_cm: float | None = None
    tileable: bool = False

    def __post_init__(self) -> None:
        if self.crop not in ("auto", "none"):
            raise SvcapError("crop must be auto or none")
        if self.corners is not None and np.size(self.corners) != 8:
            raise SvcapError("corners must be four pairs of numbers")
        if self.fov is not None and not 1 <= self.fov <= 150:
            raise SvcapError("the field of view must be between 1 and 150 degrees")
        if self.size is not None:
            parse_size(self.size)
        if self.width_cm is not None and not 0 < self.width_cm < math.inf:
            raise SvcapError("the width must be above 0")


class Prepared(NamedTuple):
    capture: Capture
    notes: list[str]  # what was chosen or assumed: the crop, then the field of view
    advice: list[str]  # how to take a better photo


def focal_length(photo: Photo, fov: float | None) -> tuple[float, str]:
    """The focal length in pixels, and its source: "given" as `fov` in degrees, "exif" or "assumed"."""
    height, width = photo.pixels.shape[:2]
    if fov:
        return max(height, width) / 2 / math.tan(math.radians(fov) / 2), "given"
    relative = photo.focal_length or PHONE_FOCAL_LENGTH_MM / FULL_FRAME_DIAGONAL_MM
    return relative * math.hypot(height, width), "exif" if photo.focal_length else "assumed"


def describe_lens(fov: float, source: str, doubt: str | None) -> str:
    """A note on the field of view. It matters since an error in camera distance becomes an error in roughness."""
    if source == "given" or (source == "exif" and not doubt):
        return f"field of view {fov:.0f}°"
    guess = "doubtful" if source == "exif" else "assumed"
    return f"field of view {fov:.0f}° {guess} (--fov)" + (f", as {doubt}" if doubt else "")


def choose_crop(photo: Photo, framing: Framing) -> tuple[str, np.ndarray | None, np.ndarray | None]:
    """Choose the crop. Returns a key of `CROP_NOTES`, any ordered (4, 2) corners, and any sheet's homography."""
    shape = photo.pixels.shape
    sheet_to_photo = markers.find_sheet(photo) if framing.crop == "auto" else None
    if framing.corners is not None:
        return "corners", order_corners(np.array(framing.corners, float).reshape(4, 2), shape), sheet_to_photo
    if sheet_to_photo is not None:
        try:
            return "sheet", order_corners(markers.window_corners(sheet_to_photo), shape), sheet_to_photo
        except SvcapError:
            raise SvcapError(
                "the marker sheet's window is not all in the photo; retake it, or give --corners"
            ) from None
    if framing.crop == "auto" and (corners := find_outline(photo.pixels)) is not None:
        return "outline", order_corners(corners, shape), None
    return "frame", None, None


def prepare(photo: Photo, framing: Framing, flash: bool = True) -> Prepared:
    """Crop, rectify, calibrate and resize a photo. Without `flash`, it is taken to be lit by a lamp to one side."""
    focal, focal_source = focal_length(photo, framing.fov)
    longest = max(photo.pixels.shape[:2])
    crop, corners, sheet_to_photo = choose_crop(photo, framing)
    fov = math.degrees(2 * math.atan(longest / 2 / focal))
    notes = [CROP_NOTES[crop], describe_lens(fov, focal_source, photo.lens_doubt)]

    pose = None if corners is None else recover_pose(corners, photo.pixels.shape, focal)
    overhead = 0, 0, 2 * focal / longest
    capture = rectified_capture(photo, pose) if pose else Capture(photo.pixels, photo.clipped, overhead)
    # An outline or a sheet's window is where the material ends.
    if pose and crop == "corners" and sheet_to_photo is None:
        capture = replace(capture, surround=find_surround(photo, pose))
    # With no EXIF at all, the photo may be a small crop from far away, which a flash lights almost evenly.
    no_exif = photo.flash_fired is None and focal_source == "assumed"
    fired = True if no_exif and unevenness(capture) > MAX_UNEVENNESS_WITHOUT_FLASH else photo.flash_fired
    advice = advise(capture, fired, pose.tilt if pose else 0)
    height, width = capture.pixels.shape[:2]
    width_cm = framing.width_cm
    if pose and sheet_to_photo is not None:
        width_cm = width_cm or markers.width_cm(sheet_to_photo, pose)
        if light := markers.calibrate(photo, sheet_to_photo, pose, flash):
            balanced = capture.pixels * light.balance
            capture = replace(capture, pixels=balanced, exposure=light.exposure, vignette=light.vignette)
        else:
            advice.append("the sheet's paper is clipped or covered, so albedo is estimated; lower the exposure")

    geometry: dict[str, Any] = {
        "crop": crop,
        "corners": pose and pose.corners.round(2).tolist(),
        "photo_pixels": list(photo.pixels.shape[1::-1]),
        "camera": [round(value, 4) for value in capture.camera],
        "tilt_degrees": pose and round(pose.tilt, 2),
        "fov_degrees": round(fov, 2),
        "fov_source": focal_source,
    }
    size_cm = width_cm and [round(width_cm, 3), round(width_cm * height / width, 3)]
    record = {"photo": {"sha256": photo.sha256}, "capture": geometry, "size_cm": size_cm}
    resized = _resized(capture, framing)
    if resized.pixels.shape[1] > ENLARGEMENT_THRESHOLD * width:
        advice.append(enlargement_notice((height, width)))
    return Prepared(replace(resized, record=record, exif_exposure=photo.exif_exposure, raw=photo.raw), notes, advice)


def rectified_capture(photo: Photo, pose: Pose, shape: tuple[int, ...] | None = None) -> Capture:
    """The fronto-parallel view of the sample, at the height and width in `shape`, or else in `pose.shape`."""
    pixels = rectify(photo.pixels, pose, cv2.INTER_CUBIC, shape)
    np.maximum(pixels, 0, out=pixels)  # cubic interpolation overshoots
    (x, y, z), (aim_x, aim_y) = pose.camera.tolist(), pose.aim(photo.pixels.shape).tolist()
    return Capture(pixels, rectify(photo.clipped, pose, cv2.INTER_LINEAR, shape), (x, y, z), True, (aim_x, aim_y))


def _resized(capture: Capture, framing: Framing) -> Capture:
    """Resize a capture so that it covers the output size. The maps are cropped to that size after estimation."""
    if framing.size is None:
        return capture
    sides = capture.pixels.shape[1::-1]
    pixels_for(framing.size, sides)  # too large a size is refused before the work
    scale = max(np.divide(framing.size, sides)) if isinstance(framing.size, tuple) else framing.size / max(sides)
    size = math.ceil(max(sides) * (min(scale / MIN_TILE_FRACTION, 1) if framing.tileable else scale) - 1e-6)
    pixels_for(size, sides)
    pixels, clipped = (fit_within(image, size, enlarge=True) for image in (capture.pixels, capture.clipped))
    return replace(capture, pixels=pixels, clipped=clipped, original_overview=capture.overview())


def photo_previews(photo: Photo, capture: Capture) -> dict[str, bytes]:
    return frame_previews(encode(fit_within(photo.pixels, PREVIEW_SIZE), "srgb"), capture.record["capture"])

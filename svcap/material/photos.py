"""The previews that show the photo. Unlike the rest, they cannot be made again from the maps.

People share material folders, so these show nothing legible that the maps do not cover.
"""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from svcap.images.arrays import decode_pixels, fit_within

PHOTO, CROP, SAMPLE, VIEWER = "photo.jpg", "crop.jpg", "sample.jpg", "viewer.html"
EMBEDDED_PHOTO = re.compile(rb'"pictures": \{"photo": "data:image/jpeg;base64,((?:[A-Za-z0-9+/=]{4})++)"')
BLURRED_COMMENT = b"svcap: blurred outside the crop"  # the JPEG comment that marks a preview as safe to share
BLURRED_SIZE = 12  # pixels on the longer side, to which all outside the crop is reduced
REMOVING_EDITS = ("crop", "heal", "cut")  # keys in the record of an edit that removed part of what the photo shows


def frame_previews(picture: np.ndarray, capture: Mapping[str, Any]) -> dict[str, bytes]:
    """Two JPEGs without EXIF, by name: the whole frame blurred outside the crop, and the same with the crop outlined.

    `picture` is a small 8-bit sRGB copy of the photo, and `capture` is the "capture" entry of the material's record.
    """
    (height, width), scale = picture.shape[:2], picture.shape[1] / capture["photo_pixels"][0]
    frame = [[0, 0], [width, 0], [width, height], [0, height]]
    outline = np.multiply(capture["corners"], scale) if capture.get("corners") else np.array(frame)
    picture = _blur_outside(picture, outline)
    drawn = cv2.polylines(picture.copy(), [np.rint(outline).astype(np.int32)], True, (0, 255, 80), 3, cv2.LINE_AA)
    return {PHOTO: _jpeg(picture), CROP: _jpeg(drawn)}


def _blur_outside(picture: np.ndarray, outline: np.ndarray) -> np.ndarray:
    inside = cv2.fillPoly(np.zeros(picture.shape[:2], np.uint8), [np.rint(outline - 0.5).astype(np.int32)], (1,))
    blurred = cv2.resize(fit_within(picture, BLURRED_SIZE), picture.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return cv2.copyTo(picture, inside, blurred)


def _jpeg(picture: np.ndarray) -> bytes:
    Image.fromarray(picture).save(file := io.BytesIO(), "jpeg", quality=95, comment=BLURRED_COMMENT)
    return file.getvalue()


def removed_content(edits: Sequence[Mapping[str, Any]]) -> bool:
    """Whether any of a record's edits removed part of what the photo shows."""
    return any(each.keys() & REMOVING_EDITS or each.get("rotate", 0) % 90 for each in edits)


def read_photos(folder: Path, record: Mapping[str, Any]) -> dict[str, bytes]:
    """Read the photo previews in a material folder, by name. There are none if an edit in `record` removed content.

    In older folders the sample's photo is only inside viewer.html, and the frame is not yet blurred outside the crop.
    """
    if removed_content(record.get("edits", [])):
        return {}
    paths = {name: folder / "previews" / name for name in (PHOTO, CROP, SAMPLE, VIEWER)}
    photos = {name: path.read_bytes() for name, path in paths.items() if name != VIEWER and path.is_file()}
    if (
        SAMPLE not in photos
        and paths[VIEWER].is_file()
        and (found := EMBEDDED_PHOTO.search(paths[VIEWER].read_bytes()))
    ):
        photos[SAMPLE] = base64.b64decode(found[1])
    if sharp := [
        photos.pop(name) for name in (PHOTO, CROP) if name in photos and BLURRED_COMMENT not in photos[name][:1024]
    ]:
        picture, capture = decode_pixels(sharp[0]), record.get("capture") or {}
        if picture is not None and capture.get("photo_pixels"):
            photos |= frame_previews(picture, capture)
    return photos

"""Masks, as people paint them: white on black, or any one colour on a transparent layer."""

from os import PathLike
from pathlib import Path

import cv2
import numpy as np

from svcap.errors import SvcapError
from svcap.material.edits import read_map, same_shape
from svcap.material.images import decode_plain, to_float, to_integers

Mask = str | PathLike[str] | np.ndarray
DARK = 0.25


def read_mask(mask: Mask, shape: tuple[int, int]) -> np.ndarray:
    """uint8 (H, W, 1), at the maps' `shape`. The mask may be of any size that has their proportions."""
    if isinstance(mask, np.ndarray):
        if mask.ndim not in (2, 3) or not mask.size:
            raise SvcapError("a mask must be an array of (H, W) or (H, W, 1)")
        name, values = "the mask", np.nan_to_num(to_float(np.atleast_3d(mask))).max(2)
    else:
        name, values = str(mask), _painted(Path(mask))
    if not same_shape(shape[::-1], values.shape[::-1]):
        its, theirs = ("{1}×{0}".format(*sides) for sides in (values.shape, shape))
        raise SvcapError(f"{name} is {its}, and the maps are {theirs}; paint it over one of them")
    how = cv2.INTER_AREA if len(values) > shape[0] else cv2.INTER_LINEAR
    return cv2.resize(to_integers(values), shape[::-1], interpolation=how)[..., None]


def _painted(path: Path) -> np.ndarray:
    if not path.is_file():
        raise SvcapError(f"there is no mask file {path}")
    paint, layers = to_float(read_map(path, "linear").max(2)), decode_plain(path.read_bytes())
    if layers is None or layers.shape[2] not in (2, 4) or (alpha := to_float(layers[..., -1])).min() > 0.5:
        return paint
    paint = to_float(layers[..., :-1].max(2))
    strokes = paint[alpha > 0.5]
    black_and_white = strokes.size and strokes.min() < DARK and strokes.max() > 1 - DARK
    return alpha * paint if black_and_white else alpha

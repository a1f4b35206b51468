"""Reading hand-painted masks: white on black, any colour on a transparent layer, or strokes on a copy of a map."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import cv2
import numpy as np

from svcap.errors import SvcapError
from svcap.images.arrays import decode_pixels, fit_within, to_bit_depth, to_float, to_integers
from svcap.images.headers import open_header
from svcap.material.derived import metal_rough
from svcap.material.encodings import REQUIRED, encode
from svcap.material.map_files import read_map, same_aspect
from svcap.material.material import Material

Mask = str | PathLike[str] | np.ndarray
DARK = 0.25  # values below this count as black paint, and those above 1 minus this as white
NOISE_LEVEL = 10  # of 255: the largest difference to expect from compression or a change of bit depth
MIN_BINARY_FRACTION = 0.9  # a grey image is a plain mask if this fraction of it is black or at its maximum
COMPARISON_SIZE = 256  # pixels on the longer side, at which an image is compared with the maps


def read_mask(mask: Mask, material: Material) -> np.ndarray:
    """Reads a mask of any size with the maps' aspect ratio, and returns it at their size as uint8 (H, W, 1).

    A file or an array of integers is scaled so that its strongest stroke selects fully. Floats are taken as they are.
    """
    shape, name = material.shape, "the mask" if isinstance(mask, np.ndarray) else str(mask)
    if isinstance(mask, np.ndarray):
        if mask.ndim not in (2, 3) or not mask.size:
            raise SvcapError("a mask must be an array of (H, W) or (H, W, 1)")
        values = np.nan_to_num(np.atleast_3d(mask).max(2).astype(np.float32))
        _check_shape(name, values, shape)
    else:
        values = _read_mask_file(Path(mask), material)
    if (strongest := float(values.max())) <= (0 if isinstance(mask, np.ndarray) else NOISE_LEVEL / 255):
        raise SvcapError(f"{name} selects nothing; paint it white on black, or on a transparent layer")
    if not (isinstance(mask, np.ndarray) and mask.dtype.kind == "f"):
        values = values / strongest
    return _resized(to_integers(values), shape)


def _check_shape(name: str, image: np.ndarray, shape: tuple[int, int]) -> None:
    if not same_aspect(shape[::-1], image.shape[1::-1]):
        mask_size, map_size = ("{1}×{0}".format(*sides) for sides in (image.shape, shape))
        raise SvcapError(f"{name} is {mask_size}, and the maps are {map_size}; paint it over one of them")


def _resized(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    interpolation = cv2.INTER_AREA if len(image) > shape[0] else cv2.INTER_LINEAR
    return np.atleast_3d(cv2.resize(image, shape[1::-1], interpolation=interpolation))


def _read_mask_file(path: Path, material: Material) -> np.ndarray:
    """Reads a mask file as (H, W) floats at its own resolution, detecting in which way it was painted."""
    if not path.is_file():
        raise SvcapError(f"there is no mask file {path}")
    picture = to_bit_depth(read_map(path, "srgb"), np.uint8)
    _check_shape(str(path), picture, material.shape)
    paint, alpha = to_float(picture.max(2)), _alpha(path.read_bytes())
    if alpha is not None and alpha.shape == paint.shape and alpha.min() <= 0.5:
        strokes = paint[alpha > alpha.max() / 2]
        black_and_white = strokes.size and strokes.min() < DARK and strokes.max() > 1 - DARK
        return alpha * paint if black_and_white else alpha
    sampled_rows = paint[:: max(len(paint) // COMPARISON_SIZE, 1)]
    black = float((sampled_rows < NOISE_LEVEL / 255).mean())
    brightest = float((sampled_rows >= sampled_rows.max() - 2 / 255).mean())
    small = fit_within(picture, COMPARISON_SIZE)
    is_grey = np.ptp(small, axis=2).mean() < NOISE_LEVEL
    if is_grey and black > 0 and black + brightest > MIN_BINARY_FRACTION:
        return paint
    matching = {
        name: (_difference(small, image) < NOISE_LEVEL / 2).mean()
        for name, image in _paintable_maps(material, COMPARISON_SIZE)
    }
    if matching[name := max(matching, key=matching.__getitem__)] > max(black, 0.2):
        return _strokes(picture, next(image for each, image in _paintable_maps(material, None, name) if each == name))
    if black < 0.05 and not is_grey:
        raise SvcapError(f"{path} is neither white on black, nor painted over one of this material's maps")
    return paint


def _alpha(data: bytes) -> np.ndarray | None:
    """An image file's opacity as (H, W) floats, from an alpha channel or a PNG's colour key; None if it has none."""
    layers, image = decode_pixels(data), open_header(data)
    if layers is not None and layers.shape[2] in (2, 4):
        return to_float(layers[..., -1])
    if layers is None or image is None or not image.has_transparency_data:
        return None
    if layers.dtype == np.uint16:  # Pillow's conversion clips 16-bit greys
        return (layers[..., 0] != image.info["transparency"]).astype(np.float32)
    return to_float(np.asarray(image.convert("RGBA"))[..., 3])


def _paintable_maps(
    material: Material, longest: int | None, only: str | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the name and 8-bit image of each map that a mask may have been painted on."""
    material = material.with_each(lambda image: fit_within(image, longest)) if longest else material
    yield from ((name, to_bit_depth(material.stored[name], np.uint8)) for name in REQUIRED if only in (None, name))
    yield "base colour", encode(metal_rough(material.diffuse, material.specular).base_colour, "srgb")


def _difference(picture: np.ndarray, image: np.ndarray) -> np.ndarray:
    """The largest absolute difference in any channel between two 8-bit images, at the first one's size, (H, W)."""
    return np.abs(picture.astype(np.int16) - _resized(image, picture.shape)).max(2).astype(np.uint8)


def _strokes(picture: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Recovers brush strokes, (H, W) in [0, 1], as the difference between a picture and the map it was painted on.

    Differences within the picture's compression noise are ignored.
    """
    difference = _difference(picture, image)
    if noise := float(np.quantile(difference[::4, ::4], 0.3)):  # lossy compression, or resampling
        difference = cv2.medianBlur(difference, 3)
    tolerance = NOISE_LEVEL + 4 * noise if noise else 2
    return (difference.astype(np.float32) / tolerance - 1).clip(0, 1)

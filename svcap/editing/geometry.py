"""Cropping, turning and resizing, with directions turned too and the real size kept true."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from svcap.errors import SvcapError
from svcap.material.material import Material

TURNS = {"normal_gl": 1, "axis": 2}  # an axis is stored at twice its angle
ENLARGED = 1.01  # a factor that is more than rounding


def enlargement_notice(shape: Sequence[int]) -> str:
    return f"enlarged; its true resolution is {shape[1]}x{shape[0]}"


def remade(material: Material, stored: Mapping[str, np.ndarray], spans: Sequence[float], tileable: bool) -> Material:
    """The material with these maps, whose width and height span that many of its pixels."""
    record = material.record | ({"tileable": tileable} if tileable or "tileable" in material.record else {})
    if size := record.get("size_cm"):
        pitch = np.divide(size, material.shape[::-1])
        record["size_cm"] = np.maximum((np.multiply(spans, pitch)).round(3), 0.001).tolist()
    return replace(material, stored=stored, record=record)


def with_width(material: Material, width_cm: float) -> Material:
    """With that real width, and the height that follows."""
    if not 0 < width_cm < math.inf:
        raise SvcapError("the width must be above 0")
    height, width = material.shape
    size_cm = [max(round(width_cm * side / width, 3), 0.001) for side in (width, height)]
    return replace(material, record=material.record | {"size_cm": size_cm})


def checked_box(box: Sequence[float], shape: tuple[int, int]) -> tuple[int, ...]:
    """Left, top, right and bottom in whole pixels, from two opposite corners."""
    if len(box) != 4 or not all(map(math.isfinite, box)):
        raise SvcapError("the crop must be four numbers: X0, Y0, X1 and Y1")
    (left, right), (top, bottom) = (sorted(round(value) for value in box[axis::2]) for axis in (0, 1))
    if not (0 <= left < right <= shape[1] and 0 <= top < bottom <= shape[0]):
        raise SvcapError(f"the crop must be an area within the maps, in pixels; they are {shape[1]}×{shape[0]}")
    return left, top, right, bottom


def cropped(material: Material, box: Sequence[int]) -> Material:
    left, top, right, bottom = box
    part = material.part(slice(top, bottom), slice(left, right))
    return material if part.shape == material.shape else remade(material, part.stored, part.shape[::-1], False)


def turned_values(stored: np.ndarray, encoding: str, degrees: float) -> np.ndarray:
    """A map whose directions, if it holds any, are turned anticlockwise. Its pixels stay where they are.

    It works in place.
    """
    if encoding not in TURNS or not degrees:
        return stored
    angle, middle = math.radians(degrees * TURNS[encoding]), np.iinfo(stored.dtype).max / 2
    turn = np.array([[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0], [0, 0, 1]])
    return cv2.transform(stored, np.column_stack([turn, middle * (1 - turn.sum(1))]), dst=stored)


def rotated(material: Material, degrees: float) -> Material:
    """Anticlockwise. Quarter turns lose nothing; other angles keep the largest middle part of the same proportions."""
    quarters = math.floor(degrees / 90 + 0.5)
    rest = degrees - 90 * quarters
    if quarters % 4:
        stored = {
            name: turned_values(np.rot90(image, quarters).copy(), material.encodings[name], 90 * quarters)
            for name, image in material.stored.items()
        }
        size = material.record.get("size_cm")
        swapped = {"size_cm": list(size[::-1])} if size and quarters % 2 else {}
        material = replace(material, stored=stored, record=material.record | swapped)
    if not rest:
        return material
    sides = np.array(material.shape[::-1])
    cos, sin = math.cos(math.radians(rest)), abs(math.sin(math.radians(rest)))
    kept = np.maximum(sides * min(sides / (sides * cos + sides[::-1] * sin)), 1).astype(int)
    matrix = cv2.getRotationMatrix2D(((sides - 1) / 2).tolist(), rest, 1)
    matrix[:, 2] += (kept - sides) / 2
    stored = {
        name: turned_values(_warped(image, matrix, kept.tolist(), cv2.BORDER_REFLECT), material.encodings[name], rest)
        for name, image in material.stored.items()
    }
    return remade(material, stored, kept.tolist(), False)


def _warped(image: np.ndarray, matrix: np.ndarray, pixels: Sequence[int], border: int) -> np.ndarray:
    return np.atleast_3d(cv2.warpAffine(image, matrix, pixels, flags=cv2.INTER_CUBIC, borderMode=border))


def resized(material: Material, pixels: tuple[int, int]) -> Material:
    """Stretched to this width and height. A tile still wraps."""
    if pixels == material.shape[::-1]:
        return material
    x, y = np.divide(pixels, material.shape[::-1])
    matrix = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2]])
    border = cv2.BORDER_WRAP if material.record.get("tileable") else cv2.BORDER_REFLECT

    def resize(image: np.ndarray) -> np.ndarray:
        if max(x, y) > 1:
            return _warped(image, matrix, pixels, border)
        return np.atleast_3d(cv2.resize(image, pixels, interpolation=cv2.INTER_AREA))

    if min(x, y) > ENLARGED:
        material = replace(material, warnings=(*material.warnings, enlargement_notice(material.shape)))
    return material.with_each(resize)

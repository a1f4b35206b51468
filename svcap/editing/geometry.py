"""Cropping, rotation and resizing that also rotate the stored vectors and keep the physical size correct."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from svcap.errors import SvcapError
from svcap.material.material import Material

# By how many times the image's angle each vector encoding rotates; "axis" is a double-angle encoding.
ANGLE_MULTIPLIERS = {"normal_gl": 1, "axis": 2}
ENLARGEMENT_THRESHOLD = 1.01  # scale factors above this are real enlargements, not rounding of the size


def enlargement_notice(shape: Sequence[int]) -> str:
    return f"enlarged; its true resolution is {shape[1]}x{shape[0]}"


def with_new_maps(
    material: Material, stored: Mapping[str, np.ndarray], extent: Sequence[float], tileable: bool
) -> Material:
    """Replaces a material's maps, and updates the physical size and the tileable flag in its record.

    `extent` is the width and height that the new maps cover, in pixels of the old ones.
    """
    record = material.record | ({"tileable": tileable} if tileable or "tileable" in material.record else {})
    if size := record.get("size_cm"):
        cm_per_pixel = np.divide(size, material.shape[::-1])
        record["size_cm"] = np.maximum((np.multiply(extent, cm_per_pixel)).round(3), 0.001).tolist()
    return replace(material, stored=stored, record=record)


def with_width(material: Material, width_cm: float) -> Material:
    """Sets the physical width of a material, and its height in proportion."""
    if not 0 < width_cm < math.inf:
        raise SvcapError("the width must be above 0")
    height, width = material.shape
    size_cm = [max(round(width_cm * side / width, 3), 0.001) for side in (width, height)]
    return replace(material, record=material.record | {"size_cm": size_cm})


def checked_box(box: Sequence[float], shape: tuple[int, int]) -> tuple[int, ...]:
    """Validates a crop given as two opposite corners, and returns left, top, right and bottom in whole pixels."""
    if len(box) != 4 or not all(map(math.isfinite, box)):
        raise SvcapError("the crop must be four numbers: X0, Y0, X1 and Y1")
    (left, right), (top, bottom) = (sorted(round(value) for value in box[axis::2]) for axis in (0, 1))
    if not (0 <= left < right <= shape[1] and 0 <= top < bottom <= shape[0]):
        raise SvcapError(f"the crop must be an area within the maps, in pixels; they are {shape[1]}×{shape[0]}")
    return left, top, right, bottom


def cropped(material: Material, box: Sequence[int]) -> Material:
    left, top, right, bottom = box
    part = material.part(slice(top, bottom), slice(left, right))
    return material if part.shape == material.shape else with_new_maps(material, part.stored, part.shape[::-1], False)


def rotate_vectors(stored: np.ndarray, encoding: str, degrees: float) -> np.ndarray:
    """Rotates the vectors of a normal or tangent map anticlockwise, in place and without moving any pixel.

    Maps of other encodings are returned unchanged.
    """
    if encoding not in ANGLE_MULTIPLIERS or not degrees:
        return stored
    angle, zero = math.radians(degrees * ANGLE_MULTIPLIERS[encoding]), np.iinfo(stored.dtype).max / 2
    rotation = np.array([[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0], [0, 0, 1]])
    return cv2.transform(stored, np.column_stack([rotation, zero * (1 - rotation.sum(1))]), dst=stored)


def rotated(material: Material, degrees: float) -> Material:
    """Rotates a material anticlockwise.

    Multiples of 90° are lossless; other angles are cropped to the largest centred rectangle of the same aspect ratio.
    """
    quarters = math.floor(degrees / 90 + 0.5)
    residual_degrees = degrees - 90 * quarters
    if quarters % 4:
        stored = {
            name: rotate_vectors(np.rot90(image, quarters).copy(), material.encodings[name], 90 * quarters)
            for name, image in material.stored.items()
        }
        size = material.record.get("size_cm")
        swapped = {"size_cm": list(size[::-1])} if size and quarters % 2 else {}
        material = replace(material, stored=stored, record=material.record | swapped)
    if not residual_degrees:
        return material
    sides = np.array(material.shape[::-1])
    cos, sin = math.cos(math.radians(residual_degrees)), abs(math.sin(math.radians(residual_degrees)))
    cropped_sides = np.maximum(sides * min(sides / (sides * cos + sides[::-1] * sin)), 1).astype(int)
    matrix = cv2.getRotationMatrix2D(((sides - 1) / 2).tolist(), residual_degrees, 1)
    matrix[:, 2] += (cropped_sides - sides) / 2
    stored = {
        name: _warped(image, matrix, cropped_sides.tolist(), cv2.BORDER_REFLECT)
        for name, image in material.stored.items()
    }
    stored = {name: rotate_vectors(image, material.encodings[name], residual_degrees) for name, image in stored.items()}
    return with_new_maps(material, stored, cropped_sides.tolist(), False)


def _warped(image: np.ndarray, matrix: np.ndarray, pixels: Sequence[int], border: int) -> np.ndarray:
    return np.atleast_3d(cv2.warpAffine(image, matrix, pixels, flags=cv2.INTER_CUBIC, borderMode=border))


def resized(material: Material, pixels: tuple[int, int]) -> Material:
    """Resamples a material to a width and height in `pixels`. A tileable material stays seamless."""
    if pixels == material.shape[::-1]:
        return material
    x, y = np.divide(pixels, material.shape[::-1])
    matrix = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2]])
    border = cv2.BORDER_WRAP if material.record.get("tileable") else cv2.BORDER_REFLECT

    def resize(image: np.ndarray) -> np.ndarray:
        if max(x, y) > 1:
            return _warped(image, matrix, pixels, border)
        return np.atleast_3d(cv2.resize(image, pixels, interpolation=cv2.INTER_AREA))

    if min(x, y) > ENLARGEMENT_THRESHOLD:
        material = replace(material, warnings=(*material.warnings, enlargement_notice(material.shape)))
    return material.with_each(resize)

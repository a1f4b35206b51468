"""What a DNG asks its reader to do, and LibRaw leaves undone: the lens's shading, and the default crop."""

import io
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tifffile

from svcap.images.arrays import TIFF_MAGIC

FIX_VIGNETTE_RADIAL, GAIN_MAP = 3, 9


class Opcode(NamedTuple):
    kind: int
    parameters: bytes
    on_mosaic: bool  # or after demosaicking


class Corrections(NamedTuple):
    shading: Sequence[Opcode] = ()
    crop: Sequence[float] = ()  # left, top, width and height, in the sensor's active pixels

    def window(self, scale: np.ndarray) -> tuple[slice, slice]:
        """Rows and columns of a picture that has `scale` pixels, down and across, for each of the sensor's."""
        if len(self.crop) != 4:
            return np.s_[:, :]
        (top, left), (height, width) = np.rint(np.reshape(self.crop, (2, 2))[:, ::-1] * scale).astype(int)
        return np.s_[top : top + height, left : left + width]


def raw_pages(file: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    """A DNG's full-resolution images, as opposed to its previews. Empty for any other TIFF."""
    first = file.pages.first
    pages = [page.aspage() for page in (first, *(first.pages or ()))] if first.is_dng else []
    return [page for page in pages if page.subfiletype == 0]


def read_corrections(data: bytes) -> Corrections:
    """Empty for any other RAW format."""
    if not data.startswith(TIFF_MAGIC):
        return Corrections()
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        tags = next((page.tags for page in raw_pages(file)), None)
        if tags is None:
            return Corrections()
        listed = [*_opcodes(tags.valueof("OpcodeList2"), True), *_opcodes(tags.valueof("OpcodeList3"), False)]
        crop = [*_numbers(tags.get("DefaultCropOrigin")), *_numbers(tags.get("DefaultCropSize"))]
    origin = [0, 0] if len(crop) == 2 and "DefaultCropSize" in tags else []
    return Corrections([code for code in listed if code.kind in (FIX_VIGNETTE_RADIAL, GAIN_MAP)], [*origin, *crop])


def _numbers(tag: tifffile.TiffTag | None) -> list[float]:
    values = np.array(tag.value if tag else (), float)
    return (values[::2] / values[1::2] if tag and tag.dtype == tifffile.DATATYPE.RATIONAL else values).tolist()


def _opcodes(listed: bytes | None, on_mosaic: bool) -> Iterator[Opcode]:
    start = 4  # after their count
    while listed and start + 16 <= len(listed):
        kind, _version, _flags, size = struct.unpack_from(">4I", listed, start)
        yield Opcode(kind, listed[start + 16 : start + 16 + size], on_mosaic)
        start += 16 + size


def remove_shading(linear: np.ndarray, shading: Sequence[Opcode], mosaic: np.ndarray | None) -> None:
    """In place, on the demosaicked picture in the camera's colours. Gains vary slowly, so the order is no matter."""
    down, across = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in linear.shape[:2])
    for opcode in shading:
        if opcode.kind == GAIN_MAP:
            _apply_gain_map(linear, opcode.parameters, mosaic if opcode.on_mosaic else None, down, across)
            continue
        *terms, x, y = struct.unpack(">7d", opcode.parameters)
        height, width, _ = linear.shape
        farthest = (max(x, 1 - x) * width) ** 2 + (max(y, 1 - y) * height) ** 2
        squared = (((across - x) * width) ** 2 + ((down[:, None] - y) * height) ** 2) / farthest
        linear *= np.polyval(np.array([*terms[::-1], 1], np.float32), squared)[..., None]


def _apply_gain_map(
    linear: np.ndarray, parameters: bytes, mosaic: np.ndarray | None, down: np.ndarray, across: np.ndarray
) -> None:
    top, left, bottom, right, plane, planes, *pitch, rows, columns = struct.unpack_from(">10I", parameters)
    row_step, column_step, first_row, first_column, maps = struct.unpack_from(">4dI", parameters, 40)
    gains = np.frombuffer(parameters, ">f4", rows * columns * maps, 76).reshape(rows, columns, maps).astype(np.float32)
    if mosaic is None:
        shares = [float(plane <= colour < plane + planes) for colour in range(3)]
    else:  # phones give a map for each of the four filters, so each of the greens' counts half
        sites = np.tile(mosaic, (6, 6))
        covered = np.roll(sites, (-top, -left), (0, 1))[:: pitch[0], :: pitch[1]]
        shares = [float((covered == colour).sum() / (sites == colour).sum()) for colour in range(3)]
    window = np.s_[top - top % pitch[0] : bottom, left - left % pitch[1] : right]
    to_rows = _interpolation((down[window[0]] - first_row) / (row_step or 1), rows)
    to_columns = _interpolation((across[window[1]] - first_column) / (column_step or 1), columns)
    for colour in np.flatnonzero(shares):
        gain = gains[..., np.clip(colour - plane, 0, maps - 1)] ** shares[colour]
        linear[(*window, colour)] *= to_rows @ gain @ to_columns.T


def _interpolation(positions: np.ndarray, points: int) -> np.ndarray:
    """(len(positions), points): linear weights, which hold the end points' values beyond them."""
    return np.maximum(1 - np.abs(positions.clip(0, points - 1)[:, None] - np.arange(points, dtype=np.float32)), 0)

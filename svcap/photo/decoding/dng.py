"""The corrections that a DNG specifies and LibRaw ignores: lens shading opcodes, and the default crop."""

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
    on_mosaic: bool  # whether it applies before demosaicking (OpcodeList2) or after (OpcodeList3)


class Corrections(NamedTuple):
    shading: Sequence[Opcode] = ()
    crop: Sequence[float] = ()  # left, top, width and height, in the sensor's active pixels

    def window(self, scale: np.ndarray) -> tuple[slice, slice]:
        """The default crop as row and column slices. `scale` is image pixels per sensor pixel, in y and x."""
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
    """Read a DNG's shading opcodes and default crop. Any other RAW format has none."""
    if not data.startswith(TIFF_MAGIC):
        return Corrections()
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        tags = next((page.tags for page in raw_pages(file)), None)
        if tags is None:
            return Corrections()
        opcodes = [*_opcodes(tags.valueof("OpcodeList2"), True), *_opcodes(tags.valueof("OpcodeList3"), False)]
        crop = [*_tag_values(tags.get("DefaultCropOrigin")), *_tag_values(tags.get("DefaultCropSize"))]
    origin = [0, 0] if len(crop) == 2 and "DefaultCropSize" in tags else []
    return Corrections([code for code in opcodes if code.kind in (FIX_VIGNETTE_RADIAL, GAIN_MAP)], [*origin, *crop])


def _tag_values(tag: tifffile.TiffTag | None) -> list[float]:
    values = np.array(tag.value if tag else (), float)
    return (values[::2] / values[1::2] if tag and tag.dtype == tifffile.DATATYPE.RATIONAL else values).tolist()


def _opcodes(opcode_list: bytes | None, on_mosaic: bool) -> Iterator[Opcode]:
    start = 4  # skip the count of opcodes
    while opcode_list and start + 16 <= len(opcode_list):
        kind, _version, _flags, size = struct.unpack_from(">4I", opcode_list, start)
        yield Opcode(kind, opcode_list[start + 16 : start + 16 + size], on_mosaic)
        start += 16 + size


def remove_shading(linear: np.ndarray, shading: Sequence[Opcode], mosaic: np.ndarray | None) -> None:
    """Apply the shading opcodes in place to a demosaicked (H, W, 3) image in the camera's colour space.

    The gains are smooth, so those meant for the mosaic can be applied after demosaicking. `mosaic` is one period of the
    colour filter array, as channel indices.
    """
    v, u = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in linear.shape[:2])
    for opcode in shading:
        if opcode.kind == GAIN_MAP:
            _apply_gain_map(linear, opcode.parameters, mosaic if opcode.on_mosaic else None, v, u)
            continue
        *terms, x, y = struct.unpack(">7d", opcode.parameters)
        height, width, _ = linear.shape
        max_radius2 = (max(x, 1 - x) * width) ** 2 + (max(y, 1 - y) * height) ** 2
        radius2 = (((u - x) * width) ** 2 + ((v[:, None] - y) * height) ** 2) / max_radius2
        linear *= np.polyval(np.array([*terms[::-1], 1], np.float32), radius2)[..., None]


def _apply_gain_map(
    linear: np.ndarray, parameters: bytes, mosaic: np.ndarray | None, v: np.ndarray, u: np.ndarray
) -> None:
    top, left, bottom, right, plane, planes, *pitch, rows, columns = struct.unpack_from(">10I", parameters)
    row_step, column_step, first_row, first_column, maps = struct.unpack_from(">4dI", parameters, 40)
    gains = np.frombuffer(parameters, ">f4", rows * columns * maps, 76).reshape(rows, columns, maps).astype(np.float32)
    if mosaic is None:
        exponents = [float(plane <= colour < plane + planes) for colour in range(3)]
    else:  # phones give one map per Bayer site, so the two green maps are combined by their geometric mean
        sites = np.tile(mosaic, (6, 6))
        covered = np.roll(sites, (-top, -left), (0, 1))[:: pitch[0], :: pitch[1]]
        exponents = [float((covered == colour).sum() / (sites == colour).sum()) for colour in range(3)]
    window = np.s_[top - top % pitch[0] : bottom, left - left % pitch[1] : right]
    to_rows = _interpolation_matrix((v[window[0]] - first_row) / (row_step or 1), rows)
    to_columns = _interpolation_matrix((u[window[1]] - first_column) / (column_step or 1), columns)
    for colour in np.flatnonzero(exponents):
        gain = gains[..., np.clip(colour - plane, 0, maps - 1)] ** exponents[colour]
        linear[(*window, colour)] *= to_rows @ gain @ to_columns.T


def _interpolation_matrix(positions: np.ndarray, points: int) -> np.ndarray:
    """The (len(positions), points) matrix that interpolates linearly between points, clamping at the ends."""
    return np.maximum(1 - np.abs(positions.clip(0, points - 1)[:, None] - np.arange(points, dtype=np.float32)), 0)

"""An encoder and decoder of standard PNG files, several times faster than libpng.

Every row has the Up filter, which on maps compresses as well as any other and is undone by adding whole rows. Strips of
rows are deflated in parallel and joined into one stream, as pigz does.
"""

import io
import struct
from collections.abc import Callable, Iterator
from itertools import takewhile

import numpy as np
from isal import isal_zlib

from svcap.images.strips import parallel_map, row_strips

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER = struct.Struct(">IIBB3s")  # width, height, bits, colour type; compression, filtering and interlacing
COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by number of channels
UP_FILTER = 2
ZLIB_HEADER, EMPTY_LAST_BLOCK = b"\x78\x01", b"\x03\x00"
STORED_BYTE = b"\x00\x01\x00\xfe\xff"  # the header of a stored block of length 1
ADLER_MODULUS = 65521
LEVEL = 2  # the highest of ISA-L's fast ones
PIXELS_PER_STRIP = 1 << 18  # with fewer, each strip's own Huffman tables start to cost space


def chunk(kind: bytes, body: bytes = b"") -> bytes:
    return b"".join([len(body).to_bytes(4), kind, body, isal_zlib.crc32(body, isal_zlib.crc32(kind)).to_bytes(4)])


def encode(stored: np.ndarray) -> bytes:
    """Encode a grey, RGB or RGBA image, uint8 or uint16 (H, W, C), as PNG."""
    return encode_rows(len(stored), stored.__getitem__)


def encode_rows(height: int, get_rows: Callable[[slice], np.ndarray]) -> bytes:
    """Encode a PNG without holding the whole image. `get_rows` returns a slice of rows, and must be thread-safe."""
    first = get_rows(slice(0, 1))
    _, width, channels = first.shape

    def deflate(rows: slice) -> tuple[bytes, int, int]:
        lines = _scanlines(get_rows, rows).ravel().data
        return chunk(b"IDAT", deflate_blocks(lines)), isal_zlib.adler32(lines), len(lines)

    header = HEADER.pack(width, height, 8 * first.itemsize, COLOUR_TYPES[channels], b"")
    file, checksum = io.BytesIO(), isal_zlib.adler32(b"")
    file.write(SIGNATURE + chunk(b"IHDR", header) + chunk(b"IDAT", ZLIB_HEADER))
    for strip, strip_checksum, length in parallel_map(deflate, row_strips((height, width), PIXELS_PER_STRIP)):
        file.write(strip)
        checksum = _adler32_combine(checksum, strip_checksum, length)
    file.write(chunk(b"IDAT", EMPTY_LAST_BLOCK + checksum.to_bytes(4)) + chunk(b"IEND"))
    return file.getvalue()


def deflate_blocks(data: bytes | memoryview) -> bytes:
    """Compress to raw deflate blocks that end on a byte boundary, deterministically.

    With no history, ISA-L's output depends on the address of its own state. So the first byte is stored uncompressed,
    and given to it as history.
    """
    first = bytes(data[:1])
    compressor = isal_zlib.compressobj(LEVEL, wbits=-15, zdict=first)
    return b"".join([STORED_BYTE, first, compressor.compress(data[1:]), compressor.flush(isal_zlib.Z_SYNC_FLUSH)])


def _scanlines(get_rows: Callable[[slice], np.ndarray], rows: slice) -> np.ndarray:
    """Those rows as Up-filtered scanlines: the filter's number, then each byte minus the one above it."""
    part = get_rows(slice(max(rows.start - 1, 0), rows.stop))
    raw = np.ascontiguousarray(part, part.dtype.newbyteorder(">")).view(np.uint8).reshape(len(part), -1)
    lines = np.empty((rows.stop - rows.start, 1 + raw.shape[1]), np.uint8)
    lines[:, 0], lines[0, 1:] = UP_FILTER, raw[0]
    np.subtract(raw[1:], raw[:-1], out=lines[int(rows.start == 0) :, 1:])
    return lines


def _adler32_combine(first: int, second: int, second_length: int) -> int:
    (b1, a1), (b2, a2) = divmod(first, 1 << 16), divmod(second, 1 << 16)
    return (b1 + b2 + (a1 - 1) * second_length) % ADLER_MODULUS << 16 | (a1 + a2 - 1) % ADLER_MODULUS


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's type and data, until the end of the file or the first bad CRC."""
    view, at = memoryview(data), len(SIGNATURE)
    while (end := at + 8 + int.from_bytes(view[at : at + 4])) + 4 <= len(data):
        if isal_zlib.crc32(view[at + 4 : end]) != int.from_bytes(view[end : end + 4]):
            return
        yield data[at + 4 : at + 8], view[at + 8 : end]
        at = end + 4


def leading_chunks(data: bytes) -> dict[bytes, memoryview]:
    """The chunks before the first IDAT, by type. Pillow skips those that it does not know, such as cICP."""
    return dict(takewhile(lambda each: each[0] != b"IDAT", _chunks(data)))


def decode_fast(data: bytes) -> np.ndarray | None:
    """Decode an undamaged PNG that is laid out as `encode` writes it, to (H, W, C). None for any other file."""
    chunks = _chunks(data)
    header, first = next(chunks, (b"", b"")), next(chunks, (b"", b""))
    if not data.startswith(SIGNATURE) or header[0] != b"IHDR" or len(header[1]) != HEADER.size:
        return None
    width, height, bits, colour_type, methods = HEADER.unpack(header[1])
    channels = {kind: count for count, kind in COLOUR_TYPES.items()}.get(colour_type)
    if first != (b"IDAT", ZLIB_HEADER) or not (channels and width and height) or bits not in (8, 16) or any(methods):
        return None
    image = np.empty((height, width, channels), f"u{bits // 8}")
    inflater, above, top = isal_zlib.decompressobj(), np.zeros(image[0].nbytes, np.uint8), 0
    inflater.decompress(ZLIB_HEADER)
    for kind, body in chunks:
        if kind != b"IDAT":
            return image if kind == b"IEND" and top == height and inflater.eof else None
        try:
            lines = np.frombuffer(inflater.decompress(body), np.uint8).reshape(-1, 1 + above.size)
        except (isal_zlib.error, ValueError):  # type: ignore[misc]  # its stub calls the class an instance
            return None
        if top + len(lines) > height or (lines[:, 0] != UP_FILTER).any():
            return None
        raw = np.empty((len(lines), above.size), np.uint8)
        for line, row in zip(lines[:, 1:], raw, strict=True):
            above = np.add(line, above, out=row)
        image[top : top + len(lines)] = raw.view(image.dtype.newbyteorder(">")).reshape(-1, width, channels)
        top += len(lines)
    return None

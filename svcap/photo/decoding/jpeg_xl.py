"""DNG files whose pixels are JPEG XL, such as recent iPhones' ProRAW. LibRaw's usual build cannot decode those."""

import io

import numpy as np
import tifffile

from svcap.images.arrays import TIFF_MAGIC, to_uint16
from svcap.photo.decoding.decoded import check_size
from svcap.photo.decoding.dng import raw_pages

JPEG_XL = (tifffile.COMPRESSION.JPEGXL, tifffile.COMPRESSION.JPEGXL_DNG)


def without_jpeg_xl(data: bytes) -> bytes:
    """Rewrite a DNG with its JPEG XL tiles or strips appended uncompressed. Other files are returned unchanged."""
    if not data.startswith(TIFF_MAGIC):
        return data
    buffer = io.BytesIO(data)
    with tifffile.TiffFile(buffer, mode="r+") as file:
        compressed = [page for page in raw_pages(file) if page.compression in JPEG_XL]
        for page in compressed:
            check_size(page.imagewidth, page.imagelength)
            _decompress(page, buffer, file.byteorder)
    return buffer.getvalue() if compressed else data


def _decompress(page: tifffile.TiffPage, buffer: io.BytesIO, byte_order: str) -> None:
    # Without these tags, white is the largest value of the file's depth.
    rescale = not {"WhiteLevel", "LinearizationTable"} & {tag.name for tag in page.tags} and page.bitspersample < 16
    segments = [np.asarray(segment) for segment, *_ in page.segments()]
    offsets, counts = [], []
    while segments:
        values = to_uint16(segments.pop(0), page.bitspersample) if rescale else segments.pop(0)
        offsets.append(buffer.seek(0, io.SEEK_END))
        counts.append(buffer.write(values.astype(f"{byte_order}u2").tobytes()))
    kind = "Tile" if page.is_tiled else "Strip"
    page.tags[f"{kind}Offsets"].overwrite(offsets, dtype="I")
    page.tags[f"{kind}ByteCounts"].overwrite(counts, dtype="I")
    page.tags["BitsPerSample"].overwrite([16] * page.samplesperpixel)
    page.tags["Compression"].overwrite(1)

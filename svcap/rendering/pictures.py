"""Encoding renderings as still images and looping animations."""

import io
from collections.abc import Sequence
from typing import Any
from xml.sax.saxutils import escape

import imageio.v3 as iio
import numpy as np
from PIL import PngImagePlugin

FRAME_MILLISECONDS = 60
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:identifier>{}</dc:identifier></rdf:Description>'
    "</rdf:RDF></x:xmpmeta>"
)


def encode_pictures(frames: Sequence[np.ndarray], suffix: str, comment: str) -> bytes:
    """Encodes 8-bit sRGB frames, (H, W, 3): one as a .png or .jpg, or several as a looping .webp or .gif."""
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", comment)
    loop = {"duration": FRAME_MILLISECONDS, "loop": 0}
    options: dict[str, dict[str, Any]] = {
        ".png": {"pnginfo": text, "compress_level": 1},
        ".jpg": {"comment": comment, "quality": 95},
        ".gif": {"comment": comment, **loop},
        ".webp": {"xmp": XMP.format(escape(comment)).encode(), "quality": 90, **loop},
    }
    extension, file = suffix.lower().replace("jpeg", "jpg"), io.BytesIO()
    with iio.imopen(file, "w", extension=extension, plugin="pillow") as writer:
        for frame in frames:  # one at a time, since `imwrite` would stack a copy of them all
            writer.write(frame, **options[extension])
    return file.getvalue()

"""Renderings as files."""

import io
from collections.abc import Sequence
from typing import Any
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image, PngImagePlugin

FRAME_MILLISECONDS = 60
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:identifier>{}</dc:identifier></rdf:Description>'
    "</rdf:RDF></x:xmpmeta>"
)


def encode_pictures(frames: Sequence[np.ndarray], suffix: str, comment: str) -> bytes:
    """8-bit sRGB, (H, W, 3): one as a .png or .jpg, or a loop of them as a .webp or .gif."""
    first, *rest = map(Image.fromarray, frames)
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", comment)
    loop = {"save_all": True, "append_images": rest, "duration": FRAME_MILLISECONDS, "loop": 0}
    options: dict[str, dict[str, Any]] = {
        "png": {"pnginfo": text, "compress_level": 1},
        "jpeg": {"comment": comment, "quality": 95},
        "gif": {"comment": comment, **loop},
        "webp": {"xmp": XMP.format(escape(comment)).encode(), "quality": 90, **loop},
    }
    kind, file = suffix.lower().lstrip(".").replace("jpg", "jpeg"), io.BytesIO()
    first.save(file, kind, **options[kind])
    return file.getvalue()

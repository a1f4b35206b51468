"""OpenEXR and Radiance files as linear float32 with sRGB's primaries. Errors do not name the file."""

import io
import re
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from svcap.errors import SvcapError
from svcap.images.colour import SRGB, XYZ_TO_SRGB, luminance_weights, to_srgb_primaries

EXR_MAGIC, RADIANCE_MAGIC = b"v/1\x01", b"#?"
# Renderers' names for the beauty pass.
MAIN_LAYERS = ("", "combined", "rgba", "rgb", "beauty", "image", "composite", "c")
Layer = dict[str, np.ndarray]  # by channel, in capitals


def decode_exr(data: bytes) -> np.ndarray | None:
    """The display window of the main layer, (H, W, 1) or (H, W, 3); None if the file is damaged."""
    import OpenEXR  # here, so that training runs where it is not installed

    try:
        parts = OpenEXR.File(io.BytesIO(data), separate_channels=True).parts
    except (RuntimeError, ValueError, IndexError):
        return None
    if not parts:
        return None
    header, layer = _main_layer(parts)
    if header.get("envmap") == OpenEXR.ENVMAP_CUBE:
        raise SvcapError("it is a cube map; convert it to a latitude-longitude panorama")
    chromaticities = header.get("chromaticities", SRGB)
    if {*"RGB"} <= layer.keys():
        image = np.stack([layer[name] for name in "RGB"], -1)
    elif {"Y", "RY", "BY"} <= layer.keys():
        image = _from_luminance_and_chroma(layer, chromaticities)
    else:
        image = layer.get("Y", next(iter(layer.values())))[..., None]
    return _to_display_window(_with_srgb_primaries(image.astype(np.float32), chromaticities), header)


def _main_layer(parts: Sequence[Any]) -> tuple[dict[str, Any], Layer]:
    layers: dict[str, tuple[dict[str, Any], Layer]] = {}
    for part in parts:
        for name, channel in part.channels.items():
            layer, _, letter = name.rpartition(".")
            if letter.upper() != "A" and channel.pixels.dtype.kind == "f":
                layer = layer or (part.name() if len(parts) > 1 else "")
                layers.setdefault(layer, (part.header, {}))[1][letter.upper()] = channel.pixels
    names = [
        name
        for name, (_, channels) in layers.items()
        if {*"RGB"} <= channels.keys() or ("Y" in channels and "X" not in channels)
    ]
    names = names or [name for name, (_, channels) in layers.items() if len(channels) == 1]
    if not names:
        raise SvcapError("it has no R, G and B channels, nor a luminance")
    main = [name for word in MAIN_LAYERS for name in names if name.rpartition(".")[2].lower() == word]
    if not main and len(names) > 1:
        raise SvcapError(f"it has several layers, {', '.join(names)}; save the one that is meant on its own")
    return layers[(main or names)[0]]


def _from_luminance_and_chroma(layer: Layer, chromaticities: Sequence[float]) -> np.ndarray:
    """Reconstruct RGB from EXR's Y, RY = R / Y − 1 and BY = B / Y − 1. RY and BY are usually subsampled by 2."""
    y, weights = layer["Y"].astype(np.float32), luminance_weights(chromaticities)
    red, blue = (y * (1 + cv2.resize(layer[name].astype(np.float32), y.shape[::-1])) for name in ("RY", "BY"))
    return np.dstack([red, (y - weights[0] * red - weights[2] * blue) / weights[1], blue])


def _to_display_window(image: np.ndarray, header: dict[str, Any]) -> np.ndarray:
    """Crop the data window to the display window, padding with black where there is no data."""
    (start, end), (first, last) = header["dataWindow"], header["displayWindow"]
    (left, top), (right, bottom) = start - first, last - end
    image = np.pad(image, np.maximum([(top, bottom), (left, right), (0, 0)], 0))
    return image[max(-top, 0) :, max(-left, 0) :][: last[1] - first[1] + 1, : last[0] - first[0] + 1]


def _with_srgb_primaries(image: np.ndarray, chromaticities: Sequence[float]) -> np.ndarray:
    if image.shape[2] == 1 or np.allclose(chromaticities, SRGB, atol=1e-3):
        return image
    try:
        return cv2.transform(image, to_srgb_primaries(chromaticities))
    except ValueError:
        raise SvcapError("its primaries are not those of any colour space") from None


def decode_radiance(data: bytes) -> np.ndarray | None:
    """Decode a Radiance RGBE or XYZE file to (H, W, 3); None if it is damaged."""
    header, gap, pixels = data.partition(b"\n\n")
    # XYZE differs only in what the three values mean.
    as_rgbe = header.replace(b"32-bit_rle_xyze", b"32-bit_rle_rgbe")
    if (image := cv2.imdecode(np.frombuffer(as_rgbe + gap + pixels, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        return None
    image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    if as_rgbe != header:
        return cv2.transform(image, XYZ_TO_SRGB)
    given = re.search(rb"^PRIMARIES=((?:\s*-?\d*\.?\d+\b){8})", header, re.MULTILINE)
    primaries = [float(number) for number in given[1].split()] if given else []
    return _with_srgb_primaries(image, primaries if any(primaries) else SRGB)  # ImageMagick writes zeros for none

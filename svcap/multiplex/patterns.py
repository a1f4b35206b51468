"""The patterns as files to show."""

import base64
import json
from importlib.resources import files

import cv2
import numpy as np

from svcap.files import sha256
from svcap.images.arrays import encode_image
from svcap.material.encodings import encode
from svcap.multiplex.decoders import Network

PAGE = "patterns.html"
SCREEN_PIXELS = 30  # a side, for each emitter


def photo_names(count: int) -> list[str]:
    return [f"{number:02}.png" for number in range(1, count + 1)]


def fingerprint(network: Network) -> str:
    return sha256(network.encoder.signed.detach().cpu().numpy().tobytes())


def pattern_files(network: Network) -> dict[str, bytes]:
    """For a screen, 8-bit sRGB. For LEDs, 16-bit linear with a pixel each, and the panels side by side."""
    rig, pictures = network.rig, {}
    for name, shown in zip(photo_names(network.encoder.photos), network.encoder.shown(), strict=True):
        rows = max(panel.rows for panel in rig.panels)
        image = np.hstack([np.pad(part.numpy(), ((0, rows - len(part)), (0, 0))) for part in rig.by_panel(shown)])
        if rig.screen:
            image = cv2.resize(image, None, fx=SCREEN_PIXELS, fy=SCREEN_PIXELS, interpolation=cv2.INTER_NEAREST)
        pictures[name] = encode_image(encode(image[..., None], "srgb" if rig.screen else "linear"))
    if not rig.screen:
        return pictures
    urls = json.dumps([f"data:image/png;base64,{base64.b64encode(data).decode()}" for data in pictures.values()])
    return pictures | {PAGE: (files(__package__) / PAGE).read_bytes().replace(b"PATTERNS_JSON", urls.encode())}

"""The light patterns as image files, for a rig to show."""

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
SCREEN_PIXELS = 30  # the side of one emitter in a screen's images


def photo_names(count: int) -> list[str]:
    return [f"{number:02}.png" for number in range(1, count + 1)]


def fingerprint(network: Network) -> str:
    """A hash that identifies the network's patterns."""
    return sha256(network.encoder.signed.detach().cpu().numpy().tobytes())


def pattern_files(network: Network) -> dict[str, bytes]:
    """An image of each pattern, by file name.

    A screen's are 8-bit sRGB, with a page that shows them. LEDs' are 16-bit linear, with a pixel for each emitter and
    the panels side by side.
    """
    rig, pictures = network.rig, {}
    for name, patterns in zip(photo_names(network.encoder.photos), network.encoder.patterns(), strict=True):
        rows = max(panel.rows for panel in rig.panels)
        panels = rig.panel_images(patterns)
        image = np.hstack([np.pad(panel.numpy(), ((0, rows - len(panel)), (0, 0))) for panel in panels])
        if rig.screen:
            image = cv2.resize(image, None, fx=SCREEN_PIXELS, fy=SCREEN_PIXELS, interpolation=cv2.INTER_NEAREST)
        pictures[name] = encode_image(encode(image[..., None], "srgb" if rig.screen else "linear"))
    if not rig.screen:
        return pictures
    urls = json.dumps([f"data:image/png;base64,{base64.b64encode(data).decode()}" for data in pictures.values()])
    return pictures | {PAGE: (files(__package__) / PAGE).read_bytes().replace(b"PATTERNS_JSON", urls.encode())}

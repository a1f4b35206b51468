"""One plain line for each thing that would make the next photo better."""

import cv2
import numpy as np

from svcap.images.arrays import fit_within
from svcap.material.encodings import encode
from svcap.photo.capture import Capture

NO_FLASH = "the flash does not seem to have fired; turn it on, since gloss is read from its highlight"
MOST_CLIPPED = 0.15
STEEPEST = 40  # degrees
SOFTEST = 0.38  # see `sharpness`


def advise(capture: Capture, flash_fired: bool | None, tilt: float) -> list[str]:
    lines = []
    if unlit(capture, flash_fired):
        lines.append(NO_FLASH)
    if (clipped := fit_within(capture.clipped, 512).min(2).mean() / 255) > MOST_CLIPPED:
        lines.append(f"{clipped:.0%} of the sample is clipped to white; lower the exposure or stand further back")
    # In a thumbnail, the highlight's own soft edge would pass for blurred detail.
    if max(capture.pixels.shape) >= 384 and sharpness(capture.pixels) < SOFTEST:
        lines.append("the photo is blurred; tap to focus, hold still, and stay at least 15 cm away")
    if tilt > STEEPEST:
        lines.append(
            f"the camera is tilted by {tilt:.0f}°; face the sample squarely, so that the highlight falls on it"
        )
    return lines


def _log_thumbnail(capture: Capture) -> np.ndarray:
    return np.log(fit_within(capture.pixels, 32).mean(2) + 1e-3)


def unlit(capture: Capture, flash_fired: bool | None) -> bool:
    """Whether the photo lacks the falloff that a flash must leave.

    EXIF alone is not enough: it is often stripped, and says "not fired" of a phone's light that was left on.
    """
    if flash_fired:
        return False
    level = _log_thumbnail(capture)
    height, width = level.shape
    y, x = (np.mgrid[:height, :width] + 0.5 - np.reshape([height, width], (2, 1, 1)) / 2) * 2 / max(height, width)
    cx, cy, distance = capture.camera
    expected = -1.5 * np.log1p(((x - cx) ** 2 + (y + cy) ** 2) / distance**2)  # cos³
    near, far = expected >= np.quantile(expected, 0.8), expected <= np.quantile(expected, 0.2)
    due, seen = (np.median(image[near]) - np.median(image[far]) for image in (expected, level))
    if due < 0.25:  # from this far away a flash lights the sample evenly, so the picture cannot tell
        return flash_fired is False and seen < 0.25
    return bool(seen < (0.6 if flash_fired is False else 0.25) * due)


def unevenness(capture: Capture) -> float:
    """The range, in log brightness, of the quadratic that best fits the photo."""
    level = _log_thumbnail(capture)
    y, x = np.indices(level.shape).reshape(2, -1) / 32
    terms = np.stack([x**0, x, y, x * x, x * y, y * y], 1)
    return float(np.ptp(terms @ np.linalg.lstsq(terms, level.ravel())[0]))


def sharpness(pixels: np.ndarray) -> float:
    """Detail at the pixel scale over detail three times as coarse, at 768 pixels, in the sharpest parts and the
    softest direction. Blur along one direction is shake. A photo with no detail to judge by gets 1.
    """
    image = encode(fit_within(pixels, 768).mean(2), "srgb").astype(np.float32)
    ratios = []
    for axis in (0, 1):

        def energy(sigma: float, axis: int = axis) -> np.ndarray:
            bend = cv2.Sobel(cv2.GaussianBlur(image, (0, 0), sigma), -1, 2 * axis, 2 - 2 * axis, ksize=1) * sigma**2
            return cv2.resize(bend**2, (8, 8), interpolation=cv2.INTER_AREA)

        fine, coarse = energy(0.8), energy(2.4)
        if (detailed := coarse > 0.5**2).sum() >= 16:
            ratios.append(float(np.quantile(np.sqrt(fine[detailed] / coarse[detailed]), 0.75)))
    return min(ratios, default=1.0)

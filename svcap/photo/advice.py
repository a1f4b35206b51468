"""Checks of a photo's quality (flash, clipping, blur and tilt), each with a line of advice for the user."""

import cv2
import numpy as np

from svcap.images.arrays import fit_within
from svcap.material.encodings import encode
from svcap.photo.capture import Capture

NO_FLASH = "the flash does not seem to have fired; turn it on, since gloss is read from its highlight"
MAX_CLIPPED_FRACTION = 0.15
MAX_TILT = 40  # degrees
MIN_SHARPNESS = 0.38  # see `sharpness`


def advise(capture: Capture, flash_fired: bool | None, tilt: float) -> list[str]:
    """One line for each check that the photo fails. `flash_fired` is EXIF's flag, and `tilt` is in degrees."""
    lines = []
    if lacks_flash(capture, flash_fired):
        lines.append(NO_FLASH)
    if (clipped := fit_within(capture.clipped, 512).min(2).mean() / 255) > MAX_CLIPPED_FRACTION:
        lines.append(f"{clipped:.0%} of the sample is clipped to white; lower the exposure or stand further back")
    # In a thumbnail, the highlight's own soft edge would pass for blurred detail.
    if max(capture.pixels.shape) >= 384 and sharpness(capture.pixels) < MIN_SHARPNESS:
        lines.append("the photo is blurred; tap to focus, hold still, and stay at least 15 cm away")
    if tilt > MAX_TILT:
        lines.append(
            f"the camera is tilted by {tilt:.0f}°; face the sample squarely, so that the highlight falls on it"
        )
    return lines


def _log_thumbnail(capture: Capture) -> np.ndarray:
    return np.log(fit_within(capture.pixels, 32).mean(2) + 1e-3)


def lacks_flash(capture: Capture, flash_fired: bool | None) -> bool:
    """Whether the photo lacks the radial falloff in brightness that a flash at its camera position would cause.

    EXIF alone is not enough: it is often stripped, and says "not fired" when a phone's torch was the light.
    """
    if flash_fired:
        return False
    log_brightness = _log_thumbnail(capture)
    height, width = log_brightness.shape
    y, x = (np.mgrid[:height, :width] + 0.5 - np.reshape([height, width], (2, 1, 1)) / 2) * 2 / max(height, width)
    cx, cy, distance = capture.camera
    expected = -1.5 * np.log1p(((x - cx) ** 2 + (y + cy) ** 2) / distance**2)  # cos³
    near, far = expected >= np.quantile(expected, 0.8), expected <= np.quantile(expected, 0.2)
    expected_falloff = np.median(expected[near]) - np.median(expected[far])
    observed_falloff = np.median(log_brightness[near]) - np.median(log_brightness[far])
    if expected_falloff < 0.25:  # from this far away a flash lights the sample evenly, so the picture cannot tell
        return flash_fired is False and observed_falloff < 0.25
    return bool(observed_falloff < (0.6 if flash_fired is False else 0.25) * expected_falloff)


def unevenness(capture: Capture) -> float:
    """How unevenly the photo is lit: the range of a quadratic surface fitted to its log brightness."""
    log_brightness = _log_thumbnail(capture)
    y, x = np.indices(log_brightness.shape).reshape(2, -1) / 32
    terms = np.stack([x**0, x, y, x * x, x * y, y * y], 1)
    return float(np.ptp(terms @ np.linalg.lstsq(terms, log_brightness.ravel())[0]))


def sharpness(pixels: np.ndarray) -> float:
    """A measure of focus: the RMS second derivative at a fine scale over that at three times the scale.

    It is taken at 768 pixels, as the upper quartile over the textured cells of an 8×8 grid. The worse axis counts,
    since camera shake blurs only one direction. A photo with too little texture gets 1.
    """
    image = encode(fit_within(pixels, 768).mean(2), "srgb").astype(np.float32)
    ratios = []
    for axis in (0, 1):

        def energy(sigma: float, axis: int = axis) -> np.ndarray:
            smoothed = cv2.GaussianBlur(image, (0, 0), sigma)
            second_derivative = cv2.Sobel(smoothed, -1, 2 * axis, 2 - 2 * axis, ksize=1) * sigma**2
            return cv2.resize(second_derivative**2, (8, 8), interpolation=cv2.INTER_AREA)

        fine, coarse = energy(0.8), energy(2.4)
        if (detailed := coarse > 0.5**2).sum() >= 16:
            amplitude_ratio = np.sqrt(fine[detailed] / coarse[detailed])
            ratios.append(float(np.quantile(amplitude_ratio, 0.75)))
    return min(ratios, default=1.0)

"""`Capture`, the input to estimation: a rectified photo of the sample with its camera geometry."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from svcap.images.arrays import fit_within

OVERVIEW_SIZE = 512
CLIPPED = 0.975  # stored values from here up count as clipped: compression and tone curves blur the true limit


@dataclass(frozen=True)
class Surround:
    """A low-resolution rectified image of the sample and the same material around it, for fitting the light."""

    pixels: np.ndarray  # as `Capture.pixels`
    clipped: np.ndarray  # as `Capture.clipped`
    box: tuple[float, ...]  # its left, top, right and bottom on the sample's plane


@dataclass(frozen=True)
class Capture:
    """A rectified photo and its camera. Positions are in the sample's frame, whose longer side spans [-1, 1]."""

    pixels: np.ndarray  # (H, W, 3) float32, linear sRGB primaries, 0 and up
    clipped: np.ndarray  # (H, W, 3) uint8: the fraction of the pixel's area that was clipped, from 0 to 255
    camera: tuple[float, float, float]  # position of the lens, and of the flash, which is taken to coincide with it
    posed: bool = False  # whether the camera's x and y were measured, or only its distance
    aim: tuple[float, float] = (0, 0)  # where the camera's axis meets the sample's plane
    surround: Surround | None = None
    original_overview: Surround | None = None  # if `pixels` were resized, the `overview` from before that
    exposure: float | None = None  # linear value of a white matte surface straight below the flash, if measured
    vignette: float | None = None  # strength of the radial falloff, if measured; see `svcap.estimation.flash.Flash`
    coverage: np.ndarray | None = None  # low-resolution mask of the sample: 1 inside the photo's frame; None if all is
    resolution: float = 1  # the source photo's resolution on the sample, relative to that of `pixels`
    exif_exposure: float | None = None  # exposure time × ISO / f-number², if known
    raw: bool = False  # whether it came from a RAW file, and so has no tone curve
    record: dict[str, Any] = field(default_factory=dict)  # the crop, camera and source photo, for material.json

    @property
    def linear(self) -> bool:
        """Whether to assume no tone curve: true for RAW, and where the marker sheet gave the exposure."""
        return self.raw or self.exposure is not None

    def overview(self) -> Surround:
        """A low-resolution image of the sample and any surround, independent of the output size."""
        if known := self.surround or self.original_overview:
            return known
        y, x = np.divide(self.pixels.shape[:2], max(self.pixels.shape[:2])).tolist()
        images = np.asarray(self.pixels, np.float32), np.asarray(self.clipped)
        pixels, clipped = (fit_within(image, OVERVIEW_SIZE) for image in images)
        return Surround(pixels, clipped, (-x, y, x, -y))

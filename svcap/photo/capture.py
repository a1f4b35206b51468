"""A photo of the sample, ready to estimate from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from svcap.images.arrays import fit_within

OVERVIEW_SIZE = 512
CLIPPED = 0.975  # stored values from here up count as clipped: compression and tone curves blur the true limit


@dataclass(frozen=True)
class Surround:
    """A rectangle of the same material that includes the sample, at a lower resolution. The images are as below."""

    pixels: np.ndarray
    clipped: np.ndarray
    box: tuple[float, ...]  # its left, top, right and bottom on the sample's plane


@dataclass(frozen=True)
class Capture:
    """Rectified pixels and where they were seen from. The sample's longer side spans [-1, 1]."""

    pixels: np.ndarray  # (H, W, 3) float32, linear sRGB primaries, 0 and up
    clipped: np.ndarray  # (H, W, 3) uint8: the share of the pixel that was clipped, 255 for all of it
    camera: tuple[float, float, float]  # and the flash, which is beside the lens
    posed: bool = False  # whether the camera's x and y were measured, or only its distance
    aim: tuple[float, float] = (0, 0)  # where the camera's axis meets the sample's plane
    surround: Surround | None = None
    unresized: Surround | None = None  # if the pixels were resized: the `overview` of those that they were made from
    exposure: float | None = None  # what a white matte surface would read straight below the flash, if measured
    vignette: float | None = None  # if measured; see `svcap.estimation.flash.Flash`
    seen: np.ndarray | None = None  # small, over the whole sample: 0 where the photo does not reach; None for 1
    resolution: float = 1  # the photo's own pixels across the sample, over those here
    light_gathered: float | None = None  # as in `Photo`
    raw: bool = False  # and so without a tone curve
    record: dict[str, Any] = field(default_factory=dict)  # how all this was found, for material.json

    @property
    def linear(self) -> bool:
        """Whether the pixels are taken to have no tone curve. A sheet's paper is read as if they had none."""
        return self.raw or self.exposure is not None

    def overview(self) -> Surround:
        """A small picture of all that shows the sample's material. It is the same at any output size."""
        if known := self.surround or self.unresized:
            return known
        y, x = np.divide(self.pixels.shape[:2], max(self.pixels.shape[:2])).tolist()
        images = np.asarray(self.pixels, np.float32), np.asarray(self.clipped)
        pixels, clipped = (fit_within(image, OVERVIEW_SIZE) for image in images)
        return Surround(pixels, clipped, (-x, y, x, -y))

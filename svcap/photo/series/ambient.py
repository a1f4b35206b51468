"""How much ambient light each photo of a series contains, as a multiple of a photo of that light alone."""

from collections.abc import Sequence

import numpy as np

from svcap.images.arrays import fit_within
from svcap.photo.capture import Capture

AMBIENT_USED, AMBIENT_UNUSED = (
    "is used to take out the room's light",
    "is not used: the others are too dark to hold its light",
)
EXIF_TOLERANCE = 1.5  # the factor by which EXIF's ratio may exceed the limit, given tone curves and white balance


def max_ambient_factor(capture: Capture, ambient: Capture) -> np.ndarray:
    """The (3,) largest multiple of the ambient photo that a capture can contain, since a lamp only adds light."""
    stride = slice(None, None, max(max(ambient.pixels.shape) // 512, 1))
    lit, unlit = (fit_within(each.pixels[stride, stride].astype(np.float32), 64) for each in (capture, ambient))
    return np.quantile(lit / (unlit + 1e-4), 0.05, (0, 1))


def ambient_factors_from_exif(captures: Sequence[Capture], ambient: Capture) -> np.ndarray | None:
    """The (N,) multiple of the ambient photo in each capture, from their EXIF exposures. None if any lacks one.

    A capture that is too dark to contain that much was taken with the room's light off, and gets 0.
    """
    exposures = np.array([each.exif_exposure or 0 for each in (ambient, *captures)])
    if not exposures.all():
        return None
    factors = exposures[1:] / exposures[0]
    limits = np.array([max_ambient_factor(each, ambient).mean() for each in captures])
    return np.where(factors < EXIF_TOLERANCE * limits, factors, 0)


def contains_ambient(captures: Sequence[Capture], ambient: Capture) -> bool:
    """Whether any of the captures may contain the ambient photo's light."""
    factors = ambient_factors_from_exif(captures, ambient)
    return factors is None or bool(factors.any())

"""What a photo of the room's light alone says about the other photos of its series."""

from collections.abc import Sequence

import numpy as np

from svcap.images.arrays import fit_within
from svcap.photo.capture import Capture

ROOM_USED, ROOM_UNUSED = (
    "is used to take out the room's light",
    "is not used: the others are too dark to hold its light",
)
EXIF_TOLERANCE = 1.5  # as a factor: a tone curve and a white balance lie between the photos


def room_limit(capture: Capture, room: Capture) -> np.ndarray:
    """The most of the unlit photo that another can contain, in each colour: the room cannot outshine room and light."""
    every = slice(None, None, max(max(room.pixels.shape) // 512, 1))
    lit, unlit = (fit_within(each.pixels[every, every].astype(np.float32), 64) for each in (capture, room))
    return np.quantile(lit / (unlit + 1e-4), 0.05, (0, 1))


def room_by_exif(captures: Sequence[Capture], room: Capture) -> np.ndarray | None:
    """How much of the unlit photo each of the others contains, if all say how they were exposed.

    A photo that is too dark to contain that much was taken with the room's light off, and contains none.
    """
    gathered = np.array([each.light_gathered or 0 for each in (room, *captures)])
    if not gathered.all():
        return None
    shares, limits = gathered[1:] / gathered[0], np.array([room_limit(each, room).mean() for each in captures])
    return np.where(shares < EXIF_TOLERANCE * limits, shares, 0)


def holds_room(captures: Sequence[Capture], room: Capture) -> bool:
    """Whether any of the photos may contain the room's light."""
    shares = room_by_exif(captures, room)
    return shares is None or bool(shares.any())

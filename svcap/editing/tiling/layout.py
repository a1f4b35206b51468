"""Where in the sample each pixel of the tile, and of the overlap beyond it, comes from."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.synthesis.guide import guide
from svcap.editing.tiling.drift import misalignment
from svcap.editing.tiling.fields import detail, pixel_grid, sampled
from svcap.editing.tiling.repeat import Repeat, choose_repeat
from svcap.editing.tiling.straighten import straightening
from svcap.material.material import Material

SEARCH_SIZE = 512


class Layout(NamedTuple):
    repeat: Repeat  # in the sample's pixels
    centre: np.ndarray  # the sample's, likewise
    bend: np.ndarray | None = None  # (h, w, 2) over the tile and its overlap: what is added to a straight cut
    bend_pixels: tuple[int, int] = (1, 1)  # the tile's own width and height in `bend`

    @property
    def degrees(self) -> float:
        """By which the tile turns the sample anticlockwise."""
        a, b = (vector / np.linalg.norm(vector) for vector in self.repeat[:2])
        return math.degrees(math.atan2(a[1] - b[0], a[0] + b[1]))

    def padded(self, pixels: tuple[int, int]) -> tuple[int, int]:
        """The width and height of a tile of these pixels with its overlap."""
        width, height = (side + max(int(side * self.repeat.overlap), 2) for side in pixels)
        return width, height

    def _placed(self, pixels: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Where the first pixel lies in the sample, and the steps to the next across and down."""
        steps = (np.array(self.repeat[:2]) / np.array(pixels)[:, None]).astype(np.float32)
        corner = self.centre - (np.array(self.padded(pixels)) - 1) / 2 @ steps
        return np.floor(corner + 1e-3).astype(np.float32), steps  # so that at its own size no pixel is interpolated

    def window(self, pixels: tuple[int, int]) -> tuple[slice, slice] | None:
        """The rows and columns of the sample, if `positions` are just those."""
        (corner, steps), (width, height) = self._placed(pixels), self.padded(pixels)
        left, top = corner.astype(int).tolist()
        inside = min(left, top) >= 0 and np.less_equal([left + width, top + height], 2 * self.centre + 1).all()
        plain = inside and self.bend is None and np.array_equal(steps, np.eye(2))
        return (slice(top, top + height), slice(left, left + width)) if plain else None

    def positions(self, pixels: tuple[int, int]) -> np.ndarray:
        """Pixel positions in the sample, (H, W, 2), for a tile of that width and height with its overlap."""
        padded, (corner, steps) = np.array(self.padded(pixels)), self._placed(pixels)
        across, down = (np.arange(n, dtype=np.float32)[:, None] * step for n, step in zip(padded, steps, strict=True))
        at = cv2.merge([down[:, axis, None] + (across[:, axis] + corner[axis]) for axis in (0, 1)])
        if self.bend is not None:
            scale = np.divide(self.bend_pixels, pixels)
            shift = (np.array(self.bend.shape[1::-1]) - 1 - scale * (padded - 1)) / 2
            matrix, flags = np.column_stack([np.diag(scale), shift]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            at += cv2.warpAffine(self.bend, matrix, padded.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return at


def structure(fine: np.ndarray) -> np.ndarray:
    """A guide's `detail`, with its local amount as more channels.

    A rib may differ from its ground only in being smooth, and its slopes are found less well than its outline.
    """
    amount = np.sqrt(np.maximum(cv2.GaussianBlur(np.square(fine), (0, 0), 2), 0))
    return np.dstack([fine, detail(amount, max(fine.shape[:2]) / 25, floor=0.02)])


def lay_out(material: Material, aspect: float | None) -> Layout:
    # The colours are left out, since a pattern's cells may differ in them.
    small = guide(material, max(SEARCH_SIZE, max(material.shape) * 48 // min(material.shape)))[..., :4]
    scale, centre = np.divide(material.shape, small.shape[:2])[::-1], (np.array(material.shape[::-1]) - 1) / 2
    fine = detail(small, max(small.shape) / 40)
    shift = straightening(fine)
    straight = structure(sampled(fine, pixel_grid(fine.shape) + shift))
    repeat = choose_repeat(straight, aspect)
    full = repeat._replace(across=repeat.across * scale, down=repeat.down * scale, period=repeat.period * scale[0])
    if not repeat.period:
        across, down = (side / np.hypot(*side) * np.floor(np.hypot(*side)) for side in full[:2])
        return Layout(full._replace(across=across, down=down), centre)

    pixels = max(round(math.hypot(*repeat.across)), 40), max(round(math.hypot(*repeat.down)), 40)
    plain = Layout(repeat, (np.array(small.shape[1::-1]) - 1) / 2).positions(pixels)
    steps = np.array(repeat[:2]) / np.array(pixels)[:, None]
    at = plain.astype(float)
    for axis in (0, 1):  # each seam's misalignment is spread over the tile
        seen = sampled(straight, at).swapaxes(0, axis)
        offset = misalignment(np.ascontiguousarray(seen), pixels[axis], pixels[0] if axis else None, repeat.period)
        ramp = (np.arange(seen.shape[1]) - (seen.shape[1] - 1) / 2) / pixels[axis]
        moved = (offset[:, None, :: -1 if axis else 1] * ramp[:, None]).swapaxes(0, axis)
        at = plain + sampled((at - plain).astype(np.float32), pixel_grid(at.shape) + moved) + moved @ steps
    return Layout(full, centre, ((at + sampled(shift, at) - plain) * scale).astype(np.float32), pixels)

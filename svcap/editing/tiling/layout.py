"""The mapping from the pixels of a tile, and of the overlap beyond its edges, to positions in the sample."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.synthesis.guide import guide
from svcap.editing.tiling.drift import misalignment
from svcap.editing.tiling.fields import normalised_high_pass, pixel_grid, sample_bicubic
from svcap.editing.tiling.periodicity import TileFrame, choose_frame
from svcap.editing.tiling.straighten import straightening_warp
from svcap.material.material import Material

SEARCH_SIZE = 512  # pixels on the longer side, at which a pattern is looked for


class Layout(NamedTuple):
    """An affine placement of the tile on the sample, with an optional warp that straightens a pattern."""

    frame: TileFrame  # in the sample's pixels
    centre: np.ndarray  # x and y of the sample's centre, in its pixels
    warp: np.ndarray | None = None  # (h, w, 2) over the tile and its overlap: offsets added to the affine positions
    warp_tile_pixels: tuple[int, int] = (1, 1)  # the width and height of the tile alone, in pixels of `warp`

    @property
    def degrees(self) -> float:
        """The anticlockwise rotation from the sample to the tile."""
        a, b = (vector / np.linalg.norm(vector) for vector in self.frame[:2])
        return math.degrees(math.atan2(a[1] - b[0], a[0] + b[1]))

    def padded(self, pixels: tuple[int, int]) -> tuple[int, int]:
        """The width and height, including the overlap, of a tile whose own are `pixels`."""
        width, height = (side + max(int(side * self.frame.overlap), 2) for side in pixels)
        return width, height

    def _affine(self, pixels: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The position of the tile's first pixel in the sample, (2,), and the steps across and down, (2, 2)."""
        steps = (np.array(self.frame[:2]) / np.array(pixels)[:, None]).astype(np.float32)
        corner = self.centre - (np.array(self.padded(pixels)) - 1) / 2 @ steps
        return np.floor(corner + 1e-3).astype(np.float32), steps  # so that at its own size no pixel is interpolated

    def window(self, pixels: tuple[int, int]) -> tuple[slice, slice] | None:
        """The rows and columns of the sample to copy if the mapping is a plain crop, or else None."""
        (corner, steps), (width, height) = self._affine(pixels), self.padded(pixels)
        left, top = corner.astype(int).tolist()
        inside = min(left, top) >= 0 and np.less_equal([left + width, top + height], 2 * self.centre + 1).all()
        is_crop = inside and self.warp is None and np.array_equal(steps, np.eye(2))
        return (slice(top, top + height), slice(left, left + width)) if is_crop else None

    def positions(self, pixels: tuple[int, int]) -> np.ndarray:
        """The x and y in the sample, (H, W, 2), of each pixel of a tile of size `pixels` and of its overlap."""
        padded, (corner, steps) = np.array(self.padded(pixels)), self._affine(pixels)
        across, down = (np.arange(n, dtype=np.float32)[:, None] * step for n, step in zip(padded, steps, strict=True))
        at = cv2.merge([down[:, axis, None] + (across[:, axis] + corner[axis]) for axis in (0, 1)])
        if self.warp is not None:
            scale = np.divide(self.warp_tile_pixels, pixels)
            shift = (np.array(self.warp.shape[1::-1]) - 1 - scale * (padded - 1)) / 2
            matrix, flags = np.column_stack([np.diag(scale), shift]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            at += cv2.warpAffine(self.warp, matrix, padded.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return at


def pattern_features(fine: np.ndarray) -> np.ndarray:
    """Appends to a high-passed guide image its local amplitudes, doubling the channels.

    A rib may differ from its background only in being smooth, and its outline is estimated better than its slopes.
    """
    amplitude = np.sqrt(np.maximum(cv2.GaussianBlur(np.square(fine), (0, 0), 2), 0))
    return np.dstack([fine, normalised_high_pass(amplitude, max(fine.shape[:2]) / 25, floor=0.02)])


def lay_out(material: Material, aspect: float | None) -> Layout:
    """Chooses where a tile lies on the sample, and how to warp it so that a pattern matches across its edges.

    `aspect` is the required width over height, if any.
    """
    # The colours are left out, since a pattern's cells may differ in them.
    small = guide(material, max(SEARCH_SIZE, max(material.shape) * 48 // min(material.shape)))[..., :4]
    scale, centre = np.divide(material.shape, small.shape[:2])[::-1], (np.array(material.shape[::-1]) - 1) / 2
    fine = normalised_high_pass(small, max(small.shape) / 40)
    shift = straightening_warp(fine)
    straight = pattern_features(sample_bicubic(fine, pixel_grid(fine.shape) + shift))
    frame = choose_frame(straight, aspect)
    full = frame._replace(across=frame.across * scale, down=frame.down * scale, period=frame.period * scale[0])
    if not frame.period:
        across, down = (side / np.hypot(*side) * np.floor(np.hypot(*side)) for side in full[:2])
        return Layout(full._replace(across=across, down=down), centre)

    pixels = max(round(math.hypot(*frame.across)), 40), max(round(math.hypot(*frame.down)), 40)
    affine = Layout(frame, (np.array(small.shape[1::-1]) - 1) / 2).positions(pixels)
    steps = np.array(frame[:2]) / np.array(pixels)[:, None]
    at = affine.astype(float)
    for axis in (0, 1):  # each seam's misalignment is spread over the tile
        resampled = sample_bicubic(straight, at).swapaxes(0, axis)
        offset = misalignment(np.ascontiguousarray(resampled), pixels[axis], pixels[0] if axis else None, frame.period)
        ramp = (np.arange(resampled.shape[1]) - (resampled.shape[1] - 1) / 2) / pixels[axis]
        correction = (offset[:, None, :: -1 if axis else 1] * ramp[:, None]).swapaxes(0, axis)
        earlier = sample_bicubic((at - affine).astype(np.float32), pixel_grid(at.shape) + correction)
        at = affine + earlier + correction @ steps
    return Layout(full, centre, ((at + sample_bicubic(shift, at) - affine) * scale).astype(np.float32), pixels)

"""`Grid`, which maps an image's pixels to positions on the sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

EPSILON = 1e-6  # pixels; keeps rounding errors from deciding on which side of a pixel's edge a position lies


@dataclass(frozen=True)
class Grid:
    """A rectangle of pixels in the plane z = 0. x is right and y up; row 0 is on top."""

    height: int
    width: int
    left: float
    top: float
    dx: float
    dy: float

    @classmethod
    def whole(cls, height: int, width: int) -> Self:
        """The whole sample: centred, its longer side spanning [-1, 1]."""
        pixel = 2 / max(height, width)
        return cls(height, width, -width * pixel / 2, height * pixel / 2, pixel, pixel)

    @classmethod
    def over(cls, box: Sequence[float], height: int, width: int) -> Self:
        """A grid of `height` by `width` pixels that covers `box`: left, top, right and bottom."""
        left, top, right, bottom = box
        return cls(height, width, left, top, (right - left) / width, (top - bottom) / height)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def pixel_count(self) -> int:
        return self.height * self.width

    @property
    def right(self) -> float:
        return self.left + self.width * self.dx

    @property
    def bottom(self) -> float:
        return self.top - self.height * self.dy

    def in_frame(self, x: float, y: float, unit: float) -> Self:
        """The same pixels, in coordinates whose origin is at (x, y) and whose unit of length is `unit`."""
        left, top = (self.left - x) / unit, (self.top - y) / unit
        return replace(self, left=left, top=top, dx=self.dx / unit, dy=self.dy / unit)

    def points(self, device: torch.device | None = None) -> Tensor:
        """Pixel centres, (3, H, W)."""
        points = torch.zeros(3, *self.shape, device=device)
        points[0] = self.left + (torch.arange(self.width, device=device) + 0.5) * self.dx
        points[1] = self.top - (torch.arange(self.height, device=device)[:, None] + 0.5) * self.dy
        return points

    def resized(self, height: int, width: int) -> Self:
        """The same rectangle with another number of pixels."""
        dx, dy = self.dx * self.width / width, self.dy * self.height / height
        return replace(self, height=height, width=width, dx=dx, dy=dy)

    def scaled(self, factor: float) -> Self:
        return self.resized(max(round(self.height * factor), 1), max(round(self.width * factor), 1))

    def within(self, longest: int) -> Self:
        """The same rectangle with at most `longest` pixels on its longer side."""
        return self.scaled(min(longest / max(self.shape), 1))

    def crop(self, row: int, column: int, height: int, width: int) -> Self:
        """A window of these pixels. It may reach past the edges."""
        left, top = self.left + column * self.dx, self.top - row * self.dy
        return replace(self, height=height, width=width, left=left, top=top)

    def crop_to(self, box: tuple[slice, slice]) -> Self:
        """The window with these rows and columns."""
        rows, columns = box
        return self.crop(rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start)

    def shifted(self, rows: int, columns: int) -> Self:
        return self.crop(rows, columns, *self.shape)

    def nearest(self, part: "Grid") -> Self:
        """The window of this grid whose edges are nearest to those of `part`. Adjacent parts give adjacent windows."""
        rows = (round((self.top - y) / self.dy + EPSILON) for y in (part.top, part.bottom))
        columns = (round((x - self.left) / self.dx + EPSILON) for x in (part.left, part.right))
        return self.crop_to((slice(*rows), slice(*columns)))

    def covering(self, part: "Grid", margin: int = 0) -> Self:
        """The smallest window that contains `part` and `margin` pixels around it, clipped to this grid."""

        def span(start: float, stop: float, size: int) -> slice:
            first = min(max(math.floor(start + EPSILON) - margin, 0), size - 1)
            return slice(first, min(max(math.ceil(stop - EPSILON) + margin, first + 1), size))

        rows = span((self.top - part.top) / self.dy, (self.top - part.bottom) / self.dy, self.height)
        columns = span((part.left - self.left) / self.dx, (part.right - self.left) / self.dx, self.width)
        return self.crop_to((rows, columns))

    def overlap(self, *windows: "Grid") -> Self | None:
        """The intersection of this grid with some of its windows, or None if that is empty."""
        boxes = zip(self.window(self), *map(self.window, windows), strict=True)
        rows, columns = (slice(max(at.start for at in axis), min(at.stop for at in axis)) for axis in boxes)
        return self.crop_to((rows, columns)) if rows.start < rows.stop and columns.start < columns.stop else None

    def window(self, part: "Grid") -> tuple[slice, slice]:
        """The rows and columns that `part`, of any resolution, covers."""
        row, column = round((self.top - part.top) / self.dy), round((part.left - self.left) / self.dx)
        height, width = round(part.height * part.dy / self.dy), round(part.width * part.dx / self.dx)
        return slice(row, row + height), slice(column, column + width)

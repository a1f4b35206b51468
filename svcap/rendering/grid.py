"""Where an image's pixels lie on the sample."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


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

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def right(self) -> float:
        return self.left + self.width * self.dx

    @property
    def bottom(self) -> float:
        return self.top - self.height * self.dy

    def seen_from(self, x: float, y: float, unit: float) -> Self:
        """In coordinates that have their origin at (x, y), and that unit of length."""
        return replace(
            self, left=(self.left - x) / unit, top=(self.top - y) / unit, dx=self.dx / unit, dy=self.dy / unit
        )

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

    def crop(self, row: int, column: int, height: int, width: int) -> Self:
        """A window of these pixels. It may reach past the edges."""
        left, top = self.left + column * self.dx, self.top - row * self.dy
        return replace(self, height=height, width=width, left=left, top=top)

    def window(self, part: "Grid") -> tuple[slice, slice]:
        """The rows and columns that `part`, of any resolution, covers."""
        row, column = round((self.top - part.top) / self.dy), round((part.left - self.left) / self.dx)
        height, width = round(part.height * part.dy / self.dy), round(part.width * part.dx / self.dx)
        return slice(row, row + height), slice(column, column + width)

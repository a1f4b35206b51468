"""Rectangular windows into images, with toroidal wrap-around."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

Slices = tuple[slice, slice]


class Window(NamedTuple):
    """A rectangle of pixels. Parts that lie beyond an image's edges wrap around to the opposite side."""

    top: int
    left: int
    height: int
    width: int

    @property
    def corner(self) -> np.ndarray:
        return np.array([self.top, self.left])

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def box(self) -> Slices:
        """The window's rows and columns as slices; valid only if it does not wrap."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def padded(self, margin: int) -> "Window":
        return Window(self.top - margin, self.left - margin, self.height + 2 * margin, self.width + 2 * margin)

    def moved_to(self, corner: Sequence[int] | np.ndarray) -> "Window":
        return Window(int(corner[0]), int(corner[1]), *self.shape)

    def clipped(self, shape: tuple[int, ...]) -> "Window":
        """The part that lies within an image of that shape."""
        top, left = max(self.top, 0), max(self.left, 0)
        bottom, right = min(self.top + self.height, shape[0]), min(self.left + self.width, shape[1])
        return Window(top, left, bottom - top, right - left)

    def scaled(self, factors: np.ndarray) -> "Window":
        """The corresponding window in an image whose rows and columns are scaled by `factors`."""
        start, stop = (np.rint(at * factors).astype(int) for at in (self.corner, self.corner + self.shape))
        return Window(*start.tolist(), *(stop - start).tolist())

    def _pieces(self, shape: tuple[int, ...]) -> Iterator[tuple[Slices, Slices]]:
        """Splits the window where it wraps, and yields each piece's slices in the window and in the image."""

        def runs(start: int, length: int, size: int) -> list[tuple[slice, slice]]:
            breaks = [0, *range(-start % size or size, length, size), length]
            return [(slice(a, b), slice((start + a) % size, (start + a) % size + b - a)) for a, b in pairwise(breaks)]

        for rows, columns in product(runs(self.top, self.height, shape[0]), runs(self.left, self.width, shape[1])):
            yield (rows[0], columns[0]), (rows[1], columns[1])

    def read(self, image: np.ndarray) -> np.ndarray:
        """Returns a copy of the image's pixels under the window."""
        part = np.empty((*self.shape, *image.shape[2:]), image.dtype)
        for in_window, in_image in self._pieces(image.shape):
            part[in_window] = image[in_image]
        return part

    def write(self, image: np.ndarray, part: np.ndarray) -> None:
        for in_window, in_image in self._pieces(image.shape):
            image[in_image] = part[in_window]


def split_window(window: Window, longest: Sequence[float]) -> list[Window]:
    """Splits a window into the fewest equal parts no larger than `longest`, a height and width, in row-major order."""
    rows, columns = (
        np.linspace(start, start + length, int(np.ceil(length / limit)) + 1).round().astype(int).tolist()
        for start, length, limit in zip(window.corner, window.shape, longest, strict=True)
    )
    return [Window(a, c, b - a, d - c) for (a, b), (c, d) in product(pairwise(rows), pairwise(columns))]

"""Tileable scalar fields, from which the procedural materials are built. Lengths are fractions of the tile."""

import colorsys
import math
import string
from typing import NamedTuple

import cv2
import numpy as np

from svcap.images.colour import srgb_to_linear

Field = np.ndarray  # (N, N) float32


def mix(a: np.ndarray, b: np.ndarray, mask: Field) -> np.ndarray:
    """Interpolate between two colours or colour images: `a` where the mask is 0, and `b` where it is 1."""
    return a + (b - a) * mask[..., None]


def height_to_slope(height: Field) -> np.ndarray:
    """The slopes of a tileable height field, (N, N, 2): minus its gradient, with y up."""
    across = np.roll(height, 1, 1) - np.roll(height, -1, 1)
    upward = np.roll(height, -1, 0) - np.roll(height, 1, 0)
    return np.stack([across, upward], -1) * (len(height) / 2)


class Cells(NamedTuple):
    """A Voronoi diagram, per pixel."""

    centre: Field  # distance to the nearest site, in cell widths
    edge: Field  # distance to the second nearest site minus `centre`; 0 on a cell's border
    label: Field  # a value in [0, 1) for each cell


class Canvas:
    """Generates random numbers, and tileable fields of one size, from one random generator.

    `u` and `v` are the pixels' coordinates in [0, 1), along rows and down columns.
    """

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.size, self.rng = size, rng
        axis = (np.arange(size, dtype=np.float32) + 0.5) / size
        self.u, self.v = np.meshgrid(axis, axis)

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        """A log-uniform random number."""
        return math.exp(self.between(math.log(low), math.log(high)))

    def log_uniform_int(self, low: int, high: int) -> int:
        """A log-uniform random integer."""
        return round(self.log_uniform(low, high))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def colour(self, saturation: float = 1, darkest: float = 0.12, hue: tuple[float, float] = (0, 1)) -> np.ndarray:
        """A random linear albedo, (3,), drawn in HSV. `saturation` is an upper bound, and `darkest` a lower one."""
        hsv = self.between(*hue) % 1, saturation * self.between(0, 0.95), self.between(darkest, 0.93)
        return srgb_to_linear(np.array(colorsys.hsv_to_rgb(*hsv), np.float32))

    def constant(self, value: float) -> Field:
        return np.full((self.size, self.size), value, np.float32)

    def noise(self, frequency: float, decay: float = 4, stretch: float = 1) -> Field:
        """Unit-variance noise whose spectrum falls as f^−`decay` above `frequency`, in cycles per tile.

        Its features are `stretch` times longer along u.
        """
        # Smooth noise is nearly band-limited, so draw a small spectrum and zero-pad it.
        size = min(self.size, max(32, 2 ** math.ceil(math.log2(frequency * 8)))) if decay >= 4 else self.size
        fu, fv = np.fft.rfftfreq(size, 1 / size) * stretch, np.fft.fftfreq(size, 1 / size)[:, None]
        amplitude = (1 + (fu**2 + fv**2).astype(np.float32) / frequency**2) ** (-decay / 2)
        amplitude[0, 0] = 0
        spectrum = self.rng.standard_normal((*amplitude.shape, 2), np.float32).view(np.complex64)[..., 0] * amplitude
        field = np.fft.irfft2(spectrum, (size, size)) if size == self.size else self._padded_irfft2(spectrum)
        return (field / (field.std() + 1e-20)).astype(np.float32)

    def _padded_irfft2(self, spectrum: np.ndarray) -> Field:
        half = len(spectrum) // 2
        padded = np.zeros((self.size, half + 1), np.complex64)
        padded[:half], padded[-half:] = spectrum[:half], spectrum[-half:]
        return np.fft.irfft(np.fft.ifft(padded, axis=0), self.size, axis=1)

    def blur(self, field: Field, radius: float) -> Field:
        sigma = max(radius * self.size, 0.3)
        pad = math.ceil(3 * sigma)
        padded = np.pad(field, pad, mode="wrap")
        return cv2.GaussianBlur(padded, (2 * pad + 1,) * 2, sigma)[pad:-pad, pad:-pad]

    def warped(self, amount: float, frequency: float) -> tuple[Field, Field]:
        """The coordinates u and v, displaced by noise with the standard deviation `amount`."""
        return self.u + amount * self.noise(frequency), self.v + amount * self.noise(frequency)

    def sample(self, field: Field, u: Field, v: Field) -> Field:
        """Sample a field bilinearly at (u, v), with wrapping."""
        x, y = ((t % 1 * self.size - 0.5).astype(np.float32) for t in (u, v))
        return cv2.remap(field, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

    def per_cell(self, column: Field, row: Field, columns: int, rows: int) -> Field:
        """A random value in [0, 1) for each cell of a periodic lattice, looked up at the given coordinates."""
        table = self.rng.random((rows, columns), np.float32)
        return table[np.floor(row).astype(int) % rows, np.floor(column).astype(int) % columns]

    def cells(self, count: int, jitter: float = 1, warp: float = 0.1) -> Cells:
        """Voronoi cells around a jittered count × count lattice."""
        u, v = (t % 1 * count for t in self.warped(warp / count, count))
        column, row = (np.minimum(np.floor(t), count - 1) for t in (u, v))
        tables = np.pad(self.rng.random((3, count, count), np.float32), ((0, 0), (1, 1), (1, 1)), mode="wrap")
        (px, py), labels = (tables[:2].reshape(2, -1) - 0.5) * jitter + 0.5, tables[2].ravel()
        own_cell, u, v = ((row + 1) * (count + 2) + column + 1).astype(np.intp), u - column, v - row
        first, second, nearest = self.constant(9), self.constant(9), own_cell
        for dy in (-1, 0, 1):
            for dx in (-1, 0, 1):
                index = own_cell + (dy * (count + 2) + dx)
                distance = (px[index] + dx - u) ** 2 + (py[index] + dy - v) ** 2
                nearest = np.where(distance < first, index, nearest)
                second, first = np.minimum(second, np.maximum(first, distance)), np.minimum(first, distance)
        return Cells(np.sqrt(first), np.sqrt(second) - np.sqrt(first), labels[nearest])

    def with_rms_slope(self, field: Field, rms_slope: float) -> Field:
        """Scale a field into a height field whose slopes have the given root mean square."""
        return field * (rms_slope / (math.sqrt(2 * np.mean(height_to_slope(field) ** 2)) + 1e-9))

    def wrapped(self, sheet: np.ndarray) -> Field:
        """Fold an 8-bit drawing of twice the tile's size onto the tile, so that it tiles. The result is in [0, 1]."""
        return sheet.reshape(2, self.size, 2, self.size).max((0, 2)).astype(np.float32) / 255

    def scratches(self, count: int) -> Field:
        sheet = np.zeros((2 * self.size,) * 2, np.uint8)
        for _ in range(count):
            start = self.rng.uniform(0.5, 1.5, 2)
            path = start + self.rng.normal(0, 0.02, 2) * np.arange(6)[:, None] + self.rng.normal(0, 0.001, (6, 2))
            line, width = (path * self.size).astype(np.int32), max(self.size // 512, 1)
            cv2.polylines(sheet, [line], False, self.between(60, 255), width, cv2.LINE_AA)
        return self.wrapped(sheet)

    def motifs(self) -> Field:
        """A mask of lettering, dots, stars, boxes or curls."""
        sheet = np.zeros((2 * self.size,) * 2, np.uint8)
        radius, kind = self.log_uniform(0.02, 0.2), self.rng.integers(5)
        for _ in range(math.ceil(self.between(0.04, 0.2) / radius**2 / (2 if kind == 0 else 1))):
            centre, r = self.rng.uniform(0.4, 1.4, 2) * self.size, radius * self.between(0.4, 1.2) * self.size
            stroke = max(round(r * self.between(0.06, 0.25)), 1)
            if kind == 0:
                word = "".join(self.rng.choice(list(string.ascii_letters), self.log_uniform_int(2, 5)))
                origin = int(centre[0]), int(centre[1])
                cv2.putText(sheet, word, origin, int(self.rng.integers(8)), r / 18, 255, stroke, cv2.LINE_AA)
                continue
            corners = {1: 40, 2: 2 * self.log_uniform_int(4, 9), 3: self.log_uniform_int(3, 6), 4: 60}[int(kind)]
            t = np.arange(corners) / corners
            radii = {2: 1 - 0.6 * (np.arange(corners) % 2), 4: 1.5 * t}.get(int(kind), np.ones(corners)) * r
            angle = 2 * np.pi * (t * (self.between(1, 2.5) if kind == 4 else 1) + self.rng.random())
            outline = (centre + radii[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1)).astype(np.int32)
            if kind == 4 or self.chance(0.25):
                cv2.polylines(sheet, [outline], bool(kind != 4), 255, stroke, cv2.LINE_AA)
            else:
                cv2.fillPoly(sheet, [outline], 255, cv2.LINE_AA)
        return self.wrapped(sheet)

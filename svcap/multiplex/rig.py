"""A rig: panels of emitters and one camera around the origin, where the sample is. z is up."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

FORMAT = 1
MIN_EMITTERS, MAX_EMITTERS = 8, 200_000
LAMP_SIDE = 0.08  # the side of a dome's square lamps, as a fraction of its radius
Vector = tuple[float, float, float]


def _vector(values: Iterable[float]) -> Vector:
    x, y, z = map(float, values)
    return x, y, z


@dataclass(frozen=True)
class Panel:
    """A rectangle tiled with Lambertian emitters. Seen from its lit side, `across` runs right and `up` runs up."""

    centre: Vector
    across: Vector  # the whole width
    up: Vector  # the whole height
    columns: int
    rows: int

    @property
    def area_vector(self) -> np.ndarray:
        """The panel's normal, scaled by its area."""
        return np.cross(self.across, self.up)

    def positions(self) -> np.ndarray:
        """The emitters' centres, (rows × columns, 3), row by row from the top left."""
        x, y = ((np.arange(count) + 0.5) / count - 0.5 for count in (self.columns, self.rows))
        return (self.centre + np.outer(x, self.across) - np.outer(y, self.up)[:, None]).reshape(-1, 3)


@dataclass(frozen=True)
class Camera:
    """A pinhole that looks at the origin. Pixel coordinates are continuous, from the top left corner."""

    position: Vector
    fov_degrees: float  # across the photo's shorter side
    up: Vector = (0, 0, 1)

    @cached_property
    def axes(self) -> Tensor:
        """The camera's frame, (3, 3). Its rows are the image's right and up, and the direction back to the camera."""
        back = F.normalize(torch.tensor(self.position, dtype=torch.float32), dim=0)
        right = F.normalize(torch.linalg.cross(back.new_tensor(self.up), back), dim=0)
        return torch.stack([right, torch.linalg.cross(back, right), back])

    def focal(self, shape: tuple[int, ...]) -> float:
        """The focal length in pixels, for an image of that shape."""
        return min(shape[:2]) / 2 / math.tan(math.radians(self.fov_degrees) / 2)

    def rays(self, shape: tuple[int, ...]) -> Tensor:
        """The ray through each pixel's centre, (H, W, 3), scaled to advance one unit along the camera's axis."""
        y, x = ((torch.arange(side) + 0.5 - side / 2) / self.focal(shape) for side in shape[:2])
        return x[:, None] * self.axes[0] - y[:, None, None] * self.axes[1] - self.axes[2]

    def project(self, points: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """The pixel coordinates, (..., 2), of points in the rig's frame, and their depths along the camera's axis."""
        x, y, z = ((points - points.new_tensor(self.position)) @ self.axes.T).unbind(-1)
        scale = self.focal(shape) / -z
        return torch.stack([shape[1] / 2 + x * scale, shape[0] / 2 - y * scale], -1), -z


class Emitters(NamedTuple):
    """Emitters' positions and normals: all of a rig's, (3, N), or K for each of B points, (B, 3, K)."""

    position: Tensor
    normal: Tensor


class EmitterTable(nn.Module):
    """Emitters stored in a buffer, so that they move to a device with the module that holds them."""

    def __init__(self, emitters: Emitters) -> None:
        super().__init__()
        self.columns = nn.Buffer(torch.cat(emitters), persistent=False)

    def __len__(self) -> int:
        return self.columns.shape[1]

    def forward(self, indices: Tensor | None = None) -> Emitters:
        """All the emitters, or those at `indices`, (B, K)."""
        if indices is None:
            return Emitters(*self.columns.chunk(2))
        selected = self.columns.expand(len(indices), -1, -1).gather(2, indices[:, None].expand(-1, 6, -1))
        return Emitters(*selected.chunk(2, 1))


@dataclass(frozen=True)
class Rig:
    """The emitters and camera of a capture set-up, and the samples that it allows."""

    name: str
    panels: tuple[Panel, ...]
    camera: Camera
    volume: Vector  # half the sides of the box that the sample lies in
    max_tilt_degrees: float | None = None  # of normals from +z; None for any that face the camera
    screen: bool = False  # whether the emitters are a screen's: dim, and quantised to 8-bit sRGB

    @cached_property
    def emitters(self) -> Emitters:
        positions = [panel.positions() for panel in self.panels]
        normals = [np.tile(p.area_vector / np.linalg.norm(p.area_vector), (p.rows * p.columns, 1)) for p in self.panels]
        return Emitters(*(torch.tensor(np.concatenate(a).T).float().contiguous() for a in (positions, normals)))

    @cached_property
    def distance(self) -> float:
        """The distance from the origin to the nearest emitter, at which a lumitexel's falloff is 1."""
        return float(self.emitters.position.norm(dim=0).min())

    @cached_property
    def weights(self) -> Tensor:
        """Quadrature weights, (N,): each emitter's area over π `distance`².

        A lumitexel's weighted sum is the point's radiance when every emitter's radiance is 1.
        """
        areas = [np.full(p.rows * p.columns, np.linalg.norm(p.area_vector) / p.rows / p.columns) for p in self.panels]
        return torch.tensor(np.concatenate(areas) / (math.pi * self.distance**2)).float()

    @cached_property
    def emitter_alpha2(self) -> float:
        """The widening of a highlight by an emitter's angular size, as a term added to GGX's α²."""
        return float(self.weights.mean()) * math.pi / 12

    @cached_property
    def is_dome(self) -> bool:
        """Whether the emitters are separate lamps, which have gaps between them and are never quite equal in power."""
        return len(self.panels) == len(self.weights)

    def coarsened(self, block: int) -> Self:
        """This rig with each block of about `block` × `block` emitters merged into one."""
        panels = (replace(p, columns=-(-p.columns // block), rows=-(-p.rows // block)) for p in self.panels)
        return replace(self, panels=tuple(panels))

    def panel_images(self, values: Tensor) -> list[Tensor]:
        """Split a value for each emitter, (..., N), into an image, (..., rows, columns), for each panel."""
        parts = values.split([panel.rows * panel.columns for panel in self.panels], -1)
        return [part.unflatten(-1, (p.rows, p.columns)) for part, p in zip(parts, self.panels, strict=True)]

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `to_json`. Raises KeyError or TypeError; `read_rig_file` validates a user's file first."""

        def vectors(entries: dict[str, Any]) -> dict[str, Any]:
            return {key: _vector(value) if isinstance(value, list | tuple) else value for key, value in entries.items()}

        panels = tuple(Panel(**vectors(panel)) for panel in fields["panels"])
        camera, volume = Camera(**vectors(fields["camera"])), _vector(fields["volume"])
        return cls(fields["name"], panels, camera, volume, fields["max_tilt_degrees"], fields["screen"])


def _camera(distance: float, elevation: float, fov: float) -> Camera:
    y, z = (round(distance * f(math.radians(elevation)), 1) for f in (math.cos, math.sin))
    return Camera((0, -y, z), fov)


def cube() -> Rig:
    """The paper's rig: six faces of 64×64 LEDs, 1 cm apart, and a camera in the gap at one edge."""
    x, y, z = np.eye(3, dtype=int)
    faces = [(y, z), (-y, z), (-x, z), (x, z), (z, -y), (-z, y)]
    panels = tuple(
        Panel(_vector(360 * out), _vector(640 * np.cross(out, up)), _vector(640 * up), 64, 64) for out, up in faces
    )
    return Rig("cube", panels, _camera(512, 39, 17), (50, 50, 50))


def screen(width: float = 597, height: float = 336, distance: float = 250, lift: float = 60, lean: float = 0) -> Rig:
    """A screen behind a flat sample, its bottom edge `lift` above it, leaning towards it by `lean` degrees.

    The camera is opposite, where the sample mirrors the screen's middle. The defaults are a 27-inch monitor.
    """
    up = np.array([0, -math.sin(math.radians(lean)), math.cos(math.radians(lean))]) * height
    (_, y, z), pitch = ([0, distance, lift] + up / 2).round(1).tolist(), max(width, height) / 64
    panel = Panel((0, y, z), (width, 0, 0), _vector(up.round(1)), round(width / pitch), round(height / pitch))
    elevation = min(math.degrees(math.atan2(z, y)), 80)
    return Rig("screen", (panel,), _camera(450, elevation, 17), (50, 50, 5), max_tilt_degrees=25, screen=True)


def dome(directions: Iterable[Vector], distance: float = 500, fov: float = 12) -> Rig:
    """A dome of small, equal lamps in those directions, with a camera that looks straight down and has y up."""
    panels, side = [], distance * LAMP_SIDE
    for out in (np.divide(direction, np.linalg.norm(direction)) for direction in directions):
        across = np.cross(out, np.eye(3)[np.abs(out).argmin()])
        across *= side / np.linalg.norm(across)
        centre, right, up = (_vector(v.round(3)) for v in (out * distance, across, np.cross(across, out)))
        panels.append(Panel(centre, right, up, 1, 1))
    half = round(distance * math.tan(math.radians(fov) / 2), 1)
    camera = Camera((0, 0, distance), fov, (0, 1, 0))
    return Rig("dome", tuple(panels), camera, (half, half, round(half / 10, 2)), max_tilt_degrees=60)


PRESETS = {"cube": cube, "screen": screen}

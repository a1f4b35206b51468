"""Pictures of a material: a shape, a light and an exposure."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from svcap.images.arrays import fit_within
from svcap.images.strips import row_strips
from svcap.material.encodings import encode
from svcap.material.material import Material
from svcap.rendering.brdf import Maps, unit
from svcap.rendering.environment import SAMPLES, render_environment
from svcap.rendering.panorama import Environment, directions, rotated
from svcap.rendering.point import render_point, towards
from svcap.rendering.shapes import EYE, SHAPES, Surface
from svcap.rendering.tensors import to_array
from svcap.rendering.workers import side_by_side

BACKGROUND = 0.03
PIXELS_AT_ONCE = 1 << 16  # few enough to stay in the CPU's cache
Light = Callable[[Surface], Tensor]  # gives radiance, (3, H, W)


def point_light(position: Sequence[float], eye: Sequence[float] = EYE) -> Light:
    """As bright as makes a white matte plane white straight below it."""

    def light(surface: Surface) -> Tensor:
        source = surface.points.new_tensor(position)
        radiance = render_point(surface.maps, surface.points, source, source.new_tensor(eye), surface.anisotropy)
        return radiance * surface.horizon.passes(towards(source, surface.points)[0]) if surface.horizon else radiance

    return light


def panorama_light(panorama: Tensor, shape: str = "plane", samples: int = SAMPLES) -> Light:
    """A plane or cloth hangs upright as on a wall, so no light reaches it from behind."""
    environment = Environment(panorama if shape == "sphere" else panorama * (directions(panorama.shape[1])[0][2] > 0))
    eye = torch.tensor(EYE).view(3, 1, 1)
    return lambda surface: render_environment(
        surface.maps, unit(eye - surface.points), environment, surface.horizon, surface.anisotropy, samples
    )


def circling(position: Sequence[float], frames: int) -> Iterator[Light]:
    """A point light that goes once round the z axis."""
    x, y, z = position
    start, radius = math.atan2(y, x), math.hypot(x, y) or 1
    for angle in start + np.arange(frames) / frames * 2 * math.pi:
        yield point_light((radius * math.cos(angle), radius * math.sin(angle), z))


def turning(panorama: Tensor, shape: str, frames: int) -> Iterator[Light]:
    return (panorama_light(rotated(panorama, 360 * frame / frames), shape) for frame in range(frames))


def white_level(light: Light) -> float:
    """The radiance of a white matte card at the centre, facing the eye."""
    one = torch.ones(3, 1, 1)
    return float(light(Surface(Maps(one, one * 0, one[:1], torch.tensor([0.0, 0, 1]).view(3, 1, 1)), one * 0)).mean())


class Stage:
    """A material on a shape, for pictures with `size` pixels on the longer side.

    Larger maps are shaded at up to `supersampling` times that and then reduced, which keeps the glints of fine relief.
    A stage that is `alone` in using torch shares strips among the cores, by changing its threads meanwhile.
    """

    def __init__(
        self, material: Material, size: int, shape: str = "plane", supersampling: int = 1, alone: bool = False
    ) -> None:
        self.size, self._alone = size, alone
        self.surface = SHAPES[shape](material, min(max(*material.shape, size), supersampling * size))

    def develop(self, radiance: Tensor) -> np.ndarray:
        """8-bit sRGB, (H, W, 3). Glints are capped before reducing, or they would stay jagged."""
        image = radiance.clamp(max=2)
        if (coverage := self.surface.coverage) is not None:
            image = BACKGROUND + (image - BACKGROUND) * coverage
        return encode(fit_within(to_array(image), self.size), "srgb")

    def radiance(self, light: Light) -> Tensor:
        strips = [self.surface.rows(rows) for rows in row_strips(self.surface.points.shape[1:], PIXELS_AT_ONCE)]
        with side_by_side(light, strips) if self._alone else nullcontext(map(light, strips)) as parts:
            return torch.cat(list(parts), 1)

    def picture(self, light: Light, gain: float = 1) -> np.ndarray:
        return self.develop(self.radiance(light).mul_(gain))

    def metered(self, light: Light, level: float) -> np.ndarray:
        """Exposed so that the median pixel's brightest colour is at `level`."""
        radiance = self.radiance(light)
        return self.develop(radiance.mul_(level / (radiance[:, ::3, ::3].amax(0).median() + 1e-6)))

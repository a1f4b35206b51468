"""Rendering a material to 8-bit images, for a choice of shape, light and exposure."""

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
from svcap.rendering.workers import map_batches

BACKGROUND = 0.03  # linear radiance around a sphere
STRIP_PIXELS = 1 << 16  # few enough to stay in the CPU's cache
Light = Callable[[Surface], Tensor]  # gives radiance, (3, H, W)


def point_light(position: Sequence[float], eye: Sequence[float] = EYE) -> Light:
    """A point light that gives a white Lambertian plane radiance 1 straight below it."""

    def light(surface: Surface) -> Tensor:
        source = surface.points.new_tensor(position)
        radiance = render_point(surface.maps, surface.points, source, source.new_tensor(eye), surface.anisotropy)
        horizon = surface.horizon
        return radiance * horizon.visibility(towards(source, surface.points)[0]) if horizon else radiance

    return light


def panorama_light(panorama: Tensor, shape: str = "plane", samples: int = SAMPLES) -> Light:
    """Environment light from a panorama. A plane or cloth hangs on a wall, which blocks the rear hemisphere."""
    environment = Environment(panorama if shape == "sphere" else panorama * (directions(panorama.shape[1])[0][2] > 0))
    eye = torch.tensor(EYE).view(3, 1, 1)
    return lambda surface: render_environment(
        surface.maps, unit(eye - surface.points), environment, surface.horizon, surface.anisotropy, samples
    )


def orbiting_lights(position: Sequence[float], frames: int) -> Iterator[Light]:
    """Yields a point light for each frame of one orbit about the z axis, starting at `position`."""
    x, y, z = position
    start, radius = math.atan2(y, x), math.hypot(x, y) or 1
    for angle in start + np.arange(frames) / frames * 2 * math.pi:
        yield point_light((radius * math.cos(angle), radius * math.sin(angle), z))


def rotating_panorama(panorama: Tensor, shape: str, frames: int) -> Iterator[Light]:
    """Yields an environment light for each frame of one rotation of the panorama."""
    return (panorama_light(rotated(panorama, 360 * frame / frames), shape) for frame in range(frames))


def white_level(light: Light) -> float:
    """The radiance of a white matte card at the centre, facing the eye."""
    one = torch.ones(3, 1, 1)
    return float(light(Surface(Maps(one, one * 0, one[:1], torch.tensor([0.0, 0, 1]).view(3, 1, 1)), one * 0)).mean())


class Renderer:
    """Renders a material on a shape, as images with `size` pixels on the longer side.

    Larger maps are shaded at up to `supersampling` times that size and then reduced, which keeps the glints of fine
    relief. `parallel` shades strips on several threads. It changes torch's thread count meanwhile, so nothing else may
    be using torch.
    """

    def __init__(
        self, material: Material, size: int, shape: str = "plane", supersampling: int = 1, parallel: bool = False
    ) -> None:
        self.size, self._parallel = size, parallel
        self.surface = SHAPES[shape](material, min(max(*material.shape, size), supersampling * size))

    def to_srgb(self, radiance: Tensor) -> np.ndarray:
        """Converts radiance to 8-bit sRGB, (H, W, 3). Highlights are clamped before reducing, or they would alias."""
        image = radiance.clamp(max=2)
        if (coverage := self.surface.coverage) is not None:
            image = BACKGROUND + (image - BACKGROUND) * coverage
        return encode(fit_within(to_array(image), self.size), "srgb")

    def radiance(self, light: Light) -> Tensor:
        strips = [self.surface.rows(rows) for rows in row_strips(self.surface.points.shape[1:], STRIP_PIXELS)]
        with map_batches(light, strips) if self._parallel else nullcontext(map(light, strips)) as parts:
            return torch.cat(list(parts), 1)

    def picture(self, light: Light, gain: float = 1) -> np.ndarray:
        return self.to_srgb(self.radiance(light).mul_(gain))

    def render_auto_exposed(self, light: Light, level: float) -> np.ndarray:
        """Renders with auto-exposure, so that the median pixel's brightest channel has the linear value `level`."""
        radiance = self.radiance(light)
        return self.to_srgb(radiance.mul_(level / (radiance[:, ::3, ::3].amax(0).median() + 1e-6)))

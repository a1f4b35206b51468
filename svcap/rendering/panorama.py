"""A latitude-longitude panorama, prepared so that it can be integrated without noise.

y is up, and the panorama's centre lies along +z: it is what a sample facing the camera reflects.
"""

import math
from fractions import Fraction
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.images.arrays import read_stored
from svcap.rendering.filters import blur_matrix, resize
from svcap.rendering.tensors import to_tensor

HEIGHT = 256  # finer detail is narrower than the sharpest highlight
BLUR_LEVELS = 8  # prefiltered copies, each blurred twice as widely as the one before
FINEST_SIGMA = math.pi / HEIGHT / 2  # of the first level, in radians
FREQUENCY_CUTOFF = 4.5  # frequencies above this over σ are dropped, since the blur leaves nothing of them
BRIGHT_THRESHOLD = 6  # times the mean: radiance above this is clustered into directional lights
MAX_LIGHTS = 48
COMPACT_THRESHOLD = 150  # times the mean: sources this bright, like the sun, are too small to sample, even for a mirror
CUBE_LAYOUTS = ([1, 6], [2, 3], [3, 4])  # aspect ratios of cube maps: a strip, a block and a cross


@cache
@torch.inference_mode(False)
def directions(height: int) -> tuple[Tensor, Tensor]:
    """Each pixel's direction, (3, H, 2H), and solid angle, (H, 1). The tensors are cached: do not modify them."""
    step = math.pi / height
    polar, azimuth = (torch.arange(height)[:, None] + 0.5) * step, (torch.arange(2 * height) + 0.5) * step
    parts = polar.sin() * azimuth.sin(), polar.cos().expand(-1, 2 * height), -polar.sin() * azimuth.cos()
    return torch.stack(parts), polar.sin() * step**2


def coordinates(direction: Tensor) -> tuple[Tensor, Tensor]:
    """Converts directions, (3, ...), to positions across and down the panorama, each in [-1, 1]."""
    x, y, z = direction.unbind(-3)
    return torch.atan2(-x, z) / math.pi, torch.asin(y.clamp(-1, 1)) * (-2 / math.pi)


def read_panorama(path: Path) -> Tensor:
    """Linear radiance, (3, HEIGHT, 2 HEIGHT), from a file of any size."""
    if path.suffix.lower() not in (".exr", ".hdr"):
        raise SvcapError(f"{path} is not an .exr or .hdr panorama")
    if (image := read_stored(path)).dtype.kind != "f":
        raise SvcapError(f"{path} is an ordinary picture under that name, not an .exr or .hdr panorama")
    image = np.nan_to_num(image, posinf=65504).clip(0)  # lossy EXR leaves small negative values
    height, width, _ = image.shape
    if abs(width / height - 2) > 0.1 and np.ptp(image, axis=(0, 1)).any():
        kind = "a cube map" if sorted(Fraction(width, height).as_integer_ratio()) in CUBE_LAYOUTS else "another view"
        raise SvcapError(
            f"{path} is {width}×{height}, the shape of {kind}; a latitude-longitude panorama is twice as wide as high"
        )
    interpolation = cv2.INTER_AREA if len(image) >= HEIGHT else cv2.INTER_LINEAR
    image = np.atleast_3d(cv2.resize(image, (2 * HEIGHT, HEIGHT), interpolation=interpolation))
    return to_tensor(image).expand(3, -1, -1)


def studio(height: int = HEIGHT) -> Tensor:
    """The built-in panorama: a large warm softbox above left, a cool strip to the right, and dim walls."""
    x, y, z = directions(height)[0]
    azimuth, elevation = torch.atan2(x, z).rad2deg(), y.asin().rad2deg()

    def panel(centre: tuple[float, float], size: tuple[float, float], colour: tuple[float, float, float]) -> Tensor:
        inside = torch.minimum(size[0] - (azimuth - centre[0]).abs(), size[1] - (elevation - centre[1]).abs())
        return torch.sigmoid(inside.clamp(min=-20)) * torch.tensor(colour).view(3, 1, 1)

    walls = 0.1 + 0.16 * torch.sigmoid(y * 4)
    key, strip = panel((-32, 27), (16, 13), (10, 9.4, 8.6)), panel((62, 5), (4, 28), (4.2, 4.6, 5.2))
    return walls + key + strip + panel((170, 40), (25, 10), (4, 4, 4))


def rotated(panorama: Tensor, degrees: float) -> Tensor:
    """Rotates a panorama about the vertical axis, to the nearest pixel."""
    return panorama.roll(-round(degrees / 360 * panorama.shape[2]), 2)


class DirectionalLight(NamedTuple):
    """A cluster of bright pixels of a panorama, as one distant light."""

    direction: Tensor  # (3,)
    power: Tensor  # (3,): radiance times solid angle
    variance: float  # of its directions, in radians²
    compact: bool  # whether it is above `COMPACT_THRESHOLD`, and so lights mirrors too


def _cluster_lights(radiance: Tensor, count: int, compact: bool) -> list[DirectionalLight]:
    """Clusters a panorama's non-zero pixels into at most `count` lights.

    Each step splits the cluster with the highest power times variance, along its principal axis.
    """
    all_directions, area = directions(radiance.shape[1])
    lit = radiance.sum(0) > 0
    direction, power = all_directions[:, lit].numpy(), (radiance * area)[:, lit].numpy()
    strength, pixel = power.sum(0), math.pi / radiance.shape[1]

    def describe(members: np.ndarray) -> tuple[float, DirectionalLight, np.ndarray, np.ndarray]:
        weight, member_directions = strength[members], direction.take(members, 1)
        mean = np.einsum("in,n->i", member_directions, weight) / weight.sum()  # `@` would leave BLAS threads spinning
        offset = member_directions - mean[:, None]
        variances, axes = np.linalg.eigh(np.einsum("in,jn->ij", offset * (weight / weight.sum()), offset))
        variance, side = max(float(variances.sum()), 0), np.einsum("i,in->n", axes[:, -1], offset) > 0
        split_priority = float(weight.sum()) * variance if side.any() and not side.all() else 0
        towards, total = F.normalize(torch.from_numpy(mean), dim=0), torch.from_numpy(power.take(members, 1).sum(1))
        return split_priority, DirectionalLight(towards, total, variance + pixel**2 / 8, compact), members, side

    groups = [describe(np.arange(len(strength)))] if len(strength) else []
    while groups and len(groups) < count and groups[-1][0] > 0:
        _, _, members, side = groups.pop()
        groups = sorted([*groups, describe(members[side]), describe(members[~side])], key=lambda group: group[0])
    return [group[1] for group in groups]


def _prefilter(panorama: Tensor) -> list[Tensor]:
    """Blurs a panorama by near-Gaussians on the sphere, one per level. Rows nearer a pole get wider kernels."""
    height, prefiltered = panorama.shape[1], []
    area, spectrum = directions(height)[1], torch.fft.rfft(panorama)
    for sigma in (FINEST_SIGMA * 2**n for n in range(BLUR_LEVELS)):
        down = blur_matrix(height, sigma * height / math.pi, panorama.device) * area.T
        coefficients = torch.view_as_real(spectrum[..., : math.ceil(FREQUENCY_CUTOFF / sigma)])
        coefficients = (down / down.sum(1, keepdim=True) @ coefficients.flatten(2)).view_as(coefficients)
        falloff = (torch.arange(coefficients.shape[2]) * sigma * area.max() / area).square() / 2
        coefficients *= torch.exp(-falloff.clamp(max=30))[..., None]
        prefiltered.append(torch.fft.irfft(torch.view_as_complex(coefficients), 2 * height).clamp_(min=0))
    return prefiltered


class Environment:
    """A panorama split into directional lights, which are summed exactly, and a dim residual, which is sampled.

    Mirrors must show an area light's true shape, so they see a second residual that lacks only the compact lights.
    """

    def __init__(self, panorama: Tensor) -> None:
        self.height = panorama.shape[1]
        area, level = directions(self.height)[1], panorama.mean(0)
        mean = (level * area).sum() / (4 * math.pi)
        self._residual, self._mirror_residual = residual, mirror_residual = [
            panorama * (limit * mean / level.clamp(min=1e-20)).clamp(max=1)
            for limit in (BRIGHT_THRESHOLD, COMPACT_THRESHOLD)
        ]
        self.lights = _cluster_lights(panorama - mirror_residual, MAX_LIGHTS // 4, compact=True)
        self.lights += _cluster_lights(mirror_residual - residual, MAX_LIGHTS - len(self.lights), compact=False)

        rows = self.height // 8
        sources, powers = directions(rows)[0].flatten(1).T, resize((residual * area)[None], (rows, 2 * rows))[0] * 8**2
        normals = directions(64)[0]
        parts = [powers.flatten(1) @ (sources @ some).clamp_(min=0) for some in normals.flatten(1).split(256, 1)]
        self.irradiance_map = torch.cat(parts, 1).view_as(normals)[None] / math.pi

    @cached_property
    def prefiltered(self) -> Tensor:
        """The residual's prefiltered levels, stacked vertically from the sharpest, (1, 3, levels × H, 2H)."""
        return torch.cat(_prefilter(self._residual), 1)[None]

    @cached_property
    def prefiltered_with_mirror(self) -> Tensor:
        """`prefiltered`, with the levels of the residual for mirrors stacked below it."""
        return torch.cat([self.prefiltered[0], *_prefilter(self._mirror_residual)], 1)[None]

    def irradiance(self, normal: Tensor) -> Tensor:
        """The residual's irradiance over π at each normal, (3, H, W): the radiance of a white Lambertian surface."""
        at = torch.stack(coordinates(normal), -1)[None]
        return F.grid_sample(self.irradiance_map, at, padding_mode="border", align_corners=False)[0]

    def residual(self, direction: Tensor, solid_angle: Tensor, mirror: Tensor, dither: Tensor) -> Tensor:
        """The residual's radiance, averaged over about `solid_angle`, (1, H, W), around each direction.

        `dither`, in [0, 1), picks one of the two nearest levels. Where `mirror` is true, the residual for mirrors is
        read.
        """
        level = torch.add(dither - math.log2(2 * math.pi * FINEST_SIGMA**2) / 2, solid_angle[0].log2(), alpha=0.5)
        level, prefiltered = level.floor_().clamp_(0, BLUR_LEVELS - 1), self.prefiltered
        if mirror.any():
            level, prefiltered = level + BLUR_LEVELS * mirror[0], self.prefiltered_with_mirror
        (across, down), count, edge = coordinates(direction), prefiltered.shape[2] // self.height, 1 - 1 / self.height
        down = down.clamp_(-edge, edge).add_(level, alpha=2).add_(1 - count).div_(count)
        at = torch.view_as_real(torch.complex(across, down))  # several times faster than stacking them
        return F.grid_sample(prefiltered, at[None], padding_mode="border", align_corners=False)[0]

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
BLURS = 8  # each twice as wide as the one before
SHARPEST = math.pi / HEIGHT / 2  # the first one's deviation, in radians
FAINTEST = 4.5  # a blur leaves nothing of waves that have more radians than this to its deviation
BRIGHT = 6  # times the mean: radiance above this is gathered into lamps
LAMPS = 48
COMPACT = 150  # times the mean: lamps this bright, like the sun, are too small to be sampled even by a mirror
CUBE_LAYOUTS = ([1, 6], [2, 3], [3, 4])  # in faces: a strip, a block and a cross


@cache
@torch.inference_mode(False)
def directions(height: int) -> tuple[Tensor, Tensor]:
    """Each pixel's direction, (3, H, 2H), and solid angle, (H, 1). They are not to be changed."""
    step = math.pi / height
    polar, azimuth = (torch.arange(height)[:, None] + 0.5) * step, (torch.arange(2 * height) + 0.5) * step
    parts = polar.sin() * azimuth.sin(), polar.cos().expand(-1, 2 * height), -polar.sin() * azimuth.cos()
    return torch.stack(parts), polar.sin() * step**2


def coordinates(direction: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `directions`: across and down the panorama, each in [-1, 1]."""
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
    how = cv2.INTER_AREA if len(image) >= HEIGHT else cv2.INTER_LINEAR
    return to_tensor(np.atleast_3d(cv2.resize(image, (2 * HEIGHT, HEIGHT), interpolation=how))).expand(3, -1, -1)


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
    """Turned about the vertical, to the nearest pixel."""
    return panorama.roll(-round(degrees / 360 * panorama.shape[2]), 2)


class Lamp(NamedTuple):
    direction: Tensor  # (3,)
    power: Tensor  # (3,): radiance times solid angle
    spread: float  # the variance of its directions, in radians²
    compact: bool


def _gather_lamps(radiance: Tensor, count: int, compact: bool) -> list[Lamp]:
    """Split a panorama's lit pixels into groups, always cutting the one with the most power times spread."""
    everywhere, area = directions(radiance.shape[1])
    lit = radiance.sum(0) > 0
    direction, power = everywhere[:, lit].numpy(), (radiance * area)[:, lit].numpy()
    strength, pixel = power.sum(0), math.pi / radiance.shape[1]

    def describe(members: np.ndarray) -> tuple[float, Lamp, np.ndarray, np.ndarray]:
        weight, its = strength[members], direction.take(members, 1)
        mean = np.einsum("in,n->i", its, weight) / weight.sum()  # NumPy's matrix products would set threads spinning
        offset = its - mean[:, None]
        variances, axes = np.linalg.eigh(np.einsum("in,jn->ij", offset * (weight / weight.sum()), offset))
        spread, side = max(float(variances.sum()), 0), np.einsum("i,in->n", axes[:, -1], offset) > 0
        worth = float(weight.sum()) * spread if side.any() and not side.all() else 0
        towards, total = F.normalize(torch.from_numpy(mean), dim=0), torch.from_numpy(power.take(members, 1).sum(1))
        return worth, Lamp(towards, total, spread + pixel**2 / 8, compact), members, side

    groups = [describe(np.arange(len(strength)))] if len(strength) else []
    while groups and len(groups) < count and groups[-1][0] > 0:
        _, _, members, side = groups.pop()
        groups = sorted([*groups, describe(members[side]), describe(members[~side])], key=lambda group: group[0])
    return [group[1] for group in groups]


def _blurs(panorama: Tensor) -> list[Tensor]:
    """Nearly Gaussians on the sphere: rows blur further the nearer they are to a pole."""
    height, blurs = panorama.shape[1], []
    area, spectrum = directions(height)[1], torch.fft.rfft(panorama)
    for sigma in (SHARPEST * 2**n for n in range(BLURS)):
        down = blur_matrix(height, sigma * height / math.pi, panorama.device) * area.T
        waves = torch.view_as_real(spectrum[..., : math.ceil(FAINTEST / sigma)])
        waves = (down / down.sum(1, keepdim=True) @ waves.flatten(2)).view_as(waves)
        falloff = (torch.arange(waves.shape[2]) * sigma * area.max() / area).square() / 2
        waves *= torch.exp(-falloff.clamp(max=30))[..., None]
        blurs.append(torch.fft.irfft(torch.view_as_complex(waves), 2 * height).clamp_(min=0))
    return blurs


class Environment:
    """A panorama as a few lamps, to be summed exactly, and a dim remainder, to be sampled from blurred copies."""

    def __init__(self, panorama: Tensor) -> None:
        self.height = panorama.shape[1]
        area, level = directions(self.height)[1], panorama.mean(0)
        mean = (level * area).sum() / (4 * math.pi)
        self._remainder, self._extended = remainder, extended = [
            panorama * (limit * mean / level.clamp(min=1e-20)).clamp(max=1) for limit in (BRIGHT, COMPACT)
        ]
        self.lamps = _gather_lamps(panorama - extended, LAMPS // 4, compact=True)
        self.lamps += _gather_lamps(extended - remainder, LAMPS - len(self.lamps), compact=False)

        rows = self.height // 8
        sources, powers = directions(rows)[0].flatten(1).T, resize((remainder * area)[None], (rows, 2 * rows))[0] * 8**2
        normals = directions(64)[0]
        parts = [powers.flatten(1) @ (sources @ some).clamp_(min=0) for some in normals.flatten(1).split(256, 1)]
        self.matte_map = torch.cat(parts, 1).view_as(normals)[None] / math.pi

    @cached_property
    def blurs(self) -> Tensor:
        """Of the remainder, one above another from the sharpest, (1, 3, BLURS H, 2H)."""
        return torch.cat(_blurs(self._remainder), 1)[None]

    @cached_property
    def blurs_with_mirrors(self) -> Tensor:
        """And below those, the ones that a mirror sees."""
        return torch.cat([self.blurs[0], *_blurs(self._extended)], 1)[None]

    def matte(self, normal: Tensor) -> Tensor:
        """The radiance of a white matte surface without the lamps, (3, H, W)."""
        at = torch.stack(coordinates(normal), -1)[None]
        return F.grid_sample(self.matte_map, at, padding_mode="border", align_corners=False)[0]

    def remainder(self, direction: Tensor, solid_angle: Tensor, mirror: Tensor, dither: Tensor) -> Tensor:
        """Radiance without the lamps, averaged over about `solid_angle`, (1, H, W), around each direction.

        `dither`, in [0, 1), picks one of the two nearest blurs. Where `mirror` is true only the compact lamps are left
        out, since a mirror shows a window's true shape.
        """
        level = torch.add(dither - math.log2(2 * math.pi * SHARPEST**2) / 2, solid_angle[0].log2(), alpha=0.5)
        level, blurs = level.floor_().clamp_(0, BLURS - 1), self.blurs
        if mirror.any():
            level, blurs = level + BLURS * mirror[0], self.blurs_with_mirrors
        (across, down), count, edge = coordinates(direction), blurs.shape[2] // self.height, 1 - 1 / self.height
        down = down.clamp_(-edge, edge).add_(level, alpha=2).add_(1 - count).div_(count)
        at = torch.view_as_real(torch.complex(across, down))  # several times faster than stacking them
        return F.grid_sample(blurs, at[None], padding_mode="border", align_corners=False)[0]

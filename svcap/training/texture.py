"""The source materials that training samples from, and their statistics."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from svcap.estimation.planes import LinearMaps
from svcap.material.sets import DIELECTRIC
from svcap.rendering.brdf import Maps
from svcap.rendering.filters import gradient, grey


class TextureStats(NamedTuple):
    """Statistics of a whole texture, which augmentation needs. For B textures, each is (B, n, 1, 1)."""

    diffuse: Tensor  # mean RGB
    roughness: Tensor  # the mean
    rms_slope: Tensor  # over both components
    grain: Tensor  # the dominant gradient direction, as a double-angle vector whose length is the coherence
    tileable: Tensor  # 1 or 0


STATS_CHANNELS = (3, 1, 1, 2, 1)


@dataclass(frozen=True)
class Texture:
    """The maps of one material, as images."""

    planes: Tensor  # (9, H, W) in float16, as in `LinearMaps`
    tileable: bool

    @classmethod
    def from_arrays(cls, *arrays: np.ndarray, tileable: bool) -> Self:
        """Build a texture from diffuse, specular, roughness and slope arrays, each (H, W, C)."""
        planes = torch.cat([torch.from_numpy(np.ascontiguousarray(a, np.float32)).permute(2, 0, 1) for a in arrays])
        return cls(planes.half().contiguous(), tileable)

    @classmethod
    def from_metal_rough(cls, colour: np.ndarray, metal: np.ndarray, roughness: np.ndarray, slope: np.ndarray) -> Self:
        specular = DIELECTRIC * (1 - metal) + colour * metal
        return cls.from_arrays(colour * (1 - metal), specular, roughness, slope, tileable=True)

    def maps(self) -> Maps:
        return LinearMaps(self.planes.float()).maps()

    def stats(self) -> Tensor:
        """The fields of `TextureStats`, concatenated into one vector."""
        maps = LinearMaps(self.planes[None, :, ::2, ::2].float())
        x, y = gradient(grey(maps.diffuse + maps.specular))[0]
        grain = torch.stack([(x * x - y * y).mean(), 2 * (x * y).mean()]) / ((x * x + y * y).mean() + 1e-8)
        means = maps.diffuse.mean((0, 2, 3)), maps.roughness.mean(), maps.slope.square().mean().sqrt()
        return torch.hstack([*means, grain, torch.tensor(float(self.tileable))])

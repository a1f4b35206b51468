"""A source material for training."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from svcap.estimation.planes import Linear
from svcap.material.sets import DIELECTRIC
from svcap.rendering.brdf import Maps
from svcap.rendering.filters import gradient, grey


class Facts(NamedTuple):
    """What is known of a texture as a whole; for B textures, each is (B, n, 1, 1)."""

    diffuse: Tensor  # the mean
    roughness: Tensor  # the mean
    steepness: Tensor  # the root mean square of each slope
    grain: Tensor  # the direction across its lines, as a vector at twice that angle; 1 long for perfect lines
    tileable: Tensor


FACT_CHANNELS = (3, 1, 1, 2, 1)


@dataclass(frozen=True)
class Texture:
    planes: Tensor  # (9, H, W) in float16, as in `Linear`
    tileable: bool

    @classmethod
    def from_arrays(cls, *arrays: np.ndarray, tileable: bool) -> Self:
        """From diffuse, specular, roughness and slope, each (H, W, C)."""
        planes = torch.cat([torch.from_numpy(np.ascontiguousarray(a, np.float32)).permute(2, 0, 1) for a in arrays])
        return cls(planes.half().contiguous(), tileable)

    @classmethod
    def from_metal_rough(cls, colour: np.ndarray, metal: np.ndarray, roughness: np.ndarray, slope: np.ndarray) -> Self:
        specular = DIELECTRIC * (1 - metal) + colour * metal
        return cls.from_arrays(colour * (1 - metal), specular, roughness, slope, tileable=True)

    def maps(self) -> Maps:
        return Linear(self.planes.float()).maps()

    def facts(self) -> Tensor:
        """`Facts`, end to end."""
        maps = Linear(self.planes[None, :, ::2, ::2].float())
        x, y = gradient(grey(maps.diffuse + maps.specular))[0]
        grain = torch.stack([(x * x - y * y).mean(), 2 * (x * y).mean()]) / ((x * x + y * y).mean() + 1e-8)
        means = maps.diffuse.mean((0, 2, 3)), maps.roughness.mean(), maps.slope.square().mean().sqrt()
        return torch.hstack([*means, grain, torch.tensor(float(self.tileable))])

"""The finish's last step: reflectance that real things can have."""

import torch
from torch import Tensor

from svcap.estimation.planes import Linear
from svcap.material.derived import METAL_RANGE
from svcap.rendering.filters import grey

DARKEST_ALBEDO = 0.004  # in any colour; a phone's tone curve crushes what is darker, but no pigment is so dark


def constrain(maps: Linear, metal: Tensor | float | None) -> None:
    """In place. `metal` is each pixel's share of metal, 1.0 for a bare metal, or None if it is not known.

    A non-metal's specular has no colour, and stays below any metal's. A bare metal has no diffuse.
    """
    if isinstance(metal, Tensor):
        maps.specular.copy_(torch.lerp(_dielectric(maps), maps.specular, metal))
        maps.diffuse.clamp_(min=DARKEST_ALBEDO * (1 - metal))
    elif metal == 0:
        maps.specular.copy_(_dielectric(maps))
        maps.diffuse.clamp_(min=DARKEST_ALBEDO)
    elif metal == 1:
        maps.diffuse.zero_()
    maps.specular.clamp_(max=1)
    maps.diffuse.clamp_(max=1 - maps.specular)  # energy is conserved


def _dielectric(maps: Linear) -> Tensor:
    return grey(maps.specular).clamp_(max=METAL_RANGE[0] * 0.98)  # rounding to 8 bits must not make it a metal

"""The finish's last step: clamping the maps to physically plausible reflectance."""

import torch
from torch import Tensor

from svcap.estimation.planes import LinearMaps
from svcap.material.derived import METAL_RANGE
from svcap.rendering.filters import grey

BRIGHTEST_DIELECTRIC = METAL_RANGE[0] * 0.98  # rounding to 8 bits must not make it a metal
DARKEST_ALBEDO = 0.004  # in any colour; a phone's tone curve crushes what is darker, but no pigment is so dark


def constrain(maps: LinearMaps, metal: Tensor | float, keep_tint: bool = False) -> None:
    """Clamp the maps in place. `metal` is each pixel's share of metal, or 0.0 or 1.0 for all pixels.

    A non-metal's specular stays below any metal's, and is grey unless `keep_tint`. A bare metal has no diffuse, and
    reflects more than any non-metal.
    """
    if isinstance(metal, Tensor):
        maps.specular.copy_(torch.lerp(dielectric(maps.specular, keep_tint), maps.specular, metal))
        maps.diffuse.clamp_(min=DARKEST_ALBEDO * (1 - metal))
    elif metal == 0:
        maps.specular.copy_(dielectric(maps.specular, keep_tint))
        maps.diffuse.clamp_(min=DARKEST_ALBEDO)
    else:
        maps.diffuse.zero_()
        # A smooth maximum that keeps the hue. Darker pixels would export as a black non-metal.
        maps.specular.add_(1e-4).mul_((METAL_RANGE[1] / grey(maps.specular)).pow_(8).add_(1).pow_(1 / 8))
    maps.specular.clamp_(max=1)
    maps.diffuse.clamp_(max=1 - maps.specular)  # energy is conserved


def dielectric(specular: Tensor, keep_tint: bool) -> Tensor:
    """The nearest specular that a non-metal can have."""
    level = grey(specular)
    if keep_tint:
        return specular * (BRIGHTEST_DIELECTRIC / level.clamp_(min=BRIGHTEST_DIELECTRIC))
    return level.clamp_(max=BRIGHTEST_DIELECTRIC)

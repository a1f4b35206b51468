"""Deciding whether a sample holds metal.

Auto-exposure hides how much a sample reflects, so bare steel and black gloss paint make the same photo. Only relative
evidence tells a metal: a highlight in a metal's colour, or patches that outshine the non-metal around them.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.planes import LogMaps
from svcap.estimation.pyramid import GridImage
from svcap.images.curves import ramp
from svcap.rendering.filters import grey, spatial_median

# Thresholds on the structure network's log odds of metal.
SURELY_NOT, POSSIBLE, LIKELY, SURE = -2.8, -1.6, 1.4, 2.4
# log(red / blue) of specular. Copper has 0.6 and gold 1; a flash's cast and the glow around a highlight stay below.
METAL_WARMTH = 0.45
MIN_FOIL_AREA = 0.02  # of the scene's area
# The least range of log diffuse, from the 30th to the 80th percentile, that foil needs when it is explained as paint.
FOIL_SPREAD = 0.15
MASK_SHARPNESS = 4  # a factor on the log odds


class Verdict(NamedTuple):
    holds_metal: bool
    could_be_metal: bool = False  # it is taken for a non-metal, but bare metal would explain the photo as well
    paint: GridImage | None = None  # in [0, 1]: patches that look like foil, but are taken to be paint


def decide(log_specular: Tensor, log_odds: GridImage, as_paint: Callable[[], Tensor], may_be_metal: bool) -> Verdict:
    """Classify a scene by what the networks predict when they are told nothing about metal.

    `as_paint` computes the log diffuse that would explain each pixel if it were no metal.
    """
    odds = log_odds.values
    background, median = odds.quantile(0.25), odds.median()
    if background < SURELY_NOT:
        # Accept foil only on a background that is confidently non-metal. Foil's brightness changes with its angle to
        # the flash, so patches that one uniform paint explains are labels.
        if may_be_metal and (likely := odds >= LIKELY).float().mean() > MIN_FOIL_AREA:
            patches = grey(as_paint())[likely]
            if patches.quantile(0.8) - patches.quantile(0.3) > FOIL_SPREAD:
                return Verdict(holds_metal=True)
        paint = GridImage(ramp(odds, 0, LIKELY), log_odds.grid) if odds.max() > 0 else None
        return Verdict(holds_metal=False, paint=paint)
    red, _, blue = log_specular.mean((0, 2, 3))
    if may_be_metal and median > SURE and red - blue > METAL_WARMTH:
        return Verdict(holds_metal=True)
    return Verdict(holds_metal=False, could_be_metal=may_be_metal and bool(median > POSSIBLE))


def metal_mask(log_odds: Tensor) -> Tensor:
    """Each pixel's share of metal. It is sharper than the probability, since few real surfaces are half metal."""
    return torch.sigmoid(log_odds * MASK_SHARPNESS)


def repaint(maps: LogMaps, as_paint: Tensor, share: Tensor) -> None:
    """Turn patches that look like foil into paint, in place.

    By the fraction `share`, each pixel gets the log diffuse `as_paint` and the scene's median gloss. Otherwise the
    networks, once told that a bright patch near the highlight is no metal, take it for varnish, and a white label
    vanishes.
    """
    maps.log_diffuse.lerp_(as_paint, share)
    for planes in (maps.log_specular, maps.roughness):
        planes.lerp_(spatial_median(planes), share)

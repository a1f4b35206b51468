"""From the working level to reflectance that real things have: a non-metal's, unless the photo shows a metal."""

import math

import torch
from torch import Tensor

from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.flash import lobes
from svcap.estimation.planes import OFFSET, Coded, offset_exp, offset_log
from svcap.material.derived import MAX_DIELECTRIC, METAL_RANGE
from svcap.rendering.brdf import roughness_to_alpha2
from svcap.rendering.filters import chroma, grey, ramp

BRIGHTEST_ALBEDO = 0.92
DARKEST_ALBEDO = 0.004  # in any colour; a phone's tone curve crushes what is darker, but no pigment is
DULLEST_METAL = 0.3
USUAL_GLOSS, USUAL_ALBEDO = 0.042, 0.16
MATTE = (0.3, 0.65)  # over these roughnesses the highlight fades into the falloff, and with it all evidence of exposure
GRAIN = (0.6, 0.95)  # in log specular, above the scene's: up to the first, a surplus is only the gloss's own grain
BROAD_LOBE = 3  # gloss over matte radiance; what is brighter is a highlight, which diffuse must not take


def _mean(values: Tensor, weight: Tensor) -> float:
    return float((values * weight).sum() / (weight.sum() + 1e-9))


def fitted_exposure(coded: Coded, fit: Fit) -> float:
    """At which the mean albedo is the fit's, if that has a non-metal's usual gloss."""
    albedo = USUAL_GLOSS * (fit.diffuse.mean() + OFFSET) / fit.specular.mean()
    return float((offset_exp(coded.log_diffuse).mean() + 1e-4) / albedo)


def settle_exposure(coded: Coded, metal: Tensor | None, guess: float, shares: tuple[float, float]) -> float:
    """Near `guess`, such that the sample's gloss suits what `metal` says most of it is. See `Finish.usual_shares`."""
    if metal is None:
        return guess
    maps = coded.maps()
    gloss = grey(maps.specular).clamp(min=1e-4).log()
    if metal.mean() > 0.5:
        return min(guess, math.exp(_mean(gloss, metal)) / DULLEST_METAL)
    usual = (float(maps.diffuse.mean()) + 2 * OFFSET) / USUAL_ALBEDO
    share = shares[0] + (shares[1] - shares[0]) * float(ramp(maps.roughness.mean(), *MATTE))
    return max(guess ** (1 - share) * usual**share, math.exp(_mean(gloss, 1 - metal)) / MAX_DIELECTRIC)


def least_exposure(coded: Coded) -> float:
    """At which nothing is too bright."""
    maps = coded.maps()
    brightest = (albedo.amax(1).quantile(share) for albedo, share in ((maps.diffuse, 0.995), (maps.specular, 0.9)))
    return float(max(brightest)) / BRIGHTEST_ALBEDO


def holds_metal(fit: Fit, log_odds: Tensor, least: float) -> bool:
    """Whether the fit or most pixels are likelier metal than not, or a tenth of them reach the `least` log odds."""
    return bool(fit.metal_odds > 0) or bool(log_odds.median() > 0) or bool(log_odds.quantile(0.9) >= least)


def constrain(coded: Coded, metal: Tensor, exposure: float, usual: Tensor, bare: bool, to_flash: Tensor) -> None:
    """In place: a non-metal keeps some of each colour, and a gloss below any metal's. A `bare` metal has no diffuse.

    What a non-metal cannot reflect as gloss goes to its diffuse, so that the photo is still explained.
    `usual` is the scene's median log specular.
    """
    before = coded.maps()
    unusual = ramp(grey(coded.log_specular) - usual, *GRAIN)
    surplus = (grey(coded.log_specular) - math.log(METAL_RANGE[0] * exposure + OFFSET)).relu()
    coded.log_specular.sub_((surplus + chroma(coded.log_specular) * surplus.clamp(max=1)) * (1 - metal))
    unit = lobes(to_flash[:, 2:], roughness_to_alpha2(before.roughness))
    worth = (unit.gloss / unit.matte).clamp(max=BROAD_LOBE) * unusual
    diffuse = before.diffuse + (before.specular - offset_exp(coded.log_specular)).relu() * worth
    coded.log_diffuse.copy_(offset_log(diffuse.maximum(DARKEST_ALBEDO * exposure * (1 - metal))))
    if bare:
        coded.log_diffuse.copy_(offset_log(torch.zeros_like(metal)))

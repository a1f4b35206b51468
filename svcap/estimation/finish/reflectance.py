"""From the working level to reflectance that real things have: a non-metal's, unless the photo shows a metal."""

import math

from torch import Tensor

from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.planes import OFFSET, Coded, offset_exp, offset_log
from svcap.material.derived import MAX_DIELECTRIC, METAL_RANGE
from svcap.rendering.filters import chroma, grey, ramp

BRIGHTEST_ALBEDO = 0.92
DARKEST_ALBEDO = 0.004  # in any colour; a phone's tone curve crushes what is darker, but no pigment is
DULLEST_METAL = 0.3
SMALLEST_FOIL, FOIL_SPREAD = 0.02, 0.15  # of the scene, and in log brightness
USUAL_GLOSS, USUAL_ALBEDO = 0.042, 0.16
MATTE = (0.3, 0.65)  # over these roughnesses the highlight fades into the falloff, and with it all evidence of exposure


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


def holds_metal(fit: Fit, log_odds: Tensor, paint: Tensor, least: float) -> bool:
    """Whether the fit or most pixels are likelier metal than not, or foil reaches the `least` log odds.

    `paint` is the log diffuse that would explain each pixel. A patch that one paint explains is a label.
    """
    if fit.metal_odds > 0 or log_odds.median() > 0:
        return True
    if log_odds.quantile(0.25) > -2 * least:  # foil has a ground that is surely none
        return False
    foil = grey(paint)[log_odds >= least]
    return len(foil) > SMALLEST_FOIL * log_odds.numel() and bool(foil.quantile(0.8) - foil.quantile(0.3) > FOIL_SPREAD)


def repaint(coded: Coded, paint: Tensor, share: Tensor) -> None:
    """In place: that `share` of each pixel becomes `paint`, with the scene's usual gloss.

    Told that a bright patch near the highlight is no metal, the networks take it for a varnish, and a label vanishes.
    """
    coded.log_diffuse.lerp_(paint, share)
    for planes in (coded.log_specular, coded.roughness):
        planes.lerp_(planes.flatten(2).median(2).values[..., None, None], share)


def constrain(coded: Coded, metal: Tensor, exposure: float, bare: bool) -> None:
    """In place: a non-metal keeps some of each colour, and a gloss below any metal's. A `bare` metal has no diffuse."""
    surplus = (grey(coded.log_specular) - math.log(METAL_RANGE[0] * exposure + OFFSET)).relu()
    coded.log_specular.sub_((surplus + chroma(coded.log_specular) * surplus.clamp(max=1)) * (1 - metal))
    coded.log_diffuse.clamp_(min=offset_log(DARKEST_ALBEDO * exposure * (1 - metal)))
    if bare:
        coded.log_diffuse.fill_(math.log(OFFSET))

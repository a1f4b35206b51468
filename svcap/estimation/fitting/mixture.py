"""A few uniform materials under the flash that `uniform` found, by expectation-maximisation.

This gives print, foil and grout each their own gloss, with sharp edges. On a plain glossy material it makes the
highlight a class of its own, so the networks are left to weigh it.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.fitting.uniform import Fit, flat_alpha2
from svcap.estimation.flash import Flash, censored_residual, flat_lobes
from svcap.estimation.least_squares import AlbedoSystem
from svcap.estimation.planes import Observed, offset_log
from svcap.estimation.radial import radial_trend
from svcap.estimation.shading import Lobes
from svcap.rendering.filters import blur, chroma, grey
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import constant

STARTS = {"two": (-0.8, 0.8), "four": (-1.6, -0.5, 0.5, 1.6)}  # in deviations along the pixels' principal axis
K_MEANS_ROUNDS, EM_ROUNDS = 3, 3
ROUGHNESS_FACTORS = (0.45, 0.67, 1, 1.4, 2)  # on the uniform fit's
ROUGHNESS_SPREAD = 0.5  # the prior's deviation, in its logarithm
EVIDENCE = 4000  # the inverse variance of a relative residual, times the number of independent pixels
BRIGHTNESS_WEIGHT = 0.5  # texture varies more in brightness than in colour, so colour is the better witness
LEAST_VARIANCE = 0.03**2


class Mixture(NamedTuple):
    """K materials in each of B photos, at the normalised exposure."""

    diffuse: Tensor  # (B, K, 3, 1, 1)
    specular: Tensor  # (B, K, 3, 1, 1)
    roughness: Tensor  # (B, K, 1, 1, 1)
    log_share: Tensor  # (B, K, 1, 1, 1), of the pixels
    radial: Tensor  # (B, K, 1, 1, 1) in [0, 1]: how far it is a function of distance from the flash, and so no material
    variance: Tensor  # (B, 1, 1, 1, 1) of the residuals, by `_distance`

    def assign(self, photo: Observed, flash: Flash, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each material's probability at each pixel, (B, K, 1, H, W), and its log residual, (B, K, 3, H, W)."""
        radiance = _lobes(flash, points, self.roughness, 0).radiance(self.diffuse, self.specular)
        residual = torch.mul(*censored_residual(flash.log_pixels(photo)[:, None], radiance, 1 - photo.clipped[:, None]))
        # Student's t, since texture has heavy tails.
        return (self.log_share - 4 * torch.log1p(_distance(residual) / (2 * self.variance))).softmax(1), residual


def _distance(residual: Tensor) -> Tensor:
    return grey((residual - (1 - BRIGHTNESS_WEIGHT) * grey(residual)).square())


def _lobes(flash: Flash, points: Tensor, roughness: Tensor, pixel: float) -> Lobes:
    """Of a flat surface, for K roughnesses: (B, K, 1, H, W)."""
    alpha2 = flat_alpha2(roughness.transpose(0, 1), pixel, flash.position[:, 2:, None, None])
    matte, gloss = flat_lobes(flash, points, alpha2)
    return Lobes(matte[:, None], gloss.transpose(0, 1))


def _k_means(features: Tensor, starts: tuple[float, ...]) -> Tensor:
    """From (B, 3, N) to memberships, (B, K, N), that are 0 or 1."""
    features = features - features.mean(2, keepdim=True)
    covariance = features @ features.mT / features.shape[2]
    axis = constant((1, 0.3, -0.2), features).view(3, 1)
    for _ in range(6):  # power iteration
        axis = F.normalize(covariance @ axis, dim=1)
    centres = constant(starts, features)[:, None] * axis.mT * (axis.mT @ covariance @ axis).clamp(min=0).sqrt()
    for _ in range(K_MEANS_ROUNDS):
        closeness = centres @ features - centres.square().sum(2, keepdim=True) / 2
        members = (closeness == closeness.amax(1, keepdim=True)).float()
        centres = members @ features.mT / (members.sum(2, keepdim=True) + 1e-3)
    return members / members.sum(1, keepdim=True)


@torch.no_grad()
def fit_mixtures(photo: Observed, grid: Grid, fit: Fit) -> dict[str, Mixture]:
    """For photos of the whole sample, a mixture for each of `STARTS`."""
    flash, points = fit.flash, grid.points(photo.tensor.device)
    pixels = flash.levelled(photo.pixels)
    ratio = torch.mul(*censored_residual(offset_log(pixels), fit.shading(points).radiance, 1 - photo.clipped))
    features = chroma(ratio) + BRIGHTNESS_WEIGHT * (grey(ratio) - blur(grey(ratio), max(grid.shape) / 6))

    factors = constant(ROUGHNESS_FACTORS, pixels)
    roughnesses = (fit.roughness * factors).clamp(0.08, 0.95)
    d, s = (lobe.flatten(2) for lobe in _lobes(flash, points, roughnesses[..., None, None, None], grid.dx))
    squares, both = torch.cat([d * d, d * s, s * s], 1).mT, torch.cat([d, s], 1).mT
    weight = ((1.02 - photo.clipped) / (pixels + 0.05).square()).flatten(2) * (EVIDENCE / d.shape[2])
    # A material that the highlight misses keeps the uniform fit's gloss.
    usual_diffuse, usual_specular = fit.diffuse[:, None, :, None], fit.specular[:, None, :, None]
    stiffness = (0.5 * grey(usual_specular[..., None])[..., 0] + 0.1) ** -2

    def maximise(members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Albedos for every roughness, (B, K, 3, R), of which each material then takes the best."""
        weights = members[:, :, None] * weight[:, None]
        dd, ds, ss = (weights @ squares[:, None]).split((1, len(factors), len(factors)), 3)
        dt, st = (weights * pixels.flatten(2)[:, None] @ both[:, None]).split((1, len(factors)), 3)
        system = AlbedoSystem(dd + 1, ds, ss + stiffness, dt + usual_diffuse, st + stiffness * usual_specular)
        diffuse, specular = system.solve()
        cost = system.cost(diffuse, specular).sum(2, keepdim=True) + (factors.log() / ROUGHNESS_SPREAD).square()
        best = cost.argmin(3, keepdim=True)
        diffuse, specular, roughness = (
            values.take_along_dim(best, 3)[..., None] for values in (diffuse, specular, roughnesses[:, None, None])
        )
        return diffuse, specular, roughness

    def mixture(starts: tuple[float, ...]) -> Mixture:
        members = _k_means(features.flatten(2), starts)
        variance = _distance(ratio).mean((2, 3), keepdim=True)[:, None] / len(starts) + LEAST_VARIANCE
        for _ in range(EM_ROUNDS):
            log_share = (members.mean(2) + 1e-3).log()[..., None, None, None]
            result = Mixture(*maximise(members), log_share, torch.zeros_like(log_share), variance)
            probability, residual = result.assign(photo, flash, points)
            variance = (probability * _distance(residual)).sum(1, keepdim=True).mean((3, 4), keepdim=True)
            members, variance = probability.flatten(2), variance + LEAST_VARIANCE
        shares = probability[:, :, 0]
        explained = radial_trend(shares, torch.ones_like(shares[:, :1]), flash, points, rounds=1).var((2, 3))
        return result._replace(radial=(explained / (shares.var((2, 3)) + 1e-3)).view_as(log_share))

    return {name: mixture(starts) for name, starts in STARTS.items()}

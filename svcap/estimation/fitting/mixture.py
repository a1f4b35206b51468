"""Mixtures of a few uniform materials under the fitted flash, by k-means and expectation-maximisation (EM).

A mixture gives print, foil and grout each their own gloss, with sharp edges. On a plain glossy material it makes the
highlight a component of its own, so it is only an input, which the structure network weighs.

There are two mixtures, of two and of four components. They are fitted as one batch, side by side along one axis, K.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.fitting.uniform import Fit, flat_alpha2
from svcap.estimation.flash import censored_residual
from svcap.estimation.least_squares import AlbedoSystem
from svcap.estimation.planes import PhotoPlanes, offset_log
from svcap.estimation.radial import radial_trend
from svcap.estimation.shading import FlatSurface, Lobes
from svcap.rendering.brdf import roughness_to_alpha2
from svcap.rendering.filters import blur, chroma, grey
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import constant

# Each component's first centre, in standard deviations along the pixels' principal axis.
STARTS = {"two": (-0.8, 0.8), "four": (-1.6, -0.5, 0.5, 1.6)}
SIZES = tuple(map(len, STARTS.values()))
K_MEANS_ROUNDS, EM_ROUNDS = 3, 3
ROUGHNESS_FACTORS = (0.45, 0.67, 1, 1.4, 2)  # the candidates, as multiples of the uniform fit's roughness
ROUGHNESS_SIGMA = 0.5  # of the prior on the logarithm of that factor
DATA_WEIGHT = 4000  # the inverse variance of a relative residual, times the number of independent pixels
BRIGHTNESS_WEIGHT = 0.5  # texture varies more in brightness than in colour, so colour tells materials apart better
MIN_VARIANCE = 0.03**2


class Mixtures(NamedTuple):
    """The K components of both mixtures, for each of B photos, at the normalised exposure."""

    diffuse: Tensor  # (B, K, 3, 1, 1)
    specular: Tensor  # (B, K, 3, 1, 1)
    roughness: Tensor  # (B, K, 1, 1, 1)
    log_share: Tensor  # (B, K, 1, 1, 1), of the pixels
    # (B, K, 1, 1, 1) in [0, 1]: how much of a component's layout is explained by distance from the flash. Near 1, it is
    # a ring of the highlight and not a material.
    radial: Tensor
    variance: Tensor  # (B, K, 1, 1, 1): of the residuals, by `_squared_norm`; the same within a mixture

    def assign(self, log_pixels: Tensor, clipped: Tensor, surface: FlatSurface) -> tuple[Tensor, Tensor]:
        """The E step: each component's responsibility, (B, K, 1, H, W), and its log residual, (B, K, 3, H, W)."""
        matte, gloss = surface.lobes(roughness_to_alpha2(self.roughness[:, :, 0]))
        radiance = Lobes(matte[:, None], gloss[:, :, None]).radiance(self.diffuse, self.specular)
        residual = censored_residual(log_pixels[:, None], radiance, 1 - clipped[:, None])
        # Student's t, since texture has heavy tails.
        log_posterior = self.log_share.sub(torch.log1p(_squared_norm(residual) / (2 * self.variance)), alpha=4)
        return _within_each(lambda part: part.softmax(1), log_posterior), residual


def _within_each(function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Apply a function across the components of each mixture in (B, K, ...), and broadcast its result to them."""
    return torch.cat([function(part).expand_as(part) for part in values.split(SIZES, 1)], 1)


def _squared_norm(residual: Tensor) -> Tensor:
    return grey(residual.sub(grey(residual), alpha=1 - BRIGHTNESS_WEIGHT).square())


def _k_means(features: Tensor) -> Tensor:
    """Cluster (B, 3, N) into memberships, (B, K, N), which sum to 1 within each mixture."""
    features = features - features.mean(2, keepdim=True)
    covariance = features @ features.mT / features.shape[2]
    # Six steps of power iteration, on a matrix of unit trace so that they cannot underflow.
    unit_trace = covariance / (covariance.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-12)
    axis = F.normalize(unit_trace.matrix_power(6) @ constant((1, 0.3, -0.2), features).view(3, 1), dim=1)
    starts = constant(sum(STARTS.values(), ()), features)[:, None]
    centres = starts * axis.mT * (axis.mT @ covariance @ axis).clamp(min=0).sqrt()
    for _ in range(K_MEANS_ROUNDS):
        closeness = torch.baddbmm(centres.square().sum(2, keepdim=True), centres, features, beta=-0.5)
        members = (closeness == _within_each(lambda part: part.amax(1, keepdim=True), closeness)).float()
        centres = members @ features.mT / (members.sum(2, keepdim=True) + 1e-3)
    return members / _within_each(lambda part: part.sum(1, keepdim=True), members)


@torch.no_grad()
def fit_mixtures(photo: PhotoPlanes, grid: Grid, fit: Fit) -> Mixtures:
    """Fit both mixtures to photos of the whole sample, under the flash of their uniform `fit`."""
    flash, points = fit.flash, grid.points(photo.tensor.device)
    pixels, surface = flash.normalised(photo.pixels), flash.incidence(points).flat()
    log_pixels = offset_log(pixels)
    ratio = censored_residual(log_pixels, fit.radiance(surface), 1 - photo.clipped)
    features = chroma(ratio).add(grey(ratio) - blur(grey(ratio), max(grid.shape) / 6), alpha=BRIGHTNESS_WEIGHT)

    factors = constant(ROUGHNESS_FACTORS, pixels)
    candidates, penalty = (fit.roughness * factors).clamp(0.08, 0.95), (factors.log() / ROUGHNESS_SIGMA).square()
    alpha2 = flat_alpha2(candidates, grid.dx, flash.position[:, 2:])[..., None, None]
    d, s = (lobe.flatten(2) for lobe in surface.lobes(alpha2))
    squares, both = torch.cat([d * d, d * s, s * s], 1).mT, torch.cat([d, s], 1).mT
    weight = ((1.02 - photo.clipped) / (pixels + 0.05).square()).flatten(2) * (DATA_WEIGHT / d.shape[2])
    # A Gaussian prior about the uniform fit, so that a component that the highlight misses keeps that fit's gloss.
    prior_diffuse, prior_specular = fit.diffuse[:, None, :, None], fit.specular[:, None, :, None]
    precision = (0.5 * prior_specular.mean(2, keepdim=True) + 0.1) ** -2

    def maximise(members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The M step: albedos by least squares at each candidate roughness, of which each component takes the best."""
        weights = members[:, :, None] * weight[:, None]
        dd, ds, ss = (weights @ squares[:, None]).split((1, len(factors), len(factors)), 3)
        dt, st = (weights * pixels.flatten(2)[:, None] @ both[:, None]).split((1, len(factors)), 3)
        system = AlbedoSystem(dd + 1, ds, ss + precision, dt + prior_diffuse, st.addcmul(precision, prior_specular))
        diffuse, specular = system.solve()
        best = (system.cost(diffuse, specular).sum(2, keepdim=True) + penalty).argmin(3, keepdim=True)
        candidate_maps = diffuse, specular, candidates[:, None, None]
        diffuse, specular, roughness = (values.take_along_dim(best, 3)[..., None] for values in candidate_maps)
        return diffuse, specular, roughness

    members, sizes = _k_means(features.flatten(2)), constant(sum(((n,) * n for n in SIZES), ()), pixels)
    variance = _squared_norm(ratio).mean((2, 3), keepdim=True)[:, None] / sizes.view(-1, 1, 1, 1)
    for _ in range(EM_ROUNDS):
        log_share = (members.mean(2) + 1e-3).log()[..., None, None, None]
        result = Mixtures(*maximise(members), log_share, torch.zeros_like(log_share), variance + MIN_VARIANCE)
        responsibility, residual = result.assign(log_pixels, photo.clipped, surface)
        each = (responsibility * _squared_norm(residual)).mean((3, 4), keepdim=True)
        members, variance = responsibility.flatten(2), _within_each(lambda part: part.sum(1, keepdim=True), each)
    shares = responsibility[:, :, 0]
    explained = radial_trend(shares, torch.ones_like(shares[:, :1]), flash, points, rounds=1).var((2, 3))
    return result._replace(radial=(explained / (shares.var((2, 3)) + 1e-3)).view_as(log_share))

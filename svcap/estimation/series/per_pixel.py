"""Each pixel's maps, refined against all photos by Gauss-Newton steps, with the estimate so far as the prior."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import OFFSET, LogMaps, offset_log
from svcap.estimation.series.views import Observations
from svcap.estimation.shading import Incidence
from svcap.rendering.brdf import dot
from svcap.rendering.filters import blur, gradient, grey

CURL_STEPS = 2
MISALIGNMENT = 0.3  # of the photos' own pixels
MIN_PHOTO_SIGMA, LONE_PHOTO_SIGMA = 0.012, 0.2
SLOPES, GLOSS, RIGHT_SIDE = slice(0, 2), slice(2, 4), -1  # the columns of `Equations.system`


class Sigmas(NamedTuple):
    """Standard deviations of the prior at one pixel."""

    diffuse: float  # in its logarithm
    slope: float
    slope_share: float  # an added deviation of slopes, as a multiple of the RMS fine slope nearby
    gloss: tuple[float, float] | None  # in log specular and roughness; None holds them
    residual_factor: float = 3  # `photo` over the median residual; above 1, as the model's errors are correlated
    photo: float = MIN_PHOTO_SIGMA  # of the log photos about the best re-rendering


class Problem(NamedTuple):
    """The data for refining one tile of one octave."""

    prior: LogMaps
    observed: Observations
    incidence: Incidence
    coarseness: float  # the width of its pixels over that of the photos' own
    no_slopes: int = 0  # so many of the first photos are left out of the equations for the slopes


class Equations(NamedTuple):
    """Each pixel's normal equations in K unknowns: two slopes, then perhaps log specular and roughness.

    Each colour's diffuse acts on that colour alone, and has been eliminated.
    """

    system: Tensor  # (K, K + 1, H, W): the Hessian, then the right side
    diffuse: Tensor  # (K + 1, 3, H, W): its step is the right side, less the others times the unknowns' steps


def photo_sigma(problem: Problem, sigmas: Sigmas, steps: int) -> float:
    """Estimate the photos' standard deviation from the residuals of a fit that trusts them fully."""
    fitted = refine(problem._replace(coarseness=torch.inf), sigmas._replace(photo=MIN_PHOTO_SIGMA), steps)
    residual, confidence = problem.observed.residual(problem.incidence.shade(fitted.maps()).radiance)
    median = float(residual[confidence > 0.25].abs().median().nan_to_num())
    photos = float(problem.observed.weight.sum(0).mean().clamp(min=0.5))
    # The maps can explain one photo exactly, and a few nearly so. So with fewer photos, residuals understate the error.
    return max(sigmas.residual_factor * median * (4 / photos) ** 0.5, MIN_PHOTO_SIGMA, LONE_PHOTO_SIGMA / photos**2)


def add_prior(system: Tensor, precision: Tensor, offset: Tensor) -> None:
    """Add a Gaussian prior on each of the first unknowns, in place. Its mean is `offset` from their present values."""
    unknowns = list(range(len(precision)))
    system[unknowns, unknowns] += precision
    system[: len(precision), RIGHT_SIDE] += precision * offset[: len(precision)]


def eliminate(system: Tensor, count: int) -> Tensor:
    """Gauss-Jordan elimination of the first unknowns of (K, K + 1, ...), whose matrices are positive definite."""
    for pivot in range(count):
        row = system[pivot] / system[pivot, pivot]
        system = torch.addcmul(system, system[:, pivot, None], row, value=-1)
        system[pivot] = row
    return system


def without_curl(slope: Tensor, steps: int) -> Tensor:
    """Slopes, (2, H, W), with their fine curl damped. A height field has no curl, but half of the noise is curl."""
    for _ in range(steps):
        x, y = F.pad(slope, (1, 1, 1, 1), mode="replicate")
        curl = F.pad(y[1:-1, 2:] - y[1:-1, :-2] - x[:-2, 1:-1] + x[2:, 1:-1], (1, 1, 1, 1))
        slope = slope - torch.stack([curl[:-2, 1:-1] - curl[2:, 1:-1], curl[1:-1, :-2] - curl[1:-1, 2:]]) / 6
    return slope


def photo_variance(problem: Problem, sigmas: Sigmas) -> Tensor:
    """Each pixel's variance in log brightness. It is larger at edges, where any error in alignment or focus shows."""
    steps = gradient(offset_log(grey(problem.observed.pixels.mean(0, keepdim=True))))
    return sigmas.photo**2 + (MISALIGNMENT / problem.coarseness / 2) ** 2 * blur(dot(steps, steps), 1.0)


def slope_precision(prior: LogMaps, sigmas: Sigmas) -> Tensor:
    """The precision of the prior on each pixel's two slopes, (2, H, W)."""
    variance = torch.full_like(prior.roughness, sigmas.slope**2)
    if sigmas.slope_share:
        fine = prior.slope - blur(prior.slope, 1.3)  # coarser slopes are settled
        variance += sigmas.slope_share**2 * blur(dot(fine, fine), 1.0) / 2
    return (1 / variance[0]).expand(2, -1, -1)


def linearise(problem: Problem, log_maps: LogMaps, sigmas: Sigmas, variance: Tensor) -> Equations:
    """The normal equations at `log_maps`, with the prior on diffuse only. Shadows and glints are down-weighted."""
    maps = log_maps.maps()
    shading = problem.incidence.shade(maps)
    residual, confidence = problem.observed.residual(shading.radiance)
    weight = confidence.mul_(grey(residual.square()).add_(4 * variance).rsqrt_().mul_(2 * variance.rsqrt()))

    # Derivatives of log radiance.
    inverse = (shading.radiance + OFFSET).reciprocal_()
    by_specular, by_diffuse = shading.highlight * inverse, inverse.mul_(shading.irradiance)
    matte_share, by_diffuse = by_diffuse * maps.diffuse, by_diffuse.mul_(maps.diffuse + OFFSET)
    slopes = zip(*(derivative.split(1, 1) for derivative in shading.by_slope()), strict=True)
    columns = [torch.addcmul(matte_share * matte, by_specular, glossy) for matte, glossy in slopes]
    for column in columns:
        column[: problem.no_slopes] = 0
    columns += [by_specular, by_specular * shading.highlight_by_roughness()] if sigmas.gloss else []
    columns.append(residual)

    weighted = weight * by_diffuse
    coupling = torch.stack([(weighted * column).sum(0) for column in columns])
    coupling[RIGHT_SIDE] += (problem.prior.log_diffuse - log_maps.log_diffuse)[0] / sigmas.diffuse**2
    diffuse = coupling / ((weighted * by_diffuse).sum(0) + sigmas.diffuse**-2)
    system = weight.new_empty(len(columns) - 1, len(columns), *weight.shape[2:])
    for row in range(len(system)):
        weighted = weight * columns[row]
        for other in range(row, len(columns)):
            products = (weighted * columns[other]).sum(0).addcmul_(coupling[row], diffuse[other], value=-1)
            system[row, other] = products.sum(0)
        system[row + 1 :, row] = system[row, row + 1 : RIGHT_SIDE]
    return Equations(system, diffuse)


def refine(problem: Problem, sigmas: Sigmas, steps: int, start: LogMaps | None = None) -> LogMaps:
    """Take so many Gauss-Newton steps on each pixel's maps. Specular keeps its tint."""
    prior, log_maps = problem.prior, (start or problem.prior).map(torch.clone)
    variance, precision = photo_variance(problem, sigmas), slope_precision(prior, sigmas)
    if sigmas.gloss:
        precision = torch.cat([precision, precision.new_tensor(sigmas.gloss).view(2, 1, 1).expand_as(precision) ** -2])
    for _ in range(steps):
        system, diffuse = linearise(problem, log_maps, sigmas, variance)
        offset = LogMaps((prior.tensor - log_maps.tensor)[0])
        add_prior(system, precision, torch.cat([offset.slope, grey(offset.log_specular), offset.roughness]))

        step = eliminate(system, len(system))[:, RIGHT_SIDE]
        # A trust region of three deviations.
        step = step * (step.square() * precision / 9).sum(0).clamp_(min=1).rsqrt_()
        log_maps.log_diffuse.add_((diffuse[RIGHT_SIDE] - (diffuse[:RIGHT_SIDE] * step[:, None]).sum(0)).clamp_(-1, 1))
        log_maps.slope.copy_(prior.slope + without_curl(step[SLOPES] - offset.slope, CURL_STEPS))
        if sigmas.gloss:
            specular, roughness = step[GLOSS]
            log_maps.log_specular.add_(specular)
            log_maps.roughness.add_(roughness)
    return log_maps

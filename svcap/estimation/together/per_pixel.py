"""Each pixel's maps, refined against all photos by Gauss-Newton steps, with the estimate so far as the prior."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import OFFSET, Coded, offset_log
from svcap.estimation.together.lights import Incidence
from svcap.estimation.together.views import Seen
from svcap.rendering.brdf import dot
from svcap.rendering.filters import blur, gradient, grey

CURL_STEPS = 2
MISALIGNMENT = 0.3  # of the photos' own pixels
LEAST_PHOTO_DOUBT, LONE_PHOTO_DOUBT, DOUBT_SCALE = 0.012, 0.2, 3.0


class Doubts(NamedTuple):
    """How far the prior may be off at one pixel, as deviations."""

    diffuse: float  # in its logarithm
    slope: float
    slope_share: float  # more of it, as a multiple of the fine slopes nearby
    gloss: tuple[float, float] | None  # in log specular and roughness; None holds them
    photo: float = LEAST_PHOTO_DOUBT  # and how far the photos are from anything that maps explain, in log brightness


class Problem(NamedTuple):
    """A tile of one octave."""

    prior: Coded
    seen: Seen
    incidence: Incidence
    coarseness: float  # the width of its pixels over that of the photos' own
    held: int = 0  # so many of the first photos have no say in the slopes


class Equations(NamedTuple):
    """Each pixel's normal equations in K unknowns: two slopes, then perhaps log specular and roughness.

    Each colour's diffuse acts on that colour alone, and has been eliminated.
    """

    system: Tensor  # (K, K + 1, H, W)
    diffuse: Tensor  # (K + 1, 3, H, W): its step is the last, less the others times the unknowns' steps


def photo_doubt(problem: Problem, doubts: Doubts, steps: int) -> float:
    """From what a bold fit leaves."""
    fitted = refine(problem._replace(coarseness=torch.inf), doubts._replace(photo=LEAST_PHOTO_DOUBT), steps)
    residual, counts = problem.seen.misfit(problem.incidence.shade(fitted.maps()).radiance)
    left = float(residual[counts > 0.25].abs().median().nan_to_num())
    photos = float(problem.seen.weight.sum(0).mean().clamp(min=0.5))
    # One photo can always be explained, and a few nearly so.
    return max(DOUBT_SCALE * left * (4 / photos) ** 0.5, LEAST_PHOTO_DOUBT, LONE_PHOTO_DOUBT / photos**2)


def eliminate(system: Tensor, count: int) -> Tensor:
    """Gauss-Jordan elimination of the first unknowns of (K, K + 1, ...), whose matrices are positive definite."""
    for pivot in range(count):
        row = system[pivot] / system[pivot, pivot]
        system = torch.addcmul(system, system[:, pivot, None], row, value=-1)
        system[pivot] = row
    return system


def _without_curl(slope: Tensor) -> Tensor:
    """Slopes, (2, H, W), with the fine part that no height could have damped. Half of their noise is of that kind."""
    for _ in range(CURL_STEPS):
        x, y = F.pad(slope, (1, 1, 1, 1), mode="replicate")
        curl = F.pad(y[1:-1, 2:] - y[1:-1, :-2] - x[:-2, 1:-1] + x[2:, 1:-1], (1, 1, 1, 1))
        slope = slope - torch.stack([curl[:-2, 1:-1] - curl[2:, 1:-1], curl[1:-1, :-2] - curl[1:-1, 2:]]) / 6
    return slope


def photo_variance(problem: Problem, doubts: Doubts) -> Tensor:
    """At an edge, the least error in alignment or focus is a large one in brightness."""
    steps = gradient(offset_log(grey(problem.seen.pixels.mean(0, keepdim=True))))
    return doubts.photo**2 + (MISALIGNMENT / problem.coarseness / 2) ** 2 * blur(dot(steps, steps), 1.0)


def slope_precision(prior: Coded, doubts: Doubts) -> Tensor:
    """(2, H, W)."""
    variance = torch.full_like(prior.roughness, doubts.slope**2)
    if doubts.slope_share:
        fine = prior.slope - blur(prior.slope, 1.3)  # coarser slopes are settled
        variance += doubts.slope_share**2 * blur(dot(fine, fine), 1.0) / 2
    return (1 / variance[0]).expand(2, -1, -1)


def linearise(problem: Problem, coded: Coded, doubts: Doubts, variance: Tensor) -> Equations:
    """About `coded`, with the prior on diffuse alone. Shadows and glints are outliers, and count for little."""
    maps = coded.maps()
    shading = problem.incidence.shade(maps)
    residual, counts = problem.seen.misfit(shading.radiance)
    weight = counts.mul_(grey(residual.square()).add_(4 * variance).rsqrt_().mul_(2 * variance.rsqrt()))

    # Derivatives of log radiance.
    inverse = (shading.radiance + OFFSET).reciprocal_()
    by_specular, by_diffuse = shading.highlight * inverse, inverse.mul_(shading.matte)
    matte_share, by_diffuse = by_diffuse * maps.diffuse, by_diffuse.mul_(maps.diffuse + OFFSET)
    slopes = zip(shading.matte_by_slope().split(1, 1), shading.highlight_by_slope().split(1, 1), strict=True)
    columns = [torch.addcmul(matte_share * matte, by_specular, glossy) for matte, glossy in slopes]
    for column in columns:
        column[: problem.held] = 0
    columns += [by_specular, by_specular * shading.highlight_by_roughness()] if doubts.gloss else []
    columns.append(residual)

    weighted = weight * by_diffuse
    coupling = torch.stack([(weighted * column).sum(0) for column in columns])
    coupling[-1] += (problem.prior.log_diffuse - coded.log_diffuse)[0] / doubts.diffuse**2
    diffuse = coupling / ((weighted * by_diffuse).sum(0) + doubts.diffuse**-2)
    system = weight.new_empty(len(columns) - 1, len(columns), *weight.shape[2:])
    for row in range(len(system)):
        weighted = weight * columns[row]
        for other in range(row, len(columns)):
            products = (weighted * columns[other]).sum(0).addcmul_(coupling[row], diffuse[other], value=-1)
            system[row, other] = products.sum(0)
        system[row + 1 :, row] = system[row, row + 1 : -1]
    return Equations(system, diffuse)


def refine(problem: Problem, doubts: Doubts, steps: int, start: Coded | None = None) -> Coded:
    """Specular keeps its tint."""
    prior, coded = problem.prior, (start or problem.prior).map(torch.clone)
    variance, precision = photo_variance(problem, doubts), slope_precision(prior, doubts)
    if doubts.gloss:
        precision = torch.cat([precision, precision.new_tensor(doubts.gloss).view(2, 1, 1).expand_as(precision) ** -2])
    unknowns = list(range(len(precision)))
    for _ in range(steps):
        system, diffuse = linearise(problem, coded, doubts, variance)
        offset = Coded((prior.tensor - coded.tensor)[0])
        system[unknowns, unknowns] += precision
        system[:, -1] += precision * torch.cat([offset.slope, grey(offset.log_specular), offset.roughness])[unknowns]

        step = eliminate(system, len(system))[:, -1]
        step = step * (step.square() * precision / 9).sum(0).clamp_(min=1).rsqrt_()  # beyond that, it is not linear
        coded.log_diffuse.add_((diffuse[-1] - (diffuse[:-1] * step[:, None]).sum(0)).clamp_(-1, 1))
        coded.slope.copy_(prior.slope + _without_curl(step[:2] - offset.slope))
        if doubts.gloss:
            coded.log_specular.add_(step[2])
            coded.roughness.add_(step[3])
    return coded

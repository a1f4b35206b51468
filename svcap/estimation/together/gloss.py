"""Gloss, pooled over the pixels of each material.

A pixel shows its gloss only where a highlight passes over it. Others that look like it are taken to be as glossy.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.planes import OFFSET, Coded
from svcap.estimation.together.per_pixel import (
    GLOSS,
    RIGHT_SIDE,
    SLOPES,
    Problem,
    Sigmas,
    add_prior,
    eliminate,
    linearise,
    photo_variance,
    refine,
    slope_precision,
)
from svcap.rendering.brdf import MIN_ROUGHNESS
from svcap.rendering.filters import blur, chroma, grey

GLOSS_PIXELS = 70_000  # at most, in the octave where it is pooled
MATERIALS = 4
HELD = 1e8  # as a precision
STEPS = 4
INDEPENDENT_PIXELS = 80  # what the model misses is much the same in neighbouring pixels
SHARED_SIGMAS, OWN_SIGMAS = (0.7, 0.2), (0.3, 0.08)  # in log specular and roughness: of all materials, and of each
LONGEST_STEPS = (0.5, 0.1)


class Pooled(NamedTuple):
    coded: Coded
    specular_sigma: float  # of the mean log specular
    roughness_sigma: float  # of the mean roughness
    highlights: float  # how much the specular share of a pixel varies between the photos


def materials(coded: Coded) -> Tensor:
    """(MATERIALS, H, W): each pixel's share in each, by k-means on its diffuse colour."""
    colour = blur(coded.log_diffuse, 0.7)
    features = torch.cat([grey(colour), 2 * chroma(colour)], 1)[0].flatten(1).T
    centred = features - features.mean(0)
    along = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    centres = torch.stack([features[part].mean(0) for part in along.argsort().chunk(MATERIALS)])
    for _ in range(8):
        distances = torch.cdist(centres, features).square()
        shares = torch.softmax(-distances / (distances.amin(0).mean() + 0.1**2), 0)
        centres = shares @ features / (shares.sum(1, keepdim=True) + 1e-6)
    return shares.view(-1, *colour.shape[2:])


def pool_gloss(problem: Problem, sigmas: Sigmas, steps: int, overall: bool) -> Pooled:
    """Gauss-Newton steps on an offset to each material's gloss, with every pixel's diffuse and slopes eliminated.

    Then each pixel is refined from there, in so many `steps`. Unless `overall`, the sample's mean gloss is held: the
    slopes can fit a few photos the better the glossier it is, which would drive it ever higher.
    """
    held = sigmas._replace(gloss=None)
    coded = refine(problem, held, 1)
    shares = materials(coded)
    shared, own, longest = (shares.new_tensor(pair) for pair in (SHARED_SIGMAS, OWN_SIGMAS, LONGEST_STEPS))
    eye = torch.eye(len(shares), device=shares.device)
    prior = (torch.kron(shared.square().diag(), torch.ones_like(eye)) + torch.kron(own.square().diag(), eye)).inverse()
    variance, precision = photo_variance(problem, sigmas), slope_precision(problem.prior, held)
    offsets, flat = shares.new_zeros(2, len(shares)), shares.flatten(1)
    means = torch.kron(torch.eye(2, device=shares.device), flat.mean(1)[None])
    prior += 0 if overall else HELD * means.T @ means
    for _ in range(STEPS):
        system = linearise(problem, coded, sigmas._replace(gloss=OWN_SIGMAS), variance).system
        add_prior(system, precision, (problem.prior.slope - coded.slope)[0])
        rows = eliminate(system, SLOPES.stop)[GLOSS].flatten(2) * min(INDEPENDENT_PIXELS / flat.shape[1], 1)
        hessian = ((rows[:, GLOSS, None] * flat) @ flat.T).transpose(1, 2).reshape(prior.shape) + prior
        downhill = (rows[:, RIGHT_SIDE] @ flat.T).flatten() - prior @ offsets.flatten()
        step = torch.linalg.solve(hessian, downhill).view_as(offsets)
        step = step / (step.abs() / longest[:, None]).max().clamp(min=1)
        offsets += step
        specular, roughness = torch.tensordot(step, shares, 1)
        coded.log_specular.add_(specular)
        coded.roughness.add_(roughness).clamp_(2 * MIN_ROUGHNESS, 1)
        coded = refine(problem, held, 1, coded)
    of_specular, of_roughness = (means @ hessian.inverse() @ means.T).diagonal().sqrt().tolist()
    shading = problem.incidence.shade(coded.maps())
    highlights = (grey(shading.highlight) / (grey(shading.radiance) + OFFSET)).std(0).mean()
    start = Coded.of(problem.prior.log_diffuse, coded.log_specular, coded.roughness, problem.prior.slope)
    return Pooled(refine(problem._replace(prior=start), sigmas, steps), of_specular, of_roughness, float(highlights))

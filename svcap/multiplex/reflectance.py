"""Estimating points' reflectance from their photos.

The network decodes a lumitexel, GGX is fitted to that, and the fit is then refined against the photos themselves.
"""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from svcap.estimation.least_squares import AlbedoSystem
from svcap.multiplex.decoders import Network
from svcap.multiplex.encoder import pair_differences
from svcap.multiplex.fit import LumitexelFit, emitter_blocks
from svcap.multiplex.least_squares import Residuals, minimise
from svcap.multiplex.light_tree import LightCut, LightTree
from svcap.multiplex.lumitexel import Points, ShadingTerms, diffuse_lumitexel
from svcap.multiplex.parameters import BOUNDS, ParameterSpace
from svcap.multiplex.synthesis import LAMP_POWER_SIGMA, NOISE_SIGMA
from svcap.rendering.tensors import constant

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 1024, 8192  # points; larger CPU batches lose time to page faults
REFINEMENT_ITERATIONS, TOLERANCE = 3, 50  # see `minimise`
PRIOR_SIGMAS = (0.08, 0.08, 0.4, 0.4, 0.4)  # the expected error of the lumitexel fit, in each parameter
ANISOTROPY_SIGMA = 0.6  # of a zero-mean prior, which keeps a highlight round where the photos hardly show it
MODEL_SIGMA = 0.01  # the expected error of a re-rendered measurement, relative to the point's mean absolute one
MIN_COVERAGE = 0.2  # the fraction of a highlight that must fall on emitters for it to count as measured
DIFFERENCE_STEP = 2e-3  # of the finite differences through the albedos' solution


class Reflectance(NamedTuple):
    """The estimated BRDF of B points."""

    points: Points
    diffuse: Tensor  # (B, 3)
    specular: Tensor  # (B, 3): F0
    valid: Tensor  # (B, 1): false where too little of the highlight falls on emitters to measure it
    residual: Tensor  # (B, measurements): grey measurements minus their re-rendering, over their mean magnitude


class Solver(nn.Module):
    """Estimates reflectance from photos, on a `device` where it keeps a copy of the network and the rig's tables."""

    def __init__(self, network: Network, device: torch.device | str = "cpu") -> None:
        super().__init__()
        rig, self.device = network.rig, torch.device(device)
        self.network = copy.deepcopy(network)
        self.tree = LightTree(rig, pair_differences(network.encoder.patterns().T).T)
        self.blocks = nn.Buffer(emitter_blocks(rig), persistent=False)
        self.batch_size = CPU_BATCH_SIZE if self.device.type == "cpu" else GPU_BATCH_SIZE
        self.model_sigma = LAMP_POWER_SIGMA if rig.is_dome else MODEL_SIGMA
        # A dome's lamps have gaps between them, so the threshold scales with how much of the hemisphere they fill.
        self.min_coverage = MIN_COVERAGE * (min(float(rig.weights.sum()) / 2, 1) if rig.is_dome else 1)
        self.to(device)

    def forward(
        self, photos: Tensor, position: Tensor | None = None, visible: Tensor | None = None, refine: bool = True
    ) -> Reflectance:
        """Run `solve` on CPU tensors, copying them to the device and the results back."""
        position, visible = (None if values is None else values.to(self.device) for values in (position, visible))
        points, *rest = self.solve(photos.to(self.device), position, visible, refine)
        return Reflectance(Points(*(values.cpu() for values in points)), *(values.cpu() for values in rest))

    @torch.inference_mode()
    def solve(
        self, photos: Tensor, position: Tensor | None = None, visible: Tensor | None = None, refine: bool = True
    ) -> Reflectance:
        """Estimate reflectance from `photos`, (B, 3, photos): radiance, relative to that of an emitter at full power.

        Without a `position`, (B, 3), the decoded one is used and the fit is not refined. `visible` gives shadows, as
        for `LightTree.cut`.
        """
        grey, position_known = photos.mean(1), position is not None
        decoded = self.network(grey)
        space = ParameterSpace(decoded.position if position is None else position, decoded.normal)
        initial = LumitexelFit(self.network, self.blocks, decoded, space).solve()
        theta, points = initial[:, :5], space.points(initial)
        cut = self.tree.cut(points, visible)

        diffuse = diffuse_albedo(self.network, decoded.diffuse[:, None], points.position, points.normal)
        prior = torch.cat([diffuse, initial[:, 5:].exp().clamp(max=1)], 1)
        measured_grey, measured_rgb = pair_differences(grey), pair_differences(photos)
        level = measured_grey.abs().mean(1, keepdim=True) + 1e-6
        pair_maxima = torch.maximum(grey[:, 0::2], grey[:, 1::2])
        model_sigma = max(self.model_sigma, 0 if position_known else 7 * MODEL_SIGMA)
        sigma = torch.hypot(NOISE_SIGMA * pair_maxima, model_sigma * level)
        if position_known and refine:
            problem = PhotoFit(cut, space, theta, measured_grey, sigma, prior)
            tolerance = TOLERANCE * (MODEL_SIGMA / self.model_sigma) ** 2  # costs scale with 1 / σ²
            theta = minimise(problem, theta, constant(BOUNDS, theta), REFINEMENT_ITERATIONS, tolerance)
            points = space.points(theta)

        # Priors for the RGB albedos: diffuse has the photos' colour, and specular is grey unless it is a metal's.
        tint = measured_rgb.abs().mean(2) / level
        metalness = (prior[:, 1:] * 5 - 0.5).clamp(0, 1)
        prior_rgb = prior[:, None] * torch.stack([tint, 1 + metalness * (tint - 1)], 2)
        shading = cut.shade(points)
        albedos, residual = _solve_albedos(cut.radiance(shading), measured_rgb, sigma, prior_rgb)
        valid = shading.lobe.sum(1, keepdim=True) > self.min_coverage
        return Reflectance(points, albedos[..., 0], albedos[..., 1], valid, residual.mean(1)[:, :-2] * sigma / level)


def diffuse_albedo(network: Network, decoded: Tensor, position: Tensor, normal: Tensor) -> Tensor:
    """The albedo, (B, C), that best scales a white surface's lumitexel to `decoded`, (B, C, coarse emitters)."""
    lambert = diffuse_lumitexel(network.coarse_rig, position, normal, network.coarse_emitters())[:, None]
    return ((decoded * lambert).sum(2) / (lambert.square().sum(2) + 1e-6)).clamp(0, 1)


class PhotoFit(NamedTuple):
    """The least-squares problem of B points against their grey measurements.

    The albedos are linear, and are eliminated by variable projection. That leaves the parameters of `ParameterSpace`.
    """

    cut: LightCut
    space: ParameterSpace
    initial: Tensor  # (B, 5): the lumitexel fit, which is also the prior's mean
    measured: Tensor  # (B, measurements)
    sigma: Tensor  # (B, measurements): their standard deviations
    prior: Tensor  # (B, 2): the expected diffuse albedo and F0

    def select(self, index: Tensor) -> "PhotoFit":
        return PhotoFit(self.cut.select(index), self.space.select(index), *(values[index] for values in self[2:]))

    def residuals(self, theta: Tensor) -> Residuals:
        cut, space, initial, measured, sigma, prior = self
        shading = cut.shade(points := space.points(theta))
        terms = cut.radiance(shading)
        albedos, residual = _solve_albedos(terms, measured[:, None], sigma, prior[:, None])

        def jacobian() -> Tensor:
            diffuse, f0 = albedos[:, 0].split(1, 1)
            local = shading.derivatives(shading.specular(f0), diffuse) @ cut.patterns
            # To first order, changing the rendering is the same as changing the measurements the opposite way, so the
            # albedos can be solved again without rendering again.
            change = DIFFERENCE_STEP * space.local_jacobian(theta, points, cut.emitter_alpha2) @ local
            perturbed = _solve_albedos(terms, measured[:, None] - change, sigma, prior[:, None])[1]
            derivatives, eye = (perturbed - residual) / DIFFERENCE_STEP, torch.eye(5, device=theta.device)
            priors = eye / constant(PRIOR_SIGMAS, theta), eye[:, 3:] / ANISOTROPY_SIGMA
            return torch.cat([derivatives, torch.cat(priors, 1).expand(len(theta), -1, -1)], 2)

        priors = (theta - initial) / constant(PRIOR_SIGMAS, theta), theta[:, 3:] / ANISOTROPY_SIGMA
        return torch.cat([residual[:, 0], *priors], 1), jacobian


def _solve_albedos(terms: ShadingTerms, measured: Tensor, sigma: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """Diffuse albedo and F0, (B, C, 2), by bounded least squares on `measured`, (B, C, M), and their `prior`.

    Also returns the residuals in standard deviations, (B, C, M + 2), of which the last two are the prior's.
    """
    lambert, f0_lobe, grazing_lobe = (part[:, None] / sigma[:, None] for part in terms)
    target, prior_sigma = measured / sigma[:, None] - grazing_lobe, 0.25 * prior + 0.01
    dd, ds, ss = ((a * b).sum(2) for a, b in ((lambert, lambert), (lambert, f0_lobe), (f0_lobe, f0_lobe)))
    dd, ss = dd + prior_sigma[..., 0] ** -2, ss + prior_sigma[..., 1] ** -2
    dt, st = (torch.stack([(lambert * target).sum(2), (f0_lobe * target).sum(2)], 2) + prior / prior_sigma**2).unbind(2)
    albedos = torch.stack(AlbedoSystem(dd, ds, ss, dt, st).solve(upper=1), 2)
    residual = target - albedos[..., :1] * lambert - albedos[..., 1:] * f0_lobe
    return albedos, torch.cat([residual, (albedos - prior) / prior_sigma], 2)

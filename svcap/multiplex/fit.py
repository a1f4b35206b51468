"""Fitting anisotropic GGX to a decoded specular lumitexel: a normal, a tangent, two roughnesses and F0."""

import copy
import math
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.multiplex import parameters
from svcap.multiplex.decoders import Decoded, Network
from svcap.multiplex.least_squares import Residuals, minimise
from svcap.multiplex.lumitexel import chunks, light_geometry, sample_emitters
from svcap.multiplex.parameters import ParameterSpace
from svcap.multiplex.rig import Rig
from svcap.multiplex.shading import Shading
from svcap.rendering.tensors import constant

FIT_EMITTERS, BLOCK_SIDE = 96, 4  # emitters sampled for each point; the side of the blocks that they are sampled from
ITERATIONS, TOLERANCE = 4, 2  # see `minimise`
ALPHA_GRID = (0.02, 0.2)  # α of the isotropic lobes that are tried as starting points
NORMAL_SIGMA = 0.06  # the expected error of the decoded normal, in radians
PRIOR_WEIGHTS = (1 / NORMAL_SIGMA, 1 / NORMAL_SIGMA, 0, 0.5, 0.5, 0)  # 1 / σ of each parameter's zero-mean prior
BOUNDS = ((*parameters.BOUNDS[0], math.log(0.003)), (*parameters.BOUNDS[1], 0.5))  # the sixth parameter is log F0


def emitter_blocks(rig: Rig) -> Tensor:
    """The emitters' indices in square blocks, (blocks, BLOCK_SIDE²); or (N, 1) for a rig with few emitters."""
    if len(rig.weights) <= FIT_EMITTERS * BLOCK_SIDE**2:
        return torch.arange(len(rig.weights))[:, None]
    blocks = []
    for image in rig.panel_images(torch.arange(len(rig.weights), dtype=torch.float64)):
        bottom, right = (-side % BLOCK_SIDE for side in image.shape)
        padded = F.pad(image[None], (0, right, 0, bottom), mode="replicate")
        blocks.append(F.pixel_unshuffle(padded, BLOCK_SIDE).flatten(1).T)
    return torch.cat(blocks).long()


class LumitexelFit:
    """The least-squares problem of B decoded lumitexels, each sampled in and around its highlight.

    The six parameters are the five of `ParameterSpace`, and log F0. Errors are in log(1 + lumitexel).
    """

    def __init__(self, network: Network, blocks: Tensor, decoded: Decoded, space: ParameterSpace) -> None:
        """Sample the lumitexels. `blocks` is the rig's `emitter_blocks`."""
        self.space, self.emitter_alpha2, side = space, network.rig.emitter_alpha2, math.isqrt(blocks.shape[1])
        block_centres = blocks[None, :, side // 2 * (side + 1)]
        codes = (decoded.specular_code[chunk] for chunk in chunks(space.position, len(blocks)))
        samples = (sample_emitters(network.specular(code, block_centres), FIT_EMITTERS) for code in codes)
        block_indices, counts = map(torch.cat, zip(*samples, strict=True))
        # A stride coprime to the block's size makes repeated samples of one block land on different emitters.
        offsets = torch.arange(block_indices.shape[1], device=block_indices.device) * 7 % side**2
        indices = blocks[block_indices, offsets]
        self.geometry = light_geometry(network.rig, space.position, network.emitters(indices))
        self.target = network.specular(decoded.specular_code, indices).log1p()
        # Errors are relative to the lumitexel's norm, with a floor so that a faint one does not amplify noise.
        norm = (counts * self.target.square()).sum(1, keepdim=True).sqrt()
        self.weight = counts.sqrt() / (0.05 * norm + 0.03)

    def select(self, index: Tensor) -> Self:
        subset = copy.copy(self)
        subset.space, subset.geometry = self.space.select(index), self.geometry.select(index)
        subset.target, subset.weight = self.target[index], self.weight[index]
        return subset

    def _errors(self, theta: Tensor, specular: Tensor) -> Tensor:
        """The residuals, (B, K + 6): the weighted errors of a `specular` lumitexel, and then the priors."""
        errors = ((specular + 1).log() - self.target) * self.weight
        return torch.cat([errors, theta * constant(PRIOR_WEIGHTS, theta)], 1)

    def residuals(self, theta: Tensor) -> Residuals:
        points, f0 = self.space.points(theta), theta[:, 5:].exp()
        shading = Shading(self.geometry, points, self.emitter_alpha2)
        specular = shading.specular(f0)

        def jacobian() -> Tensor:
            log_derivative, count = self.weight / (specular + 1), specular.shape[1]
            rows = theta.new_empty(len(theta), 6, count + 6)
            local = shading.derivatives(specular * log_derivative)
            rows[:, :5, :count] = self.space.local_jacobian(theta, points, self.emitter_alpha2) @ local
            rows[:, 5, :count] = shading.terms().f0_lobe * log_derivative * f0
            rows[:, :, count:] = constant(PRIOR_WEIGHTS, theta).diag()
            return rows

        return self._errors(theta, specular), jacobian

    def _algebraic_fit(self) -> Tensor:
        """A closed-form estimate of the first five parameters, (B, 5), that ignores masking and Fresnel.

        GGX's 1 / √D is a quadratic form in the half vector, so its six coefficients follow by linear least squares.
        """
        geometry, specular = self.geometry, self.target.expm1()
        x, y, z = (self.space.frame @ (geometry.wi + geometry.wo)).unbind(1)
        weight = self.weight * specular / (specular + 1)  # to first order, residuals then match those of `_errors`
        scale = (specular / (geometry.irradiance + 1e-6)).sqrt() / geometry.half_length2 * weight
        rows = torch.stack([x * x, y * y, z * z, 2 * x * y, 2 * x * z, 2 * y * z], 1) * scale[:, None]
        gram = rows @ rows.mT * (1 + 1e-5 * torch.eye(6, device=rows.device))
        xx, yy, zz, xy, xz, yz = torch.linalg.solve_ex(gram, rows @ weight[..., None]).result[..., 0].unbind(1)

        # Over slopes the form is a paraboloid. Its vertex is the normal, and curvature / minimum gives 1 / α².
        determinant = xx * yy - xy * xy
        slope_x, slope_y = (xy * yz - yy * xz) / determinant, (xy * xz - xx * yz) / determinant
        minimum = zz + xz * slope_x + yz * slope_y
        log_alpha = (minimum.abs() / determinant.sqrt()).log() / 2
        p, q = (yy - xx) / (xx + yy), -2 * xy / (xx + yy)
        eccentricity = torch.hypot(p, q).clamp(1e-6, 0.999)
        to_log_ratio = eccentricity.atanh() / (2 * eccentricity)
        theta = torch.stack([slope_x, slope_y, log_alpha, p * to_log_ratio, q * to_log_ratio], 1)
        return theta.nan_to_num().clamp(*constant(parameters.BOUNDS, theta))  # NaN if the form is indefinite

    def start(self) -> Tensor:
        """Initial parameters, (B, 6): the best of the algebraic fit and some isotropic lobes, with F0 fitted."""
        brightest = self.geometry.wi.take_along_dim(self.target.argmax(1)[:, None, None], 2)
        slopes, weight2 = self.space.slopes((brightest + self.geometry.wo)[..., 0]), self.weight.square()
        shapes = [self._algebraic_fit()]
        for alpha in ALPHA_GRID:
            # The brightest emitter's half vector locates a narrow lobe better than the decoded normal does.
            centre = slopes if alpha < NORMAL_SIGMA else torch.zeros_like(slopes)
            shapes.append(F.pad(centre, (0, 3)) + constant((0, 0, math.log(alpha), 0, 0), slopes))
        energy, candidates, costs = (self.target.expm1() * weight2).sum(1, keepdim=True) + 1e-6, [], []
        for shape in shapes:
            shading = Shading(self.geometry, self.space.points(shape), self.emitter_alpha2)
            f0 = energy / ((shading.terms().f0_lobe * weight2).sum(1, keepdim=True) + 1e-6)
            candidates.append(theta := torch.cat([shape, f0.log().clamp(BOUNDS[0][5], BOUNDS[1][5])], 1))
            costs.append(self._errors(theta, shading.specular(theta[:, 5:].exp())).square().sum(1))
        return torch.stack(candidates).take_along_dim(torch.stack(costs, 1).argmin(1)[None, :, None], 0)[0]

    def solve(self) -> Tensor:
        """The fitted parameters, (B, 6)."""
        return minimise(self, self.start(), constant(BOUNDS, self.target), ITERATIONS, TOLERANCE)

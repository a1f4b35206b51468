"""From a decoded specular lumitexel to a frame and two roughnesses."""

import copy
import math
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.multiplex import parameters
from svcap.multiplex.decoders import Decoded, Network
from svcap.multiplex.least_squares import Residuals, minimise
from svcap.multiplex.lumitexel import choose_emitters, chunks, incidence
from svcap.multiplex.parameters import Chart
from svcap.multiplex.rig import Rig
from svcap.multiplex.shading import Shading
from svcap.rendering.tensors import constant

EMITTERS, BLOCK = 96, 4
ITERATIONS, TOLERANCE = 4, 2  # see `minimise`
ALPHA_GRID = (0.02, 0.2)  # of the isotropic lobes that are tried as starting points
NORMAL_DOUBT = 0.06  # of the normal decoder's answer, in radians
PULLS = (1 / NORMAL_DOUBT, 1 / NORMAL_DOUBT, 0, 0.5, 0.5, 0)  # of each parameter towards 0
BOUNDS = ((*parameters.BOUNDS[0], math.log(0.003)), (*parameters.BOUNDS[1], 0.5))  # the sixth is log F0


def emitter_blocks(rig: Rig) -> Tensor:
    """The emitters' indices, a row for each block of `BLOCK` × `BLOCK`; or for each emitter, if there are few."""
    if len(rig.weights) <= EMITTERS * BLOCK**2:
        return torch.arange(len(rig.weights))[:, None]
    blocks = []
    for image in rig.by_panel(torch.arange(len(rig.weights), dtype=torch.float64)):
        padded = F.pad(image[None], (0, -image.shape[1] % BLOCK, 0, -image.shape[0] % BLOCK), mode="replicate")
        blocks.append(F.pixel_unshuffle(padded, BLOCK).flatten(1).T)
    return torch.cat(blocks).long()


class LumitexelFit:
    """The least-squares problem for B decoded lumitexels, each at a few emitters in and around its highlight."""

    def __init__(self, network: Network, blocks: Tensor, decoded: Decoded, chart: Chart) -> None:
        """`blocks` are the rig's `emitter_blocks`."""
        self.chart, self.blur, side = chart, network.rig.blur, math.isqrt(blocks.shape[1])
        middles = blocks[None, :, side // 2 * (side + 1)]
        codes = (decoded.specular_code[chunk] for chunk in chunks(chart.position, len(blocks)))
        choices = (choose_emitters(network.specular(code, middles), EMITTERS) for code in codes)
        which, counts = map(torch.cat, zip(*choices, strict=True))
        within = torch.arange(which.shape[1], device=which.device) * 7 % side**2  # a block chosen often is covered
        chosen = blocks[which, within]
        self.incidence = incidence(network.rig, chart.position, network.emitters(chosen))
        self.target = network.specular(decoded.specular_code, chosen).log1p()
        # Errors count relative to the lumitexel, unless it is too faint to be trusted.
        size = (counts * self.target.square()).sum(1, keepdim=True).sqrt()
        self.weight = counts.sqrt() / (0.05 * size + 0.03)

    def select(self, index: Tensor) -> Self:
        subset = copy.copy(self)
        subset.chart, subset.incidence = self.chart.select(index), self.incidence.select(index)
        subset.target, subset.weight = self.target[index], self.weight[index]
        return subset

    def _misfit(self, theta: Tensor, specular: Tensor) -> Tensor:
        misfit = ((specular + 1).log() - self.target) * self.weight
        return torch.cat([misfit, theta * constant(PULLS, theta)], 1)

    def residuals(self, theta: Tensor) -> Residuals:
        points, f0 = self.chart.points(theta), theta[:, 5:].exp()
        shading = Shading(self.incidence, points, self.blur)
        specular = shading.specular(f0)

        def jacobian() -> Tensor:
            slope, count = self.weight / (specular + 1), specular.shape[1]
            rows = theta.new_empty(len(theta), 6, count + 6)
            rows[:, :5, :count] = self.chart.changes(theta, points, self.blur) @ shading.derivatives(specular * slope)
            rows[:, 5, :count] = shading.parts().gloss * slope * f0
            rows[:, :, count:] = constant(PULLS, theta).diag()
            return rows

        return self._misfit(theta, specular), jacobian

    def _algebraic_fit(self) -> Tensor:
        """A closed-form estimate of the first five parameters, (B, 5), that ignores masking and Fresnel.

        GGX's 1 / √D is a quadratic form in the half vector, so its six coefficients follow by linear least squares.
        """
        incidence, specular = self.incidence, self.target.expm1()
        x, y, z = (self.chart.frame @ (incidence.wi + incidence.wo)).unbind(1)
        weight = self.weight * specular / (specular + 1)  # to first order, residuals then match those of `_errors`
        scale = (specular / (incidence.irradiance + 1e-6)).sqrt() / incidence.half2 * weight
        rows = torch.stack([x * x, y * y, z * z, 2 * x * y, 2 * x * z, 2 * y * z], 1) * scale[:, None]
        gram = rows @ rows.mT * (1 + 1e-5 * torch.eye(6, device=rows.device))
        xx, yy, zz, xy, xz, yz = torch.linalg.solve_ex(gram, rows @ weight[..., None]).result[..., 0].unbind(1)

        # Over slopes the form is a paraboloid. Its vertex is the normal, and its curvatures over its minimum are 1 / α².
        determinant = xx * yy - xy * xy
        slope_x, slope_y = (xy * yz - yy * xz) / determinant, (xy * xz - xx * yz) / determinant
        minimum = zz + xz * slope_x + yz * slope_y
        log_alpha = (minimum.abs() / determinant.sqrt()).log() / 2
        p, q = (yy - xx) / (xx + yy), -2 * xy / (xx + yy)
        eccentricity = torch.hypot(p, q).clamp(1e-6, 0.999)
        stretch = eccentricity.atanh() / (2 * eccentricity)
        theta = torch.stack([slope_x, slope_y, log_alpha, p * stretch, q * stretch], 1)
        return theta.nan_to_num().clamp(*constant(parameters.BOUNDS, theta))  # NaN where the form is indefinite

    def start(self) -> Tensor:
        """Initial parameters, (B, 6): the best of the algebraic fit and a few isotropic lobes, each with a fitted F0."""
        brightest = self.incidence.wi.take_along_dim(self.target.argmax(1)[:, None, None], 2)
        slopes, weight2 = self.chart.slopes((brightest + self.incidence.wo)[..., 0]), self.weight.square()
        shapes = [self._algebraic_fit()]
        for alpha in ALPHA_GRID:
            # The brightest emitter's half vector locates a narrow lobe better than the decoded normal does.
            centre = slopes if alpha < NORMAL_DOUBT else torch.zeros_like(slopes)
            shapes.append(F.pad(centre, (0, 3)) + constant((0, 0, math.log(alpha), 0, 0), slopes))
        energy, candidates, costs = (self.target.expm1() * weight2).sum(1, keepdim=True) + 1e-6, [], []
        for shape in shapes:
            shading = Shading(self.incidence, self.chart.points(shape), self.blur)
            f0 = energy / ((shading.parts().gloss * weight2).sum(1, keepdim=True) + 1e-6)
            candidates.append(theta := torch.cat([shape, f0.log().clamp(BOUNDS[0][5], BOUNDS[1][5])], 1))
            costs.append(self._misfit(theta, shading.specular(theta[:, 5:].exp())).square().sum(1))
        return torch.stack(candidates).take_along_dim(torch.stack(costs, 1).argmin(1)[None, :, None], 0)[0]

    def solve(self) -> Tensor:
        """The parameters, (B, 6)."""
        return minimise(self, self.start(), constant(BOUNDS, self.target), ITERATIONS, TOLERANCE)

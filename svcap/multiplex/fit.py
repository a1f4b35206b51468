"""From a decoded specular lumitexel to a frame and two roughnesses."""

import math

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
ITERATIONS = 6
ALPHA_GRID = (0.012, 0.04, 0.12, 0.35)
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

    def start(self) -> Tensor:
        """The best of a grid over α, at the decoded normal and at the brightest emitter's half vector."""
        brightest = self.incidence.wi.take_along_dim(self.target.argmax(1)[:, None, None], 2)
        slopes, weight2 = self.chart.slopes((brightest + self.incidence.wo)[..., 0]), self.weight.square()
        energy, tries, costs = (self.target.expm1() * weight2).sum(1) + 1e-6, [], []
        for leaning in (F.pad(slopes, (0, 4)) * share for share in (0, 1)):
            points = self.chart.points(leaning)
            for alpha in ALPHA_GRID:
                shading = Shading(self.incidence, points._replace(alpha=points.alpha * alpha), self.blur)
                f0, theta = energy / ((shading.parts().gloss * weight2).sum(1) + 1e-6), leaning.clone()
                theta[:, 2].fill_(math.log(alpha))
                theta[:, 5] = f0.log().clamp(BOUNDS[0][5], BOUNDS[1][5])
                tries.append(theta)
                costs.append(self._misfit(theta, shading.specular(theta[:, 5:].exp())).square().sum(1))
        return torch.stack(tries).take_along_dim(torch.stack(costs, 1).argmin(1)[None, :, None], 0)[0]

    def solve(self) -> Tensor:
        """The parameters, (B, 6)."""
        return minimise(self.residuals, self.start(), constant(BOUNDS, self.target), ITERATIONS)

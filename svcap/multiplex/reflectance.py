"""From B points' photos to their reflectance: decode, fit the lumitexel, then answer to the photos themselves."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from svcap.estimation.least_squares import AlbedoSystem
from svcap.multiplex.decoders import Network
from svcap.multiplex.encoder import differences
from svcap.multiplex.fit import LumitexelFit, emitter_blocks
from svcap.multiplex.least_squares import Residuals, minimise
from svcap.multiplex.lumitexel import Parts, Points, matte_lumitexel
from svcap.multiplex.parameters import BOUNDS, Chart
from svcap.multiplex.rerender import EmitterTree, Lighting
from svcap.multiplex.synthesis import LAMP_SPREAD, NOISE
from svcap.rendering.tensors import constant

POINTS_AT_ONCE, POINTS_ON_A_GPU = 512, 8192
REFINEMENTS, TOLERANCE = 3, 50  # see `minimise`
DOUBTS = (0.08, 0.08, 0.4, 0.4, 0.4)  # of the lumitexel's fit, in its first five parameters
USUAL_STRETCH = 0.6  # where the photos hardly show the highlight, it is taken to be round
MODEL_DOUBT = 0.01  # of a re-rendered measurement, relative to the point's mean photo
LEAST_COVERAGE = 0.2  # the share of a highlight that must fall on emitters for it to count as measured
NUDGE = 2e-3


class Reflectance(NamedTuple):
    points: Points
    diffuse: Tensor  # (B, 3)
    specular: Tensor  # (B, 3)
    valid: Tensor  # (B, 1): false where no emitter reaches the highlight, so that gloss is a guess
    misfit: Tensor  # (B, measurements): the grey ones less their re-rendering, over the mean photo


class Solver(nn.Module):
    """It computes on `device`, where it holds a copy of the network and all that it needs of the rig."""

    def __init__(self, network: Network, device: torch.device | str = "cpu") -> None:
        super().__init__()
        rig, self.device = network.rig, torch.device(device)
        self.network = copy.deepcopy(network)
        self.tree = EmitterTree(rig, differences(network.encoder.shown().T).T)
        self.blocks = nn.Buffer(emitter_blocks(rig), persistent=False)
        self.points_at_once = POINTS_AT_ONCE if self.device.type == "cpu" else POINTS_ON_A_GPU
        self.model_doubt = LAMP_SPREAD if rig.is_dome else MODEL_DOUBT
        # A dome's lamps sample a highlight, and can catch only the share of it that they fill of the sky.
        self.least_coverage = LEAST_COVERAGE * (min(float(rig.weights.sum()) / 2, 1) if rig.is_dome else 1)
        self.to(device)

    def forward(
        self, photos: Tensor, position: Tensor | None = None, visible: Tensor | None = None, refine: bool = True
    ) -> Reflectance:
        """As `solve`, from the host and back to it."""
        position, visible = (None if values is None else values.to(self.device) for values in (position, visible))
        points, *rest = self.solve(photos.to(self.device), position, visible, refine)
        return Reflectance(Points(*(values.cpu() for values in points)), *(values.cpu() for values in rest))

    @torch.inference_mode()
    def solve(
        self, photos: Tensor, position: Tensor | None = None, visible: Tensor | None = None, refine: bool = True
    ) -> Reflectance:
        """`photos` is (B, 3, photos): radiance over the emitters' own.

        Without a `position` the decoded one is used. `visible` is as for `EmitterTree.lighting`.
        """
        grey, known = photos.mean(1), position is not None
        decoded = self.network(grey)
        chart = Chart(decoded.position if position is None else position, decoded.normal)
        first = LumitexelFit(self.network, self.blocks, decoded, chart).solve()
        theta, points = first[:, :5], chart.points(first)
        lighting = self.tree.lighting(points, visible)

        diffuse = diffuse_albedo(self.network, decoded.diffuse[:, None], points.position, points.normal)
        expected = torch.cat([diffuse, first[:, 5:].exp().clamp(max=1)], 1)
        in_grey, in_rgb = differences(grey), differences(photos)
        level = in_grey.abs().mean(1, keepdim=True) + 1e-6
        pairs = torch.maximum(grey[:, 0::2], grey[:, 1::2])
        doubt = torch.hypot(NOISE * pairs, max(self.model_doubt, 0 if known else 7 * MODEL_DOUBT) * level)
        if known and refine:
            problem = PhotoFit(lighting, chart, theta, in_grey, doubt, expected)
            tolerance = TOLERANCE * (MODEL_DOUBT / self.model_doubt) ** 2  # the same, relative to the measurements
            points = chart.points(minimise(problem, theta, constant(BOUNDS, theta), REFINEMENTS, tolerance))

        # Diffuse is expected to have the photos' colour. Specular is expected to be grey, unless it is a metal's.
        tint = in_rgb.abs().mean(2) / level
        metal = (expected[:, 1:] * 5 - 0.5).clamp(0, 1)
        in_colour = expected[:, None] * torch.stack([tint, 1 + metal * (tint - 1)], 2)
        shading = lighting.shade(points)
        albedos, misfit = _albedos(lighting.radiance(shading), in_rgb, doubt, in_colour)
        valid = shading.lobe.sum(1, keepdim=True) > self.least_coverage
        return Reflectance(points, albedos[..., 0], albedos[..., 1], valid, misfit.mean(1)[:, :-2] * doubt / level)


def diffuse_albedo(network: Network, decoded: Tensor, position: Tensor, normal: Tensor) -> Tensor:
    """(B, C): what best scales a white surface's lumitexel to the decoded ones, (B, C, coarse emitters)."""
    matte = matte_lumitexel(network.coarse_rig, position, normal, network.coarse_emitters())[:, None]
    return ((decoded * matte).sum(2) / (matte.square().sum(2) + 1e-6)).clamp(0, 1)


class PhotoFit(NamedTuple):
    """The least-squares problem of a surface against its grey measurements, with the albedos solved out."""

    lighting: Lighting
    chart: Chart
    first: Tensor  # (B, 5): the lumitexel's fit
    measured: Tensor  # (B, measurements)
    doubt: Tensor
    expected: Tensor  # (B, 2): diffuse albedo and F0

    def select(self, index: Tensor) -> "PhotoFit":
        return PhotoFit(self.lighting.select(index), self.chart.select(index), *(values[index] for values in self[2:]))

    def residuals(self, theta: Tensor) -> Residuals:
        lighting, chart, first, measured, doubt, expected = self
        shading = lighting.shade(points := chart.points(theta))
        parts = lighting.radiance(shading)
        albedos, misfit = _albedos(parts, measured[:, None], doubt, expected[:, None])

        def jacobian() -> Tensor:
            diffuse, f0 = albedos[:, 0].split(1, 1)
            local = shading.derivatives(shading.specular(f0), diffuse) @ lighting.patterns
            # To the albedos, a small change in the re-rendering is the opposite change in the measurements.
            nudged = measured[:, None] - NUDGE * chart.changes(theta, points, lighting.blur) @ local
            changed = (_albedos(parts, nudged, doubt, expected[:, None])[1] - misfit) / NUDGE
            priors = (1 / constant(DOUBTS, theta)).diag(), torch.eye(5, device=theta.device)[:, 3:] / USUAL_STRETCH
            return torch.cat([changed, torch.cat(priors, 1).expand(len(theta), -1, -1)], 2)

        priors = (theta - first) / constant(DOUBTS, theta), theta[:, 3:] / USUAL_STRETCH
        return torch.cat([misfit[:, 0], *priors], 1), jacobian


def _albedos(parts: Parts, measured: Tensor, doubt: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Diffuse albedo and F0 for each colour, (B, C, 2), and the residuals that they leave, in units of their doubt."""
    matte, gloss, rim = (part[:, None] / doubt[:, None] for part in parts)
    target, spread = measured / doubt[:, None] - rim, 0.25 * expected + 0.01
    dd, ds, ss = ((a * b).sum(2) for a, b in ((matte, matte), (matte, gloss), (gloss, gloss)))
    dd, ss = dd + spread[..., 0] ** -2, ss + spread[..., 1] ** -2
    dt, st = (torch.stack([(matte * target).sum(2), (gloss * target).sum(2)], 2) + expected / spread**2).unbind(2)
    albedos = torch.stack(AlbedoSystem(dd, ds, ss, dt, st).solve(highest=1), 2)
    misfit = target - albedos[..., :1] * matte - albedos[..., 1:] * gloss
    return albedos, torch.cat([misfit, (albedos - expected) / spread], 2)

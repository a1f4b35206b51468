"""From B points' photos to their reflectance: decode, fit the lumitexel, then answer to the photos themselves."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.least_squares import AlbedoSystem
from svcap.multiplex.decoders import Network
from svcap.multiplex.encoder import differences
from svcap.multiplex.fit import BOUNDS, LumitexelFit, as_points
from svcap.multiplex.least_squares import minimise
from svcap.multiplex.lumitexel import Parts, Points, lumitexel
from svcap.multiplex.rerender import EmitterTree
from svcap.multiplex.synthesis import NOISE

POINTS_AT_ONCE = 512
REFINEMENTS = 3
DOUBTS = (0.08, 0.08, 0.4, 0.4, 0.4)  # of the lumitexel's fit, in its first five parameters
USUAL_STRETCH = 0.6  # where the photos hardly show the highlight, it is taken to be round
MODEL_DOUBT = 0.01  # of a re-rendered measurement, relative to the point's mean photo
LEAST_COVERAGE = 0.2  # the share of a highlight that must fall on emitters for it to count as measured


class Reflectance(NamedTuple):
    points: Points
    diffuse: Tensor  # (B, 3)
    specular: Tensor  # (B, 3)
    valid: Tensor  # (B, 1): false where no emitter reaches the highlight, so that gloss is a guess
    misfit: Tensor  # (B, 16): the grey measurements less their re-rendering, over the mean photo


class Solver:
    def __init__(self, network: Network) -> None:
        self.network, shown = network, network.encoder.shown()
        # The differences of the pairs of photos, and then the light with all emitters on.
        self.tree = EmitterTree(network.rig, F.pad(differences(shown.T), (0, 1), value=1).T)

    @torch.no_grad()
    def __call__(
        self, photos: Tensor, position: Tensor | None = None, visible: Tensor | None = None, refine: bool = True
    ) -> Reflectance:
        """`photos` is (B, 3, PHOTOS): radiance over the emitters' own.

        Without a `position` the decoded one is used. `visible` is as for `EmitterTree.lighting`.
        """
        grey = photos.mean(1)
        decoded = self.network(grey)
        known, position = position is not None, decoded.position if position is None else position
        first = LumitexelFit(self.network, decoded, position).solve()

        points = as_points(first, position, decoded.normal)
        lighting, matte = self.tree.lighting(points, visible), lumitexel(self.network.coarse_rig, points).matte
        diffuse = ((decoded.diffuse * matte).sum(1) / (matte.square().sum(1) + 1e-6)).clamp(0, 1)
        expected = torch.stack([diffuse, first[:, 5].exp().clamp(max=1)], 1)
        in_grey, in_rgb = differences(grey), differences(photos)
        level = in_grey.abs().mean(1, keepdim=True) + 1e-6
        pairs = torch.maximum(grey[:, 0::2], grey[:, 1::2])
        doubt = torch.hypot(NOISE * pairs, (MODEL_DOUBT if known else 7 * MODEL_DOUBT) * level)

        def explain(theta: Tensor, measured: Tensor, expected: Tensor) -> tuple[Tensor, Tensor, Parts]:
            parts = lighting(as_points(theta, position, decoded.normal))
            return *_albedos(parts, measured, doubt, expected), parts

        def residuals(theta: Tensor) -> Tensor:
            misfit = explain(theta, in_grey[:, None], expected[:, None])[1][:, 0]
            return torch.cat([misfit, (theta - first[:, :5]) / torch.tensor(DOUBTS), theta[:, 3:] / USUAL_STRETCH], 1)

        theta = first[:, :5]
        if known and refine:
            theta = minimise(residuals, theta, torch.tensor(BOUNDS)[:, :5], REFINEMENTS)
        # Diffuse is expected to have the photos' colour. Specular is expected to be grey, unless it is a metal's.
        tint = in_rgb.abs().mean(2) / level
        metal = (expected[:, 1:] * 5 - 0.5).clamp(0, 1)
        in_colour = expected[:, None] * torch.stack([tint, 1 + metal * (tint - 1)], 2)
        albedos, misfit, parts = explain(theta, in_rgb, in_colour)
        valid = (parts.gloss + parts.rim)[:, -1:] > LEAST_COVERAGE
        points = as_points(theta, position, decoded.normal)
        return Reflectance(points, albedos[..., 0], albedos[..., 1], valid, misfit.mean(1)[:, :-2] * doubt / level)


def _albedos(parts: Parts, measured: Tensor, doubt: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Diffuse albedo and F0 for each colour, (B, C, 2), and the residuals that they leave, in units of their doubt."""
    matte, gloss, rim = (part[:, None, :-1] / doubt[:, None] for part in parts)
    target, spread = measured / doubt[:, None] - rim, 0.25 * expected + 0.01
    dd, ds, ss = ((a * b).sum(2) for a, b in ((matte, matte), (matte, gloss), (gloss, gloss)))
    dd, ss = dd + spread[..., 0] ** -2, ss + spread[..., 1] ** -2
    dt, st = (torch.stack([(matte * target).sum(2), (gloss * target).sum(2)], 2) + expected / spread**2).unbind(2)
    albedos = torch.stack(AlbedoSystem(dd, ds, ss, dt, st).solve(highest=1), 2)
    misfit = target - albedos[..., :1] * matte - albedos[..., 1:] * gloss
    return albedos, torch.cat([misfit, (albedos - expected) / spread], 2)

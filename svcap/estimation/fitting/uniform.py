"""One uniform material and the flash, fitted to the photo."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.flash import Flash, Lobes, Shading, censored_residual, lobes, shade
from svcap.estimation.least_squares import AlbedoSystem, Schedule, levenberg_marquardt
from svcap.estimation.planes import OFFSET, Observed, offset_log
from svcap.network.signals import MEAN_LEVEL
from svcap.rendering.brdf import Maps, roughness_to_alpha2
from svcap.rendering.filters import blur, grey, resize
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import constant

FIT_SIZE = 32
ROUGHNESS_GRID = (0.12, 0.2, 0.3, 0.45, 0.7)
VIGNETTE_GRID = (0.2, 3.0)
SCHEDULE = Schedule(10, 0.002, 10, strides=(1, 2.5))  # reweighting makes steps short, so a longer one is tried too
# What the photo's pixels, and the steps between them, count for against the priors. Texture makes neighbours alike,
# so pixels count for little.
INDEPENDENT_PIXELS = (20, 500)
STEP = 2  # pixels
BRIGHTNESS_DISCOUNT = 0.4  # texture varies more in brightness than in colour, so colour is the better witness
NUDGE = 2e-3  # for finite differences

# The parameters. Those before the albedos shape the two lobes.
PLACE, LOG_ROUGHNESS, VIGNETTE, LOG_DIFFUSE, LOG_SPECULAR = (
    slice(*at) for at in ((0, 2), (2, 3), (3, 4), (4, 7), (7, 10))
)
SHAPES, COUNT = LOG_DIFFUSE.start, LOG_SPECULAR.stop
BOUNDS = (-50, -50, math.log(0.08), 0, *[-7] * 6), (50, 50, math.log(0.95), 7, *[4] * 6)
TYPICAL = (0, 0, math.log(0.45), 0.2, *[math.log(0.2)] * 3, *[math.log(0.12)] * 3)
SPREAD = (1, 1, 0.45, 0.9, *[3] * 3, *[1.6] * 3)
UNKNOWN_SPREAD, KNOWN_SPREAD = 0.3, 0.08  # the prior's deviation of the flash from where it is expected
TINT_SPREAD = 0.1  # specular stays grey unless the photo insists


class Expectation(NamedTuple):
    """What is known of B photos before they are looked at."""

    camera: Tensor  # (B, 3). Its height is taken as given.
    aim: Tensor  # (B, 2), as in `Flash`
    posed: Tensor  # (B, 1): true where those were measured
    metal: Tensor  # (B, 1): 1 for a metal, −1 for a non-metal, and 0 where the user did not say
    vignette: float | None = None  # if measured


class Fit(NamedTuple):
    """A uniform material at the working level."""

    flash: Flash
    diffuse: Tensor  # (B, 3)
    specular: Tensor  # (B, 3)
    roughness: Tensor  # (B, 1)
    error: Tensor  # (B, 1): the mean of |log(photo / fit)|
    metal_odds: Tensor  # (B, 1): the logarithm of the odds that it is a metal
    metal_given: Tensor  # as in `Expectation`

    @property
    def maps(self) -> Maps:
        """One pixel of the material, which broadcasts."""
        flat = constant(((0, 0, 1),), self.diffuse)
        return Maps(*(values[..., None, None] for values in (self.diffuse, self.specular, self.roughness, flat)))

    def shading(self, points: Tensor) -> Shading:
        return shade(self.maps, self.flash, points)


def _magnitude(residual: Tensor) -> Tensor:
    """|residual|, rounded off near zero."""
    return (residual.square() + 0.01**2).sqrt()


class _Problem:
    """A robust, regularised least-squares problem. Parameters are (..., B, COUNT): any candidates for each photo."""

    def __init__(self, photo: Observed, grid: Grid, expected: Expectation) -> None:
        self.grid, self.expected = grid.scaled(FIT_SIZE / max(grid.shape)), expected
        self.points = self.grid.points(photo.tensor.device)
        small = photo.map(lambda image: resize(image, self.grid.shape))
        self.brightness = small.pixels.mean((1, 2, 3))[:, None].clamp(min=1e-4) / MEAN_LEVEL
        self.pixels, self.unclipped = small.pixels / self.brightness[..., None, None], (1 - small.clipped) ** 4
        self.log_pixels, self.height = offset_log(self.pixels), expected.camera[:, 2:]

        self.typical = constant(TYPICAL, self.pixels).repeat(len(self.pixels), 1)
        self.typical[:, PLACE] = expected.camera[:, :2]
        spread = constant(SPREAD, self.pixels).repeat(len(self.pixels), 1)
        spread[:, PLACE] = torch.where(expected.posed, KNOWN_SPREAD, UNKNOWN_SPREAD)
        if expected.vignette is not None:
            self.typical[:, VIGNETTE], spread[:, VIGNETTE] = expected.vignette, KNOWN_SPREAD
        self.precision = torch.diag_embed(spread**-2)
        self.precision[:, LOG_SPECULAR, LOG_SPECULAR] += (torch.eye(3, device=spread.device) - 1 / 3) / TINT_SPREAD**2

    def flash(self, theta: Tensor) -> Flash:
        position = torch.cat([theta[..., PLACE], self.height.expand(*theta.shape[:-1], 1)], -1)
        return Flash(position, self.expected.aim, theta[..., VIGNETTE], self.brightness)

    def lobes(self, theta: Tensor) -> Lobes:
        direction, strength = self.flash(theta).incident(self.points)
        alpha2 = flat_alpha2(theta[..., LOG_ROUGHNESS].exp(), self.grid.dx, self.height)
        return lobes(direction[..., 2:, :, :], alpha2[..., None, None], strength)

    def albedos(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        return theta[..., LOG_DIFFUSE, None, None].exp(), theta[..., LOG_SPECULAR, None, None].exp()

    def views(self, residual: Tensor) -> list[Tensor]:
        """Residuals, (..., 3, H, W), as they are and as steps between neighbours; each (..., M).

        Steps are what tell a highlight, which is smooth, from a patch of another colour, which has an edge.
        """
        image = residual - BRIGHTNESS_DISCOUNT * grey(residual)
        across, down = image[..., STEP:] - image[..., :-STEP], image[..., STEP:, :] - image[..., :-STEP, :]
        return [image.flatten(-3), torch.cat([across.flatten(-3), down.flatten(-3)], -1)]

    def residual(self, radiance: Tensor) -> Tensor:
        return torch.mul(*censored_residual(self.log_pixels, radiance, self.unclipped))

    def evaluate(self, theta: Tensor, unit: Lobes | None = None) -> tuple[Tensor, Tensor]:
        """The negative log posterior, for heavy-tailed residuals of unknown scale; and the rendering."""
        radiance, offset = (unit or self.lobes(theta)).radiance(*self.albedos(theta)), theta - self.typical
        cost = 0.5 * ((offset[..., None] * self.precision).sum(-2) * offset).sum(-1, keepdim=True)
        for count, view in zip(INDEPENDENT_PIXELS, self.views(self.residual(radiance)), strict=True):
            cost = cost + count * _magnitude(view).mean(-1, keepdim=True).log()
        return cost, radiance.flatten(-3)

    def linearise(self, theta: Tensor, radiance: Tensor) -> tuple[Tensor, Tensor]:
        """Iteratively reweighted least squares. The derivatives by the albedos are exact."""
        radiance, albedos = radiance.unflatten(-1, self.pixels.shape[1:]), self.albedos(theta)
        eye = torch.eye(COUNT, device=theta.device)
        nudged = self.lobes((theta[..., None, :] + F.pad(eye[:SHAPES] * NUDGE, (0, 0, 1, 0))).movedim(-2, 0))
        by_shape = ((Lobes(nudged.matte[1:], nudged.gloss[1:]).radiance(*albedos) - radiance) / NUDGE).movedim(0, -4)
        by_albedo = [
            (a * lobe[0])[..., None, :, :, :] * eye[:3, :3, None, None] for a, lobe in zip(albedos, nudged, strict=True)
        ]
        residual, counts = censored_residual(self.log_pixels, radiance, self.unclipped)
        jacobian = torch.cat([by_shape, *by_albedo], -4) * (counts / (radiance + OFFSET))[..., None, :, :, :]
        hessian, downhill = self.precision, self.precision @ (self.typical - theta)[..., None]
        for count, r, j in zip(INDEPENDENT_PIXELS, self.views(residual * counts), self.views(jacobian), strict=True):
            size = _magnitude(r)
            weighted = j * (count / size / size.sum(-1, keepdim=True))[..., None, :]
            hessian, downhill = hessian + weighted @ j.mT, downhill + weighted @ r[..., None]
        return hessian, downhill[..., 0]

    def start(self) -> Tensor:
        """The best of a grid over roughness, vignette and likely flash positions; albedos by weighted least squares."""
        whiteness = self.pixels.amin(1, keepdim=True) + grey(self.pixels)
        peaks = [self.points[:2].flatten(1).T[blur(whiteness, sigma).flatten(1).argmax(1)] for sigma in (0.8, 3.0)]
        places = torch.stack([self.typical[:, PLACE], *peaks])
        shapes = constant(tuple((math.log(r), v) for r in ROUGHNESS_GRID for v in VIGNETTE_GRID), places)
        theta = self.typical.repeat(len(places), len(shapes), 1, 1)
        theta[..., PLACE], theta[..., LOG_ROUGHNESS.start : VIGNETTE.stop] = places[:, None], shapes[:, None]
        theta = theta.flatten(0, 1)

        unit = self.lobes(theta)
        weight = ((self.unclipped + 0.01) / (blur(self.pixels, 1.0) + 0.05).square()).flatten(2)
        d, s = (lobe.flatten(2).transpose(0, 1) for lobe in unit)
        products = [a * b @ weight.mT for a, b in ((d, d), (d, s), (s, s))]
        products += [a @ (weight * self.pixels.flatten(2)).mT for a in (d, s)]
        system = AlbedoSystem(*(product.transpose(0, 1) for product in products))
        specular = system.unbounded()[1].clamp(min=0.01).minimum(system.st / system.ss + 1e-3)
        specular = (specular * specular.mean(-1, keepdim=True)).sqrt()  # halfway to grey
        theta[..., LOG_DIFFUSE] = system.diffuse_given(specular).clamp(min=OFFSET).log()
        theta[..., LOG_SPECULAR] = specular.log()
        return theta.take_along_dim(self.evaluate(theta, unit)[0].argmin(0, keepdim=True), 0)[0]


def flat_alpha2(roughness: Tensor, pixel: float, height: Tensor) -> Tensor:
    """α² as pixels of that width show it: they average over directions, which widens a sharp highlight."""
    return roughness_to_alpha2(roughness) + (pixel / height) ** 2 / 6


@torch.no_grad()
def fit_uniform(photo: Observed, grid: Grid, expected: Expectation, solve: bool = True) -> Fit:
    """Fit photos of the whole sample. Without `solve` the result is the prior."""
    problem = _Problem(photo, grid, expected)
    theta = problem.typical
    if solve:
        bounds = constant(BOUNDS, theta)
        theta, _ = levenberg_marquardt(problem.evaluate, problem.linearise, problem.start(), bounds, SCHEDULE)
    error = _magnitude(problem.residual(problem.lobes(theta).radiance(*problem.albedos(theta)))).mean((1, 2, 3))
    diffuse, specular, roughness = (theta[:, at].exp() for at in (LOG_DIFFUSE, LOG_SPECULAR, LOG_ROUGHNESS))
    return Fit(problem.flash(theta), diffuse, specular, roughness, error[:, None], 0 * roughness, expected.metal)

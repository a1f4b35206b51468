"""The maximum a posteriori fit of the flash, the tone curve and one uniform, flat material to a small copy of a photo.

Each photo is fitted twice, as a non-metal and as a metal, by Levenberg-Marquardt from the best points of a grid.
"""

import math
from itertools import pairwise, starmap
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.flash import Flash, censored_residual, censoring, shade
from svcap.estimation.least_squares import AlbedoSystem, Schedule, levenberg_marquardt
from svcap.estimation.planes import OFFSET, PhotoPlanes, offset_log
from svcap.estimation.shading import FlatSurface, Lobes, Shading
from svcap.estimation.tone_curve import apply_tone, undo_tone
from svcap.network.signals import MEAN_LEVEL
from svcap.rendering.brdf import Maps, roughness_to_alpha2
from svcap.rendering.filters import blur, grey, resize
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import constant

FIT_SIZE = 32
ROUGHNESS_GRID = (0.12, 0.2, 0.3, 0.45, 0.7)
SHARP_COUNT = 2  # so many of the first roughnesses give a sharp highlight
TRIAL_ITERATIONS = 6  # both starts are refined for so many iterations, and then only the better one
SMALL_HIGHLIGHT = 0.015  # the largest fraction of the photo that a small highlight clips
VIGNETTE_GRID = (0.2, 3.0)
SCHEDULE = Schedule(30, 0.002, 10, step_scales=(1, 2.5))  # reweighting makes steps short, so a longer one is tried too
TOLERANCE = 0.05  # in log posterior
# The effective number of independent observations in the two data terms, pixel values and their gradients. Texture
# correlates neighbouring pixels, so values count for little.
INDEPENDENT_PIXELS = (20, 500)
GRADIENT_SPAN = 2  # pixels, across which gradients are taken
# The fraction of a residual's mean over the colours that is ignored, since texture varies more in brightness than in
# colour.
BRIGHTNESS_DISCOUNT = 0.4
DIFFERENCE = 8e-3  # for finite differences; a smaller one would be lost in the rounding of cosines near 1
TONE_DIFFERENCE = 1e-3

# Slices of the parameter vector θ. The first `SHAPES` parameters decide the shape of the two lobes.
POSITION, AIM, LOG_ROUGHNESS, VIGNETTE, SPILL, STRETCH, LOG_DIFFUSE, LOG_SPECULAR, TONE = starmap(
    slice, pairwise((0, 2, 4, 5, 6, 7, 9, 12, 15, 18))
)
SHAPES, ALBEDOS, COUNT = LOG_DIFFUSE.start, slice(LOG_DIFFUSE.start, LOG_SPECULAR.stop), TONE.stop
BOUNDS = (
    (*[-50] * 4, math.log(0.08), 0, 0, -1.5, -1.5, *[-7] * 6, 0, 0, 0),
    (*[50] * 4, math.log(0.95), 14, 0.6, 1.5, 1.5, *[4] * 6, 0.5, 0.06, 0.8),
)

# Gaussian priors, as a mean and a deviation.
VIGNETTE_PRIOR, SPILL_PRIOR = (0.6, 1.0), (0.0, 0.1)
# Standard deviations of the flash's position and of the camera's aim: if the pose was measured, and if not.
POSITION_SIGMAS, AIM_SIGMAS = (0.08, 0.4), (0.08, 0.25)
MEASURED_VIGNETTE_SIGMA = 0.08
STRETCH_SIGMA, TONE_SIGMAS = 0.3, (0.12, 0.015, 0.3)
# The prior is on the falloff as the photo shows it, or a tone curve would be a cheap way to explain a strong one.
VIGNETTE_PER_CONTRAST = 3
# Without a pose, the camera's axis meets the sample somewhere between the photo's centre, for a phone that was aimed
# there, and the highlight, for one that was held level. The prior puts it this fraction of the way.
AIM_FRACTION = 0.7


class MaterialClass(NamedTuple):
    """A Gaussian prior on one class of material. Pairs are a mean and a standard deviation."""

    share: float  # the prior probability of this class
    log_roughness: tuple[float, float]
    log_gloss: tuple[float, float]  # specular over diffuse
    diffuse_tint: float  # the standard deviation of log diffuse's chroma
    specular_tint: float


# A non-metal reflects 0.02 to 0.08 without colour, and has an albedo of 0.02 to 0.8. A smooth falloff is far more often
# the flash's cone than a metal's broad lobe.
NON_METAL = MaterialClass(0.95, (math.log(0.42), 0.35), (math.log(0.22), 0.9), 0.8, 0.08)
METAL = MaterialClass(0.05, (math.log(0.36), 0.35), (math.log(20), 0.3), 0.8, 0.35)
CLASSES = NON_METAL, METAL
# A penalty on the log odds of metal, times α. A broad metal lobe can mimic errors in our model of the tone curve, the
# flash's cone or the highlight, and so fits better than it deserves to.
METAL_PENALTY = 60
LEVEL_PRIOR = (math.log(0.2), 2.0)  # of the log of the two albedos' geometric mean


# What may be known of a sample's metal.
NO_METAL, UNKNOWN, SOME_METAL, BARE_METAL = -1.0, 0.0, 0.5, 1.0


class FitPriors(NamedTuple):
    """What is known about B photos before their pixels are read: the priors of the fit."""

    camera: Tensor  # (B, 3). Its height is taken as given.
    aim: Tensor  # (B, 2), as in `Flash`
    posed: Tensor  # (B, 1): true where the camera and its aim were measured
    metal: Tensor  # (B, 1): `NO_METAL`, `UNKNOWN`, `SOME_METAL` or `BARE_METAL`
    vignette: float | None = None  # if measured
    linear: bool = False  # whether the pixels are known to have no tone curve


class Fit(NamedTuple):
    """The fitted flash and uniform material of B photos. Albedos are at the normalised exposure."""

    flash: Flash
    diffuse: Tensor  # (B, 3)
    specular: Tensor  # (B, 3)
    roughness: Tensor  # (B, 1)
    error: Tensor  # (B, 1): the mean of |log(photo / fit)|
    metal_odds: Tensor  # (B, 1): the logarithm of the odds that it is a metal
    metal_given: Tensor  # as in `FitPriors`

    @property
    def maps(self) -> Maps:
        """The material as maps of one pixel, which broadcast over any grid."""
        flat = constant(((0, 0, 1),), self.diffuse)
        return Maps(*(values[..., None, None] for values in (self.diffuse, self.specular, self.roughness, flat)))

    def shading(self, points: Tensor) -> Shading:
        return shade(self.maps, self.flash, points)

    def radiance(self, surface: FlatSurface) -> Tensor:
        diffuse, specular, roughness, _ = self.maps
        return surface.lobes(roughness_to_alpha2(roughness)).radiance(diffuse, specular)


def _magnitude(residual: Tensor) -> Tensor:
    """The Charbonnier loss: |residual|, rounded off near zero."""
    return torch.addcmul(constant((0.01**2,), residual), residual, residual).sqrt_()


def _brightness(light: Tensor) -> Tensor:
    """(B, 1): each image's mean over that of the normalised exposure."""
    return light.mean((1, 2, 3))[:, None].clamp(min=1e-4) / MEAN_LEVEL


def _prior(expected: FitPriors) -> tuple[Tensor, Tensor, Tensor]:
    """The Gaussian prior for each of `CLASSES` and each photo.

    Returns its mean, its precision matrix, and the constant in its negative log density, which includes the class
    probability.
    """
    like, posed = expected.camera, expected.posed
    mean = like.new_zeros(len(CLASSES), len(like), COUNT)
    # Linear combinations of θ that are independent a priori.
    rows = torch.eye(COUNT, device=like.device).repeat(*mean.shape[:2], 1, 1)
    sigma = torch.ones_like(mean)
    mean[..., POSITION], sigma[..., POSITION] = expected.camera[:, :2], torch.where(posed, *POSITION_SIGMAS)
    mean[..., AIM], sigma[..., AIM] = expected.aim, torch.where(posed, *AIM_SIGMAS)
    rows[..., AIM, POSITION] = rows[..., POSITION, POSITION] * torch.where(posed, 0, -AIM_FRACTION)[..., None]
    vignette = VIGNETTE_PRIOR if expected.vignette is None else (expected.vignette, MEASURED_VIGNETTE_SIGMA)
    mean[..., VIGNETTE], sigma[..., VIGNETTE] = vignette
    mean[..., SPILL], sigma[..., SPILL] = SPILL_PRIOR
    sigma[..., STRETCH], sigma[..., TONE] = STRETCH_SIGMA, constant(TONE_SIGMAS, like)
    rows[..., VIGNETTE, TONE.start] = VIGNETTE_PER_CONTRAST

    level, gloss = (1 / 6,) * 6, (-1 / 3,) * 3 + (1 / 3,) * 3
    tints = (2**-0.5, 0, -(2**-0.5)), (6**-0.5, -2 * 6**-0.5, 6**-0.5)
    albedo_rows = level, gloss, *((*tint, 0, 0, 0) for tint in tints), *((0, 0, 0, *tint) for tint in tints)
    rows[..., ALBEDOS, ALBEDOS] = constant(albedo_rows, like)
    for index, kind in enumerate(CLASSES):
        mean[index, :, LOG_ROUGHNESS], sigma[index, :, LOG_ROUGHNESS] = kind.log_roughness
        mean[index, :, LOG_DIFFUSE] = LEVEL_PRIOR[0] - kind.log_gloss[0] / 2
        mean[index, :, LOG_SPECULAR] = LEVEL_PRIOR[0] + kind.log_gloss[0] / 2
        sigmas = LEVEL_PRIOR[1], kind.log_gloss[1], *[kind.diffuse_tint] * 2, *[kind.specular_tint] * 2
        sigma[index, :, ALBEDOS] = constant(sigmas, like)
    rows = rows / sigma[..., None]
    # The normalisation counts only the prior widths that a photo narrows. It often leaves the diffuse tint unknown.
    widths = (kind.log_roughness[1] * kind.log_gloss[1] * kind.specular_tint / kind.share for kind in CLASSES)
    return mean, rows.mT @ rows, constant(tuple(map(math.log, widths)), like)[:, None, None]


class _Problem:
    """A robust, regularised least-squares problem. Parameters are (..., len(CLASSES), B, COUNT)."""

    def __init__(self, photo: PhotoPlanes, grid: Grid, expected: FitPriors) -> None:
        self.grid = grid.scaled(FIT_SIZE / max(grid.shape))
        self.points = self.grid.points(photo.tensor.device)
        small = photo.map(lambda image: resize(image, self.grid.shape))
        self.brightness = _brightness(small.pixels)
        self.photo, self.unclipped = small.pixels, (1 - small.clipped) ** 4
        self.pixels = self.photo / self.brightness[..., None, None]
        self.log_pixels, self.height = offset_log(self.pixels), expected.camera[:, 2:]

        self.posed = expected.posed
        self.mean, self.precision, self.normaliser = _prior(expected)
        sizes = constant((*[DIFFERENCE] * TONE.start, *[TONE_DIFFERENCE] * 3, 1), self.pixels)
        self.differences = F.pad(sizes[:-1].diag(), (0, 0, 1, 0))  # none, then one in each parameter
        self.difference_products = sizes[:-1, None] * sizes
        self.lobes_of_difference = constant((*range(SHAPES + 1), *[0] * (COUNT - SHAPES)), sizes).long()
        self.log_level = F.pad(self.brightness.log().expand(-1, 6), (ALBEDOS.start, COUNT - ALBEDOS.stop))

    def flash(self, theta: Tensor) -> Flash:
        position = torch.cat([theta[..., POSITION], self.height.expand(*theta.shape[:-1], 1)], -1)
        aim, vignette, spill, tone, stretch = (theta[..., at] for at in (AIM, VIGNETTE, SPILL, TONE, STRETCH))
        return Flash(position, aim, vignette, spill, self.brightness, tone, stretch)

    def lobes(self, theta: Tensor) -> Lobes:
        alpha2 = flat_alpha2(theta[..., LOG_ROUGHNESS].exp(), self.grid.dx, self.height)
        return self.flash(theta).incidence(self.points).flat().lobes(alpha2[..., None, None])

    def albedos(self, theta: Tensor) -> tuple[Tensor, ...]:
        return theta[..., ALBEDOS, None, None].exp().split(3, -3)

    def rendered(self, theta: Tensor, unit: Lobes) -> Tensor:
        """The pixels that `theta` gives, (..., 3, H, W), from its lobes for unit albedos."""
        level = self.brightness[..., None, None]
        return apply_tone(unit.radiance(*self.albedos(theta + self.log_level)), theta[..., TONE]) / level

    def residual(self, theta: Tensor, unit: Lobes) -> Tensor:
        return censored_residual(self.log_pixels, self.rendered(theta, unit), self.unclipped)

    def terms(self, residual: Tensor) -> list[Tensor]:
        """The two data terms of residuals (..., 3, H, W): the values, and their spatial gradients. Each is (..., M).

        Gradients are what tell a highlight, which is smooth, from a patch of another colour, which has an edge.
        """
        image = residual.sub(grey(residual), alpha=BRIGHTNESS_DISCOUNT)
        across = image[..., GRADIENT_SPAN:] - image[..., :-GRADIENT_SPAN]
        down = image[..., GRADIENT_SPAN:, :] - image[..., :-GRADIENT_SPAN, :]
        return [image.flatten(-3), torch.cat([across.flatten(-3), down.flatten(-3)], -1)]

    def cost(self, theta: Tensor, unit: Lobes) -> Tensor:
        """The negative log posterior, (..., 1), for Laplacian residuals of unknown scale."""
        offset = (theta - self.mean)[..., None, :, None]
        cost = self.normaliser.add((offset.mT * self.precision[..., None, :, :] * offset).sum((-2, -1)), alpha=0.5)
        for count, term in zip(INDEPENDENT_PIXELS, self.terms(self.residual(theta, unit)), strict=True):
            cost = cost.add(_magnitude(term).mean(-1, keepdim=True).log(), alpha=count)
        return cost

    def evaluate(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The cost; and, for `linearise`, the lobes at `theta` and one finite difference away in each parameter."""
        shifted = theta + self.differences[: SHAPES + 1].view(-1, *[1] * (theta.ndim - 1), COUNT)
        matte, gloss = self.lobes(shifted)
        return self.cost(theta, Lobes(matte[0], gloss[0])), torch.cat([matte, gloss], -3).movedim(0, -4).flatten(-4)

    def linearise(self, theta: Tensor, lobes: Tensor) -> tuple[Tensor, Tensor]:
        """The normal equations of iteratively reweighted least squares, by forward differences."""
        lobes = lobes.unflatten(-1, (-1, 2, *self.grid.shape)).movedim(-4, 0)[self.lobes_of_difference]
        shifted = theta + self.differences.view(-1, *[1] * (theta.ndim - 1), COUNT)
        log_rendered = offset_log(self.rendered(shifted, Lobes(*lobes.split(1, -3))))
        residual = self.log_pixels - log_rendered[:1]
        # With the residual as a last row, one product gives both sides of the normal equations.
        rows = torch.cat([log_rendered[1:] - log_rendered[:1], residual]) * censoring(residual, self.unclipped)
        products = []
        for count, term in zip(INDEPENDENT_PIXELS, self.terms(rows.movedim(0, -4)), strict=True):
            size = _magnitude(term[..., -1:, :])
            weight = constant((count,), size) / (size * size.sum(-1, keepdim=True))
            products.append((term[..., :-1, :] * weight) @ term.mT)
        system = torch.add(*products) / self.difference_products
        prior_descent = (self.precision * (self.mean - theta)[..., None, :]).sum(-1)
        return system[..., :-1] + self.precision, system[..., -1] + prior_descent

    def starts(self) -> Tensor:
        """Two starting points: the best of a grid search, and its best with a sharp highlight.

        The grid is over roughness, vignette and likely flash positions, with the albedos solved linearly. A small
        highlight changes too few pixels to win before the falloff has been fitted, so it is refined as a second start.
        A larger clipped patch is not, since it could be a white label.
        """
        whiteness = self.pixels.amin(1, keepdim=True) + grey(self.pixels)
        peaks = [self.points[:2].flatten(1).T[blur(whiteness, sigma).flatten(1).argmax(1)] for sigma in (0.8, 3.0)]
        prior_mean = self.mean[0]
        positions = torch.stack([prior_mean[:, POSITION], *peaks])[:, None]
        shapes = constant(tuple((math.log(r), v) for r in ROUGHNESS_GRID for v in VIGNETTE_GRID), positions)
        theta = prior_mean.repeat(len(positions), len(shapes), 1, 1)
        theta[..., POSITION], theta[..., LOG_ROUGHNESS.start : VIGNETTE.stop] = positions, shapes[:, None]
        theta[..., AIM] += (positions - prior_mean[:, POSITION]) * (AIM_FRACTION * ~self.posed)
        theta = theta.transpose(0, 1).flatten(0, 1)

        unit = self.lobes(theta)
        weight = ((self.unclipped + 0.01) / (blur(self.pixels, 1.0) + 0.05).square()).flatten(2)
        d, s = (lobe.flatten(2).transpose(0, 1) for lobe in unit)
        products = [a * b @ weight.mT for a, b in ((d, d), (d, s), (s, s))]
        products += [a @ (weight * self.pixels.flatten(2)).mT for a in (d, s)]
        system = AlbedoSystem(*(product.transpose(0, 1) for product in products))
        # A non-metal starts with grey gloss that leaves every colour some diffuse, and a metal with hardly any.
        alone = (system.st / system.ss).clamp(min=OFFSET)
        grey_gloss = system.solve()[1].mean(-1, keepdim=True).minimum(0.9 * alone.amin(-1, keepdim=True))
        grey_gloss = grey_gloss.clamp(min=OFFSET)
        specular = torch.stack([grey_gloss.expand_as(alone), alone], 1)
        paint = system.diffuse_given(grey_gloss).clamp(min=OFFSET)
        diffuse = torch.stack([paint, alone / math.exp(METAL.log_gloss[0])], 1)
        theta = theta[:, None].repeat(1, len(CLASSES), 1, 1)
        theta[..., LOG_DIFFUSE], theta[..., LOG_SPECULAR] = diffuse.log(), specular.log()
        cost = self.cost(theta, Lobes(unit.matte[:, None], unit.gloss[:, None]))
        sharp = SHARP_COUNT * len(VIGNETTE_GRID) * len(positions)
        best, small = _best(theta, cost), self.unclipped.mean((1, 2, 3))[:, None] > 1 - SMALL_HIGHLIGHT
        return torch.stack([best, torch.where(small, _best(theta[:sharp], cost[:sharp]), best)])


def _best(theta: Tensor, cost: Tensor) -> Tensor:
    """The candidate with the least cost along the first axis."""
    return theta.take_along_dim(cost.argmin(0, keepdim=True), 0)[0]


def flat_alpha2(roughness: Tensor, pixel: float, height: Tensor) -> Tensor:
    """α² as pixels of the width `pixel` show it from a camera at `height`.

    A pixel averages over a range of directions, which widens a sharp highlight.
    """
    return roughness_to_alpha2(roughness).add(height**-2, alpha=pixel**2 / 6)


class Solution(NamedTuple):
    """The best fit of each photo as each of `CLASSES`."""

    problem: _Problem
    theta: Tensor  # (len(CLASSES), B, COUNT)
    cost: Tensor

    @torch.no_grad()
    def choose(self, metal: Tensor) -> Fit:
        """The likelier class, unless what is known of the `metal`, as in `FitPriors`, rules it out."""
        problem, (non_metal, as_metal) = self.problem, self.theta
        odds = self.cost[0] - self.cost[1] - METAL_PENALTY * as_metal[:, LOG_ROUGHNESS].exp().square()
        theta = torch.where(((odds > 0) | (metal == BARE_METAL)) & (metal != NO_METAL), as_metal, non_metal)
        brightness = _brightness(undo_tone(problem.photo, theta[:, TONE]))
        diffuse, specular = (theta[:, ALBEDOS].exp() * problem.brightness / brightness).split(3, 1)
        error = _magnitude(problem.residual(theta, problem.lobes(theta))).mean((1, 2, 3))
        flash = problem.flash(theta)._replace(brightness=brightness)
        return Fit(flash, diffuse, specular, theta[:, LOG_ROUGHNESS].exp(), error[:, None], odds, metal)


@torch.no_grad()
def solve_uniform(
    photo: PhotoPlanes, grid: Grid, expected: FitPriors, solve: bool = True, iterations: int | None = None
) -> Solution:
    """Fit photos of the whole sample until they converge, or for a fixed number of `iterations`.

    Without `solve` the result is the prior's mean.
    """
    problem = _Problem(photo, grid, expected)
    if not solve:
        return Solution(problem, problem.mean, problem.normaliser.expand(-1, len(expected.camera), 1))
    bounds = constant(BOUNDS, problem.mean).clone()
    bounds[1, TONE] *= not expected.linear

    def refine(start: Tensor, count: int) -> tuple[Tensor, Tensor]:
        schedule = SCHEDULE._replace(iterations=count, tolerance=None if iterations else TOLERANCE)
        return levenberg_marquardt(problem.evaluate, problem.linearise, start, bounds, schedule)

    start = _best(*refine(problem.starts(), TRIAL_ITERATIONS))
    return Solution(problem, *refine(start, (iterations or SCHEDULE.iterations) - TRIAL_ITERATIONS))


def fit_uniform(
    photo: PhotoPlanes, grid: Grid, expected: FitPriors, solve: bool = True, iterations: int | None = None
) -> Fit:
    """As `solve_uniform`, with the likelier of `CLASSES` taken."""
    return solve_uniform(photo, grid, expected, solve, iterations).choose(expected.metal)

"""Align each photo to the re-rendering of the maps under its own light, which has the same shading.

Alternating between the maps and the warps is slow to converge, since each takes up the other's error. So the maps'
unknowns are eliminated from every Gauss-Newton step, and the warps of all photos are solved at once.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import LogMaps, offset_log
from svcap.estimation.pyramid import resample
from svcap.estimation.series.lights import Lights
from svcap.estimation.series.per_pixel import RIGHT_SIDE
from svcap.estimation.series.views import Views
from svcap.estimation.shading import Shading
from svcap.rendering.filters import blur, blur_3x3, gradient, grey
from svcap.rendering.grid import Grid

PHOTO_PIXELS = 6_500_000  # in all photos together, at most, in the last octave that is aligned
CELLS = 16  # along the longer side
STEPS = 10  # at most, in the two coarsest octaves; half as many in each next one
# The weight of colour beside brightness under flashes; it is low as JPEG blurs colour. Under lamps it is 1, since
# shadows corrupt brightness.
COLOUR_WEIGHT = 0.15
DAMPING, PER_DEGREE = 1e-3, 4  # of a step, for each pixel in a cell; and its factor for each degree above the first
PIXEL_VARIANCE = 100  # the prior variance of a pixel's albedo and slopes, relative to the photos' noise
# The prior's precision on a warp, for each pixel, in pixels. Shading makes relief seem to move with the light, by an
# error that more pixels do not average out. Pigment gives a precision well above this, and mere relief does not.
PRIOR_PRECISION = 0.08
PRIOR_SCALE = 0.8  # pixels: the scale of the heavy-tailed prior, beyond which it gives way
TOLERANCE = 0.05  # pixels: a smaller step ends an octave
MOVING = slice(2, None)  # the equations' rows, without the first photo's x and y


class Warp(NamedTuple):
    """For each photo, a polynomial that says how far right and up it shows each point of the sample."""

    coefficients: Tensor  # (N, 2, terms)
    degree: int

    def terms(self, points: Tensor) -> Tensor:
        """(terms, H, W): products of Chebyshev polynomials."""
        x, y = points[:2].clamp(-1, 1).acos()
        orders = [(d - n, n) for d in range(self.degree + 1) for n in range(d + 1)]
        return torch.stack([torch.cos(i * x) * torch.cos(j * y) for i, j in orders])

    def at(self, grid: Grid) -> Tensor:
        """(N, 2, H, W), in the sample's units."""
        return torch.tensordot(self.coefficients, self.terms(grid.points(self.coefficients.device)), 1)


class Cells(NamedTuple):
    """Squares of pixels. Within one, the lights' directions and the warps are taken to be constant."""

    grid: Grid
    centres: Grid
    side: int

    @classmethod
    def of(cls, grid: Grid) -> "Cells":
        side = min(max(max(grid.shape) // CELLS, 6), *grid.shape)
        rows, columns = grid.height // side, grid.width // side
        inner = grid.crop(grid.height % side // 2, grid.width % side // 2, rows * side, columns * side)
        return cls(grid, inner.resized(rows, columns), side)

    def split(self, images: Tensor) -> Tensor:
        """From (N, C, H, W) to (cells, N, C, pixels)."""
        inner = images[..., *self.grid.window(self.centres)]
        blocks = inner.unflatten(3, (-1, self.side)).unflatten(2, (-1, self.side))
        return blocks.permute(2, 4, 0, 1, 3, 5).reshape(-1, *images.shape[:2], self.side**2)


def find_warp(views: Views, lights: Lights, log_maps: LogMaps, degree: int) -> tuple[Warp, float]:
    """Align the photos from coarse to fine, with the first held still. Also returns the finest pixel width used.

    Of `log_maps`, which are on `views.joint_octave`, only the broad gloss is used.
    """
    count = len(views.captures)
    warp = Warp(lights.position.new_zeros(count, 2, (degree + 1) * (degree + 2) // 2), degree)
    last = views.pyramids[0].octave_within(PHOTO_PIXELS // count)
    colour_weight = 1 if lights.flash_count < count else COLOUR_WEIGHT
    broad = LogMaps(blur(log_maps.tensor, 3.0))
    broad.slope.zero_()
    for octave in range(last + 1):
        grid, (photos, weight, _) = views.grids[octave], views.read(octave)
        detail = _detail(photos.pixels)
        weight = weight * (1 - photos.clipped.amax(1, keepdim=True))
        cells = Cells.of(grid)
        maps = LogMaps(resample(broad.tensor, views.grids[views.joint_octave], cells.centres)).maps()
        derivatives = _derivatives(lights.at(cells.centres.points(views.device)).shade(maps))
        of_albedo, _ = derivatives.split((1, 2), -1)
        shown = (cells.split(weight).mean(3) > 0.8).float()
        for _ in range(max(STEPS >> max(octave - 1, 0), 2)):
            moved = _warped(detail, warp, grid)
            brightness, _ = moved.split(1, 1)
            equations = _equations(brightness, cells, derivatives, shown)
            equations += colour_weight * _equations(_chroma_residual(moved), cells, of_albedo, shown)
            step = _step(equations, cells, warp, min(degree, octave + 1) if octave < last else degree)
            warp = warp._replace(coefficients=warp.coefficients + step * grid.dx)
            if step.norm(dim=2).max() < TOLERANCE:
                break
    return warp, views.grids[last].dx


def _detail(pixels: Tensor) -> Tensor:
    """(N, 2, H, W): a band of log brightness, and of the log of red over blue."""
    pixels = pixels / (4 * pixels.mean((2, 3), keepdim=True) + 1e-9)
    red, _, blue = pixels.split(1, 1)
    planes = blur_3x3(torch.cat([offset_log(grey(pixels)), offset_log(red) - offset_log(blue)], 1), 0.5)
    return planes - _local_mean(planes, 6)


def _local_mean(images: Tensor, side: int) -> Tensor:
    return F.interpolate(F.avg_pool2d(images, side, ceil_mode=True), images.shape[2:], mode="bilinear")


def _chroma_residual(detail: Tensor) -> Tensor:
    """Colour detail, less the part that follows brightness across the photos, as gloss and the tone curve make it."""
    brightness, colour = detail.split(1, 1)
    light, hue = (plane - plane.mean(0) for plane in (brightness, colour))
    covariance, variance = (_local_mean((light * plane).mean(0, keepdim=True), 8) for plane in (hue, light))
    return colour - light * (covariance / (variance + 1e-6))


def _warped(images: Tensor, warp: Warp, grid: Grid) -> Tensor:
    if not warp.coefficients.any():
        return images
    x, y = (grid.points(images.device)[:2] + warp.at(grid)).unbind(1)
    u, v = (x - grid.left) * (2 / grid.width / grid.dx) - 1, (grid.top - y) * (2 / grid.height / grid.dy) - 1
    return F.grid_sample(images, torch.stack([u, v], -1), padding_mode="border", align_corners=False)


def _derivatives(shading: Shading) -> Tensor:
    """(cells, N, 3): the derivatives of each photo's log brightness by log albedo and by the two slopes."""
    return F.pad(shading.sensitivity, (0, 0, 0, 0, 1, 0), value=1).flatten(2).permute(2, 0, 1)


def _equations(plane: Tensor, cells: Cells, derivatives: Tensor, shown: Tensor) -> Tensor:
    """Each cell's normal equations in the shifts of a plane of the photos: (cells, 2N, 2N + 1).

    `derivatives` are those of a pixel's own unknowns, and `shown`, (cells, N, 1), is 0 where a photo misses a cell.
    """
    values, gradients = cells.split(plane)[:, :, 0], cells.split(gradient(plane)) / 2
    derivatives, eye = derivatives * shown, torch.eye(derivatives.shape[2], device=values.device)
    explained = derivatives @ torch.linalg.solve(derivatives.mT @ derivatives + eye / PIXEL_VARIANCE, derivatives.mT)
    unexplained = torch.diag_embed(shown[..., 0]) - explained
    residual = unexplained @ values  # the photos less their re-renderings
    squares = (values * residual).sum(1, keepdim=True) / (unexplained.diagonal(0, 1, 2).sum(1) + 0.1)[:, None, None]
    trusted = gradients / (squares + 2 * squares.mean(2, keepdim=True) + 1e-7)[:, None]
    hessian = trusted.flatten(1, 2) @ gradients.flatten(1, 2).mT * torch.kron(unexplained, eye.new_ones(1, 2, 2))
    return torch.cat([hessian, -(trusted * residual[:, :, None]).sum(3).flatten(1)[..., None]], 2)


def _step(equations: Tensor, cells: Cells, warp: Warp, degree: int) -> Tensor:
    """The change in the warp's coefficients up to that degree, in pixels."""
    degrees = equations.new_tensor([d for d in range(degree + 1) for _ in range(d + 1)])
    terms = warp.terms(cells.centres.points(equations.device)).flatten(1)[: len(degrees)]
    hessian, descent = equations[:, MOVING, MOVING.start : RIGHT_SIDE], equations[:, MOVING, RIGHT_SIDE]
    system = torch.einsum("cij,klc->ikjl", hessian, terms[:, None] * terms).flatten(2).flatten(0, 1)
    damping = (DAMPING * cells.side**2 * PER_DEGREE ** (degrees - 1).relu()).repeat(hessian.shape[1])
    # The prior is on each photo's warp less their mean, so that the first photo counts like any other.
    count = len(warp.coefficients)
    centring = torch.eye(count - 1, device=equations.device) - 1 / count
    precision = torch.kron(centring, torch.eye(2 * len(degrees), device=equations.device))
    so_far = warp.coefficients[..., : len(degrees)] / cells.grid.dx
    largest = (so_far - so_far.mean(0)).square().sum((1, 2)).max()
    precision *= PRIOR_PRECISION * len(equations) * cells.side**2 / (1 + largest / PRIOR_SCALE**2) ** 2
    pull = precision @ so_far[1:].flatten()
    step = torch.linalg.solve(system + damping.diag() + precision, (terms @ descent).T.flatten() - pull)
    step = step.view(-1, 2, len(degrees))
    return F.pad(step, (0, warp.coefficients.shape[2] - len(degrees), 0, 0, 1, 0))

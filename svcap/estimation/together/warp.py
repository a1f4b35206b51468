"""Align each photo to the re-rendering of the maps under its own light, which has the same shading.

Alternating between the maps and the warps is slow to converge, since each takes up the other's error. So the maps'
unknowns are eliminated from every Gauss-Newton step, and the warps of all photos are solved at once.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import offset_log
from svcap.estimation.together.lights import Lights
from svcap.estimation.together.views import Views
from svcap.rendering.filters import gradient, grey
from svcap.rendering.grid import Grid

PHOTO_PIXELS = 6_500_000  # in all photos together, at most, in the last octave that is aligned
CELLS = 16  # along the longer side. Within one, the lights' directions and the warps are taken to be constant
STEPS = 3
SHIFT_DOUBT, PER_DEGREE = 2.0, 0.5  # in an octave's pixels; and the factor on that for each degree above the first
RELIEF = 100  # the variance that albedo or a slope may add to a pixel, over the photos' own
SETTLED = 0.1  # pixels


class Warp(NamedTuple):
    """For each photo, a polynomial that says how far right and up it shows each point of the sample."""

    coefficients: Tensor  # (N, 2, terms)
    degree: int

    def terms(self, points: Tensor) -> Tensor:
        """(terms, H, W): products of Chebyshev polynomials."""
        x, y = points[:2].clamp(-1, 1).acos()
        return torch.stack(
            [torch.cos((d - n) * x) * torch.cos(n * y) for d in range(self.degree + 1) for n in range(d + 1)]
        )

    def at(self, grid: Grid) -> Tensor:
        """(N, 2, H, W), in the sample's units."""
        return torch.tensordot(self.coefficients, self.terms(grid.points(self.coefficients.device)), 1)


def find_warp(views: Views, lights: Lights, degree: int) -> tuple[Warp, float]:
    """From coarse to fine; and the width of the finest pixels that it was found on. The first photo stays as it is."""
    count = len(views.captures)
    warp = Warp(lights.position.new_zeros(count, 2, (degree + 1) * (degree + 2) // 2), degree)
    last = views.pyramids[0].octave_within(PHOTO_PIXELS // count)
    for octave in range(min(views.joint, 1), last + 1):
        grid, (photos, weight, _) = views.grids[octave], views.read(octave)
        detail = _detail(photos.pixels)
        weight = weight * (1 - photos.clipped.amax(1, keepdim=True))
        for _ in range(STEPS):
            step = _step(_warped(detail, warp, grid), weight, lights, warp, grid)
            warp = warp._replace(coefficients=warp.coefficients + step * grid.dx)
            if step.norm(dim=2).max() < SETTLED:
                break
    return warp, views.grids[last].dx


def _smooth(image: Tensor) -> Tensor:
    for axis, padding in ((-1, (1, 1, 0, 0)), (-2, (0, 0, 1, 1))):
        padded, size = F.pad(image, padding, mode="replicate"), image.shape[axis]
        image = (padded.narrow(axis, 0, size) + padded.narrow(axis, 2, size)).add_(image, alpha=2).mul_(0.25)
    return image


def _detail(pixels: Tensor) -> Tensor:
    """(N, 2, H, W): a band of log brightness, and of the log of red over blue."""
    pixels = pixels / (4 * pixels.mean((2, 3), keepdim=True) + 1e-9)
    planes = _smooth(torch.cat([offset_log(grey(pixels)), offset_log(pixels[:, :1]) - offset_log(pixels[:, 2:])], 1))
    return planes - _local_mean(planes, 6)


def _local_mean(images: Tensor, side: int) -> Tensor:
    return F.interpolate(F.avg_pool2d(images, side, ceil_mode=True), images.shape[2:], mode="bilinear")


def _pigment(detail: Tensor) -> Tensor:
    """Colour, less what follows the differences in brightness between the photos, as gloss and the tone curve make."""
    light, colour = (detail - detail.mean(0)).split(1, 1)
    covariance, variance = (_local_mean((light * plane).mean(0, keepdim=True), 8) for plane in (colour, light))
    return detail[:, 1:] - light * (covariance / (variance + 1e-6))


def _warped(images: Tensor, warp: Warp, grid: Grid) -> Tensor:
    if not warp.coefficients.any():
        return images
    x, y = (grid.points(images.device)[:2] + warp.at(grid)).unbind(1)
    u, v = (x - grid.left) * (2 / grid.width / grid.dx) - 1, (grid.top - y) * (2 / grid.height / grid.dy) - 1
    return F.grid_sample(images, torch.stack([u, v], -1), padding_mode="border", align_corners=False)


def _step(detail: Tensor, weight: Tensor, lights: Lights, warp: Warp, grid: Grid) -> Tensor:
    """The change in the warp's coefficients, in pixels."""
    count, side = len(detail), min(max(max(grid.shape) // CELLS, 8), *grid.shape)
    rows, columns = grid.height // side, grid.width // side
    inner = grid.crop(grid.height % side // 2, grid.width % side // 2, rows * side, columns * side)
    centres = inner.resized(rows, columns).points(detail.device)

    def by_cell(images: Tensor) -> Tensor:
        """From (N, C, H, W) to (cells, N, C, pixels)."""
        blocks = images[..., *grid.window(inner)].unflatten(3, (columns, side)).unflatten(2, (rows, side))
        return blocks.permute(2, 4, 0, 1, 3, 5).reshape(rows * columns, *images.shape[:2], -1)

    # What a change in albedo and in each slope does to each photo: (cells, N, 3).
    wi = lights.at(centres).wi.flatten(2).permute(2, 0, 1)
    effects = wi.roll(1, 2) / wi[..., 2:]
    shown = (by_cell(weight).mean(3) > 0.8).float()
    brightness, colour = (
        _equations(by_cell(plane)[:, :, 0], by_cell(gradient(plane)) / 2, basis, shown)
        for plane, basis in ((detail[:, :1], effects), (_pigment(detail), effects[..., :1]))
    )
    hessian, downhill = (brightness + colour)[:, 2:, 2:].split((2 * count - 2, 1), 2)

    terms = warp.terms(centres).flatten(1)
    system = torch.einsum("cij,klc->ikjl", hessian, terms[:, None] * terms)
    degrees = terms.new_tensor([max(d - 1, 0) for d in range(warp.degree + 1) for _ in range(d + 1)])
    # Neighbouring pixels err alike, so a cell counts as a few of them.
    precision = ((SHIFT_DOUBT * PER_DEGREE**degrees) ** -2 * side**2 / 4).repeat(2 * count - 2)
    right = torch.einsum("ci,kc->ik", downhill[..., 0], terms).flatten()
    step = torch.linalg.solve(system.reshape(len(right), -1) + precision.diag(), right)
    return F.pad(step.view(count - 1, 2, -1), (0, 0, 0, 0, 1, 0))


def _equations(values: Tensor, gradients: Tensor, effects: Tensor, shown: Tensor) -> Tensor:
    """Each cell's normal equations in the photos' shifts, (cells, 2N, 2N + 1).

    `values` are (cells, N, pixels), and `gradients` (cells, N, 2, pixels). `effects`, (cells, N, K), are what each of a
    pixel's unknowns does to the photos, and `shown`, (cells, N, 1), is 0 for a photo that misses the cell.
    """
    effects, eye = effects * shown, torch.eye(effects.shape[2], device=values.device)
    explained = effects @ torch.linalg.solve(effects.mT @ effects + eye / RELIEF, effects.mT)
    unexplained = torch.diag_embed(shown[..., 0]) - explained
    residual = unexplained @ values  # the photos less their re-renderings
    squares = (values * residual).sum(1, keepdim=True) / (unexplained.diagonal(0, 1, 2).sum(1) + 0.1)[:, None, None]
    trusted = gradients / (squares + 2 * squares.mean(2, keepdim=True) + 1e-7)[:, None]
    hessian = trusted.flatten(1, 2) @ gradients.flatten(1, 2).mT * torch.kron(unexplained, eye.new_ones(1, 2, 2))
    return torch.cat([hessian, -(trusted * residual[:, :, None]).sum(3).flatten(1)[..., None]], 2)

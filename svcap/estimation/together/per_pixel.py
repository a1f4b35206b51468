"""Each pixel's maps, refined against all photos by Gauss-Newton steps, with the estimate so far as the prior."""

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.flash import Flash, shade
from svcap.estimation.planes import OFFSET, Coded, offset_log
from svcap.estimation.together.views import Seen
from svcap.rendering.brdf import dot, retro_lobe, roughness_to_alpha2
from svcap.rendering.filters import blur, gradient, grey
from svcap.rendering.grid import Grid

STEPS = 3
CURL_STEPS = 4
MISALIGNMENT = 0.3  # of the photos' own pixels
DIFFUSE_DOUBT, SPECULAR_DOUBT, ROUGHNESS_DOUBT = 0.15, 0.2, 0.025
SLOPE_DOUBT, LEAST_SLOPE_DOUBT = 2.0, 0.005  # the first is a multiple of the fine slopes nearby
LEAST_PHOTO_DOUBT, LONE_PHOTO_DOUBT, DOUBT_SCALE = 0.012, 0.2, 3.0


def photo_doubt(prior: Coded, seen: Seen, flash: Flash, grid: Grid) -> float:
    """How far the photos are from anything that maps can explain, in log brightness: from what a bold fit leaves."""
    fitted = refine(prior, seen, flash, grid, LEAST_PHOTO_DOUBT, 0)
    residual, counts = seen.misfit(shade(fitted.maps(), flash, grid.points(seen.pixels.device)).radiance)
    left, photos = (
        float(residual[counts > 0.25].abs().median().nan_to_num()),
        float(seen.weight.sum(0).mean().clamp(min=0.5)),
    )
    # One photo can always be explained, and a few nearly so.
    return max(DOUBT_SCALE * left * (4 / photos) ** 0.5, LEAST_PHOTO_DOUBT, LONE_PHOTO_DOUBT / photos**2)


def _solve(system: Tensor) -> Tensor:
    """Gauss-Jordan elimination at every pixel of (K, K + 1, H, W), whose matrices are positive definite."""
    for pivot in range(len(system)):
        row = system[pivot] / system[pivot, pivot]
        system = system - system[:, pivot, None] * row
        system[pivot] = row
    return system[:, -1]


def _without_curl(slope: Tensor) -> Tensor:
    """Slopes, (2, H, W), with the fine part that no height could have damped. Half of their noise is of that kind."""
    for _ in range(CURL_STEPS):
        x, y = F.pad(slope, (1, 1, 1, 1), mode="replicate")
        curl = F.pad(y[1:-1, 2:] - y[1:-1, :-2] - x[:-2, 1:-1] + x[2:, 1:-1], (1, 1, 1, 1))
        slope = slope - torch.stack([curl[:-2, 1:-1] - curl[2:, 1:-1], curl[1:-1, :-2] - curl[1:-1, 2:]]) / 6
    return slope


def refine(prior: Coded, seen: Seen, flash: Flash, grid: Grid, doubt: float, finest: float) -> Coded:
    """Specular keeps its tint. `finest` is the width of the photos' own pixels."""
    points, coded, slope = grid.points(seen.pixels.device), prior.map(torch.clone), prior.slope
    slope = slope - blur(slope, 2.0)  # coarser slopes are settled
    slope_variance = SLOPE_DOUBT**2 * blur(dot(slope, slope), 1.5)[0] / 2 + LEAST_SLOPE_DOUBT**2
    gloss_variance = slope.new_tensor([SPECULAR_DOUBT, ROUGHNESS_DOUBT]).square().view(2, 1, 1).expand(-1, *grid.shape)
    precision, diagonal = 1 / torch.cat([gloss_variance, slope_variance, slope_variance]), list(range(4))
    # At an edge, the least error in alignment or focus is a large one in brightness.
    steps = gradient(grey(offset_log(seen.pixels)))
    variance = doubt**2 + (MISALIGNMENT * finest / grid.dx / 2) ** 2 * blur(dot(steps, steps), 1.0)
    for _ in range(STEPS):
        maps = coded.maps()
        shading = shade(maps, flash, points)
        residual, counts = seen.misfit(shading.radiance)
        weight = counts / variance * (1 + grey(residual.square()) / (4 * variance)).rsqrt()

        # Derivatives of log radiance. Each colour's diffuse acts on that colour alone, and is eliminated first.
        inverse, cos = 1 / (shading.radiance + OFFSET), dot(maps.normal, shading.direction).clamp(0.1, 1)
        by_diffuse, by_specular = (maps.diffuse + OFFSET) * shading.irradiance * inverse, shading.highlight * inverse
        wider, now = (retro_lobe(cos, roughness_to_alpha2(maps.roughness + nudge)) for nudge in (0.005, 0))
        by_slope = shading.sensitivity[:, :, None] * (shading.radiance * inverse)[:, None]
        columns = torch.stack([by_specular, by_specular * (wider / now - 1) / 0.005, *by_slope.unbind(1), residual])
        offset = Coded((prior.tensor - coded.tensor)[0])
        coupling = (columns * (weight * by_diffuse)).sum(1)
        coupling[-1] += offset.log_diffuse / DIFFUSE_DOUBT**2
        stiffness = (weight * by_diffuse.square()).sum(0) + DIFFUSE_DOUBT**-2
        system = torch.stack(
            [
                (columns * (weight * columns[k])).sum((1, 2)) - (coupling * (coupling[k] / stiffness)).sum(1)
                for k in range(4)
            ]
        )
        system[diagonal, diagonal] += precision
        system[:, -1] += precision * torch.cat([grey(offset.log_specular), offset.roughness, offset.slope])

        step = _solve(system)
        step = step / (step.square() * precision / 9).sum(0).clamp(min=1).sqrt()  # beyond that, it is not linear
        coded.log_diffuse.add_(((coupling[-1] - (coupling[:-1] * step[:, None]).sum(0)) / stiffness).clamp(-1, 1))
        coded.log_specular.add_(step[0])
        coded.roughness.add_(step[1])
        coded.slope.copy_(prior.slope + _without_curl(step[2:] - offset.slope))
    return coded

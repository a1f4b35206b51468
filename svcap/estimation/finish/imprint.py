"""A material does not know where the flash was."""

import torch

from svcap.estimation.flash import Flash
from svcap.estimation.halo import radial_trend
from svcap.estimation.planes import Coded
from svcap.rendering.filters import resize
from svcap.rendering.grid import Grid

SIZE, RINGS = 128, 10


def flash_imprint(coded: Coded, grid: Grid, flash: Flash, boldest: float) -> tuple[Coded, Grid]:
    """What to subtract so that no albedo or roughness depends on distance from the flash, and its grid.

    A mark that is bolder than `boldest`, even a round one under the flash, is taken to be the material's own.
    """
    grid = grid.scaled(min(SIZE / max(grid.shape), 1))
    coded, points = coded.map(lambda planes: resize(planes, grid.shape)), grid.points(coded.tensor.device)
    trends = []
    for image in (coded.log_diffuse, coded.log_specular, coded.roughness):
        image = image - image.flatten(2).median(2).values[..., None, None]
        faint = 1 / (1 + (image.abs().amax(1, keepdim=True) / boldest) ** 4)
        trend = radial_trend(image, faint, flash, points, RINGS)
        trends.append(trend - trend.mean((2, 3), keepdim=True))
    return Coded.of(*trends, torch.zeros_like(coded.slope)), grid

"""The five numbers by which a fit describes a surface.

In order: two slopes; the mean of the two log α; and half their difference, as a vector at twice the tangent's angle,
which unlike the angle itself is smooth through isotropy.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.multiplex.lumitexel import Points, square_to
from svcap.rendering.tensors import constant

BOUNDS = ((-1, -1, math.log(0.004), -2.5, -2.5), (1, 1, 0, 2.5, 2.5))
LEAST_STRETCH = 1e-3  # so that the tangent's angle always has a derivative


class Chart:
    """The parameters of B points at `position`, whose slopes lean from the normal `around`."""

    def __init__(self, position: Tensor, around: Tensor) -> None:
        self.position, self.around = position, around
        self.first = square_to(around, constant(((1, 0, 0), (0, 1, 0), (0, 0, 1)), around)[around.abs().argmin(1)])
        self.second = torch.linalg.cross(around, self.first)
        self.frame = torch.stack([self.first, self.second, around], 1)

    def select(self, index: Tensor) -> "Chart":
        return Chart(self.position[index], self.around[index])

    def slopes(self, normal: Tensor) -> Tensor:
        """(B, 2), within their bounds. `normal` may have any length."""
        x, y, z = ((axis * normal).sum(1) for axis in (self.first, self.second, self.around))
        return (torch.stack([x, y], 1) / z.clamp(min=0.1)[:, None]).clamp(-1, 1)

    def points(self, theta: Tensor) -> Points:
        slope_x, slope_y, log_alpha, p, q = theta[:, :5].split(1, 1)
        normal = F.normalize(self.around + slope_x * self.first + slope_y * self.second, dim=1)
        stretch, angle = _polar(p, q)
        alpha = (log_alpha + torch.cat([stretch, -stretch], 1)).clamp(max=0).exp()
        along = self.first * (angle / 2).cos() + self.second * (angle / 2).sin()
        return Points(self.position, normal, square_to(normal, along), alpha)

    def changes(self, theta: Tensor, points: Points, blur: float) -> Tensor:
        """(B, 5, 5): for each parameter, its derivative of each of `Shading`'s local changes, at `points(theta)`."""
        local = self.frame @ points.frame.mT
        stretch, angle = _polar(theta[:, 3], theta[:, 4])
        cos, sin, upright = angle.cos(), angle.sin(), local[:, 2, 2]
        # The tangent is a direction square to `around`, laid onto the surface; so a tilt also turns it.
        laid = (local[:, 0] * (angle / 2).cos()[:, None] + local[:, 1] * (angle / 2).sin()[:, None]).unbind(1)
        alpha2 = points.alpha.square()
        along, across = (alpha2 / (alpha2 + blur) * (points.alpha < 1)).unbind(1)
        turn = upright / (2 * stretch * laid[0].square())

        changes = theta.new_zeros(len(theta), 5, 5)
        changes[:, :2, :2] = local[:, :2, :2] * upright[:, None, None]
        changes[:, :2, 4] = changes[:, :2, 1] * (-laid[2] / laid[0])[:, None]
        rest = (
            along,
            across,
            torch.zeros_like(turn),
            along * cos,
            -across * cos,
            -turn * sin,
            along * sin,
            -across * sin,
            turn * cos,
        )
        changes[:, 2:, 2:] = torch.stack(rest, 1).view(-1, 3, 3)
        return changes


def _polar(p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    return (p * p + q * q + LEAST_STRETCH**2).sqrt(), torch.atan2(q, p)

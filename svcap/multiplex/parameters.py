"""The five parameters by which the fits describe a point's normal, tangent and roughness.

In order: the normal's two slopes; the mean of the two log α; and the anisotropy, which is half their difference, as a
2D vector at twice the tangent's angle. Unlike the angle itself, that vector is smooth through isotropy.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.multiplex.lumitexel import Points, project_to_tangent
from svcap.rendering.tensors import constant

BOUNDS = ((-1, -1, math.log(0.004), -2.5, -2.5), (1, 1, 0, 2.5, 2.5))
MIN_ANISOTROPY = 1e-3  # so that the tangent's angle always has a derivative


class ParameterSpace:
    """The map from parameters, `theta`, to B points at `position`. Slopes are relative to `base_normal`."""

    def __init__(self, position: Tensor, base_normal: Tensor) -> None:
        self.position, self.base_normal = position, base_normal
        least_aligned_axis = constant(((1, 0, 0), (0, 1, 0), (0, 0, 1)), base_normal)[base_normal.abs().argmin(1)]
        self.x_axis = project_to_tangent(base_normal, least_aligned_axis)
        self.y_axis = torch.linalg.cross(base_normal, self.x_axis)
        self.frame = torch.stack([self.x_axis, self.y_axis, base_normal], 1)

    def select(self, index: Tensor) -> "ParameterSpace":
        return ParameterSpace(self.position[index], self.base_normal[index])

    def slopes(self, normal: Tensor) -> Tensor:
        """The slopes, (B, 2), of a `normal` of any length, clamped to their bounds."""
        x, y, z = ((axis * normal).sum(1) for axis in (self.x_axis, self.y_axis, self.base_normal))
        return (torch.stack([x, y], 1) / z.clamp(min=0.1)[:, None]).clamp(-1, 1)

    def points(self, theta: Tensor) -> Points:
        slope_x, slope_y, log_alpha, p, q = theta[:, :5].split(1, 1)
        normal = F.normalize(self.base_normal + slope_x * self.x_axis + slope_y * self.y_axis, dim=1)
        anisotropy, angle = _polar(p, q)
        alpha = (log_alpha + torch.cat([anisotropy, -anisotropy], 1)).clamp(max=0).exp()
        along = self.x_axis * (angle / 2).cos() + self.y_axis * (angle / 2).sin()
        return Points(self.position, normal, project_to_tangent(normal, along), alpha)

    def local_jacobian(self, theta: Tensor, points: Points, emitter_alpha2: float) -> Tensor:
        """The derivatives, (B, 5, 5), of `Shading`'s five local variables (columns) by each parameter (rows).

        `points` must be `self.points(theta)`.
        """
        local = self.frame @ points.frame.mT
        anisotropy, angle = _polar(theta[:, 3], theta[:, 4])
        cos, sin, cos_tilt = angle.cos(), angle.sin(), local[:, 2, 2]
        # The tangent is a direction perpendicular to `base_normal`, projected onto the surface. So tilting the normal
        # also rotates the tangent about it.
        direction = (local[:, 0] * (angle / 2).cos()[:, None] + local[:, 1] * (angle / 2).sin()[:, None]).unbind(1)
        alpha2 = points.alpha.square()
        along, across = (alpha2 / (alpha2 + emitter_alpha2) * (points.alpha < 1)).unbind(1)
        rotation = cos_tilt / (2 * anisotropy * direction[0].square())

        jacobian = theta.new_zeros(len(theta), 5, 5)
        jacobian[:, :2, :2] = local[:, :2, :2] * cos_tilt[:, None, None]
        jacobian[:, :2, 4] = jacobian[:, :2, 1] * (-direction[2] / direction[0])[:, None]
        lobe_block = (
            along,
            across,
            torch.zeros_like(rotation),
            along * cos,
            -across * cos,
            -rotation * sin,
            along * sin,
            -across * sin,
            rotation * cos,
        )
        jacobian[:, 2:, 2:] = torch.stack(lobe_block, 1).view(-1, 3, 3)
        return jacobian


def _polar(p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    return (p * p + q * q + MIN_ANISOTROPY**2).sqrt(), torch.atan2(q, p)

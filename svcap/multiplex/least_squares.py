"""Bounded least squares for many points at once, with derivatives by finite differences."""

from collections.abc import Callable

import torch
from torch import Tensor

from svcap.estimation.least_squares import Schedule, levenberg_marquardt

NUDGE = 2e-3


def minimise(residuals: Callable[[Tensor], Tensor], start: Tensor, bounds: Tensor, iterations: int) -> Tensor:
    """`residuals` takes (B, P) to (B, M), and `bounds` is (2, P)."""
    eye = torch.eye(start.shape[1], device=start.device)

    def evaluate(theta: Tensor) -> tuple[Tensor, Tensor]:
        current = residuals(theta)
        return current.square().sum(1, keepdim=True), current

    def linearise(theta: Tensor, current: Tensor) -> tuple[Tensor, Tensor]:
        jacobian = torch.stack([residuals(theta + nudge) - current for nudge in eye * NUDGE], 1) / NUDGE
        downhill = -(jacobian * current[:, None]).sum(2)
        free = ~torch.where(downhill > 0, theta >= bounds[1], theta <= bounds[0])
        jacobian *= free[..., None]
        return jacobian @ jacobian.mT + 1e-4 * eye, downhill * free

    schedule = Schedule(iterations, damping=0.01, retreat=20, longest=1)
    return levenberg_marquardt(evaluate, linearise, start.clamp(*bounds), bounds, schedule)[0]

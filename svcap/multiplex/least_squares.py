"""Bounded least squares for many points at once."""

from collections.abc import Callable
from itertools import count

import torch
from torch import Tensor

from svcap.estimation.least_squares import Schedule, levenberg_marquardt

Residuals = tuple[Tensor, Callable[[], Tensor]]  # (B, M), and what computes their Jacobian, (B, P, M)


def minimise(problem: Callable[[Tensor], Residuals], start: Tensor, bounds: Tensor, iterations: int) -> Tensor:
    """`start` is (B, P), and `bounds` is (2, P)."""
    size, steps_left = start.shape[1], count(iterations, -1)
    eye = torch.eye(size, device=start.device)

    def evaluate(theta: Tensor) -> tuple[Tensor, Tensor]:
        """The cost, and the normal equations if a step may yet start from here."""
        residuals, jacobian = problem(theta)
        cost = residuals.square().sum(1, keepdim=True)
        if not next(steps_left):
            return cost, cost
        rows = jacobian()
        return cost, torch.cat([(rows @ rows.mT).flatten(1), (rows @ residuals[..., None])[..., 0]], 1)

    def linearise(theta: Tensor, equations: Tensor) -> tuple[Tensor, Tensor]:
        hessian, downhill = equations[:, :-size].view(-1, size, size), -equations[:, -size:]
        free = ~torch.where(downhill > 0, theta >= bounds[1], theta <= bounds[0])
        return hessian * (free[:, None] & free[..., None]) + 1e-4 * eye, downhill * free

    schedule = Schedule(iterations, damping=0.01, damping_growth=20, max_step=1)
    return levenberg_marquardt(evaluate, linearise, start.clamp(*bounds), bounds, schedule)[0]

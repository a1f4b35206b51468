"""Bounded Levenberg-Marquardt for a batch of independent problems, each of which stops when it has converged."""

from collections.abc import Callable
from typing import Protocol, Self

import torch
from torch import Tensor

INITIAL_DAMPING = 0.001
DAMPING_AFTER_SUCCESS, DAMPING_AFTER_FAILURE = 0.3, 20  # factors
MAX_STEP = 1  # in any one parameter
Residuals = tuple[Tensor, Callable[[], Tensor]]  # (B, M), and a function that computes their Jacobian, (B, P, M)


class Problem(Protocol):
    """B least-squares problems, each with P parameters and M residuals in units of their standard deviation."""

    def residuals(self, theta: Tensor) -> Residuals: ...

    def select(self, index: Tensor) -> Self: ...


def minimise(problem: Problem, start: Tensor, bounds: Tensor, max_iterations: int, tolerance: float) -> Tensor:
    """The parameters, (B, P), that minimise the sums of squares from `start`, within `bounds`, (2, P).

    A step that is predicted to lower the cost by less than `tolerance` is a problem's last, and is taken without
    evaluating it. A CPU then drops that problem from the batch. A GPU only masks it, as dropping would synchronise.
    """
    theta = start.clamp(*bounds)
    solution, index = theta.clone(), torch.arange(len(theta), device=theta.device)
    residuals, jacobian = problem.residuals(theta)
    cost, equations = residuals.square().sum(1, keepdim=True), _normal_equations(residuals, jacobian())
    damping, active = torch.full_like(cost, INITIAL_DAMPING), torch.ones_like(cost, dtype=torch.bool)
    for iteration in range(max_iterations):
        step, predicted_decrease = _damped_step(equations, damping, theta, bounds)
        trial = (theta + step).clamp(*bounds)
        theta = torch.where(active & (predicted_decrease < tolerance), trial, theta)
        active = active & (predicted_decrease >= tolerance)
        if theta.is_cpu and active.float().mean() < 0.8:  # for fewer, copying the rest costs more than it saves
            solution[index], keep = theta, active[:, 0].nonzero()[:, 0]
            if not len(keep):
                return solution
            problem = problem.select(keep)
            index, theta, trial, cost, equations, damping, active = (
                values[keep] for values in (index, theta, trial, cost, equations, damping, active)
            )
        residuals, jacobian = problem.residuals(trial)
        trial_cost = residuals.square().sum(1, keepdim=True)
        accepted = active & (trial_cost < cost)
        theta, cost = torch.where(accepted, trial, theta), torch.where(accepted, trial_cost, cost)
        damping = damping * torch.where(accepted, DAMPING_AFTER_SUCCESS, DAMPING_AFTER_FAILURE)
        if iteration + 1 < max_iterations:
            equations = torch.where(accepted[..., None], _normal_equations(residuals, jacobian()), equations)
    return solution.index_copy_(0, index, theta)


def _normal_equations(residuals: Tensor, jacobian: Tensor) -> Tensor:
    """The Gauss-Newton Hessian, with the negative gradient as one more column: (B, P, P + 1)."""
    return torch.cat([jacobian @ jacobian.mT, -(residuals[:, None] @ jacobian.mT).mT], 2)


def _damped_step(equations: Tensor, damping: Tensor, theta: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """The step, (B, P), and about how much it should lower the cost, (B, 1)."""
    hessian, descent, eye = equations[..., :-1], equations[..., -1], torch.eye(theta.shape[1], device=theta.device)
    # A parameter that presses on a bound is held, or the others would step as if it had moved.
    free = torch.where(descent > 0, theta < bounds[1], theta > bounds[0])
    hessian = (hessian * (free[:, None] & free[..., None]) + 1e-4 * eye) * (1 + damping[..., None] * eye)
    step = torch.linalg.solve_ex(hessian, (descent * free)[..., None]).result[..., 0]
    return step.clamp(-MAX_STEP, MAX_STEP), (step * descent).sum(1, keepdim=True)

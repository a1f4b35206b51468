"""Bounded Levenberg-Marquardt for a batch of independent problems, each of which stops when it has converged."""

from collections.abc import Callable
from typing import Protocol, Self

import torch
from torch import Tensor

from svcap.estimation.least_squares import damped_step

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
    residuals, jacobian = _evaluate(problem, theta, None)
    cost = residuals.square().sum(1, keepdim=True)
    damping, active = torch.full_like(cost, INITIAL_DAMPING), torch.ones_like(cost, dtype=torch.bool)
    for iteration in range(max_iterations):
        step, predicted_decrease = _step(residuals, jacobian, damping, theta, bounds)
        trial = (theta + step).clamp(*bounds)
        theta = torch.where(active & (predicted_decrease < tolerance), trial, theta)
        active = active & (predicted_decrease >= tolerance)
        if theta.is_cpu and active.float().mean() < 0.8:  # for fewer, copying the rest costs more than it saves
            solution[index], keep = theta, active[:, 0].nonzero()[:, 0]
            if not len(keep):
                return solution
            problem = problem.select(keep)
            index, theta, trial, cost, residuals, jacobian, damping, active = (
                values[keep] for values in (index, theta, trial, cost, residuals, jacobian, damping, active)
            )
        keep_jacobian = iteration + 1 == max_iterations  # no step will start from this trial
        trial_residuals, trial_jacobian = _evaluate(problem, trial, jacobian if keep_jacobian else None)
        trial_cost = trial_residuals.square().sum(1, keepdim=True)
        accepted = active & (trial_cost < cost)
        theta, cost = torch.where(accepted, trial, theta), torch.where(accepted, trial_cost, cost)
        damping = damping * torch.where(accepted, DAMPING_AFTER_SUCCESS, DAMPING_AFTER_FAILURE)
        residuals = torch.where(accepted, trial_residuals, residuals)
        jacobian = torch.where(accepted[..., None], trial_jacobian, jacobian)
    return solution.index_copy_(0, index, theta)


def _evaluate(problem: Problem, theta: Tensor, jacobian: Tensor | None) -> tuple[Tensor, Tensor]:
    """The residuals and, unless one is given, their Jacobian. The problem's large intermediates are freed on return."""
    residuals, compute_jacobian = problem.residuals(theta)
    return residuals, compute_jacobian() if jacobian is None else jacobian


def _step(residuals: Tensor, jacobian: Tensor, damping: Tensor, theta: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """The step, (B, P), and about how much it should lower the cost, (B, 1)."""
    hessian, descent = jacobian @ jacobian.mT, -(residuals[:, None] @ jacobian.mT)[:, 0]
    eye = torch.eye(theta.shape[1], device=theta.device)
    step = damped_step(hessian + 1e-4 * eye, descent, damping, theta, bounds)
    return step.clamp(-MAX_STEP, MAX_STEP), (step * descent).sum(1, keepdim=True)

"""Many small least-squares problems, solved as one batch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.rendering.tensors import constant


class Schedule(NamedTuple):
    """The settings of `levenberg_marquardt`."""

    iterations: int  # at most
    damping: float  # at first
    damping_growth: float  # the factor on the damping after a step that failed
    step_scales: tuple[float, ...]  # a line search tries these multiples of each step as one batch
    # It stops once an iteration changes no problem's cost by this much. Without one, it never waits for a GPU.
    tolerance: float | None = None


def damped_step(hessian: Tensor, descent: Tensor, damping: Tensor, theta: Tensor, bounds: Tensor) -> Tensor:
    """The Levenberg-Marquardt step from `theta`, (..., P), for a Hessian and the negative gradient, `descent`."""
    eye = torch.eye(theta.shape[-1], device=theta.device)
    # A parameter at an active bound is held, or the others would step as if it had moved.
    free = torch.where(descent > 0, theta < bounds[1], theta > bounds[0])
    mask = torch.addcmul((free[..., None] & free[..., None, :]).maximum(eye), damping[..., None], eye)
    return torch.linalg.solve_ex(hessian * mask, (descent * free)[..., None]).result[..., 0]


def levenberg_marquardt(
    evaluate: Callable[[Tensor], tuple[Tensor, Tensor]],
    linearise: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    theta: Tensor,
    bounds: Tensor,
    schedule: Schedule,
) -> tuple[Tensor, Tensor]:
    """Minimise from `theta`, (..., P), within `bounds`, (2, P). Returns the parameters and their cost.

    `evaluate(theta)` returns the cost, (..., 1), and any intermediate values, (..., M), that are worth keeping.
    `linearise(theta, kept)` returns the normal equations: a Hessian, (..., P, P), and the negative gradient, (..., P).
    """
    scales = constant(schedule.step_scales, theta).view(-1, *[1] * theta.ndim)
    cost, kept = evaluate(theta)
    damping, factors = torch.full_like(cost, schedule.damping), constant((0.3, schedule.damping_growth), cost)
    for _ in range(schedule.iterations):
        step = damped_step(*linearise(theta, kept), damping, theta, bounds)
        trials = torch.addcmul(theta, scales, step).clamp(bounds[0], bounds[1])
        trial_costs, trials_kept = evaluate(trials)
        trial_cost, best = trial_costs.min(0)
        trial, trial_kept = (each.take_along_dim(best[None], 0)[0] for each in (trials, trials_kept))
        better, previous = trial_cost < cost, cost
        theta, kept = torch.where(better, trial, theta), torch.where(better, trial_kept, kept)
        cost, damping = torch.where(better, trial_cost, cost), damping * torch.where(better, factors[0], factors[1])
        # A step that failed badly is no sign of convergence: the next one is damped more.
        if schedule.tolerance and (previous - trial_cost).abs().max() < schedule.tolerance:
            break
    return theta, cost


class AlbedoSystem(NamedTuple):
    """The normal equations of target ≈ diffuse × d + specular × s: the weighted sums of the named products."""

    dd: Tensor
    ds: Tensor
    ss: Tensor
    dt: Tensor
    st: Tensor

    def diffuse_given(self, specular: Tensor) -> Tensor:
        return (self.dt - self.ds * specular) / self.dd

    def unbounded(self) -> tuple[Tensor, Tensor]:
        dd, ds, ss, dt, st = self
        determinant = dd * ss * 1.0001 - ds * ds  # the two lobes can have nearly one shape
        return (ss * dt - ds * st) / determinant, (dd * st - ds * dt) / determinant

    def solve(self, upper: float = torch.inf) -> tuple[Tensor, Tensor]:
        """Diffuse and specular, from 0 to `upper`. Where one meets a bound, the other is solved again."""
        diffuse = self.unbounded()[0].clamp(0, upper)
        specular = ((self.st - self.ds * diffuse) / self.ss).clamp(0, upper)
        return self.diffuse_given(specular).clamp(0, upper), specular

    def cost(self, diffuse: Tensor, specular: Tensor) -> Tensor:
        """The weighted sum of squared residuals, less that of the target."""
        quadratic = self.dd * diffuse.square() + 2 * self.ds * diffuse * specular + self.ss * specular.square()
        return quadratic - 2 * (self.dt * diffuse + self.st * specular)

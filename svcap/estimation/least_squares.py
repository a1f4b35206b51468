"""Many small least-squares problems at once, with no data-dependent branch, so that a GPU never waits."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Schedule(NamedTuple):
    iterations: int
    damping: float  # at first
    retreat: float  # what multiplies it after a step that failed
    strides: tuple[float, ...] = (1,)  # the multiples of each step that are tried
    longest: float = torch.inf  # step in any one parameter


def levenberg_marquardt(
    evaluate: Callable[[Tensor], tuple[Tensor, Tensor]],
    linearise: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    theta: Tensor,
    bounds: Tensor,
    schedule: Schedule,
) -> tuple[Tensor, Tensor]:
    """The parameters, (..., P), within `bounds`, (2, P) or (2, ..., P), and their cost.

    `evaluate` gives the cost, (..., 1), and whatever of its work, (..., M), `linearise` wants beside the parameters.
    That gives the normal equations: a Hessian, (..., P, P), and the negative gradient, (..., P).
    """
    eye = torch.eye(theta.shape[-1], device=theta.device)
    cost, work = evaluate(theta)
    damping = torch.full_like(cost, schedule.damping)
    for _ in range(schedule.iterations):
        hessian, downhill = linearise(theta, work)
        # A parameter that presses on a bound is held, or the others would step as if it had moved.
        free = torch.where(downhill > 0, theta < bounds[1], theta > bounds[0])
        hessian = hessian * ((free[..., None] & free[..., None, :]).maximum(eye) + damping[..., None] * eye)
        step = torch.linalg.solve_ex(hessian, (downhill * free)[..., None]).result[..., 0]
        start, start_cost, step = theta, cost, step.clamp(-schedule.longest, schedule.longest)
        for stride in schedule.strides:
            tried = torch.add(start, step, alpha=stride).clamp(bounds[0], bounds[1])
            tried_cost, tried_work = evaluate(tried)
            better = tried_cost < cost
            theta, work = torch.where(better, tried, theta), torch.where(better, tried_work, work)
            cost = torch.where(better, tried_cost, cost)
        damping = damping * torch.where(cost < start_cost, 0.3, schedule.retreat)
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

    def solve(self, highest: float = torch.inf) -> tuple[Tensor, Tensor]:
        """Diffuse and specular, from 0 to `highest`. Where one meets a bound, the other is solved again."""
        diffuse = self.unbounded()[0].clamp(0, highest)
        specular = ((self.st - self.ds * diffuse) / self.ss).clamp(0, highest)
        return self.diffuse_given(specular).clamp(0, highest), specular

    def cost(self, diffuse: Tensor, specular: Tensor) -> Tensor:
        """The weighted sum of squared residuals, less that of the target."""
        quadratic = self.dd * diffuse.square() + 2 * self.ds * diffuse * specular + self.ss * specular.square()
        return quadratic - 2 * (self.dt * diffuse + self.st * specular)

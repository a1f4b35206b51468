"""The optimiser of the short gradient descents that are run for each series."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

WARM_UP_STEPS = 8


def adam_steps(parameters: Sequence[Tensor], loss: Callable[[int], Tensor], steps: int, rate: float) -> Iterator[None]:
    """Minimise `loss(step)` by Adam, yielding after each step so that the caller can project onto any bounds.

    The learning rate warms up to `rate`, and decays linearly to zero over the second half.
    """
    optimiser = torch.optim.Adam(parameters, betas=(0.85, 0.98), foreach=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / WARM_UP_STEPS, 1, 2 * (1 - step / steps))
        with torch.enable_grad():
            optimiser.zero_grad()
            loss(step).backward()
        optimiser.step()
        yield

"""The optimiser of the short gradient descents that are run for each series."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.optim.adam import adam

WARM_UP_STEPS = 8
# The functional form, as making a `torch.optim.Adam` imports torch's compiler, which takes a second.
_adam = partial(adam, foreach=True, beta1=0.85, beta2=0.98, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False)


def adam_steps(parameters: Sequence[Tensor], loss: Callable[[int], Tensor], steps: int, rate: float) -> Iterator[None]:
    """Minimise `loss(step)` by Adam, yielding after each step so that the caller can project onto any bounds.

    The learning rate warms up to `rate`, and decays linearly to zero over the second half.
    """
    first_moments, second_moments = ([torch.zeros_like(each) for each in parameters] for _ in range(2))
    step_counts = [torch.zeros((), device="cpu") for _ in parameters]
    for step in range(steps):
        lr = rate * min((step + 1) / WARM_UP_STEPS, 1, 2 * (1 - step / steps))
        with torch.enable_grad():
            gradients = list(torch.autograd.grad(loss(step), parameters, materialize_grads=True))
        with torch.no_grad():
            _adam(list(parameters), gradients, first_moments, second_moments, [], step_counts, lr=lr)
        yield

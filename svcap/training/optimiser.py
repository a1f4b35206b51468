"""Muon for hidden weights and Adam for the rest, on one flat gradient.

Muon is momentum with each matrix's update made orthogonal; matrices of one shape are done together. torch's own takes
one 2-D weight at a time. Nothing here waits for the device, so a step with a bad gradient is skipped by arithmetic.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from svcap.training.replay import replayed

MOMENTUM = 0.95  # Muon's


def orthogonalise(matrices: Tensor, precision: torch.dtype | None = None) -> Tensor:
    """Push every singular value of (N, R, C) near 1, by five Newton-Schulz steps with Jordan's coefficients."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, precision).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(precision or matrices.dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)


def _in_memory_order(tensor: Tensor) -> Tensor:
    """Convolutions' weights are channels-last."""
    return tensor.movedim(1, -1) if tensor.ndim == 4 else tensor


class Optimiser:
    """`hidden` names the parameters that are Muon's, and `speeds` those whose learning rate is a multiple."""

    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        hidden: Collection[str] = (),
        speeds: Mapping[str, float] = {},
        *,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,  # of the hidden ones
        longest: float = torch.inf,  # gradient
        precision: torch.dtype | None = None,
    ) -> None:
        self.betas, self.weight_decay, self.longest, self.precision = betas, weight_decay, longest, precision
        by_shape = defaultdict(list)
        for name in (name for name in parameters if name in hidden):
            by_shape[parameters[name].flatten(1).shape].append(name)
        names = [name for group in by_shape.values() for name in group] + [n for n in parameters if n not in hidden]
        self.parameters = {name: parameters[name] for name in names}
        self._shapes = [(len(group), *shape) for shape, group in by_shape.items()]
        self._hidden = sum(count * rows * columns for count, rows, columns in self._shapes)  # the first so many values
        self._speeds = self._flat([torch.full_like(parameters[name], speeds.get(name, 1)) for name in names])
        self.momentum, self.variance = torch.zeros_like(self._speeds), torch.zeros_like(self._speeds)
        self.steps, self.skipped = self._speeds.new_zeros(()), self._speeds.new_zeros(())
        self._replayed = replayed(self._step, self._speeds.device)

    @staticmethod
    def _flat(tensors: Collection[Tensor]) -> Tensor:
        return torch.cat([_in_memory_order(tensor.detach()).flatten() for tensor in tensors])

    def _views(self, flat: Tensor) -> dict[str, Tensor]:
        """The inverse of `_flat`."""
        pieces, views = flat.split([parameter.numel() for parameter in self.parameters.values()]), {}
        for (name, parameter), piece in zip(self.parameters.items(), pieces, strict=True):
            piece = piece.view(_in_memory_order(parameter).shape)
            views[name] = piece.movedim(-1, 1) if piece.ndim == 4 else piece
        return views

    def state(self) -> dict[str, Tensor]:
        """Views of all that it remembers, by name: save them, or copy into them."""
        state = {f"momentum.{name}": view for name, view in self._views(self.momentum).items()}
        for name, view in self._views(self.variance).items():
            if view.storage_offset() >= self._hidden:
                state[f"variance.{name}"] = view
        return state | {"steps": self.steps, "skipped": self.skipped}

    def gradient(self, loss: Tensor) -> Tensor:
        return self._flat(torch.autograd.grad(loss, list(self.parameters.values()), materialize_grads=True))

    def step(self, gradient: Tensor, rate: float) -> None:
        """If the gradient is not finite, this only counts it."""
        self._replayed(gradient, gradient.new_full((), rate))

    @torch.no_grad()
    def _step(self, gradient: Tensor, rate: Tensor) -> None:
        length = gradient.norm()
        good = length.isfinite().float()
        gradient = gradient.nan_to_num(0, 0, 0) * (self.longest / (length + 1e-6)).clamp(max=1).nan_to_num(0) * good
        self.steps += good
        self.skipped += 1 - good

        hidden, rest, updates = slice(self._hidden), slice(self._hidden, None), []
        ahead = gradient[hidden].lerp(self.momentum[hidden].lerp_(gradient[hidden], good * (1 - MOMENTUM)), MOMENTUM)
        for shape, values in zip(self._shapes, ahead.split([n * r * c for n, r, c in self._shapes]), strict=False):
            # Scaled to Adam's usual size, so that the two can share a learning rate.
            updates.append(orthogonalise(values.view(shape), self.precision).flatten() * (0.2 * max(shape[1:]) ** 0.5))
        first, second = self.betas
        steps = self.steps.clamp(min=1)
        mean = self.momentum[rest].lerp_(gradient[rest], good * (1 - first)) / (1 - first**steps)
        square = self.variance[rest].lerp_(gradient[rest].square(), good * (1 - second)) / (1 - second**steps)
        update = torch.cat([*updates, mean / (square.sqrt() + 1e-8)])
        update[hidden] += self._flat(self.parameters.values())[hidden] * self.weight_decay
        change = update * self._speeds * (good * -rate)
        torch._foreach_add_(list(self.parameters.values()), list(self._views(change).values()))

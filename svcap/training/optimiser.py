"""Muon for hidden weights and Adam for the rest, on one flat gradient.

Muon is momentum with each matrix's update orthogonalised. Unlike torch's, which takes one 2-D weight at a time, this
one batches matrices of the same shape. Nothing here synchronises with the device, so a step with a non-finite gradient
is skipped by multiplying its update by zero.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from svcap.training.cuda_graphs import graphed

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
    """A view with its axes in memory order. Convolution weights are channels-last."""
    return tensor.movedim(1, -1) if tensor.ndim == 4 else tensor


class Optimiser:
    """Muon for the parameters named in `hidden`, and Adam for the others, with gradient-norm clipping.

    `lr_multipliers` scales the learning rate of the parameters that it names.
    """

    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        hidden: Collection[str] = (),
        lr_multipliers: Mapping[str, float] = {},
        *,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,  # decoupled, and only for Muon's parameters
        max_grad_norm: float = torch.inf,  # the gradient is clipped to this L2 norm
        precision: torch.dtype | None = None,
    ) -> None:
        self.betas, self.weight_decay = betas, weight_decay
        self.max_grad_norm, self.precision = max_grad_norm, precision
        by_shape = defaultdict(list)
        for name in (name for name in parameters if name in hidden):
            by_shape[parameters[name].flatten(1).shape].append(name)
        names = [name for group in by_shape.values() for name in group] + [n for n in parameters if n not in hidden]
        self.parameters = {name: parameters[name] for name in names}
        self._shapes = [(len(group), *shape) for shape, group in by_shape.items()]
        # In every flat tensor, Muon's values come first.
        self._muon_size = sum(count * rows * columns for count, rows, columns in self._shapes)
        multipliers = [torch.full_like(parameters[name], lr_multipliers.get(name, 1)) for name in names]
        self._multipliers = self._flat(multipliers)
        self.momentum, self.variance = torch.zeros_like(self._multipliers), torch.zeros_like(self._multipliers)
        self.steps, self.skipped = self._multipliers.new_zeros(()), self._multipliers.new_zeros(())
        self._graphed_step = graphed(self._step, self._multipliers.device)

    @staticmethod
    def _flat(tensors: Collection[Tensor]) -> Tensor:
        return torch.cat([_in_memory_order(tensor.detach()).flatten() for tensor in tensors])

    def _views(self, flat: Tensor) -> dict[str, Tensor]:
        """Split a flat tensor into views shaped like the parameters. It is the inverse of `_flat`."""
        pieces, views = flat.split([parameter.numel() for parameter in self.parameters.values()]), {}
        for (name, parameter), piece in zip(self.parameters.items(), pieces, strict=True):
            piece = piece.view(_in_memory_order(parameter).shape)
            views[name] = piece.movedim(-1, 1) if piece.ndim == 4 else piece
        return views

    def state(self) -> dict[str, Tensor]:
        """Views of the optimiser's whole state, by name: save them in a checkpoint, or copy into them to restore."""
        state = {f"momentum.{name}": view for name, view in self._views(self.momentum).items()}
        for name, view in self._views(self.variance).items():
            if view.storage_offset() >= self._muon_size:
                state[f"variance.{name}"] = view
        return state | {"steps": self.steps, "skipped": self.skipped}

    def gradient(self, loss: Tensor) -> Tensor:
        """The gradient of `loss` for all parameters, as one flat tensor."""
        return self._flat(torch.autograd.grad(loss, list(self.parameters.values()), materialize_grads=True))

    def step(self, gradient: Tensor, rate: float) -> None:
        """Apply one update at that learning rate. A non-finite gradient only increments `skipped`."""
        self._graphed_step(gradient, gradient.new_full((), rate))

    @torch.no_grad()
    def _step(self, gradient: Tensor, rate: Tensor) -> None:
        norm = gradient.norm()
        finite = norm.isfinite().float()
        clipping = (self.max_grad_norm / (norm + 1e-6)).clamp(max=1).nan_to_num(0)
        gradient = gradient.nan_to_num(0, 0, 0) * clipping * finite
        self.steps += finite
        self.skipped += 1 - finite

        hidden, rest, updates = slice(self._muon_size), slice(self._muon_size, None), []
        momentum = self.momentum[hidden].lerp_(gradient[hidden], finite * (1 - MOMENTUM))
        nesterov = gradient[hidden].lerp(momentum, MOMENTUM)
        for shape, values in zip(self._shapes, nesterov.split([n * r * c for n, r, c in self._shapes]), strict=False):
            # Scaled to the typical RMS of Adam's updates, so that the two can share a learning rate.
            updates.append(orthogonalise(values.view(shape), self.precision).flatten() * (0.2 * max(shape[1:]) ** 0.5))
        beta1, beta2 = self.betas
        steps = self.steps.clamp(min=1)
        mean = self.momentum[rest].lerp_(gradient[rest], finite * (1 - beta1)) / (1 - beta1**steps)
        square = self.variance[rest].lerp_(gradient[rest].square(), finite * (1 - beta2)) / (1 - beta2**steps)
        update = torch.cat([*updates, mean / (square.sqrt() + 1e-8)])
        update[hidden] += self._flat(self.parameters.values())[hidden] * self.weight_decay
        change = update * self._multipliers * (finite * -rate)
        torch._foreach_add_(list(self.parameters.values()), list(self._views(change).values()))

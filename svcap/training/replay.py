"""CUDA graphs. A step has thousands of small kernels, and Python launches them more slowly than a GPU runs them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from svcap.estimation.planes import Linear, Observed

WARM_UP_CALLS = 2  # in which constants are uploaded, and kernels compiled and chosen
Function = TypeVar("Function", bound=Callable[..., Any])

for planes in (Linear, Observed):
    torch.export.register_dataclass(planes)


class _Graph:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._graph, self._calls = function, torch.cuda.CUDAGraph(), 0

    def __call__(self, *arguments: Any) -> Any:
        if self._calls == 0:
            self._arguments = pytree.tree_map_only(Tensor, torch.clone, arguments)
        for kept, given in zip(pytree.tree_leaves(self._arguments), pytree.tree_leaves(arguments), strict=True):
            if isinstance(kept, Tensor):
                kept.copy_(given)
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return pytree.tree_map_only(Tensor, torch.clone, self._function(*self._arguments))
        if self._calls == WARM_UP_CALLS + 1:
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):  # a loader's thread pins memory
                self._result = self._function(*self._arguments)
        self._graph.replay()
        return pytree.tree_map_only(Tensor, torch.clone, self._result)


def replayed(function: Function, device: torch.device) -> Function:
    """On a GPU, `function` is recorded once and then replayed. Only the values in its tensors may change."""
    return cast(Function, _Graph(function)) if device.type == "cuda" else function

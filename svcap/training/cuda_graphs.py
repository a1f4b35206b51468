"""CUDA graphs. A step has thousands of small kernels, and Python launches them more slowly than a GPU runs them."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from svcap.estimation.planes import LinearMaps, PhotoPlanes

WARM_UP_CALLS = 2  # eager calls before capture, in which constants are uploaded and kernels compiled and tuned

# This lets pytree find the tensors inside these dataclasses.
for planes in (LinearMaps, PhotoPlanes):
    torch.export.register_dataclass(planes)


class _Graph:
    """Captures a function as a CUDA graph. Arguments are copied into static buffers, and results cloned out of them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._graph, self._calls = function, torch.cuda.CUDAGraph(), 0

    def __call__(self, *arguments: Any) -> Any:
        if self._calls == 0:
            self._arguments = pytree.tree_map_only(Tensor, torch.clone, arguments)
        for static, given in zip(pytree.tree_leaves(self._arguments), pytree.tree_leaves(arguments), strict=True):
            if isinstance(static, Tensor):
                static.copy_(given)
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return pytree.tree_map_only(Tensor, torch.clone, self._function(*self._arguments))
        if self._calls == WARM_UP_CALLS + 1:
            # A data loader's thread may pin memory meanwhile.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._result = self._function(*self._arguments)
        self._graph.replay()
        return pytree.tree_map_only(Tensor, torch.clone, self._result)


def graphed[Function: Callable[..., Any]](function: Function, device: torch.device) -> Function:
    """Wrap `function` in a CUDA graph on a GPU, and return it unchanged elsewhere.

    Between calls, only the values in its tensor arguments may change: no shapes, and no other arguments.
    """
    return cast(Function, _Graph(function)) if device.type == "cuda" else function

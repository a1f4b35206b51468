"""Migration of format 1 checkpoints, which stored the state of torch's optimisers by parameter index."""

import torch
from torch import Tensor

from svcap.training.task import Task

STATE_KEYS = {"velocity": "momentum", "exp_avg": "momentum", "exp_avg_sq": "variance"}


def _parameter_order(task: Task) -> list[tuple[str, list[str]]]:
    """For each of format 1's optimisers: its successor's key in `task.optimisers`, and its parameters in order."""
    names = [name for name, _ in task.trained.named_parameters()]
    if "discriminators" in task.trained:
        return [(term, [name for name in names if name in each.parameters]) for term, each in task.optimisers.items()]
    names.sort(key=lambda name: name.startswith(("model.relief", "model.detail")))
    hidden = [name for name in names if task.trained.get_parameter(name).ndim > 1 and "head." not in name]
    return [("loss", hidden), ("loss", [name for name in names if name not in hidden])]


def migrate_state(tensors: dict[str, Tensor], task: Task) -> dict[str, Tensor]:
    """Convert a format 1 checkpoint's tensors to the current names and shapes.

    An optimiser that had taken no step stored no state, which is equivalent to zeros.
    """
    migrated = {name: tensor for name, tensor in tensors.items() if not name.startswith("optimiser.")}
    for term, optimiser in task.optimisers.items():
        migrated |= {f"optimiser.{term}.{name}": torch.zeros_like(view) for name, view in optimiser.state().items()}
    order = _parameter_order(task)
    for name in (name for name in tensors if name.startswith("optimiser.")):
        _, number, index, key = name.split(".")
        term, parameters = order[int(number)]
        entry = "steps" if key == "step" else f"{STATE_KEYS[key]}.{parameters[int(index)]}"
        new = f"optimiser.{term}.{entry}"
        migrated[new] = tensors[name].view(migrated[new].shape)
    return migrated

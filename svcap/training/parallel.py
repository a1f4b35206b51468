"""Data parallelism under `torchrun`, where each process takes a share of the batch. With one, these do nothing."""

import atexit
import os
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
# A process group's threads end only with its last reference, and one that is still busy when the interpreter exits
# aborts the process. torch keeps references to the default group, so use a separate one that we can release.
_groups: list[dist.ProcessGroup] = []


def join(device: torch.device) -> torch.device:
    """Join the process group, and return this process's device."""
    if WORLD == 1:
        return device
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    _groups.append(cast(dist.ProcessGroup, dist.new_group()))  # every process is a member
    atexit.register(_leave)
    return device


def _leave() -> None:
    dist.destroy_process_group()
    _groups.clear()


def share(batch: int) -> slice:
    """The slice of a batch that belongs to this process."""
    return slice(batch * RANK // WORLD, batch * (RANK + 1) // WORLD)


def average(values: Tensor) -> Tensor:
    """Average a tensor over all processes, in place."""
    if WORLD > 1:
        dist.all_reduce(values.div_(WORLD), group=_groups[0])
    return values


def barrier() -> None:
    average(torch.zeros(1))

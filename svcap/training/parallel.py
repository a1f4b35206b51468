"""Several processes under `torchrun`, each with its share of the batch. With one process these do nothing."""

import atexit
import os

import torch
import torch.distributed as dist
from torch import Tensor

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
# A group's threads end only with its last reference, and one that is still busy as the interpreter exits aborts the
# process. Modules of torch keep references to the default group, so the work goes through one of our own.
_groups: list[dist.ProcessGroup] = []


def join(device: torch.device) -> torch.device:
    """Connect to the other processes, and return the device that is this one's."""
    if WORLD == 1:
        return device
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    _groups.append(dist.new_group())
    atexit.register(_leave)
    return device


def _leave() -> None:
    dist.destroy_process_group()
    _groups.clear()


def share(batch: int) -> slice:
    """This process's samples."""
    return slice(batch * RANK // WORLD, batch * (RANK + 1) // WORLD)


def average(values: Tensor) -> Tensor:
    """Over the processes, in place."""
    if WORLD > 1:
        dist.all_reduce(values.div_(WORLD), group=_groups[0])
    return values


def wait_for_all() -> None:
    average(torch.zeros(1))

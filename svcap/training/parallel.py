"""Several processes under `torchrun`, each with its share of the batch. With one process these do nothing."""

import atexit
import os

import torch
import torch.distributed as dist
from torch import Tensor

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def join(device: torch.device) -> torch.device:
    """Connect to the other processes, and return the device that is this one's."""
    if WORLD == 1:
        return device
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    atexit.register(dist.destroy_process_group)  # or its threads may outlive the interpreter, and abort the process
    return device


def share(batch: int) -> slice:
    """This process's samples."""
    return slice(batch * RANK // WORLD, batch * (RANK + 1) // WORLD)


def average(values: Tensor) -> Tensor:
    """Over the processes, in place."""
    if WORLD > 1:
        dist.all_reduce(values.div_(WORLD))
    return values


def wait_for_all() -> None:
    average(torch.zeros(1))

"""Batches of work side by side on the CPU's cores, which is faster than sharing each small operation among them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

MOST_WORKERS = 4  # each holds a batch's memory, and all share Python's lock
Batch = TypeVar("Batch")
Result = TypeVar("Result")


@contextmanager
def side_by_side(work: Callable[[Batch], Result], batches: Iterable[Batch]) -> Iterator[Iterator[Result]]:
    """The results, in order. Meanwhile torch's threads are shared among the workers."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(
        workers := min(threads, MOST_WORKERS), initializer=torch.set_flush_denormal, initargs=(True,)
    )
    torch.set_num_threads(threads // workers)
    try:
        yield pool.map(work, batches)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)

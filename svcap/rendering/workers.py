"""Running batches in parallel on the CPU, which is faster than letting torch parallelise each small operation."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

MAX_WORKERS = 4  # each holds a batch in memory, and all contend for the GIL


@contextmanager
def map_batches[Batch, Result](work: Callable[[Batch], Result], batches: Sequence[Batch]) -> Iterator[Iterator[Result]]:
    """Maps `work` over `batches` on a thread pool, in order.

    Meanwhile torch's threads are divided among the workers. A single batch runs in this thread, with all of them.
    """
    if len(batches) == 1:
        yield map(work, batches)
        return
    threads = torch.get_num_threads()
    workers = min(threads, MAX_WORKERS)
    pool = ThreadPoolExecutor(workers, initializer=torch.set_flush_denormal, initargs=(True,))
    torch.set_num_threads(threads // workers)
    try:
        yield pool.map(work, batches)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)

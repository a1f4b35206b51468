"""A worker thread that overlaps other work with importing torch, which takes over a second."""

import sys
from concurrent.futures import ThreadPoolExecutor


class ImportOverlapExecutor(ThreadPoolExecutor):
    """An executor of one thread, tuned to make progress while the main thread imports."""

    def __init__(self) -> None:
        super().__init__(1)
        # After each array operation the worker must reacquire the GIL from the importing thread, by default after 5 ms.
        sys.setswitchinterval(2e-4)

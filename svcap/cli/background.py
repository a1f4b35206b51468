"""Work that goes on while torch loads, which takes over a second of one core."""

import sys
from concurrent.futures import ThreadPoolExecutor


class Background(ThreadPoolExecutor):
    """One thread, beside one that imports."""

    def __init__(self) -> None:
        super().__init__(1)
        # Each array operation has to win the interpreter back from the importing thread, by default after 5 ms.
        sys.setswitchinterval(2e-4)

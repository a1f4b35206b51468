"""The time and peak memory of a whole process. Run as `process MODULE ARGUMENTS...`, it is that process."""

import runpy
import subprocess
import sys
import time
from typing import NamedTuple

from svcap.errors import SvcapError


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def peak_memory() -> int:
    """Of this process, in bytes. On Linux it is at least that of the one that started it."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measured(module: str, *arguments: object) -> Cost:
    """Of `python -m module`, from its start to its end. Raises `SvcapError` with its last words if it fails."""
    start = time.perf_counter()
    command = [sys.executable, "-m", __name__, module, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"{module} ended with the status {done.returncode}"]
        raise SvcapError(lines[-1].removeprefix("svcap: "))
    return Cost(time.perf_counter() - start, int(done.stdout.split()[-1]))


if __name__ == "__main__":
    del sys.argv[0]
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")
    finally:
        sys.stdout.write(f"\n{peak_memory()}\n")  # for `measured`

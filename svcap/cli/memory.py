"""Tuning glibc's allocator for a process whose threads pass large arrays to each other."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from malloc.h


def tune_allocator(kept_megabytes: int = 64) -> None:
    """Uses one malloc arena, and keeps up to that much freed memory for reuse.

    By default, memory that a thread frees stays in that thread's arena, and temporary arrays cause new page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, value in {
            M_ARENA_MAX: 1,
            M_MMAP_THRESHOLD: 32 << 20,
            M_TRIM_THRESHOLD: kept_megabytes << 20,
        }.items():
            ctypes.CDLL(None).mallopt(setting, value)

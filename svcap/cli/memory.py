"""Setting the C library's allocator for a process whose threads pass large arrays among them."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from malloc.h


def tune_allocator() -> None:
    """By default, what a thread frees is kept for that thread alone, and each strip's arrays are faulted in anew."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in {M_ARENA_MAX: 1, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 64 << 20}.items():
            ctypes.CDLL(None).mallopt(setting, value)

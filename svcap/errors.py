"""The one exception that svcap raises for problems a user can put right."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# PyTorch, OpenCV and ONNX Runtime each raise an exception of their own, recognisable only by its message.
OUT_OF_MEMORY = re.compile("out of memory|(can't|cannot|failed to) allocate|not enough memory|bad.alloc", re.IGNORECASE)


class SvcapError(Exception):
    """Bad input or a refused action. The message is one line that names the cause."""


def describe(error: Exception) -> str:
    """An error as one line for the user."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Turn a failed import within the block into an `SvcapError` that names the optional extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SvcapError(f"this needs {error.name}; install svcap with its [{name}] extra") from None
    except ImportError as error:
        raise SvcapError(f"the [{name}] extra lacks a system library: {str(error).splitlines()[0]}") from None


@contextmanager
def needs_memory() -> Iterator[None]:
    """Turn running out of memory within the block into an `SvcapError`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or (not isinstance(error, SvcapError) and OUT_OF_MEMORY.search(str(error))):
            raise SvcapError("not enough memory; close other programs, or work at a smaller size") from None
        raise


@contextmanager
def error_prefix(subject: object) -> Iterator[None]:
    """Prefix any `SvcapError` raised within the block with `subject`, usually a file's name."""
    try:
        yield
    except SvcapError as error:
        raise SvcapError(f"{subject}: {error}") from None

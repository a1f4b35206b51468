"""The one exception that svcap raises for problems a user can put right."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# PyTorch, OpenCV and ONNX Runtime each raise an exception of their own, which only its text tells from a fault.
OUT_OF_MEMORY = re.compile("out of memory|(can't|cannot|failed to) allocate|not enough memory|bad.alloc", re.IGNORECASE)


class SvcapError(Exception):
    """Bad input or a refused action. The message is one line that names the cause."""


def describe(error: Exception) -> str:
    """An error's one line, for a user."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Around imports that an optional extra serves."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SvcapError(f"this needs {error.name}; install svcap with its [{name}] extra") from None
    except ImportError as error:
        raise SvcapError(f"the [{name}] extra lacks a system library: {str(error).splitlines()[0]}") from None


@contextmanager
def needs_memory() -> Iterator[None]:
    """Around work whose size the user chooses."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or (not isinstance(error, SvcapError) and OUT_OF_MEMORY.search(str(error))):
            raise SvcapError("not enough memory; close other programs, or work at a smaller size") from None
        raise


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put a file's name before the errors that are raised about it."""
    try:
        yield
    except SvcapError as error:
        raise SvcapError(f"{subject}: {error}") from None

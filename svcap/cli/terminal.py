"""Messages and progress bars. File names are printed as they are, never read as markup."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

SECONDS_PER_LINE = 60  # between progress lines, when the output is not a terminal

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    """Replaces control characters, and escapes any character that the output cannot encode, as in a pipe on Windows."""
    plain = "".join(character if character.isprintable() else "?" for character in text)
    return plain.encode(out.encoding, "backslashreplace").decode(out.encoding)


def say(text: str) -> None:
    out.print(printable(text))


def print_error(text: str) -> None:
    err.print(printable(f"svcap: {text}"), style="red")


def progress_bar(shown: bool = True) -> Progress:
    columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    return Progress(*columns, console=out, transient=True, disable=not (shown and out.is_terminal))


@contextmanager
def progress(shown: bool = True) -> Iterator[Callable[[str, float], None]]:
    """Yields a callback that takes a status and the fraction done. It draws a bar, or logs a line every minute."""
    last_printed = time.monotonic()

    def show(status: str, done: float) -> None:
        nonlocal last_printed
        bar.update(task, completed=done, description=printable(status))
        if shown and not out.is_terminal and time.monotonic() - last_printed > SECONDS_PER_LINE:
            say(f"{done:.0%}: {status}")
            last_printed = time.monotonic()

    with progress_bar(shown) as bar:
        task = bar.add_task("starting", total=1)
        yield show


@contextmanager
def stderr_silenced() -> Iterator[None]:
    """Silences file descriptor 2, to which image libraries print about a damaged file beside our own error."""
    saved_stderr = os.dup(2)
    with open(os.devnull, "w") as devnull:  # noqa: PTH123
        os.dup2(devnull.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)

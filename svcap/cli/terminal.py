"""Messages and progress bars. File names are printed as they are, never read as markup."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

SECONDS_PER_LINE = 60  # where there is no terminal to draw a bar on

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    """With no control characters, and escapes for what the output's encoding lacks, as a pipe's on Windows may."""
    plain = "".join(character if character.isprintable() else "?" for character in text)
    return plain.encode(out.encoding, "backslashreplace").decode(out.encoding)


def say(text: str) -> None:
    out.print(printable(text))


def complain(text: str) -> None:
    err.print(printable(f"svcap: {text}"), style="red")


def progress_bar(shown: bool = True) -> Progress:
    columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    return Progress(*columns, console=out, transient=True, disable=not (shown and out.is_terminal))


@contextmanager
def progress(shown: bool = True) -> Iterator[Callable[[str, float], None]]:
    """Gives a function of what is being done and the share that is finished. A log gets a line a minute."""
    said = time.monotonic()

    def show(status: str, done: float) -> None:
        nonlocal said
        bar.update(task, completed=done, description=printable(status))
        if shown and not out.is_terminal and time.monotonic() - said > SECONDS_PER_LINE:
            say(f"{done:.0%}: {status}")
            said = time.monotonic()

    with progress_bar(shown) as bar:
        task = bar.add_task("starting", total=1)
        yield show


@contextmanager
def decoders_muted() -> Iterator[None]:
    """Image libraries write their own account of a damaged file to standard error, beside our one line."""
    kept = os.dup(2)
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)

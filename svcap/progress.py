"""The callback by which long-running work reports its progress."""

from collections.abc import Callable, Iterable, Iterator

Progress = Callable[[str, float], None]  # takes the current stage's name, and the fraction of it that is done


def quiet(status: str, done: float) -> None:
    """A progress callback that does nothing."""


def tracked[Item](items: Iterable[Item], status: str, progress: Progress) -> Iterator[Item]:
    """Iterate over `items`, reporting progress before each."""
    listed = list(items)
    for index, item in enumerate(listed):
        progress(status, index / len(listed))
        yield item

"""Prefetching photos: the first is read while torch loads, and each later one during the previous estimate."""

from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path

from svcap.cli.background import ImportOverlapExecutor
from svcap.cli.terminal import stderr_silenced
from svcap.photo.decoding.read import read_photo
from svcap.photo.framing.prepare import Framing, Prepared, photo_previews, prepare

Read = tuple[Prepared, dict[str, bytes]]  # with those previews that need the uncropped photo


class ReadAhead(ImportOverlapExecutor):
    """Reads and prepares photos in the background. It starts on the first at once, and prefetches at most one."""

    def __init__(self, paths: Iterable[Path], framing: Framing, previews: bool) -> None:
        super().__init__()
        self._paths, self._framing, self._previews = iter(paths), framing, previews
        self._prefetched: list[Future[Read]] = []
        self.start_next()

    def start_next(self) -> None:
        if not self._prefetched and (path := next(self._paths, None)):
            self._prefetched.append(self.submit(self._read, path))

    def take(self) -> Read:
        """Returns the next photo, or raises the error from reading it."""
        self.start_next()
        return self._prefetched.pop().result()

    def _read(self, path: Path) -> Read:
        with stderr_silenced():
            photo = read_photo(path)
        prepared = prepare(photo, self._framing)
        return prepared, photo_previews(photo, prepared.capture) if self._previews else {}

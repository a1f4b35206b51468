"""Reading each photo while something else is going on: the first while torch loads, and the rest during estimates."""

from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path

from svcap.cli.background import Background
from svcap.cli.terminal import decoders_muted
from svcap.photo.decoding.read import read_photo
from svcap.photo.framing.prepare import Framing, Prepared, photo_previews, prepare

Read = tuple[Prepared, dict[str, bytes]]  # with the previews that need the whole photo


class ReadAhead(Background):
    """Starts on the first photo at once, and holds at most one that has not been taken."""

    def __init__(self, paths: Iterable[Path], framing: Framing, previews: bool) -> None:
        super().__init__()
        self._paths, self._framing, self._previews = iter(paths), framing, previews
        self._ahead: list[Future[Read]] = []
        self.start_next()

    def start_next(self) -> None:
        if not self._ahead and (path := next(self._paths, None)):
            self._ahead.append(self.submit(self._read, path))

    def take(self) -> Read:
        """The next photo, or its error."""
        self.start_next()
        return self._ahead.pop().result()

    def _read(self, path: Path) -> Read:
        with decoders_muted():
            photo = read_photo(path)
        prepared = prepare(photo, self._framing)
        return prepared, photo_previews(photo, prepared.capture) if self._previews else {}

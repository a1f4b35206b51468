"""Writing files whole or not at all, even if the process is killed. `svcap.outputs` decides what may be replaced."""

import hashlib
import itertools
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path

from svcap.errors import SvcapError

PATIENCE = 3  # seconds of waiting for a lock, after which that is said
STAGING = ".svcap-staging"
JOURNAL = "journal.json"  # exists while files are being swapped: the hash of each new one, or null for one removed


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def real(path: Path) -> Path:
    """As `Path.resolve`, which before Python 3.13 raises RuntimeError for a loop of links."""
    return Path(os.path.realpath(path))


def numbered(path: Path, separator: str = "-") -> Iterator[Path]:
    """`path`, and then the same with 2, 3 and so on. One that exists in another case is given in that case."""
    present = {each.name.casefold(): each for each in path.parent.glob("*")}
    others = (path.with_stem(f"{path.stem}{separator}{number}") for number in itertools.count(2))
    return (present.get(candidate.name.casefold(), candidate) for candidate in itertools.chain([path], others))


def unused_path(path: Path) -> Path:
    """`path`, numbered if need be, so that a name svcap chooses never replaces a file."""
    return next(candidate for candidate in numbered(path) if not os.path.lexists(candidate))


def unchanged(folder: Path, hashes: Mapping[str, str | None]) -> set[str]:
    """The files in `folder` that still have the hashes recorded for them."""
    present = (name for name in hashes if (folder / name).is_file())
    return {name for name in present if file_sha256(folder / name) == hashes[name]}


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_inside(name: str) -> bool:
    """Whether a name from a folder's own record stays within that folder."""
    return not Path(name).anchor and ".." not in Path(name).parts


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A re-entrant lock by which a user's svcap processes take turns to write that file or folder.

    Whoever holds it knows that half-written files there are a dead process's, and that a record it has read is current.
    A folder's lock is taken before those of anything inside it.
    """
    from filelock import FileLock, Timeout

    name = sha256(os.fsencode(f"{os.path.expanduser('~')} {real(path)}".casefold()))[:24]  # noqa: PTH111
    lock = FileLock(Path(tempfile.gettempdir(), f"svcap-{name}.lock"), is_singleton=True)
    try:
        lock.acquire(PATIENCE)
    except Timeout:
        logging.getLogger("svcap").warning("waiting for another svcap, which is writing %s", path)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _beside(path: Path) -> Path:
    """Where `path` is written first. It is the same each time, so that what a killed run leaves is cleared."""
    return path.parent / f".svcap-{sha256(os.fsencode(path.name))[:8]}"


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, data: bytes) -> None:
    partial = _beside(path)
    with writing(path):
        try:
            _write(partial, data)
            partial.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from error
        finally:
            if os.path.lexists(partial):
                partial.unlink()


def write_folder(folder: Path, files: Mapping[str, bytes], stale: Set[str] = frozenset()) -> None:
    """Write all of `files` and remove the `stale` ones, or do nothing."""
    try:
        with writing(folder):
            (_swap if folder.is_dir() else _create)(folder, files, stale)
    except OSError as error:
        raise SvcapError(f"cannot write {folder}: {error.strerror}") from error


def _stage(staging: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).write_bytes(data)


def _create(folder: Path, files: Mapping[str, bytes], _stale: Set[str]) -> None:
    staging = _beside(folder)
    shutil.rmtree(staging, ignore_errors=True)
    try:
        _stage(staging, files)
        staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _swap(folder: Path, files: Mapping[str, bytes], stale: Set[str]) -> None:
    """Each file is replaced in one step, so none is ever missing. Until the journal goes, `recover` undoes them all."""
    staging = folder / STAGING
    journal = dict.fromkeys(stale) | {name: sha256(data) for name, data in files.items()}
    recover(folder)
    try:
        _stage(staging / "new", files)
        for name in journal:
            if (folder / name).is_dir():
                raise SvcapError(f"{folder / name} is a folder, where a file must go")
            if (folder / name).exists():
                (staging / "old" / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, staging / "old" / name)
        write_atomically(staging / JOURNAL, json.dumps(journal).encode())
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / "new" / name).replace(folder / name)
        for name in stale:
            (folder / name).unlink(missing_ok=True)
        (staging / JOURNAL).unlink()
    finally:
        recover(folder)


def recover(folder: Path) -> None:
    """Put back what a write into `folder` had replaced when it was cut short. A file edited since then is kept."""
    staging = folder / STAGING
    if not staging.is_dir():
        return
    with writing(folder):
        if (staging / JOURNAL).exists():
            journal = {
                name: new for name, new in json.loads((staging / JOURNAL).read_bytes()).items() if is_inside(name)
            }
            swapped = unchanged(folder, journal) | {name for name in journal if not (folder / name).exists()}
            for name in swapped:
                if (staging / "old" / name).exists():  # copied, so that this too can be cut short and done again
                    write_atomically(folder / name, (staging / "old" / name).read_bytes())
                else:
                    (folder / name).unlink(missing_ok=True)
            (staging / JOURNAL).unlink()
        shutil.rmtree(staging, ignore_errors=True)

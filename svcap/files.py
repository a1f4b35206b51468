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

LOCK_NOTICE_SECONDS = 3  # of waiting for a lock, after which a warning is logged
STAGING = ".svcap-staging"
JOURNAL = "journal.json"  # exists while files are being swapped: the hash of each new one, or null for one removed


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def numbered_paths(path: Path, separator: str = "-") -> Iterator[Path]:
    """Yield `path`, then variants numbered from 2. One that exists in another letter case is spelt as on disk."""
    present = {each.name.casefold(): each for each in path.parent.glob("*")}
    others = (path.with_stem(f"{path.stem}{separator}{number}") for number in itertools.count(2))
    return (present.get(candidate.name.casefold(), candidate) for candidate in itertools.chain([path], others))


def unused_path(path: Path) -> Path:
    """`path`, numbered if need be, so that a name svcap chooses never replaces a file."""
    return next(candidate for candidate in numbered_paths(path) if not os.path.lexists(candidate))


def unchanged(folder: Path, hashes: Mapping[str, str | None]) -> set[str]:
    """The files in `folder` that still have the hashes recorded for them."""
    present = (name for name in hashes if (folder / name).is_file())
    return {name for name in present if file_sha256(folder / name) == hashes[name]}


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stays_inside(name: str) -> bool:
    """Whether a file name read from a folder's record is relative, and cannot lead out of that folder."""
    return not Path(name).anchor and ".." not in Path(name).parts


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Hold a re-entrant lock on a file or folder, shared by all of one user's svcap processes.

    The holder knows that any half-written files there were left by a dead process, and that a record it has read is
    current. Take a folder's lock before the lock of anything inside it.
    """
    from filelock import FileLock, Timeout

    name = sha256(os.fsencode(f"{os.path.expanduser('~')} {path.resolve()}".casefold()))[:24]  # noqa: PTH111
    lock = FileLock(Path(tempfile.gettempdir(), f"svcap-{name}.lock"), is_singleton=True)
    try:
        lock.acquire(LOCK_NOTICE_SECONDS)
    except Timeout:
        logging.getLogger("svcap").warning("waiting for another svcap, which is writing %s", path)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _temporary_path(path: Path) -> Path:
    """The sibling path at which `path` is written first. It is fixed, so that a killed run's leftovers are cleared."""
    return path.parent / f".svcap-{sha256(os.fsencode(path.name))[:8]}"


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, data: bytes) -> None:
    partial = _temporary_path(path)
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
    staging = _temporary_path(folder)
    shutil.rmtree(staging, ignore_errors=True)
    try:
        _stage(staging, files)
        staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _swap(folder: Path, files: Mapping[str, bytes], stale: Set[str]) -> None:
    """Update an existing folder as a transaction: until the journal is deleted, `recover` rolls every file back.

    Each file is replaced atomically, so that none is ever missing.
    """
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
    """Roll back an interrupted write into `folder`. A file that was edited since then is kept."""
    staging = folder / STAGING
    if not staging.is_dir():
        return
    with writing(folder):
        if (staging / JOURNAL).exists():
            journal = {
                name: new for name, new in json.loads((staging / JOURNAL).read_bytes()).items() if stays_inside(name)
            }
            swapped = unchanged(folder, journal) | {name for name in journal if not (folder / name).exists()}
            for name in swapped:
                if (staging / "old" / name).exists():  # copied, so that an interrupted rollback can be repeated
                    write_atomically(folder / name, (staging / "old" / name).read_bytes())
                else:
                    (folder / name).unlink(missing_ok=True)
            (staging / JOURNAL).unlink()
        shutil.rmtree(staging, ignore_errors=True)

"""The one rule of every command that writes: it may replace its own untouched output from the same source.

Anything else needs `force`. A folder remembers its source and its files' hashes in a record; a single file carries
both in a seal. A source is any text that stays the same while the thing that it names does; or, by `either`, two such
texts, of which one is enough.
"""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from svcap.errors import SvcapError
from svcap.files import is_inside, recover, sha256, unchanged, write_atomically, write_folder, writing

SEAL = re.compile(rb"svcap seal ([0-9a-f]{16}) ([0-9a-f]{16})")  # the hashes of the source and of the file
RECORD = ".svcap.json"


class Earlier(NamedTuple):
    """What svcap has written in a folder before."""

    source: str | None = None
    files: Set[str] = frozenset()  # those that nobody has changed since


def either(first: str, second: str) -> str:
    """A source that is the same as another if either of its two names is."""
    return f"{first}\0{second}"


def qualified(source: str, detail: str) -> str:
    """The source of what is made from `source` in the way that `detail` says."""
    return "\0".join(f"{name} {detail}" for name in source.split("\0"))


def digest(source: str) -> str:
    """16 hex digits, of which each half comes from one of the source's names."""
    names = source.split("\0")
    return sha256(os.fsencode(names[0]))[:8] + sha256(os.fsencode(names[-1]))[8:16]


def same_source(a: str | None, b: str | None) -> bool:
    """Of two results of `digest`, or of any other texts."""
    if a is None or b is None:
        return False
    return a[:8] == b[:8] or a[8:] == b[8:] if len(a) == len(b) == 16 else a == b


def check(folder: Path, names: Iterable[str], source: str | None, earlier: Earlier, kind: str) -> None:
    """Raise unless writing `names` loses nothing. `kind` says what another source's output is, for the message."""
    for name in names:
        if not os.path.lexists(path := folder / name):
            continue
        if name not in earlier.files:
            raise SvcapError(f"{path} was edited, or is not svcap's; move it, or replace it with --force")
        if not same_source(source, earlier.source):
            raise SvcapError(f"{path} belongs to {kind}; choose another -o, or replace it with --force")


def open_folder(folder: Path) -> None:
    """To be called before an output folder's record is read."""
    if folder.exists() and not folder.is_dir():
        raise SvcapError(f"{folder} is a file, not a folder")
    recover(folder)


def blank_seal(source: str) -> str:
    """Text for a file's comment. `write_file` completes it."""
    return f"svcap seal {digest(source)} {'0' * 16}"


def _checksum(data: bytes, seal: re.Match[bytes]) -> bytes:
    """Of all but itself and the next four bytes, which in a PNG are the comment's checksum."""
    checksum = hashlib.sha256(data[: seal.start(2)])
    checksum.update(memoryview(data)[seal.end(2) + 4 :])  # with no copy of what may be a gigabyte
    return checksum.hexdigest()[:16].encode()


def _sealed(data: bytes) -> bytes:
    if not (seal := SEAL.search(data)):
        return data
    head, tail = data[: seal.start(2)] + _checksum(data, seal), memoryview(data)[seal.end(2) :]
    if data.startswith(b"\x89PNG"):
        head, tail = head + zlib.crc32(head[head.rindex(b"tEXt") :]).to_bytes(4), tail[4:]
    return head + tail


def _earlier_file(path: Path) -> Earlier:
    if not (path.is_file() and (seal := SEAL.search(data := path.read_bytes()))):
        return Earlier()
    return Earlier(seal[1].decode(), {path.name} if seal[2] == _checksum(data, seal) else set())


def is_from_another_source(path: Path, source: str) -> bool:
    earlier = _earlier_file(path).source
    return earlier is not None and not same_source(earlier, digest(source))


def check_file(path: Path, source: str, force: bool, kind: str = "another source") -> None:
    """As `check`, for a single sealed file."""
    if path.is_dir():
        raise SvcapError(f"{path} is a folder, where a file must go")
    if not force:
        check(path.parent, [path.name], digest(source), _earlier_file(path), kind)


def write_file(path: Path, data: bytes, source: str = "", force: bool = False, kind: str = "another source") -> None:
    """`data` holds the `blank_seal` of its source. Without one, it is known as svcap's only by being the same again."""
    data = _sealed(data)
    with writing(path):
        if not (path.is_file() and path.read_bytes() == data):
            check_file(path, source, force, kind)
            write_atomically(path, data)


def _earlier_folder(folder: Path) -> Earlier:
    open_folder(folder)
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return Earlier(record["source"], set(filter(is_inside, unchanged(folder, record["files"]))))
    except (OSError, ValueError, KeyError, TypeError):
        return Earlier()


def check_own_folder(folder: Path, source: str, force: bool, names: Iterable[str] | None = None) -> Set[str]:
    """As `check`, for a folder with a plain record. Returns our untouched files.

    Without the `names` to be written, any other file counts too, since it would be taken for one of ours.
    """
    earlier = _earlier_folder(folder)
    if not force and folder.exists():
        present = (path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if not path.is_dir())
        check(folder, present if names is None else names, digest(source), earlier, "another source")
    return earlier.files


def write_own_folder(folder: Path, files: Mapping[str, bytes], source: str, force: bool, shared: bool = False) -> None:
    """A `shared` folder may hold other files as well."""
    record = {"source": digest(source), "files": {name: sha256(data) for name, data in files.items()}}
    with writing(folder):
        ours = check_own_folder(folder, source, force, files if shared else None)
        write_folder(folder, {**files, RECORD: json.dumps(record).encode()}, stale=ours - files.keys())

"""The overwrite rule of every command: it may replace its own unmodified output from the same source.

Anything else needs `force`. A source is identified by a source ID: any text that stays the same while the input does,
or two such texts joined by `either_source`. A folder stores the ID's digest and its files' hashes in a JSON record. A
single file embeds the digest and its own checksum in a comment, called its seal.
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
from svcap.files import recover, sha256, stays_inside, unchanged, write_atomically, write_folder, writing

SEAL = re.compile(rb"svcap seal ([0-9a-f]{16}) ([0-9a-f]{16})")  # the hashes of the source and of the file
RECORD = ".svcap.json"


class PreviousOutput(NamedTuple):
    """The output of a previous run in a folder: its source, and its files."""

    source: str | None = None
    files: Set[str] = frozenset()  # the names of those that are unmodified


def either_source(first: str, second: str) -> str:
    """Join two source IDs into one, which matches another if its first part or its second does."""
    return f"{first}\0{second}"


def derived_source(source: str, detail: str) -> str:
    """The source ID of a product of `source`, where `detail` tells it from other products."""
    return "\0".join(f"{name} {detail}" for name in source.split("\0"))


def digest(source: str) -> str:
    """Hash a source ID to 16 hex digits: 8 from each part of an `either_source`, so that each can match alone."""
    names = source.split("\0")
    return sha256(os.fsencode(names[0]))[:8] + sha256(os.fsencode(names[-1]))[8:16]


def same_source(a: str | None, b: str | None) -> bool:
    """Whether two sources match: digests if either half does, and any other texts if they are equal."""
    if a is None or b is None:
        return False
    return a[:8] == b[:8] or a[8:] == b[8:] if len(a) == len(b) == 16 else a == b


def check(folder: Path, names: Iterable[str], source: str | None, previous: PreviousOutput, kind: str) -> None:
    """Raise if writing `names` would overwrite anything but unmodified output from `source`.

    `kind` describes another source's output, for the message.
    """
    for name in names:
        if not os.path.lexists(path := folder / name):
            continue
        if name not in previous.files:
            raise SvcapError(f"{path} was edited, or is not svcap's; move it, or replace it with --force")
        if not same_source(source, previous.source):
            raise SvcapError(f"{path} belongs to {kind}; choose another -o, or replace it with --force")


def prepare_folder(folder: Path) -> None:
    """Check that an output path is not a file, and roll back any interrupted write. Call it before reading a record."""
    if folder.exists() and not folder.is_dir():
        raise SvcapError(f"{folder} is a file, not a folder")
    recover(folder)


def blank_seal(source: str) -> str:
    """A seal with a zero checksum, to embed as a file's comment. `write_file` fills in the checksum."""
    return f"svcap seal {digest(source)} {'0' * 16}"


def _checksum(data: bytes, seal: re.Match[bytes]) -> bytes:
    """A sealed file's checksum. It skips its own digits and the next four bytes, which in a PNG are the chunk's CRC."""
    checksum = hashlib.sha256(data[: seal.start(2)])
    checksum.update(memoryview(data)[seal.end(2) + 4 :])  # with no copy of what may be a gigabyte
    return checksum.hexdigest()[:16].encode()


def _complete_seal(data: bytes) -> bytes:
    if not (seal := SEAL.search(data)):
        return data
    head, tail = data[: seal.start(2)] + _checksum(data, seal), memoryview(data)[seal.end(2) :]
    if data.startswith(b"\x89PNG"):
        head, tail = head + zlib.crc32(head[head.rindex(b"tEXt") :]).to_bytes(4), tail[4:]
    return head + tail


def _previous_file(path: Path) -> PreviousOutput:
    if not (path.is_file() and (seal := SEAL.search(data := path.read_bytes()))):
        return PreviousOutput()
    return PreviousOutput(seal[1].decode(), {path.name} if seal[2] == _checksum(data, seal) else set())


def is_from_another_source(path: Path, source: str) -> bool:
    previous = _previous_file(path).source
    return previous is not None and not same_source(previous, digest(source))


def check_file(path: Path, source: str, force: bool, kind: str = "another source") -> None:
    """Raise if writing a single sealed file would break the overwrite rule."""
    if path.is_dir():
        raise SvcapError(f"{path} is a folder, where a file must go")
    if not force:
        check(path.parent, [path.name], digest(source), _previous_file(path), kind)


def write_file(path: Path, data: bytes, source: str = "", force: bool = False, kind: str = "another source") -> None:
    """Write a file under the overwrite rule.

    `data` should contain the `blank_seal` of `source`. An existing file without a seal is accepted only if identical.
    """
    data = _complete_seal(data)
    with writing(path):
        if not (path.is_file() and path.read_bytes() == data):
            check_file(path, source, force, kind)
            write_atomically(path, data)


def _previous_folder(folder: Path) -> PreviousOutput:
    prepare_folder(folder)
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return PreviousOutput(record["source"], set(filter(stays_inside, unchanged(folder, record["files"]))))
    except (OSError, ValueError, KeyError, TypeError):
        return PreviousOutput()


def check_own_folder(folder: Path, source: str, force: bool, names: Iterable[str] | None = None) -> Set[str]:
    """Apply the overwrite rule to a folder that has a `RECORD`, and return svcap's unmodified files in it.

    Without the `names` to be written, every visible file is checked, since a stray one would be taken for output.
    """
    previous = _previous_folder(folder)
    if not force and folder.exists():
        present = (path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if not path.is_dir())
        check(folder, present if names is None else names, digest(source), previous, "another source")
    return previous.files


def write_own_folder(folder: Path, files: Mapping[str, bytes], source: str, force: bool, shared: bool = False) -> None:
    """Write a folder and its `RECORD` under the overwrite rule. A `shared` folder may hold other files as well."""
    record = {"source": digest(source), "files": {name: sha256(data) for name, data in files.items()}}
    with writing(folder):
        unmodified = check_own_folder(folder, source, force, files if shared else None)
        write_folder(folder, {**files, RECORD: json.dumps(record).encode()}, stale=unmodified - files.keys())

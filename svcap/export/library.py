"""A folder of exports, which may hold any number of materials, and its record `svcap-export.json`."""

import itertools
import os
from pathlib import Path

from svcap import outputs
from svcap.documents import Document, FileName, Format1
from svcap.errors import SvcapError
from svcap.export import unity
from svcap.export.engines import Files
from svcap.export.textures import Textures
from svcap.files import numbered, sha256, unchanged, write_folder, writing

RECORD = "svcap-export.json"
ANOTHER = "another material's export"
WITHOUT_HEIGHT = ("materialx", "usd")
WITHOUT_NAMES = ("blender", "pbr")


class Export(Document):
    target: str
    size_cm: tuple[float, float] | None = None
    height_range_over_width: float | None = None
    pixels: tuple[int, int] | None = None  # for Unity
    name: str | None = None
    source: str | None = None  # None in a record from before folders held several
    files: dict[FileName, str]

    def same_as(self, new: "Export") -> bool:
        if self.target != new.target:
            return False
        if self.source:
            return outputs.same_source(self.source, new.source)
        return self.target not in WITHOUT_NAMES and bool(self.files.keys() & new.files.keys())

    def in_the_way_of(self, new: "Export", folder: Path) -> bool:
        """Also where the file system would ignore the difference in case."""
        wanted = {name.casefold() for name in new.files}
        return any(name.casefold() in wanted and (folder / name).exists() for name in self.files)


class Record(Export):
    """The latest export, and the others."""

    format: Format1
    others: list[Export] = []  # noqa: RUF012, since pydantic copies it


def _exports(folder: Path, force: bool) -> list[Export]:
    outputs.open_folder(folder)
    if not (folder / RECORD).exists():
        return []
    try:
        record = Record.read(folder / RECORD, "is damaged; move it, or replace it with --force")
    except SvcapError:
        if force:
            return []
        raise
    return [*record.others, Export(**record.model_dump(exclude={"format", "others"}, exclude_unset=True))]


def _place(output: Path, new: Export, force: bool) -> Path:
    """Where this export is already; else `output`; else, if its files' names are taken there, a folder inside that."""
    exports = _exports(output, force)
    if any(export.same_as(new) for export in exports):
        return output
    used = list(itertools.takewhile(os.path.lexists, numbered(output / str(new.name), "_")))
    for folder in used:
        if (folder / RECORD).exists() and any(export.same_as(new) for export in _exports(folder, force)):
            return folder
    if force or not any(export.source and export.in_the_way_of(new, output) for export in exports):
        return output
    return next(folder for folder in numbered(output / str(new.name), "_") if folder not in used)


def _values(export: Export) -> unity.Values:
    return unity.Values(export.height_range_over_width, export.pixels)


def add(output: Path, target: str, t: Textures, origin: str, files: Files, force: bool) -> Path:
    """Write one material's `files`, and return the folder that they are in."""
    height = {} if target in WITHOUT_HEIGHT else {"height_range_over_width": t.height_range_over_width}
    described = {
        "target": target,
        "size_cm": t.size_cm,
        **height,
        "name": t.name,
        "source": outputs.digest(origin),
    }
    new = Export.model_validate(described | {"files": {name: sha256(data) for name, data in files.items()}})
    if target == "unity":
        new.pixels = t.material.shape[::-1]
    with writing(output), writing(folder := _place(output, new, force)):
        exports = _exports(folder, force)
        others = [export for export in exports if not export.same_as(new)]
        before = {name: digest for export in exports if export.same_as(new) for name, digest in export.files.items()}
        ours = unchanged(folder, before) | unchanged(folder, new.files)
        updated: Files = {}  # the user's files, which stay theirs
        if target == "unity":
            files, updated = unity.within_project(files, folder, set(files) if force else ours)
            earlier = next((export for export in exports if export.same_as(new)), None)
            updated = unity.with_new_values(updated, _values(earlier) if earlier else None, _values(new))
            new.files = before | {name: sha256(data) for name, data in files.items()}
        if not force:
            outputs.check(folder, files, new.source, outputs.Earlier(new.source, ours), ANOTHER)
        for export in others:  # whose files `force` may have replaced
            export.files = {name: digest for name, digest in export.files.items() if name not in files}
        record = Record(format=1, **new.model_dump(exclude_unset=True), others=[e for e in others if e.files])
        write_folder(folder, files | updated | {RECORD: record.model_dump_json(indent=2, exclude_unset=True).encode()})
    return folder

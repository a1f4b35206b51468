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
from svcap.files import numbered_paths, sha256, unchanged, write_folder, writing

RECORD = "svcap-export.json"
OTHER_SOURCE = "another material's export"
TARGETS_WITHOUT_HEIGHT = ("materialx", "usd")
TARGETS_WITH_FIXED_NAMES = ("blender", "pbr")  # their file names do not include the material's


class Export(Document):
    """The record of one material's export to one target."""

    target: str
    size_cm: tuple[float, float] | None = None
    height_range_over_width: float | None = None
    pixels: tuple[int, int] | None = None  # for Unity
    name: str | None = None
    source: str | None = None  # None in a record from before folders held several
    files: dict[FileName, str]

    def same_as(self, new: "Export") -> bool:
        """Whether `new` exports the same material to the same target. Records without a source match by file names."""
        if self.target != new.target:
            return False
        if self.source:
            return outputs.same_source(self.source, new.source)
        return self.target not in TARGETS_WITH_FIXED_NAMES and bool(self.files.keys() & new.files.keys())

    def collides_with(self, new: "Export", folder: Path) -> bool:
        """Whether `new` would overwrite any of this export's files, even on a case-insensitive file system."""
        wanted = {name.casefold() for name in new.files}
        return any(name.casefold() in wanted and (folder / name).exists() for name in self.files)


class Record(Export):
    """The contents of `RECORD`: the latest export at the top level, and the rest in `others`."""

    format: Format1
    others: list[Export] = []  # noqa: RUF012, since pydantic copies it


def _read_exports(folder: Path, force: bool) -> list[Export]:
    outputs.prepare_folder(folder)
    if not (folder / RECORD).exists():
        return []
    try:
        record = Record.read(folder / RECORD, "is damaged; move it, or replace it with --force")
    except SvcapError:
        if force:
            return []
        raise
    return [*record.others, Export(**record.model_dump(exclude={"format", "others"}, exclude_unset=True))]


def _choose_folder(output: Path, new: Export, force: bool) -> Path:
    """The folder for an export: where it was written before, else `output`, else a subfolder if file names collide."""
    exports = _read_exports(output, force)
    if any(export.same_as(new) for export in exports):
        return output
    used = list(itertools.takewhile(os.path.lexists, numbered_paths(output / str(new.name), "_")))
    for folder in used:
        if (folder / RECORD).exists() and any(export.same_as(new) for export in _read_exports(folder, force)):
            return folder
    if force or not any(export.source and export.collides_with(new, output) for export in exports):
        return output
    return next(folder for folder in numbered_paths(output / str(new.name), "_") if folder not in used)


def _unity_settings(export: Export) -> unity.Settings:
    return unity.Settings(export.height_range_over_width, export.pixels)


def add(output: Path, target: str, textures: Textures, origin: str, files: Files, force: bool) -> Path:
    """Write one material's `files`, and return the folder that they are in."""
    height = {} if target in TARGETS_WITHOUT_HEIGHT else {"height_range_over_width": textures.height_range_over_width}
    described = {
        "target": target,
        "size_cm": textures.size_cm,
        **height,
        "name": textures.name,
        "source": outputs.digest(origin),
    }
    new = Export.model_validate(described | {"files": {name: sha256(data) for name, data in files.items()}})
    if target == "unity":
        new.pixels = textures.material.shape[::-1]
    with writing(output), writing(folder := _choose_folder(output, new, force)):
        exports = _read_exports(folder, force)
        others = [export for export in exports if not export.same_as(new)]
        before = {name: digest for export in exports if export.same_as(new) for name, digest in export.files.items()}
        unmodified = unchanged(folder, before) | unchanged(folder, new.files)
        updated: Files = {}  # files that the user or Unity modified; patched, but not recorded as svcap's
        if target == "unity":
            files, updated = unity.merge_with_project(files, folder, set(files) if force else unmodified)
            earlier = next((export for export in exports if export.same_as(new)), None)
            earlier_settings = _unity_settings(earlier) if earlier else None
            updated = unity.update_settings(updated, earlier_settings, _unity_settings(new))
            new.files = before | {name: sha256(data) for name, data in files.items()}
        if not force:
            outputs.check(folder, files, new.source, outputs.PreviousOutput(new.source, unmodified), OTHER_SOURCE)
        for export in others:  # whose files `force` may have replaced
            export.files = {name: digest for name, digest in export.files.items() if name not in files}
        record = Record(format=1, **new.model_dump(exclude_unset=True), others=[e for e in others if e.files])
        write_folder(folder, files | updated | {RECORD: record.model_dump_json(indent=2, exclude_unset=True).encode()})
    return folder

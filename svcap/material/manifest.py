"""Validation of the keys in material.json that svcap reads back; docs/formats.md describes the whole file."""

from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt, field_validator

from svcap.documents import Document, FileName, Format1
from svcap.material.encodings import REQUIRED


class _Map(Document):
    name: FileName  # of the file that it is saved to
    file: FileName
    encoding: str


class _Photo(Document):
    sha256: str | None = None


class _Edit(Document):
    source: str | None = None


class _Manifest(Document):
    format: Format1
    maps: list[_Map]
    files: dict[FileName, str]
    pixels: tuple[PositiveInt, PositiveInt] | None = None
    size_cm: tuple[PositiveFloat, PositiveFloat] | None = None
    photo: _Photo | None = None
    tileable: bool | None = None
    edits: list[_Edit] = []  # noqa: RUF012, since pydantic copies it

    @field_validator("maps")
    @classmethod
    def _has_required_maps(cls, maps: list[_Map]) -> list[_Map]:
        if missing := REQUIRED.keys() - {entry.name for entry in maps}:
            raise ValueError(f"there is none named {min(missing)}")
        return maps


def read_manifest(path: Path) -> dict[str, Any]:
    return _Manifest.read(path, "is damaged, or was not written by svcap").model_dump(mode="json", exclude_unset=True)

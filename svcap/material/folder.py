"""The material folder on disk; docs/formats.md describes it."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from svcap import outputs
from svcap.errors import SvcapError
from svcap.files import file_sha256, recover, sha256, unchanged, write_folder, writing
from svcap.images.arrays import encode_image
from svcap.images.strips import parallel_map
from svcap.material.encodings import ANISOTROPIC, KNOWN, REQUIRED

FORMAT = 1
MANIFEST = "material.json"
STRUCTURAL_KEYS = ("format", "maps", "pixels", "files", "checksum")  # the rest of the manifest is the material's record
OTHER_SOURCE = "another photo's material, or one that another command made"  # for the message that refuses to overwrite
MAP_FILES = frozenset(f"{name}.png" for name in (*REQUIRED, *ANISOTROPIC, "validity"))


def is_material(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() or all((folder / f"{name}.png").is_file() for name in REQUIRED)


def place(folder: Path, record: Mapping[str, Any]) -> str:
    """A source ID (see `svcap.outputs`) for the material in a folder, from its path and photo but not its maps."""
    return f"{folder.resolve()} {_photo_hash(record)}"


def _source_id(folder: Path, record: Mapping[str, Any], maps: Iterable[Path]) -> str:
    """A material's source ID, which matches by path, to survive edits, or by the maps' hashes, to survive a move."""
    contents = " ".join(parallel_map(file_sha256, [*maps]))
    return outputs.either_source(place(folder, record), f"{folder.resolve().name} {record.get('size_cm')} {contents}")


def _photo_hash(record: Mapping[str, Any]) -> str | None:
    return (record.get("photo") or {}).get("sha256")


def source_of(record: Mapping[str, Any]) -> str | None:
    """The source ID of what a material was made from: its photo, or after an edit the material that was edited."""
    return record["edits"][-1].get("source") if record.get("edits") else _photo_hash(record)


def _checksum(manifest: dict[str, Any]) -> str:
    return sha256(json.dumps({**manifest, "checksum": None}, sort_keys=True).encode())


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    if not (folder / MANIFEST).exists():
        return None
    from svcap.material.manifest import read_manifest  # here, so that writing a new material does not load pydantic

    return read_manifest(folder / MANIFEST)


class Contents(NamedTuple):
    """The fields of a `Material`."""

    stored: dict[str, np.ndarray]
    encodings: dict[str, str]
    record: dict[str, Any]
    origin: str
    warnings: tuple[str, ...] = ()


def read(folder: Path) -> Contents:
    """Read one of svcap's material folders, or another tool's PBR texture set."""
    from svcap.material import map_files, sets

    if not folder.is_dir():
        raise SvcapError(f"{folder} is not a material folder")
    recover(folder)
    if not is_material(folder):
        files = sets.find_set(folder).files
        stored, notes = sets.read_set(files)
        return Contents(stored, dict(REQUIRED), {}, _source_id(folder, {}, files.values()), tuple(notes))
    manifest = _read_manifest(folder) or {"maps": _map_entries(REQUIRED)}
    paths = {entry["name"]: folder / entry["file"] for entry in manifest["maps"]}
    if missing := [entry["file"] for entry in manifest["maps"] if not (folder / entry["file"]).is_file()]:
        raise SvcapError(f"{folder} has no {missing[0]}")

    def read_map(entry: dict[str, str]) -> tuple[str, np.ndarray]:
        name, path = entry["name"], folder / entry["file"]
        if entry["encoding"] not in KNOWN:
            raise SvcapError(f"{path} has the encoding '{entry['encoding']}', which needs a newer svcap")
        image = map_files.read_map(path, entry["encoding"])
        if name in ("normal", "tangent") and image.shape[2] != 3:
            raise SvcapError(f"{path} is grey, so it is not a {name} map")
        return name, image[..., :1] if name in ("roughness", "roughness_2", "validity") else image

    # The normal map takes as long as the others together, so it starts first.
    maps = dict(parallel_map(read_map, sorted(manifest["maps"], key=lambda entry: entry["name"] != "normal")))
    stored = map_files.match_sizes({name: maps[name] for name in paths}, paths)
    record = {key: value for key, value in manifest.items() if key not in STRUCTURAL_KEYS}
    written, now = manifest.get("pixels"), list(stored["diffuse"].shape[1::-1])
    if record.get("size_cm") and now != written and (written or not _maps_are_as_written(folder, manifest)):
        record["size_cm"] = map_files.size_after_editing(record["size_cm"], written, now)
    encodings = {entry["name"]: entry["encoding"] for entry in manifest["maps"]}
    return Contents(stored, encodings, record, _source_id(folder, record, paths.values()))


def _maps_are_as_written(folder: Path, manifest: dict[str, Any]) -> bool:
    name = manifest["maps"][0]["file"]  # one suffices, since a crop or a rotation changes them all
    return bool(unchanged(folder, {name: manifest["files"].get(name)}))


def _map_entries(encodings: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "file": f"{name}.png", "encoding": encoding} for name, encoding in encodings.items()]


def _previous_output(folder: Path) -> outputs.PreviousOutput:
    """The source of the material in a folder, and which of its files are unmodified."""
    if (manifest := _read_manifest(folder)) is None:
        return outputs.PreviousOutput()
    names = unchanged(folder, manifest["files"])
    with suppress(ValueError):
        unvalidated = json.loads((folder / MANIFEST).read_bytes())
        names |= {MANIFEST} if unvalidated.get("checksum") == _checksum(unvalidated) else set()
    return outputs.PreviousOutput(source_of(manifest), names)


def check_replaceable(folder: Path, source: str | None, names: Iterable[str] = ()) -> outputs.PreviousOutput:
    """Raise if writing the maps, the manifest and `names` would replace anything but `source`'s unmodified output."""
    outputs.prepare_folder(folder)
    previous, maps = _previous_output(folder), [entry["file"] for entry in _map_entries(REQUIRED)]
    outputs.check(folder, [*maps, MANIFEST, *names], source, previous, OTHER_SOURCE)
    return previous


def write(
    folder: Path,
    stored: Mapping[str, np.ndarray],
    encodings: Mapping[str, str],
    record: dict[str, Any],
    previews: Mapping[str, bytes],
    force: bool,
) -> None:
    entries = _map_entries(encodings)
    files = {entry["file"]: encode_image(stored[entry["name"]]) for entry in entries}
    files |= {f"previews/{name}": data for name, data in previews.items()}
    manifest = {"format": FORMAT, "maps": entries, "pixels": stored["diffuse"].shape[1::-1], **record}
    manifest["files"] = dict(zip(files, parallel_map(sha256, files.values()), strict=True))
    files[MANIFEST] = _serialise(manifest | {"checksum": _checksum(manifest)})
    with writing(folder):
        previous = _previous_output_or_empty(folder) if force else check_replaceable(folder, source_of(record), files)
        write_folder(folder, files, stale=previous.files - files.keys())  # so that no preview outlives its material


def _serialise(manifest: dict[str, Any]) -> bytes:
    return json.dumps(manifest, indent=2).encode() + b"\n"


def write_previews(folder: Path, previews: Mapping[str, bytes], force: bool, dropped: Iterable[str] = ()) -> None:
    """Replace these previews, remove the `dropped` ones if they are unmodified, and change nothing else.

    Files that the user has modified stay marked as modified. A folder that has no manifest is not given one.
    """
    files = {f"previews/{name}": data for name, data in previews.items()}
    with writing(folder):
        if (manifest := _read_manifest(folder)) is None:
            return outputs.write_own_folder(folder / "previews", previews, "previews", force, shared=True)
        previous = _previous_output(folder)
        files = {n: data for n, data in files.items() if not unchanged(folder, {n: sha256(data)})}
        stale = {f"previews/{name}" for name in dropped} & previous.files
        if not (files or stale):
            return None
        if not force:
            outputs.check(folder, files, "previews", previous._replace(source="previews"), OTHER_SOURCE)
        manifest["files"] = {name: digest for name, digest in manifest["files"].items() if name not in stale}
        manifest["files"] |= {name: sha256(data) for name, data in files.items()}
        if MANIFEST in previous.files:
            manifest["checksum"] = _checksum(manifest)
        return write_folder(folder, files | {MANIFEST: _serialise(manifest)}, stale)


def has_own_maps(folder: Path) -> bool:
    """Whether a folder's manifest lists maps that svcap wrote, and not only previews of another tool's maps."""
    return (manifest := _read_manifest(folder)) is not None and bool(manifest["files"].keys() & MAP_FILES)


def _previous_output_or_empty(folder: Path) -> outputs.PreviousOutput:
    outputs.prepare_folder(folder)
    try:
        return _previous_output(folder)
    except SvcapError:
        return outputs.PreviousOutput()

"""Listing the photos among files and folders, and naming their output folders."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from svcap.errors import SvcapError

RAW_SUFFIXES = {".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".3fr", ".iiq"}
SUFFIXES = RAW_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif"),
    *(".webp", ".png", ".tif", ".tiff", ".bmp"),
}
SIDECAR_SUFFIXES = {".mov", ".mp4", ".aae", ".xmp"}  # files that phones and editors keep beside a photo


def natural_order(path: Path) -> tuple[list[int | str], str]:
    """A key that sorts names as file managers do: 2.jpg before 10.jpg, whatever their case."""
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], path.name


def list_photos(paths: Sequence[Path]) -> list[Path]:
    """Expand files and folders into photos, each once. Files keep their order; a folder's are in natural order."""
    photos = []
    for path in paths:
        if path.is_dir():
            photos += _photos_in(path)
        elif len(paths) == 1 or not _is_sidecar(path):
            photos.append(path)
    if not photos:
        raise SvcapError("none of these files is a photo")
    return list({photo.resolve(): photo for photo in photos}.values())


def prefer_raw(paths: Sequence[Path]) -> list[Path]:
    """Drop the JPEG, or other developed file, of each RAW+JPEG pair."""
    raws = {path.with_suffix("") for path in paths if path.suffix.lower() in RAW_SUFFIXES}
    return [path for path in paths if path.suffix.lower() in RAW_SUFFIXES or path.with_suffix("") not in raws]


def in_glob_order(paths: Sequence[Path]) -> bool:
    """Whether numbered files are in a shell glob's lexicographic order (1, 10, 11, 2) and not in numeric order."""
    names = [path.name for path in paths]
    one_series = len({re.sub(r"\d+", "", name) for name in names}) == 1
    by_text = sorted(names), sorted(names, key=lambda name: re.sub(r"[\W_]", "", name))  # locales skip punctuation
    return one_series and names in by_text and list(paths) != sorted(paths, key=natural_order)


def _photos_in(folder: Path) -> list[Path]:
    from svcap.material.folder import is_material

    if folder.name == "previews" and is_material(folder.parent):
        raise SvcapError(f"{folder} holds a material's previews, not photos")
    files = (path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and path.is_file())
    if photos := [path for path in files if not path.name.startswith(".") and not _is_sidecar(path)]:
        return sorted(photos, key=natural_order)
    cause = "is a material, not a folder of photos" if is_material(folder) else "holds no photos"
    raise SvcapError(f"{folder} {cause}")


def _is_sidecar(path: Path) -> bool:
    """Whether a file is not a photo, but was left among them by a phone, an editor or svcap itself."""
    from svcap.material.folder import MANIFEST, MAP_FILES, is_material

    if path.name in (MANIFEST, *MAP_FILES):
        return is_material(path.parent)
    return path.suffix.lower() in SIDECAR_SUFFIXES or path.name.startswith(("._", ".DS_Store"))


def fold_case(name: str) -> str:
    """A key that is equal for names that a case-insensitive file system treats as the same."""
    return unicodedata.normalize("NFC", name).casefold()


def folder_names(photos: Iterable[Path]) -> dict[Path, str]:
    """A unique output folder name for each photo: its stem, plus its extension and then a number if stems clash."""
    stems = {photo: photo.stem if photo.stem.strip(".") else photo.name for photo in photos}
    counts = Counter(map(fold_case, stems.values()))
    taken, names = {stem for stem, count in counts.items() if count == 1}, {}
    for photo, stem in stems.items():
        name = stem
        if counts[fold_case(stem)] > 1:
            name, number = (base := f"{stem}-{photo.suffix[1:].lower()}"), 1
            while fold_case(name) in taken:
                name = f"{base}-{(number := number + 1)}"
            taken.add(fold_case(name))
        names[photo] = name
    return names

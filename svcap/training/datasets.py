"""Finds and loads materials on disk: PBR texture sets, the PNG strips of Deschaintre et al., and svcap's folders."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from svcap.errors import SvcapError
from svcap.images.arrays import fit_within, read_stored, to_float
from svcap.material.derived import slopes
from svcap.material.material import Material
from svcap.material.sets import group_maps, read_set
from svcap.rendering.tensors import to_tensor
from svcap.training.texture import Texture

TEXTURE_SIZE = 512  # pixels; larger maps are downscaled to this
STRIPS = {5: "strip", 4: "test_strip"}  # by aspect ratio; a test strip has the four maps but no photo


@dataclass(frozen=True)
class Source:
    """One material on disk."""

    name: str
    files: tuple[tuple[str, Path], ...]  # (role, path) pairs; a strip is one file, whose role is a value of `STRIPS`

    @property
    def category(self) -> str:
        """The kind of material, which in public datasets is the name's first word: Ground037, wood_floor_worn."""
        return re.split(r"[^a-z]", self.name.lower())[0]

    @property
    def held_out(self) -> bool:
        """Whether this is among the one in twenty kept for validation. Variants (Tiles132A and B) stay together."""
        stem = re.match(r"\D*\d*", self.name)
        return stem is not None and zlib.crc32(stem[0].encode()) % 20 == 0

    @property
    def strip(self) -> Path:
        return dict(self.files)["strip"]

    def load(self) -> Texture:
        files = dict(self.files)
        strip = files.get("strip") or files.get("test_strip")
        return read_strip(strip)[1] if strip else _load_maps(files)


def find_sources(folders: Iterable[Path]) -> tuple[list[Source], list[str]]:
    """Find the materials in or below the folders, and a message for each one skipped. Raises if a folder has none."""
    sources: list[Source] = []
    skipped: list[str] = []
    for folder in folders:
        if not folder.is_dir():
            raise SvcapError(f"{folder} is not a folder")
        found, incomplete = _search(folder)
        if not found:
            raise SvcapError(f"{folder} holds no material with a colour, a normal and a roughness map, and no strips")
        sources, skipped = sources + found, skipped + incomplete
    return sources, skipped


def _search(folder: Path) -> tuple[list[Source], list[str]]:
    sets, others = group_maps(folder.rglob("*"))
    sources = [Source(each.name, tuple(each.files.items())) for each in sets if not each.missing]
    incomplete = (each for each in sets if each.missing)
    skipped = [f"{each.name} in {each.folder} is skipped: it has no {each.missing} map" for each in incomplete]
    for path in others:
        if path.suffix.lower() == ".png" and (kind := _kind_of_strip(path)):
            sources.append(Source(path.stem.split(";")[1 if ";" in path.stem else 0], ((kind, path),)))
    return sources, skipped


def _kind_of_strip(path: Path) -> str | None:
    with path.open("rb") as file:
        header = file.read(24)  # a PNG's first 24 bytes end with its width and height
    width, height = int.from_bytes(header[16:20]), int.from_bytes(header[20:])
    return next((kind for n, kind in STRIPS.items() if header.startswith(b"\x89PNG") and width == n * height), None)


def read_strip(path: Path) -> tuple[Tensor, Texture]:
    """Read a strip's first panel, (3, H, W), and its maps. Except in a test strip, that panel is the linear photo.

    The renderer of Deschaintre et al. scales diffuse by 1 − specular and ours does not, so the factor is applied here.
    """
    strip = to_float(read_stored(path))
    count = strip.shape[1] // len(strip)
    panels = np.split(fit_within(strip, count * TEXTURE_SIZE), count, axis=1)
    photo, (normal, diffuse, roughness, specular) = panels[0], panels[-4:]
    maps = diffuse * (1 - specular), specular, roughness[..., :1], slopes(normal * 2 - 1)
    return to_tensor(photo), Texture.from_arrays(*maps, tileable=False)


def _load_maps(files: dict[str, Path]) -> Texture:
    """Load a set of map files. Third-party PBR sets are assumed to tile, and svcap's own folders are not."""
    material = Material(read_set(files, TEXTURE_SIZE)[0])
    maps = material.diffuse, material.specular, material.roughness, slopes(material.normal)
    return Texture.from_arrays(*maps, tileable="colour" in files or "specular" not in files)

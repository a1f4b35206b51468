"""Materials in folders as people have them: ambientCG, Poly Haven, MatSynth, Deschaintre strips, and svcap's own."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor

from svcap.errors import SvcapError
from svcap.material.colour import srgb_to_linear
from svcap.material.derived import slopes
from svcap.material.images import fit_within, read_stored, to_float
from svcap.rendering.tensors import to_tensor
from svcap.training.texture import Texture

TEXTURE_SIZE = 512  # larger files are reduced to this
SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".exr"}
ROLES = {
    "colour": r"base_?colou?r|colou?r|albedo|diff(?:_png|_jpg)?|coll?(?:_?0?1)?",
    "diffuse": "diffuse",
    "specular": "specular",
    "normal_dx": "normal_?dx|nor_dx",
    "normal": "normal_?gl|nor_gl|normal",
    "roughness": "roughness|rough",
    "metal": "metalness|metallic|metal",
    "packed": "arm",  # occlusion, roughness, metal
}
NEEDED = {"colour": {"colour", "diffuse"}, "normal": {"normal", "normal_dx"}, "roughness": {"roughness", "packed"}}
STRIPS = {5: "strip", 4: "test_strip"}  # by their width over their height; the second has no photo
_ROLE = "|".join(f"(?P<{role}>{words})" for role, words in ROLES.items())
MAP_NAME = re.compile(rf"(?:(?P<material>.*?)[_-])??(?:{_ROLE})(?P<size>_\d+k)?", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """One material on disk."""

    name: str
    files: tuple[tuple[str, Path], ...]  # by role; a Deschaintre file has one of STRIPS

    @property
    def family(self) -> str:
        """The first word of the name, which in these collections says what it is: Ground037, wood_floor_worn."""
        return re.split(r"[^a-z]", self.name.lower())[0]

    @property
    def held_out(self) -> bool:
        """One in twenty materials is kept for validation. Variants, such as Tiles132A and B, stay together."""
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
    """Every material in or below the folders, and a line for each that is skipped. A folder with none is an error."""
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
    groups: dict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    strips = []
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() not in SUFFIXES or path.name.startswith("."):
            continue
        if match := MAP_NAME.fullmatch(path.stem):
            role = next(role for role in ROLES if match[role])
            groups[path.parent, match["material"] or path.parent.name][role] = path
        elif path.suffix.lower() == ".png" and (kind := _kind_of_strip(path)):
            strips.append(Source(path.stem.split(";")[1 if ";" in path.stem else 0], ((kind, path),)))
    sources, skipped = [], []
    for (parent, name), files in groups.items():
        if missing := [kind for kind, roles in NEEDED.items() if not roles & files.keys()]:
            skipped.append(f"{name} in {parent} is skipped: it has no {' or '.join(missing)} map")
        else:
            sources.append(Source(name, tuple(files.items())))
    return sources + strips, skipped


def _kind_of_strip(path: Path) -> str | None:
    with path.open("rb") as file:
        header = file.read(24)  # which ends with the width and height
    width, height = int.from_bytes(header[16:20]), int.from_bytes(header[20:])
    return next((kind for n, kind in STRIPS.items() if header.startswith(b"\x89PNG") and width == n * height), None)


def _slope(encoded: np.ndarray, green: int = 1) -> np.ndarray:
    return slopes(encoded * 2 - 1) * np.array([1, green], np.float32)


def read_strip(path: Path) -> tuple[Tensor, Texture]:
    """Its first panel, (3, H, W), which in a `strip` is the linear photo; and its maps.

    Their renderer scaled diffuse by 1 − specular, which ours does not.
    """
    strip = to_float(read_stored(path))
    count = strip.shape[1] // len(strip)
    panels = np.split(fit_within(strip, count * TEXTURE_SIZE), count, axis=1)
    photo, (normal, diffuse, roughness, specular) = panels[0], panels[-4:]
    maps = diffuse * (1 - specular), specular, roughness[..., :1], _slope(normal)
    return to_tensor(photo), Texture.from_arrays(*maps, tileable=False)


def _load_maps(files: dict[str, Path]) -> Texture:
    normal_role = "normal" if "normal" in files else "normal_dx"
    normal = fit_within(to_float(read_stored(files[normal_role])), TEXTURE_SIZE)
    if normal.shape[2] != 3:
        raise SvcapError(f"{files[normal_role]} is grey, so it is not a normal map")
    height, width = normal.shape[:2]

    def read(role: str, colour: bool = False) -> np.ndarray:
        stored = read_stored(files[role])
        image = srgb_to_linear(to_float(stored)) if colour and stored.dtype.kind == "u" else to_float(stored)
        image = np.atleast_3d(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))
        return np.broadcast_to(image, (height, width, 3)).clip(0, 1)

    slope = _slope(normal, green=1 if normal_role == "normal" else -1)
    roughness = read("roughness")[..., :1] if "roughness" in files else read("packed")[..., 1:2]
    if "colour" not in files and "specular" in files:
        return Texture.from_arrays(read("diffuse", True), read("specular", True), roughness, slope, tileable=False)
    metal = np.zeros_like(roughness)
    if "metal" in files or "packed" in files:
        metal = read("metal")[..., :1] if "metal" in files else read("packed")[..., 2:]
    return Texture.from_metal_rough(read("colour" if "colour" in files else "diffuse", True), metal, roughness, slope)

"""PBR texture sets from other tools and libraries, found by the usual names of their maps."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from svcap.errors import SvcapError
from svcap.images.arrays import fit_within, to_float
from svcap.images.strips import assemble_maps, parallel_map, planar
from svcap.material.encodings import decode, encode
from svcap.material.map_files import match_sizes, read_map

DIELECTRIC = 0.04  # reflectance at normal incidence of a non-metal
SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".exr", ".webp", ".bmp", ".tga", ".avif", ".hdr"}
ROLES = {  # a "_" stands for any separator, or none
    "packed": "arm|orm|occlusion_roughness_metallic|metallicroughness",  # roughness in green, and metallic in blue
    "colour": r"base_colou?r|base_map|colou?r|albedo|diff(?:_png|_jpg)?|coll?(?:_0?1)?|bc",
    "diffuse": "diffuse",
    "specular": "specular|spec|refl",
    "normal_dx": "(?:normal|nor|nrm)_(?:dx|directx)",
    "normal_gl": "(?:normal|nor|nrm)_(?:o?gl|opengl)",
    "normal": "normal(?:s|_map)?|nor|nrm(?:16)?|n",
    "roughness": "roughness|rough|rgh",
    "gloss": "gloss(?:iness)?|smoothness",
    "metal": "metalness|metallic|metal",
}
REQUIRED_ROLES = {
    "colour": ("colour", "diffuse"),
    "normal": ("normal_gl", "normal_dx", "normal"),
    "roughness": ("roughness", "packed", "gloss"),
}
_ROLE = "|".join(f"(?P<{role}>{words.replace('_', '[-_. ]?')})" for role, words in ROLES.items())
# After the role may come a colour's variant, a resolution, and the workflow that Poliigon names.
_QUALIFIERS = r"(?:_var(?P<variant>\d))?(?:[-_. ](?:\d+k|\d{3,4}|hires|16bit)(?:_(?:metalness|specular))?)?"
MAP_NAME = re.compile(rf"(?:(?P<material>.*?)[-_. ])??(?:{_ROLE}){_QUALIFIERS}", re.IGNORECASE)
CURL_SIZE = 1024
MIN_CURL_CORRELATION = 0.05  # the magnitude of `_curl_correlation` that tells OpenGL's normals from DirectX's


class TextureSet(NamedTuple):
    name: str
    folder: Path
    files: Mapping[str, Path]  # by their key in `ROLES`

    @property
    def missing(self) -> str:
        """The required maps that the set lacks, in words; empty if it is complete."""
        return " or ".join(kind for kind, roles in REQUIRED_ROLES.items() if not self.files.keys() & roles)


def group_maps(paths: Iterable[Path]) -> tuple[list[TextureSet], list[Path]]:
    """The sets among these files, complete or not, and the pictures that belong to none.

    Of several files in one role, the first colour variant is taken, and then the largest file.
    """
    groups: dict[tuple[Path, str], dict[str, list[tuple[str, int, Path]]]] = defaultdict(lambda: defaultdict(list))
    others = []
    for path in sorted(paths):
        if path.suffix.lower() not in SUFFIXES or path.name.startswith(".") or not path.is_file():
            continue
        if match := MAP_NAME.fullmatch(path.stem):
            role, rank = next(role for role in ROLES if match[role]), (match["variant"] or "", -path.stat().st_size)
            groups[path.parent, match["material"] or path.parent.name][role].append((*rank, path))
        else:
            others.append(path)
    sets = [
        TextureSet(name, folder, {role: min(found)[-1] for role, found in roles.items()})
        for (folder, name), roles in groups.items()
    ]
    return sets, others


def find_set(folder: Path) -> TextureSet:
    """The one set in a folder or, as downloads unpack, up to two levels below it."""
    partial: list[TextureSet] = []
    for pattern in ("*", "*/*", "*/*/*"):
        sets = [each for each in group_maps(folder.glob(pattern))[0] if not (each.folder / "material.json").exists()]
        if len(complete := [each for each in sets if not each.missing]) > 1:
            first, second, *_ = (each.name if pattern == "*" else each.folder.relative_to(folder) for each in complete)
            raise SvcapError(
                f"{folder} holds {len(complete)} materials, such as {first} and {second}; give one's folder"
            )
        if complete:
            return complete[0]
        partial += sets
    if partial:
        raise SvcapError(f"{folder} has no {max(partial, key=lambda each: len(each.files)).missing} map")
    raise SvcapError(f"{folder} has no diffuse.png, nor any other map of a material")


def read_set(files: Mapping[str, Path], longest: int | None = None) -> tuple[dict[str, np.ndarray], list[str]]:
    """Convert a set to the four stored maps, at most `longest` pixels a side, with notes on what was assumed."""
    colour, normal, roughness = (next(role for role in roles if role in files) for roles in REQUIRED_ROLES.values())
    metal = next((role for role in ("metal", "packed") if role in files), None)
    # Beside a base colour, a map named specular may follow any of several conventions, so it is ignored.
    specular = "specular" if colour == "diffuse" and not metal and "specular" in files else None
    roles = [*dict.fromkeys(filter(None, (normal, colour, roughness, metal, specular)))]

    def read(role: str) -> np.ndarray:
        encoding = "srgb" if role in (colour, specular) else "normal_gl" if role == normal else "linear"
        image = read_map(files[role], encoding)
        if image.shape[2] != 3 and role in (normal, "packed"):
            raise SvcapError(f"{files[role]} is grey, so it is not a {'normal' if role == normal else 'packed'} map")
        return fit_within(image, longest) if longest else image

    maps, notes = match_sizes(dict(zip(roles, parallel_map(read, roles), strict=True)), files), []
    green_down = normal == "normal_dx"
    if normal == "normal":
        correlation = _curl_correlation(maps[normal])
        green_down = correlation < -MIN_CURL_CORRELATION
        why = "by how its slopes integrate" if abs(correlation) > MIN_CURL_CORRELATION else "as its slopes do not tell"
        taken, other = ("down (DirectX)", "gl") if green_down else ("up (OpenGL)", "dx")
        remedy = f"if not, put normal_{other} in its name"
        notes.append(f"{files[normal].name} is taken to have green {taken}, {why}; {remedy}")
    if green_down:
        maps[normal][..., 1] = ~maps[normal][..., 1]
    rough = maps[roughness][..., 1:2] if roughness == "packed" else maps[roughness][..., :1]
    if specular:
        albedos = {"diffuse": maps[colour], "specular": maps[specular]}
    else:
        metallic = None if metal is None else maps[metal][..., 2:] if metal == "packed" else maps[metal][..., :1]
        albedos = _from_metal_rough(maps[colour], metallic)
    rough = ~rough if roughness == "gloss" else np.ascontiguousarray(rough)
    return albedos | {"roughness": rough, "normal": maps[normal]}, notes


def _from_metal_rough(base_colour: np.ndarray, metallic: np.ndarray | None) -> dict[str, np.ndarray]:
    shape, deep = base_colour.shape[:2], base_colour.dtype == np.uint16
    if metallic is None or not metallic.any():
        level = encode(np.full((1, 1, 3), DIELECTRIC), "srgb")
        return {"diffuse": base_colour.repeat(3 // base_colour.shape[2], 2), "specular": np.tile(level, (*shape, 1))}

    def work(rows: slice) -> dict[str, np.ndarray]:
        colour, metalness = decode(planar(base_colour[rows]), "srgb"), to_float(metallic[rows])
        maps = {"diffuse": colour * (1 - metalness), "specular": DIELECTRIC * (1 - metalness) + colour * metalness}
        return {name: encode(values, "srgb", deep) for name, values in maps.items()}

    return assemble_maps(shape, work)


def _curl_correlation(normal: np.ndarray) -> float:
    """The correlation of ∂nx/∂y with ∂ny/∂x, for y up. A height field has no curl, so it is positive if green is up."""
    x, y, _ = to_float(fit_within(normal, CURL_SIZE)).transpose(2, 0, 1)
    dx_dy = (x[:-1, 1:] + x[:-1, :-1]) - (x[1:, 1:] + x[1:, :-1])
    dy_dx = (y[1:, 1:] + y[:-1, 1:]) - (y[1:, :-1] + y[:-1, :-1])
    return float((dx_dy * dy_dx).sum() / (np.sqrt(np.square(dx_dy).sum() * np.square(dy_dx).sum()) + 1e-9))

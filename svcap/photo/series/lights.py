"""The `.lp` files of reflectance transformation imaging (RTI): a count, then a photo's name and x y z on each line.

The directions point from the sample to the lamp, with z to the camera, and x to the right and y up in the photo's
pixels as they are stored: RTI tools ignore the orientation in EXIF.
"""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from svcap.errors import SvcapError
from svcap.photo.listing import fold_case, list_photos

MIN_Z = -0.1  # of a unit direction: measurement error can put a lamp on the horizon a little below it
WITH_EXTENSION = re.compile(r'(.*\.[a-zA-Z]\w*"?)((?:\s+[-+.,\deE]+){3,})')
ENDS_IN_FRACTION = re.compile(r"\s[-+]?\d*[.,]\d+(e[-+]?\d+)?$")
Direction = tuple[float, float, float]


class Light(NamedTuple):
    name: str  # of its photo, without the folder that it was in when the file was written
    direction: Direction  # of unit length


def read_lights(path: Path) -> list[Light]:
    """The lights of an .lp file, in its order."""
    lines = [(number, line.strip()) for number, line in enumerate(_read_text(path).splitlines(), 1) if line.strip()]
    if not lines or not lines[0][1].isdecimal():
        raise SvcapError(f"{path} is not an .lp file: its first line must be the number of photos")
    lights = [_parse_line(line, f"{path}, line {number}") for number, line in lines[1:]]
    if not lights or len(lights) != int(lines[0][1]):
        raise SvcapError(f"{path} announces {int(lines[0][1])} lights, and lists {len(lights)}")
    return lights


def directions_of(photos: Sequence[Path], path: Path) -> dict[Path, Direction]:
    """The direction of each photo that the file names, in the photos' order.

    Tools convert and move photos after writing the file, so a name's folder, case and extension need not agree.
    """
    lights, directions = read_lights(path), {}
    for photo in photos:
        if named := {
            lights[index].direction for index in _matching_names(photo.name, [light.name for light in lights])
        }:
            if len(named) > 1:
                raise SvcapError(f"{path} gives {photo.name} more than one direction")
            directions[photo] = named.pop()
    return directions


def photos_of(path: Path) -> dict[Path, Direction]:
    """Pair each light of an .lp file with its photo in the same folder, in the file's order."""
    lights, photos, directions = read_lights(path), list_photos([path.parent]), {}
    for light in lights:
        found = [photos[index] for index in _matching_names(light.name, [photo.name for photo in photos])]
        if not found:
            raise SvcapError(f"{path} names {light.name}, which is not beside it")
        if found[0] in directions:
            raise SvcapError(f"{path} gives {found[0].name} more than one direction")
        directions[found[0]] = light.direction
    return directions


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SvcapError(f"{path}: {str(error.strerror).lower()}") from None
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:  # older Windows tools write their own code page
        return data.decode("cp1252", "replace")


def _parse_line(line: str, where: str) -> Light:
    """Parse a photo's name and x y z. `where` is the file and line, for error messages.

    A name may contain spaces and numbers, so extra columns, such as a lamp's power, are accepted only after a name that
    ends in an extension.
    """
    if named := WITH_EXTENSION.fullmatch(line):
        name, numbers = named[1], named[2].split()[:3]
    else:
        name, *numbers = line.rsplit(maxsplit=3)
    try:
        x, y, z = (float(number.replace(",", ".")) for number in numbers)  # some locales write decimal commas
    except ValueError:
        raise SvcapError(f"{where}: expected a photo's name, then x y z") from None
    if not named and ENDS_IN_FRACTION.search(name):
        raise SvcapError(f"{where}: more than three numbers follow a name that has no extension")
    length = math.hypot(x, y, z)
    if not (math.isfinite(length) and z > MIN_Z * length and length):
        raise SvcapError(f"{where}: the direction must be finite, and on the camera's side of the sample")
    return Light(PureWindowsPath(name.strip('"')).name, (x / length, y / length, z / length))


def _matching_names(name: str, names: Sequence[str]) -> list[int]:
    """The indices in `names` that match `name`: exactly, or else ignoring case, or else ignoring the extension too."""

    def stem(text: str) -> str:
        suffix = PureWindowsPath(text).suffix
        return fold_case(text.removesuffix(suffix) if suffix[1:2].isalpha() else text)  # "coin.01" has no extension

    for key in (str, fold_case, stem):
        if found := [index for index, other in enumerate(names) if key(other) == key(name)]:
            return found
    return []

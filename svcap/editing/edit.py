"""`svcap.edit`: validates the requested edits, applies them in a fixed order, and logs them in the record."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from svcap import outputs
from svcap.editing import geometry, tone
from svcap.editing.grow import grow_material
from svcap.editing.heal import heal_holes
from svcap.editing.masks import Mask, read_mask
from svcap.editing.planks import plank_floor
from svcap.editing.sizing import at_size
from svcap.errors import SvcapError
from svcap.files import sha256
from svcap.images.colour import srgb_to_linear
from svcap.material.folder import source_of
from svcap.material.map_files import same_aspect
from svcap.material.material import Material
from svcap.material.size import parse_size

RANGES = {"brightness": (-10, 10), "roughness": (-1, 1), "roughness_contrast": (0, 20), "relief": (-20, 20)}
RANGES |= {"even": (0, 1), "grow": (1, 32), "seed": (0, 2**32), "specular": (0, 1)}
NEUTRAL = {"brightness": 0, "roughness": 0, "roughness_contrast": 1, "relief": 1, "rotate": 0, "even": 0, "seed": 0}
NEUTRAL |= {"tileable": False, "herringbone": False}
GEOMETRIC_EDITS = ("crop", "rotate", "tileable", "grow", "planks")  # after these, the maps no longer match the photo
MAX_PLANK_ASPECT = 100  # length over width
# The edits that `where` limits to a selection.
SELECTIVE_EDITS = {"brightness", "colour", "roughness", "roughness_contrast", "relief", "metal", "specular"}
HEX = re.compile("#?([0-9a-f]{3}|[0-9a-f]{6})", re.IGNORECASE)


def edit(
    material: Material | str | os.PathLike[str],
    *,
    brightness: float = 0,
    colour: str | None = None,
    roughness: float = 0,
    roughness_contrast: float = 1,
    relief: float = 1,
    metal: bool | Mask | None = None,
    crop: Sequence[float] | None = None,
    rotate: float = 0,
    heal: Mask | None = None,
    tileable: bool = False,
    size: int | str | Sequence[int] | None = None,
    even: float = 0,
    grow: float | None = None,
    planks: str | Sequence[float] | None = None,
    herringbone: bool = False,
    seed: int = 0,
    width_cm: float | None = None,
    where: Mask | None = None,
    specular: float | None = None,
) -> Material:
    """Returns an edited copy of a material.

    The arguments are the options of `svcap edit`; a mask may also be an array. Masks, `crop` and `width_cm` refer to
    the material as it is given. Raises `SvcapError` for bad input. Given a folder, it loads the material itself, and
    can then free the original maps as it goes.
    """
    numbers = {"brightness": brightness, "roughness": roughness, "roughness_contrast": roughness_contrast}
    numbers |= {"relief": relief, "rotate": rotate, "even": even, "seed": seed}
    numbers |= {name: value for name, value in (("grow", grow), ("specular", specular)) if value is not None}
    for name, (low, high) in RANGES.items():
        if not low <= numbers.get(name, low) <= high:
            raise SvcapError(f"{name.replace('_', ' ')} must be between {low} and {high}")
    if not math.isfinite(rotate):
        raise SvcapError("the angle to rotate by must be a number")
    if herringbone and planks is None:
        raise SvcapError("herringbone is a way to lay planks; give their size with --planks")
    plank_cm = None if planks is None else _parse_plank_size(planks)
    target, pixels = None if colour is None else _parse_colour(colour), None if size is None else parse_size(size)
    # Warnings from loading a folder are passed on with the result. Those of a given `Material` were reported already.
    material = replace(material, warnings=()) if isinstance(material, Material) else Material.load(material)
    box = None if crop is None else geometry.checked_box(crop, material.shape)
    metal = {"yes": True, "no": False}.get(metal, metal) if isinstance(metal, str) else metal
    metal_mask = None if metal is None or isinstance(metal, bool) else read_mask(metal, material)
    is_colour = isinstance(where, str) and HEX.fullmatch(where.strip()) and not Path(where).is_file()
    key_colour = str(where) if is_colour else None
    selection = None if where is None or key_colour else read_mask(where, material)
    holes = None if heal is None else read_mask(heal, material)

    applied: dict[str, Any] = {name: float(value) for name, value in numbers.items()}
    applied |= {"colour": colour, "metal": metal if metal_mask is None else _mask_digest(metal_mask)}
    applied |= {"crop": box and list(box)}
    applied |= {"heal": None if holes is None else _mask_digest(holes), "tileable": bool(tileable), "size": pixels}
    applied |= {"planks": plank_cm and list(plank_cm), "herringbone": bool(herringbone), "seed": int(seed)}
    reshaped = isinstance(pixels, tuple) and not same_aspect(material.shape[::-1], pixels)
    applied |= {"width_cm": width_cm, "cut": True if reshaped and not (box or tileable or grow or planks) else None}
    applied |= {"where": key_colour if selection is None else _mask_digest(selection)}
    applied = {name: value for name, value in applied.items() if value != NEUTRAL.get(name)}
    if where is not None and not SELECTIVE_EDITS & applied.keys():
        raise SvcapError(
            "--where limits a change of colour, brightness, roughness, specular, relief or metal; give one"
        )
    history = [*material.record.get("edits", []), applied | {"source": _source_digest(material)}]

    material = material if width_cm is None else geometry.with_width(material, width_cm)
    material = material if holes is None else heal_holes(material, holes[..., 0] > holes.max() // 2)
    material, (metal_mask, selection) = _crop_and_rotate(material, box, rotate, metal_mask, selection)
    selection = tone.select_by_colour(material, _parse_colour(key_colour)) if key_colour else selection
    if selection is not None and not selection.any():
        raise SvcapError(
            f"no pixel has about the colour {key_colour}" if key_colour else "the crop leaves nothing of --where's mask"
        )
    keep_gloss = metal_mask is not None or selection is not None
    if isinstance(metal, bool):
        metal_mask = np.broadcast_to(np.uint8(255 if metal else 0), (*material.shape, 1))
    albedo = tone.AlbedoEdit(metal_mask, keep_gloss, specular, target, brightness)
    material = tone.with_albedo(material, albedo, selection)
    material = tone.with_roughness(material, roughness, roughness_contrast, selection)
    material = tone.with_relief(material, relief, selection)
    if plank_cm:
        material = plank_floor(material, plank_cm, herringbone, grow or 1, pixels, int(seed), even)
    elif grow:
        material = grow_material(material, grow, pixels, int(seed), even)
    else:
        material = at_size(material, pixels, tileable, even)
    return replace(material, record=material.record | {"edits": history}, origin=None)


def _crop_and_rotate(
    material: Material, box: Sequence[int] | None, degrees: float, *masks: np.ndarray | None
) -> tuple[Material, list[np.ndarray | None]]:
    """Crops and rotates a material, and applies the same transform to each mask, uint8 (H, W, 1)."""

    def transform(maps: Material) -> Material:
        return geometry.rotated(geometry.cropped(maps, box) if box else maps, degrees)

    def transform_mask(mask: np.ndarray) -> np.ndarray:
        return transform(Material({"diffuse": mask}, {"diffuse": "linear"})).stored["diffuse"]

    return transform(material), [None if mask is None else transform_mask(mask) for mask in masks]


def geometry_was_edited(material: Material) -> bool:
    """Whether the maps were cropped, rotated or resynthesised since estimation, and so no longer match the photo."""
    edits = material.record.get("edits", [])
    return bool(material.record.get("tileable")) or any(name in each for each in edits for name in GEOMETRIC_EDITS)


def _parse_colour(colour: str) -> np.ndarray:
    """Converts an sRGB colour of three or six hex digits to linear RGB, (3,)."""
    if not (match := HEX.fullmatch(colour.strip())):
        raise SvcapError(f"the colour must be in hex, as in 8a5a3c, not '{colour}'")
    digits = match[1] if len(match[1]) == 6 else "".join(digit * 2 for digit in match[1])
    return srgb_to_linear(np.array(list(bytes.fromhex(digits))) / 255)


def _parse_plank_size(planks: str | Sequence[float]) -> tuple[float, float]:
    """Returns a plank's length and width in centimetres, from "120x18" or two numbers in either order."""
    try:
        width, length = sorted(map(float, re.split("[xX×]", planks) if isinstance(planks, str) else planks))
    except (TypeError, ValueError):
        raise SvcapError("planks need a length and a width in centimetres, as in 120x18") from None
    if not 0 < width <= length <= MAX_PLANK_ASPECT * width < math.inf:
        raise SvcapError(f"a plank's width must be above 0, and its length at most {MAX_PLANK_ASPECT} times that")
    return length, width


def _mask_digest(mask: np.ndarray) -> dict[str, str]:
    return {"sha256": sha256(mask.tobytes())}


def _source_digest(material: Material) -> str | None:
    """The digest that identifies `material` as the source of an edit, for deciding what an output may replace.

    It differs from the digest of the material's own source, so that an edit is never mistaken for a rerun of the
    command that made its input.
    """
    if material.origin:
        return outputs.digest(outputs.derived_source(material.origin, "edited"))
    if earlier := source_of(material.record):  # a digest is two halves, one for each name of its source
        middle = len(earlier) // 2
        either = outputs.either_source(earlier[:middle], earlier[middle:])
        return outputs.digest(outputs.derived_source(either, "edited"))
    return None

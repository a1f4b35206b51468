"""`--size` and `--tileable`, as `infer`, `edit` and `export` all apply them."""

import math

from svcap.editing.geometry import cropped, resized
from svcap.editing.tiling.repeat import MOST_STRETCH
from svcap.material.derived import SEAMLESS, wrap_step
from svcap.material.material import Material
from svcap.material.size import Size, pixels_for


def is_tile(material: Material) -> bool:
    """Whether it was made to wrap, and has not been cropped in an image editor since."""
    steps = (wrap_step(material.stored[name]) for name in ("diffuse", "normal"))
    return bool(material.record.get("tileable")) and sum(steps) / 2 <= SEAMLESS


def at_size(material: Material, size: Size | None, tileable: bool = False) -> Material:
    """Other proportions are reached by cropping about the middle. A tile stays a tile, and is cut anew if need be."""
    if size is None and not tileable:
        return material
    height, width = material.shape
    pixels = pixels_for(size or (width, height), (width, height))
    if is_tile(material):
        if not isinstance(size, tuple) or abs(math.log(pixels[0] / pixels[1] * height / width)) <= MOST_STRETCH:
            return resized(material, pixels)
        tileable = True
    if tileable:
        from svcap.editing.tiling.tile import make_tileable  # here, since SciPy is slow to load

        return make_tileable(material, size)
    if isinstance(size, tuple):
        across, down = (max(round(side * min(width / pixels[0], height / pixels[1])), 1) for side in pixels)
        left, top = (width - across) // 2, (height - down) // 2
        material = cropped(material, (left, top, left + across, top + down))
    return resized(material, pixels)

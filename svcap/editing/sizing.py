"""`--size`, `--tileable` and `--even`, as `infer`, `edit` and `export` all apply them."""

import math

from svcap.editing.geometry import cropped, resized
from svcap.editing.tiling.periodicity import MAX_STRETCH
from svcap.editing.tiling.tile import homogenise, make_tileable
from svcap.material.derived import MAX_SEAM_RATIO, seam_ratio
from svcap.material.material import Material
from svcap.material.size import Size, pixels_for


def is_tile(material: Material) -> bool:
    """Whether a material is recorded as tileable and is still seamless; another program may have cropped it."""
    ratios = (seam_ratio(material.stored[name]) for name in ("diffuse", "normal"))
    return bool(material.record.get("tileable")) and sum(ratios) / 2 <= MAX_SEAM_RATIO


def as_tile(material: Material, even: float = 0) -> Material:
    return at_size(material, None, tileable=True, even=even)


def at_size(material: Material, size: Size | None, tileable: bool = False, even: float = 0) -> Material:
    """Brings a material to `size`, optionally making it tileable and evening it out.

    Another aspect ratio is reached by a centred crop. A tileable material stays tileable: it is tiled again if resizing
    would stretch it too much.
    """
    if size is None and not tileable and not even:
        return material
    height, width = material.shape
    pixels = pixels_for(size or (width, height), (width, height))
    if is_tile(material):
        stretch = abs(math.log(pixels[0] / pixels[1] * height / width)) if isinstance(size, tuple) else 0
        if stretch <= MAX_STRETCH and not even:
            return resized(material, pixels)
        tileable = True
    if tileable:
        return make_tileable(material, size, even)
    if even:
        material = homogenise(material, even)
    if isinstance(size, tuple):
        across, down = (max(round(side * min(width / pixels[0], height / pixels[1])), 1) for side in pixels)
        left, top = (width - across) // 2, (height - down) // 2
        material = cropped(material, (left, top, left + across, top + down))
    return resized(material, pixels)

"""Targets that are folders of textures, named and packed as each tool expects."""

from svcap.export.textures import Textures
from svcap.images.arrays import encode_image

Files = dict[str, bytes]


def metal_rough(t: Textures) -> Files:
    """`specular` is the level, which is what Blender takes a file of that name for."""
    return {
        "basecolor.png": t.base_colour_png(),
        "metallic.png": t.png(t.metallic),
        "specular.png": t.png(t.specular_level),
        "roughness.png": t.png(t.roughness, deep=True),
        "normal.png": t.normal_png(),
    }


def pbr(t: Textures) -> Files:
    files = metal_rough(t)
    files["specular_level.png"] = files["specular.png"]
    colours = {f"{name}.png": encode_image(t.colours(name)) for name in ("diffuse", "specular")}
    return files | colours | {"height.png": t.height_png(), "occlusion.png": t.png(t.occlusion)}


def unreal(t: Textures) -> Files:
    files = {
        "BC": t.base_colour_png(),
        "N": t.normal_png(green=-1, deep=False),
        "ORM": t.orm_png(),
        "S": t.png(t.specular_level),
        "H": t.height_png(),
    }
    return {f"T_{t.name}_{suffix}.png": data for suffix, data in files.items()}

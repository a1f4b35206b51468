"""Targets that are folders of textures, named and packed as each tool expects."""

from svcap.export.textures import Textures
from svcap.images.arrays import encode_image

Files = dict[str, bytes]


def metal_rough(textures: Textures) -> Files:
    """The metallic-roughness textures. specular.png holds the specular level, which is how Blender reads that name."""
    return {
        "basecolor.png": textures.base_colour_png(),
        "metallic.png": textures.png(textures.metallic),
        "specular.png": textures.png(textures.specular_level),
        "roughness.png": textures.png(textures.roughness, prefer_16_bits=True),
        "normal.png": textures.normal_png(),
    }


def pbr(textures: Textures) -> Files:
    files = metal_rough(textures)
    files["specular_level.png"] = files["specular.png"]
    colours = {f"{name}.png": encode_image(textures.colours(name)) for name in ("diffuse", "specular")}
    return files | colours | {"height.png": textures.height_png(), "occlusion.png": textures.png(textures.occlusion)}


def unreal(textures: Textures) -> Files:
    files = {
        "BC": textures.base_colour_png(),
        "N": textures.normal_png(green_sign=-1, prefer_16_bits=False),
        "ORM": textures.orm_png(),
        "S": textures.png(textures.specular_level),
        "H": textures.height_png(),
    }
    return {f"T_{textures.name}_{suffix}.png": data for suffix, data in files.items()}

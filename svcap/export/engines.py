"""Targets that are folders of textures, named and packed as each tool expects."""

from svcap.export.textures import Textures, png
from svcap.material.encodings import encode
from svcap.material.images import encode_image

Files = dict[str, bytes]


def blender(t: Textures) -> Files:
    """Node Wrangler wires by the words in a name, so the material's own, such as "rough_metal", is left out.

    So is height: it would be wired as a bump, on top of the same relief in the normal map.
    """
    return {
        "basecolor.png": t.base_colour_png(),
        "metallic.png": png(t.metallic),
        "specular.png": png(t.specular_level),
        "roughness.png": png(t.material.roughness, deep=True),
        "normal.png": t.normal_png(),
    }


def pbr(t: Textures) -> Files:
    files = blender(t)
    files["specular_level.png"] = files["specular.png"]
    colours = {f"{name}.png": encode_image(encode(t.material.linear(name), "srgb")) for name in ("diffuse", "specular")}
    return files | colours | {"height.png": t.height_png(), "occlusion.png": png(t.occlusion)}


def unreal(t: Textures) -> Files:
    files = {
        "BC": t.base_colour_png(),
        "N": t.normal_png(green=-1),
        "ORM": t.orm_png(),
        "S": png(t.specular_level),
        "H": t.height_png(),
    }
    return {f"T_{t.name}_{suffix}.png": data for suffix, data in files.items()}

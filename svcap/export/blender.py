"""Textures for Blender, and a script that builds their material."""

from importlib.resources import files

from svcap.export.engines import Files, metal_rough
from svcap.export.textures import Textures


def blender(t: Textures) -> Files:
    """Node Wrangler wires by the words in a name, so the material's own, such as "rough_metal", is left out.

    Height is named so that it is passed over: it would be wired as a bump, on top of the same relief in the normal map.
    """
    script = (files(__package__) / "blender_script.txt").read_text(encoding="utf-8")
    width, depth = t.metres
    script = script.format(name=t.name, width=width, depth=depth, height=t.height_range_over_width * width)
    return metal_rough(t) | {"relief.png": t.height_png(), "material.py": script.encode()}

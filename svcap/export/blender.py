"""Textures for Blender, and a script that builds their material."""

from importlib.resources import files

from svcap.export.engines import Files, metal_rough
from svcap.export.textures import Textures


def blender(textures: Textures) -> Files:
    """The textures and the script for Blender.

    Node Wrangler connects files by the words in their names, so these omit the material's name, which might be
    "rough_metal". Height is called "relief" so that it is skipped: as a bump, it would double the normal map's relief.
    """
    script = (files(__package__) / "blender_script.txt").read_text(encoding="utf-8")
    width, depth = textures.metres
    height = textures.height_range_over_width * width
    script = script.format(name=textures.name, width=width, depth=depth, height=height)
    return metal_rough(textures) | {"relief.png": textures.height_png(), "material.py": script.encode()}

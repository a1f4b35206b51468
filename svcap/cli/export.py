"""`svcap export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from svcap.cli.options import ForceOption, SizeOption, WidthOption, parse_size_option
from svcap.cli.terminal import say, stderr_silenced

FILE_SUFFIXES = (".glb", ".gltf", ".usd", ".usda", ".usdc", ".usdz", ".mtlx", ".tres", ".png", ".blend")


class Target(StrEnum):
    pbr = "pbr"
    gltf = "gltf"
    blender = "blender"
    unreal = "unreal"
    unity = "unity"
    godot = "godot"
    materialx = "materialx"
    usd = "usd"


class Bits(StrEnum):
    eight = "8"
    sixteen = "16"


def command(
    folder: Annotated[Path, Argument(help="A material folder, or any PBR set.")],
    to: Annotated[Target, Option(case_sensitive=False, help="The tool or format.")],
    output: Annotated[Path, Option("--output", "-o", help="A folder; for gltf, a .glb file or a folder to put it in.")],
    size: SizeOption = None,
    bits: Annotated[Bits | None, Option(help="Lossless pictures of this depth, in place of the target's own.")] = None,
    occlusion: Annotated[
        float, Option(metavar="STRENGTH", help="Occlusion as of a relief this many times as deep; 0 for none.")
    ] = 1,
    width_cm: WidthOption = None,
    force: ForceOption = False,
) -> None:
    """Write a material for Blender, a game engine or an interchange format."""
    suffix = output.suffix.lower()
    if suffix in FILE_SUFFIXES and (to, suffix) != (Target.gltf, ".glb"):
        raise typer.BadParameter("must be a .glb file for gltf, and a folder for the others", param_hint="--output")
    if not 0 <= occlusion <= 20:
        raise typer.BadParameter("must be between 0 and 20", param_hint="--occlusion")
    pixels = parse_size_option(size)

    from svcap.export import export

    with stderr_silenced():
        written = export(folder, to, output, force, pixels, int(bits) if bits else None, occlusion, say, width_cm)
    say(str(written))

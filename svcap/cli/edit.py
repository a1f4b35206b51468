"""`svcap edit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from svcap.cli.background import ImportOverlapExecutor
from svcap.cli.options import (
    ForceOption,
    NoPreviewsOption,
    SizeOption,
    TileableOption,
    WidthOption,
    numbers,
    parse_size_option,
)
from svcap.cli.terminal import say, stderr_silenced
from svcap.errors import SvcapError


def command(
    folder: Annotated[Path, Argument(help="A material folder, or any PBR set.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the edited material.")],
    brightness: Annotated[float, Option(metavar="STOPS", help="Scale the albedo; 1 doubles it.")] = 0,
    colour: Annotated[
        str | None, Option("--colour", "--color", metavar="HEX", help="Bring the mean albedo to this sRGB colour.")
    ] = None,
    roughness: Annotated[float, Option(metavar="ADD", help="Add to the roughness, which runs from 0 to 1.")] = 0,
    roughness_contrast: Annotated[
        float, Option(metavar="GAIN", help="Scale the roughness about its mean; 0 makes it even.")
    ] = 1,
    relief: Annotated[float, Option(metavar="GAIN", help="Scale the slopes; 0 is flat, and -1 inverts.")] = 1,
    metal: Annotated[
        str | None, Option(metavar="yes|no|MASK", help="Make it bare metal, or a non-metal, or metal where white.")
    ] = None,
    specular: Annotated[
        float | None, Option(metavar="LEVEL", help="A non-metal's specular level, from 0 to 1; 0.5 reflects 4%.")
    ] = None,
    where: Annotated[
        str | None, Option(metavar="MASK|HEX", help="Limit these changes to a mask, or to about this colour.")
    ] = None,
    crop: Annotated[str | None, Option(metavar="X0,Y0,X1,Y1", help="Keep these pixels; y runs down.")] = None,
    rotate: Annotated[float, Option(metavar="DEG", help="Turn anticlockwise, after any crop.")] = 0,
    heal: Annotated[Path | None, Option(metavar="MASK", help="Patch all maps where this picture is white.")] = None,
    tileable: TileableOption = False,
    even: Annotated[float, Option(metavar="STRENGTH", help="Even out mottling, from 0 for not at all to 1.")] = 0,
    grow: Annotated[
        float | None, Option(metavar="FACTOR", help="Make a seamless material this many times as wide and high.")
    ] = None,
    planks: Annotated[str | None, Option(metavar="LxW", help="Lay a floor of planks of this size in cm.")] = None,
    herringbone: Annotated[bool, Option("--herringbone", help="Lay the planks as herringbone.")] = False,
    seed: Annotated[int, Option(metavar="N", help="Another gives another grown material or floor.")] = 0,
    width_cm: WidthOption = None,
    size: SizeOption = None,
    no_previews: NoPreviewsOption = False,
    force: ForceOption = False,
) -> None:
    """Adjust, heal, crop, turn, tile or grow a material."""
    box, pixels = None if crop is None else numbers(crop, 4, "--crop"), parse_size_option(size)
    if output.resolve() == folder.resolve() and not force:
        raise SvcapError(f"{output} is the material being edited; choose another -o, or replace it with --force")

    from svcap.editing.edit import edit
    from svcap.material.material import Material
    from svcap.material.photos import read_photos

    def edited() -> Material:
        return edit(
            folder,
            brightness=brightness,
            colour=colour,
            roughness=roughness,
            roughness_contrast=roughness_contrast,
            relief=relief,
            metal=metal,
            specular=specular,
            where=where,
            crop=box,
            rotate=rotate,
            heal=heal,
            tileable=tileable,
            size=pixels,
            even=even,
            grow=grow,
            planks=planks,
            herringbone=herringbone,
            seed=seed,
            width_cm=width_cm,
        )

    with stderr_silenced(), ImportOverlapExecutor() as background:
        editing = background.submit(edited)
        if not no_previews:
            from svcap.network.device import tune_cpu
            from svcap.previews import rendered_previews

            tune_cpu()
    material = editing.result()
    previews = read_photos(folder, material.record)
    previews |= {} if no_previews else rendered_previews(material, previews)
    material.save(output, previews=previews, force=force)
    real_size = ", {:.4g}x{:.4g} cm".format(*size_cm) if (size_cm := material.record.get("size_cm")) else ""
    say(f"{folder} -> {output}: {material.shape[1]}x{material.shape[0]}{real_size}")
    for warning in material.warnings:
        say(f"{output}: {warning}")

"""`svcap multiplex rig`."""

import json
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from svcap.cli.options import ForceOption
from svcap.cli.terminal import say
from svcap.errors import SvcapError
from svcap.outputs import write_file


class Preset(StrEnum):
    cube = "cube"
    screen = "screen"
    dome = "dome"


def command(
    preset: Annotated[Preset, Argument(help="The kind of rig.")],
    output: Annotated[Path, Option("--output", "-o", help="The rig file to write.")],
    lights: Annotated[Path | None, Option(metavar="FILE.lp", help="The directions of a dome's lamps.")] = None,
    width: Annotated[float | None, Option(min=100, max=3000, help="Of the screen's picture, in mm.")] = None,
    height: Annotated[float | None, Option(min=100, max=3000, help="Of the screen's picture, in mm.")] = None,
    distance: Annotated[
        float | None, Option(min=60, max=3000, help="From the sample to below its bottom edge, or to a dome's lamps.")
    ] = None,
    lift: Annotated[float | None, Option(min=0, max=1000, help="Of its bottom edge above the sample.")] = None,
    lean: Annotated[float | None, Option(min=-30, max=90, help="Degrees that it leans over the sample.")] = None,
    fov: Annotated[float | None, Option(min=1, max=140, help="Degrees across the photos' shorter side.")] = None,
    force: ForceOption = False,
) -> None:
    """Write a rig file: a preset, a screen of your own size and pose, or a dome of lamps."""
    lengths = {"width": width, "height": height, "distance": distance, "lift": lift, "lean": lean}
    given = {name: value for name, value in lengths.items() if value is not None}
    if unused := [name for name in given if preset == Preset.cube or (preset == Preset.dome and name != "distance")]:
        raise typer.BadParameter("describes a screen", param_hint=f"--{unused[0]}")
    if (lights is None) == (preset == Preset.dome):
        raise typer.BadParameter("describes a dome" if lights else "is needed for a dome", param_hint="--lights")

    from svcap.multiplex.rig import MIN_EMITTERS, cube, dome, screen
    from svcap.photo.series.lights import read_lights

    if lights:
        if len(lamps := read_lights(lights)) < MIN_EMITTERS:
            raise SvcapError(f"{lights} has {len(lamps)} lamps; a rig needs at least {MIN_EMITTERS}")
        rig = dome((lamp.direction for lamp in lamps), **given, **({"fov": fov} if fov else {}))
    else:
        rig = screen(**given) if preset == Preset.screen else cube()
    if rig.panels[0].area_vector @ rig.panels[0].centre >= 0:
        raise SvcapError("a screen that leans back so far does not light the sample")
    rig = replace(rig, camera=replace(rig.camera, fov_degrees=fov or rig.camera.fov_degrees))
    write_file(output, json.dumps(rig.to_json(), indent=2).encode() + b"\n", force=force)
    say(f"{output}: {len(rig.weights):,} emitters; put the camera at {rig.camera.position} mm")

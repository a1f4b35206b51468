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


def command(
    preset: Annotated[Preset, Argument(help="The kind of rig.")],
    output: Annotated[Path, Option("--output", "-o", help="The rig file to write.")],
    width: Annotated[float | None, Option(min=100, max=3000, help="Of the screen's picture, in mm.")] = None,
    height: Annotated[float | None, Option(min=100, max=3000, help="Of the screen's picture, in mm.")] = None,
    distance: Annotated[
        float | None, Option(min=60, max=3000, help="From the sample to below its bottom edge.")
    ] = None,
    lift: Annotated[float | None, Option(min=0, max=1000, help="Of its bottom edge above the sample.")] = None,
    lean: Annotated[float | None, Option(min=-30, max=90, help="Degrees that it leans over the sample.")] = None,
    fov: Annotated[float | None, Option(min=1, max=140, help="Degrees across the photos' shorter side.")] = None,
    force: ForceOption = False,
) -> None:
    """Write a rig file: a preset, or a screen of your own size and pose."""
    lengths = {"width": width, "height": height, "distance": distance, "lift": lift, "lean": lean}
    given = {name: value for name, value in lengths.items() if value is not None}
    if given and preset != Preset.screen:
        raise typer.BadParameter("describes a screen", param_hint=f"--{next(iter(given))}")

    from svcap.multiplex.rig import cube, screen

    rig = screen(**given) if preset == Preset.screen else cube()
    if rig.panels[0].facing @ rig.panels[0].centre >= 0:
        raise SvcapError("a screen that leans back so far does not light the sample")
    rig = replace(rig, camera=replace(rig.camera, fov_degrees=fov or rig.camera.fov_degrees))
    write_file(output, json.dumps(rig.to_json(), indent=2).encode() + b"\n", force=force)
    say(f"{output}: {len(rig.weights):,} emitters; put the camera at {rig.camera.position} mm")

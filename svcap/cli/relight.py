"""`svcap relight`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from svcap.cli.background import ImportOverlapExecutor
from svcap.cli.options import ForceOption, numbers
from svcap.cli.terminal import progress_bar, say, stderr_silenced
from svcap.errors import SvcapError
from svcap.files import unused_path
from svcap.outputs import blank_seal, check_file, write_file

STILL_SUFFIXES, ANIMATION_SUFFIXES = (".png", ".jpg", ".jpeg"), (".webp", ".gif")
FRAMES = 48
OTHER_SOURCE = "another material"
DEFAULT_ORBIT_START = [0.9, 0.0, 2.0]


class Shape(StrEnum):
    plane = "plane"
    sphere = "sphere"
    cloth = "cloth"


def command(
    folder: Annotated[Path, Argument(help="A material folder, or any PBR set.")],
    env: Annotated[Path | None, Option(help="An .exr or .hdr panorama, in place of the built-in studio.")] = None,
    light: Annotated[
        str | None, Option(metavar="X,Y,Z", help="A point light; the sample's longer side spans -1 to 1.")
    ] = None,
    shape: Annotated[Shape, Option(help="What to show the material on.")] = Shape.plane,
    rotate: Annotated[float, Option(min=-360, max=360, help="Degrees to turn the panorama by.")] = 0,
    exposure: Annotated[float, Option(min=-20, max=20, help="Stops brighter.")] = 0,
    animate: Annotated[bool, Option("--animate", help="A loop: a light circles, or the panorama turns.")] = False,
    size: Annotated[int | None, Option(min=16, max=4096, help="The longer side: 1024, or 512 for a loop.")] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .png or .jpg, or .webp or .gif for a loop. By default, a new preview."),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Render a material under a panorama or a point light."""
    position = None if light is None else numbers(light, 3, "--light")
    suffixes = ANIMATION_SUFFIXES if animate else STILL_SUFFIXES
    if position and (env or rotate):
        raise typer.BadParameter("cannot be combined with --env or --rotate", param_hint="--light")
    if position and position[2] <= 0:
        raise typer.BadParameter("z must be above 0, in front of the sample", param_hint="--light")
    if output and output.suffix.lower() not in suffixes:
        raise typer.BadParameter(f"must end in {' or '.join(suffixes[:2])}", param_hint="--output")
    if animate and not (env or rotate or position):
        position = DEFAULT_ORBIT_START

    from svcap.material.material import Material

    with stderr_silenced(), ImportOverlapExecutor() as background:
        loading = background.submit(Material.load, folder)
        from svcap.network.device import tune_cpu
        from svcap.rendering.panorama import read_panorama, rotated, studio
        from svcap.rendering.pictures import encode_pictures
        from svcap.rendering.relight import Renderer, orbiting_lights, point_light, rotating_panorama, white_level

        tune_cpu()
        material, panorama = loading.result(), read_panorama(env) if env else studio()
    name = f"{shape}-{env.stem if env else 'point' if position else 'studio'}{suffixes[0]}"
    output = output or unused_path(folder / "previews" / name)
    if output.resolve() in {(folder / f"{name}.png").resolve() for name in material.stored}:
        raise SvcapError(f"{output} is one of the material's maps; choose another -o")
    for warning in material.warnings:
        say(warning)
    source = str(material.origin)
    check_file(output, source, force, OTHER_SOURCE)  # writing checks again; this fails before the slow work

    with progress_bar(shown=animate) as bar:
        if position:
            lights = list(orbiting_lights(position, FRAMES)) if animate else [point_light(position)]
        else:
            panorama, count = rotated(panorama, rotate), FRAMES if animate else 1
            prepared = rotating_panorama(panorama, shape, count)
            lights = list(bar.track(prepared, count, description="preparing the light"))
        # Panoramas come in any unit, so expose as a photographer would: for a white card in the sample's place.
        if (white := sum(map(white_level, lights)) / len(lights)) <= 0:
            raise SvcapError(f"{env} sheds no light on the sample")
        renderer = Renderer(material, size or (512 if animate else 1024), shape, 2 if position else 1, parallel=True)
        frames = [renderer.picture(each, 2**exposure / white) for each in bar.track(lights, description="rendering")]
    write_file(output, encode_pictures(frames, output.suffix, blank_seal(source)), source, force, OTHER_SOURCE)
    say(str(output))

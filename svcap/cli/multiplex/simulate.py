"""`svcap multiplex simulate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from svcap.cli.options import ForceOption, RigOption, WeightsOption
from svcap.cli.terminal import progress, say, stderr_silenced
from svcap.errors import SvcapError, needs_extra
from svcap.files import sha256
from svcap.outputs import check_own_folder, derived_source, write_own_folder


def command(
    output: Annotated[Path, Option("--output", "-o", help="The capture's folder.")],
    material: Annotated[
        Path | None,
        Argument(help="A material folder in place of the built-in sample, or a dome's photos with their .lp file."),
    ] = None,
    mesh: Annotated[
        str | None, Option(help="An .obj or .ply to turn on a table, or 'sample' for a built-in object.")
    ] = None,
    views: Annotated[int | None, Option(min=1, max=360, help="Of a mesh; 24 by default.")] = None,
    size: Annotated[
        int | None, Option(min=48, max=2048, help="The photos' side: 256, or at most 1024 from a dome's.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Draws the built-in sample and the noise.")] = 0,
    rig: RigOption = None,
    weights: WeightsOption = None,
    force: ForceOption = False,
) -> None:
    """Render the photos that a rig would take of a flat material, or of a mesh on a turntable; or add up a dome's."""
    if views and not mesh:
        raise typer.BadParameter("needs --mesh", param_hint="--views")

    from svcap.material.folder import is_material
    from svcap.material.material import Material
    from svcap.multiplex.olat import find_lights_file, photos_by_emitter, sum_photos
    from svcap.multiplex.patterns import fingerprint
    from svcap.multiplex.samples import brushed_metal
    from svcap.multiplex.simulate import simulate_flat
    from svcap.multiplex.weights import find_network

    network, _ = find_network(rig, weights)
    if material and not is_material(material) and (lights_file := find_lights_file(material)):
        if mesh:
            raise typer.BadParameter("takes a material, not photos", param_hint="--mesh")
        photos = photos_by_emitter(network, lights_file)
        source = f"{[sha256(photo.read_bytes()) for photo in photos]} under {fingerprint(network)}"
        if output.resolve() == lights_file.parent.resolve():
            raise SvcapError(f"{output} holds the dome's own photos; choose another -o")
        check_own_folder(output, source, force)  # fail before the slow work
        with progress() as show, stderr_silenced():
            files = sum_photos(network, photos, size or 1024, show)
        write_own_folder(output, files, source, force)
        say(str(output))
        return

    with stderr_silenced():
        given = Material.load(material) if material else None
    sample = str(given.origin if given else seed)
    scene = f"on {mesh if mesh in (None, 'sample') else Path(mesh).resolve()} under {fingerprint(network)}"
    source = derived_source(sample, scene)
    check_own_folder(output, source, force)  # fail before the slow work
    with progress() as show:
        if mesh:
            with needs_extra("shape"):
                from svcap.multiplex.shape.turntable import place_object, simulate_turntable

            model = place_object(network.rig, None if mesh == "sample" else Path(mesh), given, seed)
            files = simulate_turntable(network, model, views or 24, size or 256, seed, show)
        else:
            files = simulate_flat(network, given or brushed_metal(seed), size or 256, seed, show)
    write_own_folder(output, files, source, force)
    say(str(output))

"""`svcap multiplex simulate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from svcap.cli.options import ForceOption, RigOption, WeightsOption
from svcap.cli.terminal import decoders_muted, progress, say
from svcap.errors import needs_extra
from svcap.files import real
from svcap.outputs import check_own_folder, write_own_folder


def command(
    output: Annotated[Path, Option("--output", "-o", help="The capture's folder.")],
    material: Annotated[Path | None, Argument(help="A material folder, in place of the built-in sample.")] = None,
    mesh: Annotated[
        str | None, Option(help="An .obj or .ply to turn on a table, or 'sample' for a built-in object.")
    ] = None,
    views: Annotated[int | None, Option(min=1, max=360, help="Of a mesh; 24 by default.")] = None,
    size: Annotated[int, Option(min=48, max=2048, help="The photos' side.")] = 256,
    seed: Annotated[int, Option(min=0, help="Draws the built-in sample and the noise.")] = 0,
    rig: RigOption = None,
    weights: WeightsOption = None,
    force: ForceOption = False,
) -> None:
    """Render the photos that a rig would take of a flat material, or of a mesh on a turntable."""
    if views and not mesh:
        raise typer.BadParameter("needs --mesh", param_hint="--views")

    from svcap.material.folder import identity
    from svcap.material.material import Material
    from svcap.multiplex.patterns import fingerprint
    from svcap.multiplex.samples import brushed_metal
    from svcap.multiplex.simulate import simulate_flat
    from svcap.multiplex.weights import find_network

    network, _ = find_network(rig, weights)
    with decoders_muted():
        given = Material.load(material) if material else None
    sample = identity(material, given.record) if material and given else seed
    source = f"{sample} on {mesh if mesh in (None, 'sample') else real(Path(mesh))} under {fingerprint(network)}"
    check_own_folder(output, source, force)  # writing checks too; this spares the wait
    with progress() as show:
        if mesh:
            with needs_extra("shape"):
                from svcap.multiplex.shape.turntable import place_object, simulate_turntable

            model = place_object(network.rig, None if mesh == "sample" else Path(mesh), given, seed)
            files = simulate_turntable(network, model, views or 24, size, seed, show)
        else:
            files = simulate_flat(network, given or brushed_metal(seed), size, seed, show)
    write_own_folder(output, files, source, force)
    say(str(output))

"""`svcap multiplex decode`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from svcap.cli.memory import tune_allocator
from svcap.cli.options import (
    Device,
    DeviceOption,
    ExposureOption,
    ForceOption,
    RigOption,
    WeightsOption,
    WhiteOption,
    numbers,
)
from svcap.cli.terminal import progress, say, stderr_silenced
from svcap.errors import SvcapError


def command(
    photos: Annotated[Path, Argument(help="A folder of one view's photos, in the order of their names.")],
    output: Annotated[Path, Option("--output", "-o", help="The material's folder.")],
    corners: Annotated[
        str | None, Option(metavar="X,Y,X,Y,X,Y,X,Y", help="A flat sample's corners in the photos, in any order.")
    ] = None,
    not_flat: Annotated[bool, Option("--object", help="The sample is not flat: keep the camera's view.")] = False,
    size: Annotated[int | None, Option(min=16, max=4096, help="The maps' longer side; at most 512 by default.")] = None,
    white: WhiteOption = None,
    exposure: ExposureOption = None,
    rig: RigOption = None,
    weights: WeightsOption = None,
    device: DeviceOption = Device.auto,
    force: ForceOption = False,
) -> None:
    """Turn one view's photos into an anisotropic material."""
    if corners and not_flat:
        raise typer.BadParameter("cannot be combined with --object", param_hint="--corners")
    points = None if corners is None else numbers(corners, 8, "--corners")

    from svcap.material.folder import check_replaceable
    from svcap.multiplex.capture import MANIFEST, network_for, read_manifest
    from svcap.multiplex.decode import ViewDecoder
    from svcap.network.device import choose_device

    tune_allocator(256)  # each batch of points frees more than the default, only for the next to fault it in again
    if output.resolve() in {folder.resolve() for folder in (photos, white) if folder} or (output / MANIFEST).exists():
        raise SvcapError(f"{output} is a capture's own folder; choose another -o")
    manifest = read_manifest(photos)
    network = network_for(manifest, rig, weights)
    with progress() as show:
        with stderr_silenced():
            torch_device = choose_device(device)
            decoding = ViewDecoder(network, photos, manifest, points, not not_flat, size, white, exposure, torch_device)
        if not force:  # fail before the slow work
            check_replaceable(output, decoding.view.sha256)
        material = decoding.material(show)
    material.save(output, force=force)
    say(f"{photos} -> {output}: {material.shape[1]}x{material.shape[0]}")
    if material.record["exposure"]["source"] == "assumed":
        say("the exposure is unknown, so the sample is taken to be mid-grey; give --white for true albedos")
    if (guessed := 1 - material.linear("validity").mean()) > 0.01:
        say(f"{guessed:.0%} is clipped, unlit, or has a highlight that no emitter reaches; see validity.png")

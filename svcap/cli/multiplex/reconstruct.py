"""`svcap multiplex reconstruct`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from svcap.cli.options import Device, DeviceOption, ExposureOption, ForceOption, RigOption, WeightsOption, WhiteOption
from svcap.cli.terminal import progress, say
from svcap.errors import needs_extra
from svcap.outputs import check_file, write_file

CONFLICT = "another capture"


def command(
    capture: Annotated[Path, Argument(help="A folder with a folder of photos for each view, and capture.json.")],
    output: Annotated[Path, Option("--output", "-o", help="The .glb file to write.")],
    texture_size: Annotated[int, Option(min=64, max=4096, help="The atlas's side.")] = 512,
    white: WhiteOption = None,
    exposure: ExposureOption = None,
    rig: RigOption = None,
    weights: WeightsOption = None,
    device: DeviceOption = Device.auto,
    force: ForceOption = False,
) -> None:
    """Turn a turntable capture into a textured mesh. Run it again to resume."""
    if output.suffix.lower() != ".glb":
        raise typer.BadParameter("must be a .glb file", param_hint="--output")

    from svcap.multiplex.capture import network_for, read_manifest
    from svcap.network.device import choose_device

    with needs_extra("shape"):
        from svcap.multiplex.shape.reconstruct import Reconstruction

    manifest, work = read_manifest(capture), output.with_name(f"{output.name}.stages")
    job = Reconstruction(
        network_for(manifest, rig, weights),
        capture,
        manifest,
        work,
        texture_size,
        white,
        exposure,
        choose_device(device),
    )
    check_file(output, job.source, force, CONFLICT)  # fail before the slow work
    with progress() as show:
        try:
            data = job.glb(output.stem, show)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("interrupted; the same command resumes") from None
    write_file(output, data, job.source, force, CONFLICT)
    say(f"{output}; its stages are kept in {work}, which may be deleted")
    if job.exposure_source == "assumed":
        say("the exposure is unknown, so the object is taken to be mid-grey; give --white for true albedos")

"""`svcap infer`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from svcap.cli.options import (
    Backend,
    BackendOption,
    Device,
    DeviceOption,
    ForceOption,
    NoPreviewsOption,
    SizeOption,
    TileableOption,
    WeightsOption,
    numbers,
    parse_size_option,
    positive,
)
from svcap.photo.listing import folder_names, list_photos


class Crop(StrEnum):
    auto = "auto"
    none = "none"


class Metal(StrEnum):
    auto = "auto"
    yes = "yes"
    no = "no"


def command(
    photos: Annotated[list[Path], Argument(help="Photos, or folders of them.", readable=False)],
    output: Annotated[Path, Option("--output", "-o", help="The material's folder; several get one each inside it.")],
    crop: Annotated[Crop, Option(help="auto looks for a marker sheet, then for the sample's outline.")] = Crop.auto,
    corners: Annotated[
        str | None, Option(metavar="X,Y,X,Y,X,Y,X,Y", help="The sample's corners in the upright photo, in any order.")
    ] = None,
    fov: Annotated[
        float | None, Option(min=1, max=150, help="Degrees across the photo's longer side, in place of EXIF's.")
    ] = None,
    size: SizeOption = None,
    width_cm: Annotated[float | None, Option(callback=positive, help="The crop's real width.")] = None,
    metal: Annotated[Metal, Option(help="Whether the sample is bare metal, if you know.")] = Metal.auto,
    tileable: TileableOption = False,
    together: Annotated[bool, Option("--together", help="The photos show one sample: make one material.")] = False,
    poses: Annotated[Path | None, Option(help="With --together, the flash's positions over rectified photos.")] = None,
    lamp: Annotated[
        bool, Option("--lamp", help="A still camera, and a lamp moved clockwise from the top: measure the normals.")
    ] = False,
    lights: Annotated[
        Path | None, Option(metavar="FILE.lp", help="The lamp's directions, in the RTI format. It implies --lamp.")
    ] = None,
    weights: WeightsOption = None,
    backend: BackendOption = Backend.auto,
    device: DeviceOption = Device.auto,
    no_previews: NoPreviewsOption = False,
    force: ForceOption = False,
) -> None:
    """Turn photos into material maps."""
    points = None if corners is None else numbers(corners, 8, "--corners")
    if (lamp or lights) and (together or poses):
        raise typer.BadParameter("cannot be combined with --together or --poses", param_hint="--lamp")
    if poses and (corners or not together):
        raise typer.BadParameter("needs --together, and cannot be combined with --corners", param_hint="--poses")
    pixels, listed = parse_size_option(size), list_photos(photos)

    from svcap.cli.reading import ReadAhead
    from svcap.photo.framing.prepare import Framing

    framing, folders = Framing(crop.value, points, fov, pixels, width_cm, tileable), {listed[0]: output}
    if lamp or lights or together:
        folders = {}
    elif len(photos) > 1 or photos[0].is_dir():
        folders = {photo: output / name for photo, name in folder_names(listed).items()}
    with ReadAhead(folders, framing, not no_previews) as ahead:
        from svcap.cli.conversion import Conversion
        from svcap.estimation.infer import METAL, Estimator
        from svcap.network.device import tune_cpu
        from svcap.photo.series.fixed_camera import prepare_lamp_series
        from svcap.photo.series.handheld import prepare_series

        tune_cpu()
        conversion = Conversion(Estimator(weights, device, backend), framing, METAL[metal], not no_previews, force)
        if folders:
            conversion.run_batch(folders, ahead)
        elif together:
            conversion.run_series(partial(prepare_series, listed, framing, poses), len(listed), output)
        else:
            conversion.run_series(partial(prepare_lamp_series, listed, framing, lights), len(listed), output)

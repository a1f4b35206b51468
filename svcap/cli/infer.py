"""`svcap infer`."""

from enum import StrEnum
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
    positive,
    size_of,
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
    photos: Annotated[list[Path], Argument(help="Flash photos, or folders of them.", readable=False)],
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
    weights: WeightsOption = None,
    backend: BackendOption = Backend.auto,
    device: DeviceOption = Device.auto,
    no_previews: NoPreviewsOption = False,
    force: ForceOption = False,
) -> None:
    """Turn flash photos into material maps."""
    points = None if corners is None else numbers(corners, 8, "--corners")
    if poses and (corners or not together):
        raise typer.BadParameter("needs --together, and cannot be combined with --corners", param_hint="--poses")
    pixels, listed = size_of(size), list_photos(photos)

    from svcap.cli.conversion import Conversion
    from svcap.estimation.infer import METAL, Estimator
    from svcap.network.device import tune_cpu
    from svcap.photo.prepare import Framing

    tune_cpu()
    framing = Framing(crop.value, points, fov, pixels, width_cm, tileable)
    conversion = Conversion(Estimator(weights, device, backend), framing, METAL[metal], not no_previews, force)
    if together:
        conversion.together(listed, poses, output)
    elif len(photos) == 1 and not photos[0].is_dir():
        conversion.each({listed[0]: output})
    else:
        conversion.each({photo: output / name for photo, name in folder_names(listed).items()})

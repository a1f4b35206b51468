"""Options that several commands share."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from svcap.errors import SvcapError
from svcap.material.size import Size, parse_size


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"
    mps = "mps"


class Backend(StrEnum):
    auto = "auto"
    torch = "torch"
    onnx = "onnx"


BackendOption = Annotated[
    Backend, typer.Option(help="What runs the networks; auto is torch, unless the weights are ONNX.")
]
DeviceOption = Annotated[
    Device,
    typer.Option(help="Where to compute; auto takes a CUDA GPU if there is one. mps, Apple's GPU, is unmeasured."),
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace what is there, even if it was edited.")]
RigOption = Annotated[
    str | None, typer.Option(help="cube, screen or a rig file. By default the weights' own, or cube.")
]
Bfloat16Option = Annotated[
    bool | None, typer.Option("--bfloat16/--float32", help="bfloat16 is faster on a GPU, or a CPU with AVX-512 BF16.")
]
CompileOption = Annotated[
    bool | None,
    typer.Option(
        "--compile/--eager",
        help="Compiling takes minutes, and on a CPU a C++ compiler. A GPU with Triton does by default.",
    ),
]
SizeOption = Annotated[
    str | None, typer.Option(metavar="N|WxH", help="The longer side, or the exact size, which is reached by cropping.")
]
WidthOption = Annotated[float | None, typer.Option(metavar="W", help="The real width of the material as it is given.")]
TileableOption = Annotated[bool, typer.Option("--tileable", help="Cut the maps so that they repeat without a seam.")]
NoPreviewsOption = Annotated[bool, typer.Option("--no-previews", help="Render no pictures, and write no viewer.")]
WeightsOption = Annotated[Path | None, typer.Option(help="A weights file, in place of the shipped one.")]


def numbers(text: str, count: int, option: str) -> list[float]:
    """Parse an option of `count` numbers with commas between."""
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if len(values) != count or not all(map(math.isfinite, values)):
        raise typer.BadParameter(f"needs {count} numbers separated by commas", param_hint=option)
    return values


def parse_size_option(text: str | None) -> Size | None:
    try:
        return None if text is None else parse_size(text)
    except SvcapError as error:
        raise typer.BadParameter(str(error), param_hint="--size") from None


def positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("must be above 0")
    return value


WhiteOption = Annotated[
    Path | None, typer.Option(help="The same photos of white paper lying flat, for exposure and white balance.")
]
ExposureOption = Annotated[
    float | None, typer.Option(callback=positive, help="The linear pixel value of an emitter at full power.")
]

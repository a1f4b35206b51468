"""`svcap export-onnx`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from svcap.cli.options import ForceOption, WeightsOption
from svcap.cli.terminal import say
from svcap.errors import SvcapError, needs_extra
from svcap.files import write_atomically


def command(
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    weights: WeightsOption = None,
    force: ForceOption = False,
) -> None:
    """Turn trained weights into an ONNX file with free height and width, for `infer --weights`."""
    if output.suffix.lower() != ".onnx":
        raise typer.BadParameter("must end in .onnx", param_hint="--output")
    if output.exists() and not force:
        raise SvcapError(f"{output} exists; choose another -o, or replace it with --force")

    from svcap.network.weights import shipped

    with needs_extra("onnx"):
        from svcap.network.onnx_export import to_onnx

    write_atomically(output, to_onnx(weights or shipped()))
    say(str(output))

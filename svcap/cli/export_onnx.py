"""`svcap export-onnx`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from svcap.cli.options import ForceOption, WeightsOption
from svcap.cli.terminal import say
from svcap.errors import needs_extra
from svcap.outputs import blank_seal, check_file, write_file

OTHER_SOURCE = "other weights"


def command(
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    weights: WeightsOption = None,
    force: ForceOption = False,
) -> None:
    """Turn trained weights into an ONNX file with free height and width, for `infer --weights`."""
    if output.suffix.lower() != ".onnx":
        raise typer.BadParameter("must end in .onnx", param_hint="--output")
    source = str(weights.resolve()) if weights else "the shipped weights"
    check_file(output, source, force, OTHER_SOURCE)  # writing checks again; this fails before the slow work

    from svcap.network.weights import shipped

    with needs_extra("onnx"):
        from svcap.network.onnx_export import to_onnx

    comment = f"{blank_seal(source)}, by which it knows its own file"
    write_file(output, to_onnx(weights or shipped(), comment), source, force, OTHER_SOURCE)
    say(str(output))

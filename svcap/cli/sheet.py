"""`svcap sheet`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from svcap.cli.options import ForceOption
from svcap.cli.terminal import say
from svcap.files import unused_path
from svcap.outputs import blank_seal, write_file

SOURCE = "the marker sheet"


class Paper(StrEnum):
    a4 = "a4"
    letter = "letter"


def command(
    paper: Annotated[Paper, Option(case_sensitive=False, help="The page's size.")] = Paper.a4,
    output: Annotated[Path | None, Option("--output", "-o", help="The PDF; by default svcap-sheet.pdf.")] = None,
    force: ForceOption = False,
) -> None:
    """Write a marker sheet to print. In a photo it gives the pose, size, white balance and exposure."""
    if output and output.suffix.lower() != ".pdf":
        raise typer.BadParameter("must end in .pdf", param_hint="--output")

    from svcap.photo.framing.sheet import sheet_pdf

    output = output or unused_path(Path("svcap-sheet.pdf"))
    write_file(output, sheet_pdf(paper, blank_seal(SOURCE)), SOURCE, force)
    say(f"{output}: print it at 100% on plain white paper, and cut out the window")

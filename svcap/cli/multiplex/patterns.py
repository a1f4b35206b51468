"""`svcap multiplex patterns`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from svcap.cli.options import ForceOption, RigOption, WeightsOption
from svcap.cli.terminal import say
from svcap.outputs import write_own_folder


def command(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    rig: RigOption = None,
    weights: WeightsOption = None,
    force: ForceOption = False,
) -> None:
    """Write the images to show, and for a screen a page that steps through them."""
    from svcap.multiplex.patterns import PAGE, fingerprint, pattern_files
    from svcap.multiplex.weights import find_network

    network, _ = find_network(rig, weights)
    files = pattern_files(network)
    write_own_folder(output, files, fingerprint(network), force)
    say(f"open {output / PAGE} on the screen" if PAGE in files else str(output))

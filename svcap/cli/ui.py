"""`svcap ui`."""

import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from svcap.cli.terminal import say


def command(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[PHOTO... | DIR]", help="Photos, a folder of them, or a material.", readable=False),
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="By default, any that is free.")] = 0,
    no_open: Annotated[bool, Option("--no-open", help="Only print the page's address.")] = False,
) -> None:
    """Go from a photo to an export in one window of your browser."""
    from svcap.ui.server import listen
    from svcap.ui.session import Session

    session = Session(paths or ())
    server, address = listen(session, port)
    say(address)
    say(f"saves and exports go inside {Path.cwd()}; Ctrl-C stops")
    if not no_open:
        webbrowser.open(address)
    server.serve_forever()  # which returns on Ctrl-C
    if commands := session.unsaved_commands:
        say("the material was not saved; these commands make it:")
        for line in commands:
            say(line)

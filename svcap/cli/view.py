"""`svcap view`."""

import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from svcap.cli.background import ImportOverlapExecutor
from svcap.cli.options import ForceOption
from svcap.cli.terminal import say, stderr_silenced


def command(
    folder: Annotated[Path, Argument(help="A material folder, or any PBR set.")],
    no_open: Annotated[bool, Option("--no-open", help="Only write the files.")] = False,
    force: ForceOption = False,
) -> None:
    """Rebuild the viewer and the previews from the maps as they now are, and open the viewer."""
    from svcap.material.folder import write_previews
    from svcap.material.material import Material
    from svcap.material.photos import CROP, PHOTO, SAMPLE, VIEWER, read_photos

    with stderr_silenced(), ImportOverlapExecutor() as background:
        loading = background.submit(Material.load, folder)
        from svcap.network.device import tune_cpu
        from svcap.previews import rendered_previews

    tune_cpu()
    material = loading.result()
    photos = read_photos(folder, material.record)
    write_previews(folder, photos | rendered_previews(material, photos), force, {PHOTO, CROP, SAMPLE} - photos.keys())
    for warning in material.warnings:
        say(warning)
    say(str(viewer := folder / "previews" / VIEWER))
    if not no_open:
        webbrowser.open(viewer.resolve().as_uri())

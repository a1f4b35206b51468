"""The `svcap` command. Each command imports its work only when it runs, so that help and usage errors are instant."""

import atexit
import functools
import gc
import sys
from collections.abc import Callable
from typing import Any

import typer

from svcap.cli import bench, edit, evaluate, export, export_onnx, infer, multiplex, relight, sheet, train, ui, view
from svcap.cli.help import COMMAND_PANELS, Command, Group, RootGroup, panel_of
from svcap.cli.memory import tune_allocator
from svcap.cli.terminal import print_error
from svcap.errors import SvcapError, describe, needs_memory

app = typer.Typer(
    cls=RootGroup,
    help="Diffuse, specular, roughness and normal maps from one flash photo.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _one_line_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**options: Any) -> None:
        try:
            with needs_memory():
                command(**options)
        except (SvcapError, OSError) as error:
            print_error(describe(error))
            raise typer.Exit(1) from None
        except KeyboardInterrupt as interrupt:
            print_error(str(interrupt) or "interrupted")
            raise typer.Exit(130) from None

    return guarded


for _name, _module in {
    "ui": ui,
    "infer": infer,
    "edit": edit,
    "view": view,
    "relight": relight,
    "export": export,
    "sheet": sheet,
    "train": train,
    "eval": evaluate,
    "export-onnx": export_onnx,
    "bench": bench,
}.items():
    app.command(_name, cls=Command, rich_help_panel=panel_of(_name, COMMAND_PANELS))(_one_line_errors(_module.command))

_multiplex = typer.Typer(
    cls=Group, help="Anisotropic reflectance and shape from learned light patterns.", no_args_is_help=True
)
for _name, _module in multiplex.COMMANDS.items():
    _multiplex.command(_name, cls=Command)(_one_line_errors(_module.command))
app.add_typer(_multiplex, name="multiplex", rich_help_panel=panel_of("multiplex", COMMAND_PANELS))


def _skip_final_gc() -> None:
    if "triton" not in sys.modules:  # its bindings would report every object that is left as a leak
        gc.freeze()


def main() -> None:
    # Importing torch creates a million long-lived objects, which the garbage collector would scan repeatedly and at
    # exit.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_gc)
    tune_allocator()
    app(prog_name="svcap")

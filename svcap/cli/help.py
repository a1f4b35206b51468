"""The layout of `--help`: commands and options in panels, with the everyday ones first."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

COMMAND_PANELS = {
    "Making and using materials": ("ui", "infer", "edit", "view", "relight", "export", "sheet"),
    "Research": ("train", "eval", "multiplex", "export-onnx", "bench"),
}
# By command. Options that are not named here stay in the first panel. The grouping is not part of each option's
# declaration, since several commands share those.
OPTION_PANELS = {
    "infer": {
        "Framing": ("--crop", "--corners", "--fov", "--width-cm"),
        "Several photos of one sample": ("--together", "--poses", "--lamp", "--lights"),
        "Networks and hardware": ("--weights", "--backend", "--device"),
    },
    "edit": {
        "Colour, gloss and relief": (
            *("--brightness", "--colour", "--roughness", "--roughness-contrast"),
            *("--relief", "--metal", "--specular", "--where"),
        ),
        "Cropping and healing": ("--crop", "--rotate", "--heal"),
        "Tiling and growing": ("--tileable", "--even", "--grow", "--planks", "--herringbone", "--seed"),
    },
}


def panel_of(name: str, panels: dict[str, Any]) -> str | None:
    return next((title for title, names in panels.items() if name in names), None)


def _lay_out_options(command: TyperCommand | TyperGroup, context: Any) -> None:
    """Assigns each option to its panel, and hides the `<bool>` that Typer shows beside a switch."""
    for option in command.get_params(context):
        if panel := panel_of(option.opts[0], OPTION_PANELS.get(command.name or "", {})):
            option.rich_help_panel = panel  # type: ignore[attr-defined]
        if getattr(option, "is_flag", False):
            option.metavar = ""


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _lay_out_options(self, ctx)
        super().format_help(ctx, formatter)


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _lay_out_options(self, ctx)
        super().format_help(ctx, formatter)


class RootGroup(Group):
    def list_commands(self, ctx: Any) -> list[str]:
        """In the order of `COMMAND_PANELS`. Typer would put the group `multiplex` after all plain commands."""
        order = [name for names in COMMAND_PANELS.values() for name in names]
        return sorted(self.commands, key=order.index)

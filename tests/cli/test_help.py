import re

import pytest
import typer

from svcap.cli import app
from svcap.cli.help import OPTION_PANELS


def all_commands(command=None, words=()):
    command = command or typer.main.get_command(app)
    yield words, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from all_commands(inner, (*words, word))


COMMANDS = dict(all_commands())


@pytest.fixture
def help_of(svcap, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 250)  # so that no row wraps
    return lambda *words: re.sub(r"\x1b\[[\d;]*m", "", svcap(*words, "--help").stdout)


def panels(text):
    """The first word of each row, by the panel's title."""
    found = re.findall(r"^[╭┌]─ (.+?) ─+[╮┐]\n(.*?)^[╰└]", text, re.MULTILINE | re.DOTALL)
    return {title: re.findall(r"^│[ *]{1,5}([\w-]+)", rows, re.MULTILINE) for title, rows in found}


def test_users_commands_come_before_those_for_research(help_of):
    assert [*panels(help_of()).values()][1:] == [
        ["ui", "infer", "edit", "view", "relight", "export", "sheet"],
        ["train", "eval", "multiplex", "export-onnx", "bench"],
    ]


@pytest.mark.parametrize(
    ("command", "everyday"),
    [("infer", ["--size", "--metal", "--tileable"]), ("edit", ["--width-cm", "--size"])],
)
def test_everyday_options_come_first_and_the_others_in_panels(help_of, command, everyday):
    _, (_, first), *others = panels(help_of(command)).items()
    assert first == ["--output", *everyday, "--no-previews", "--force", "--help"]
    assert others == [(title, [*names]) for title, names in OPTION_PANELS[command].items()]


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: " ".join(("svcap", *words)))
def test_switches_show_no_metavar(help_of, words):
    text = help_of(*words)
    assert re.search(r"--help +Show this", text)
    for switch in (each for each in COMMANDS[words].params if getattr(each, "is_flag", False)):
        names = " +".join([*switch.opts, *switch.secondary_opts])
        assert re.search(rf"{names} +{re.escape(switch.help.split()[0])}", text), switch.name

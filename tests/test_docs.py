"""The manual against the command line, and against itself."""

import re

import pytest
import typer
from support import ROOT

from svcap.cli import app

PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "weights/README.md")
}


def options_by_command(command, name="svcap"):
    found = {name: [[*each.opts, *each.secondary_opts] for each in command.params if each.opts[0].startswith("-")]}
    for word, inner in getattr(command, "commands", {}).items():
        found |= options_by_command(inner, f"{name} {word}")
    return found


OPTIONS = options_by_command(typer.main.get_command(app))


def anchors(text):
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"]\((?!http)([^)]+)\)", PAGES[page]):
        name, _, anchor = link.partition("#")
        target = (page.parent / name).resolve() if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(PAGES[target]), link


def test_the_commands_that_are_shown_have_their_options():
    manual = "\n".join(text for path, text in PAGES.items() if path.name != "CHANGELOG.md").replace("\\\n", "")
    shown = re.findall(r"(?:^|`)(svcap (?:multiplex )?[a-z-]+)( [^`#&;\n]*-[^`#&;\n]*)", manual, re.MULTILINE)
    assert len(shown) > 40
    for command, rest in shown:
        if flags := set(re.findall(r" (--?[a-z][a-z0-9-]*)", rest)):
            assert flags <= {flag for names in OPTIONS[command] for flag in names}, command + rest


def test_every_option_is_in_the_manual():
    named = set(re.findall(r"--?[a-z][a-z0-9-]*", " ".join(t for p, t in PAGES.items() if p.parent.name == "docs")))
    missing = [f"{command} {names[0]}" for command in OPTIONS for names in OPTIONS[command] if not named & {*names}]
    assert not missing

"""How a material is made: one source and a list of edits, as keywords of the Python API and as commands."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from svcap.files import sha256

WORK = Path("svcap-ui")  # in the current folder: dropped photos and masks, and what the commands' steps would write
Options = Mapping[str, Any]  # keywords. A `Path` among them is relative to the current folder, or absolute


@dataclass(frozen=True)
class Recipe:
    paths: tuple[Path, ...]  # photos, or one material's folder
    infer: Options | None  # None for a material's folder
    edits: tuple[Options, ...] = field(default=())

    def then(self, edit: Options) -> "Recipe":
        return replace(self, edits=(*self.edits, edit))

    @property
    def before(self) -> "Recipe":
        """The same without its last edit."""
        return replace(self, edits=self.edits[:-1])

    @property
    def source(self) -> "Recipe":
        return replace(self, edits=())

    @property
    def key(self) -> str:
        return sha256(os.fsencode(repr(self)))[:12]

    @property
    def folder(self) -> Path:
        """Where its commands leave this material when another edit follows."""
        return self.paths[0] if self.infer is None and not self.edits else WORK / "steps" / self.key

    def commands(self, output: Path) -> list[str]:
        """Those that write this material to `output`."""
        if self.edits or self.infer is None:
            last, before = self.edits[-1] if self.edits else {}, self.before
            earlier = before.commands(before.folder) if before.edits or before.infer is not None else []
            return [*earlier, command("edit", [before.folder], output, last)]
        together = len(self.paths) > 1 and not self.infer.keys() & {"lamp", "lights"}
        return [command("infer", [*self.paths], output, {"together": together, **self.infer})]


def command(name: str, inputs: list[Path], output: Path, options: Options) -> str:
    """A line for this system's shell."""
    words = ["svcap", name, *map(_word, inputs), "-o", _word(output)]
    for keyword, value in options.items():
        if value is not None and value is not False:
            words += [f"--{keyword.replace('_', '-')}", *([] if value is True else [_word(value)])]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _word(value: Any) -> str:
    if isinstance(value, Path):  # which must not pass for an option
        return f".{os.sep}{value}" if str(value).startswith("-") else str(value)
    if isinstance(value, list | tuple):
        return ",".join(map(_word, value))
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)

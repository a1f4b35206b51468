"""`Recipe`: a material's source and its list of edits, as keywords of the Python API and as shell commands."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from svcap.files import sha256

# In the current folder: holds uploaded photos and masks, and the commands' intermediate results.
WORK_FOLDER = Path("svcap-ui")
Options = Mapping[str, Any]  # keyword arguments; a `Path` among them is absolute or relative to the current folder


@dataclass(frozen=True)
class Recipe:
    paths: tuple[Path, ...]  # photos, or one material's folder
    infer: Options | None  # keywords of `svcap.infer`, or None for a material's folder
    edits: tuple[Options, ...] = field(default=())

    def with_edit(self, edit: Options) -> "Recipe":
        return replace(self, edits=(*self.edits, edit))

    @property
    def without_last_edit(self) -> "Recipe":
        return replace(self, edits=self.edits[:-1])

    @property
    def source(self) -> "Recipe":
        return replace(self, edits=())

    @property
    def needs_command(self) -> bool:
        """False only for an unedited material that is already in a folder."""
        return bool(self.edits) or self.infer is not None

    @property
    def uses_lamp(self) -> bool:
        return bool((self.infer or {}).keys() & {"lamp", "lights"})

    @property
    def key(self) -> str:
        return sha256(os.fsencode(repr(self)))[:12]

    @property
    def folder(self) -> Path:
        """The folder from which the command for a further edit would read this material."""
        return WORK_FOLDER / "steps" / self.key if self.needs_command else self.paths[0]

    def commands(self, output: Path) -> list[str]:
        """The shell commands that write this material to `output`."""
        if self.edits or self.infer is None:
            last, previous = self.edits[-1] if self.edits else {}, self.without_last_edit
            earlier = previous.commands(previous.folder) if previous.needs_command else []
            return [*earlier, command("edit", [previous.folder], output, last)]
        together = len(self.paths) > 1 and not self.uses_lamp
        return [command("infer", [*self.paths], output, {"together": together, **self.infer})]


def command(name: str, inputs: list[Path], output: Path, options: Options) -> str:
    """Formats one svcap command, quoted for this system's shell."""
    words = ["svcap", name, *map(_argument, inputs), "-o", _argument(output)]
    for keyword, value in options.items():
        if value is not None and value is not False:
            words += [f"--{keyword.replace('_', '-')}", *([] if value is True else [_argument(value)])]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _argument(value: Any) -> str:
    if isinstance(value, Path):  # a path must not be mistaken for an option
        return f".{os.sep}{value}" if str(value).startswith("-") else str(value)
    if isinstance(value, list | tuple):
        return ",".join(map(_argument, value))
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)

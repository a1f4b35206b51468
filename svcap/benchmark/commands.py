"""Timing commands as whole processes, beside the floor.

This process holds no picture and does not load torch, since its own memory would count towards theirs.
"""

import shutil
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from svcap.benchmark.process import Cost, measured
from svcap.errors import SvcapError
from svcap.progress import Progress, quiet

SMALL_WIDTH = 1024
BATCH = 7
Figures = dict[str, dict[str, float]]  # by command, and then by names that say their units


class Inputs:
    """What commands need for one photo, each made when it is first asked for."""

    def __init__(self, photo: Path, panorama: Path, folder: Path, decoded_size: int) -> None:
        self.photo, self.panorama, self._folder, self.decoded_size = photo, panorama, folder, decoded_size

    @cached_property
    def batch(self) -> Path:
        (folder := self._folder / "batch").mkdir(parents=True)
        for number in range(BATCH):
            shutil.copyfile(self.photo, folder / f"{number}{self.photo.suffix}")
        return folder

    @cached_property
    def material(self) -> Path:
        measured("svcap", "infer", self.photo, "--crop", "none", "-o", folder := self._folder / "material")
        return folder

    def synthetic(self, kind: str) -> Path:
        """A folder with a series, or a mask, of the photo's size; see `svcap.benchmark.inputs`."""
        if not (folder := self._folder / kind).exists():
            measured("svcap.benchmark.inputs", folder, kind, self.photo)
        return folder

    @cached_property
    def capture(self) -> Path:
        folder = self._folder / "capture"
        measured("svcap", "multiplex", "simulate", "--size", self.decoded_size, "-o", folder)
        return folder


class Command(NamedTuple):
    words: str  # which are also its name
    given: Callable[[Inputs], Sequence[object]]
    output: str = "output"
    materials: int = 1  # that it makes; its time is given for each
    note: str = ""

    @property
    def name(self) -> str:
        return self.words + self.note


COMMANDS = (
    Command("infer --no-previews", lambda each: [each.photo]),
    Command("infer", lambda each: [each.photo]),
    Command("infer --no-previews", lambda each: [each.batch], materials=BATCH, note=f", each in a batch of {BATCH}"),
    Command("infer --tileable", lambda each: [each.photo]),
    Command("infer --together", lambda each: [each.synthetic("together")], note=", 4 photos"),
    Command("infer --lamp", lambda each: [each.synthetic("lamp")], note=", 8 photos"),
    Command(
        "infer --lights",
        lambda each: [each.synthetic("dome") / "dome.lp", each.synthetic("dome")],
        note=", a dome of 48 photos of half the width",
    ),
    *(Command(f"export --to {target}", lambda each: [each.material]) for target in ("gltf", "unreal", "pbr")),
    Command("edit --brightness 0.5 --roughness 0.1 --relief 1.5", lambda each: [each.material]),
    Command("edit --no-previews --heal", lambda each: [each.synthetic("mask") / "mask.png", each.material]),
    Command("edit --no-previews --tileable", lambda each: [each.material]),
    Command("edit --no-previews --grow 3", lambda each: [each.material]),
    Command("edit --no-previews --width-cm 25 --planks 60x9", lambda each: [each.material]),
    Command("relight --env", lambda each: [each.panorama, each.material], "output/picture.png"),
    Command("multiplex decode --size", lambda each: [each.decoded_size, each.capture]),
)


def time_commands(
    photo: Path | None,
    width: int,
    only: Sequence[str] = (),
    repeats: int = 1,
    options: Mapping[str, Sequence[str]] | None = None,
    progress: Progress = quiet,
) -> dict[str, Figures]:
    """For a small synthetic photo, and for `photo` or a synthetic one of that `width`.

    `only` keeps the commands that have one of these texts in their names. `options` go by a command's first word.
    """
    commands = [command for command in COMMANDS if not only or any(text in command.name for text in only)]
    if not commands:
        raise SvcapError(
            f"no command has '{only[0]}' in its name; try infer, batch, dome, export, edit, relight or multiplex"
        )
    if photo and not photo.is_file():
        raise SvcapError(f"there is no photo {photo}")
    widths = [SMALL_WIDTH] if photo else sorted({min(SMALL_WIDTH, width), width})
    with tempfile.TemporaryDirectory() as name:
        progress("making inputs", 0)
        measured("svcap.benchmark.inputs", scratch := Path(name), *widths)
        photos = {f"{side} x {side * 3 // 4}": scratch / f"{side}.jpg" for side in widths}
        photos |= {photo.name: photo.absolute()} if photo else {}
        sections = {}
        for number, (title, path) in enumerate(photos.items()):
            inputs = Inputs(path, scratch / "panorama.hdr", scratch / str(number), 512 if number else 128)
            sections[f"commands, {title}"] = _timed(commands * repeats, inputs, options or {}, scratch, progress)
    return sections


def _timed(
    commands: Sequence[Command], inputs: Inputs, options: Mapping[str, Sequence[str]], scratch: Path, progress: Progress
) -> Figures:
    """Median times, and the highest peaks. The floor is timed first, last, and after every third command."""
    costs: dict[str, list[Cost]] = {}

    def run(name: str, count: int, *arguments: object) -> None:
        seconds, peak = measured(*map(str, arguments))
        costs.setdefault(name, []).append(Cost(seconds / count, peak))
        shutil.rmtree(scratch / "output")

    floor = "floor", 1, "svcap.benchmark.floor", inputs.photo, scratch / "output"
    for index, command in enumerate(commands):
        progress(f"{inputs.photo.name}: {command.name}", index / len(commands))
        words, given = command.words.split(), command.given(inputs)
        if index % 3 == 0:
            run(*floor)
        arguments = *words, *given, *options.get(words[0], ()), "-o", scratch / command.output
        run(command.name + (f" {given[0]}" if words[-1] == "--size" else ""), command.materials, "svcap", *arguments)
    run(*floor)
    times = {name: statistics.median(cost.seconds for cost in each) for name, each in costs.items()}
    return {
        name: {
            "s": times[name],
            "floors": times[name] / times["floor"],
            "peak GB": max(c.peak_bytes for c in each) / 1e9,
        }
        for name, each in costs.items()
    }

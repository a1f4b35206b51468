"""The state of `svcap ui`: the undo history of recipes, saving and exporting, and the summary sent to the page."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from svcap.editing.edit import geometry_was_edited
from svcap.errors import SvcapError
from svcap.export import export
from svcap.files import sha256, write_atomically
from svcap.material.decisions import Decisions
from svcap.material.folder import check_replaceable, is_material, source_of
from svcap.material.photos import SAMPLE, removed_content
from svcap.material.sets import find_set
from svcap.photo.listing import list_photos, natural_order
from svcap.previews import rendered_previews
from svcap.rendering.viewer.page import material_data
from svcap.ui.materials import MaterialCache
from svcap.ui.recipe import WORK_FOLDER, Options, Recipe, command

UNSAFE_IN_NAMES = re.compile(r'[\\/:*?"<>|\x00-\x1f]|^\.|[. ]$')


class Session:
    """One user's editing session. It is not thread-safe, except for reading `progress` and calling `state`."""

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self.progress: tuple[str, float] | None = None
        self.waiting: list[Path] = []  # photos, and perhaps an .lp file, not yet estimated
        self._materials = MaterialCache(lambda status, done: setattr(self, "progress", (status, done)))
        self._history: list[Recipe] = []
        self._position = 0  # how many recipes of the history are applied; the rest were undone
        self._summary: dict[str, Any] = {}
        self._written: dict[Path, tuple[str | None, str]] = {}  # saved folder -> source digest and recipe key
        self._output, self._export_command = Path("material"), ""
        if len(paths) == 1 and _holds_a_material(paths[0]):
            self._output = Path(f"{paths[0].resolve().name}-edited")
            self._push(Recipe((paths[0],), None))
        elif paths:
            self.waiting = list_photos(paths)
            self.waiting += sorted(paths[0].glob("*.lp"))[:1] if paths[0].is_dir() else []
            if missing := [path for path in self.waiting if not path.is_file()]:
                raise SvcapError(f"{missing[0]}: no such file or directory")

    @property
    def recipe(self) -> Recipe:
        if not self._position:
            raise SvcapError("there is no material yet; drop in a photo")
        return self._history[self._position - 1]

    @property
    def unsaved_commands(self) -> list[str]:
        """The commands that reproduce the current material, or none if it is already in a folder."""
        if not self._position or not self.recipe.needs_command:
            return []
        saved = self.recipe.key in (key for _, key in self._written.values())
        return [] if saved else self.recipe.commands(self._output)

    def state(self) -> dict[str, Any]:
        """Everything that the page's controls show, ready for JSON."""
        state = {"progress": self.progress, "waiting": [path.name for path in self.waiting], **self._summary}
        return state | {"undo": self._position > 1, "redo": self._position < len(self._history)}

    def material(self) -> dict[str, Any]:
        """The working copy as the viewer's data. `pixels` is the full size, in which the page expresses crops."""
        source, working = self._materials.source(self.recipe), self._materials.working(self.recipe)
        sample = None if geometry_was_edited(working.material) else source.photos.get(SAMPLE)
        data = material_data(working.material, sample, source.whole_photo)
        data["pixels"] = working.pixels
        if corners := (self.recipe.infer or {}).get("corners"):  # a series may record them in another of its photos
            data["shot"]["corners"] = [*zip(corners[::2], corners[1::2], strict=True)]
        return data

    def store(self, name: str, data: bytes) -> Path:
        """Saves an uploaded file or painted mask under its own name, in a folder named by its hash."""
        path = WORK_FOLDER / "files" / sha256(data)[:12] / (UNSAFE_IN_NAMES.sub("_", name)[-120:] or "file")
        write_atomically(_within_the_current_folder(path), data)
        return path

    def set_waiting(self, files: Sequence[Path]) -> None:
        """Queues uploaded files for `start`, in the natural order of their names."""
        self.waiting = sorted(files, key=natural_order)

    def start(self, lamp: bool) -> None:
        """Estimate from the waiting photos."""
        waiting, self.waiting = self.waiting, []
        lights = next((path for path in waiting if path.suffix.lower() == ".lp"), None)
        photos = list_photos([path for path in waiting if path.suffix.lower() != ".lp"])
        options: Options = {"lights": lights} if lights else {"lamp": True} if lamp else {}
        output, self._output = self._output, Path(photos[0].stem.lstrip(".") or "material")
        try:
            self._push(Recipe(tuple(photos), options))
        except SvcapError:
            self._output, self.waiting = output, waiting if len(photos) > 1 and not lights else []
            raise

    def estimate(self, changes: Options) -> None:
        """Estimates again with changed keywords of `svcap.infer`. Edits are kept if the crop and size are the same."""
        if (old := self.recipe).infer is None:
            raise SvcapError("this material came without its photo; drop that in to estimate again")
        new = Recipe(old.paths, {name: value for name, value in {**old.infer, **changes}.items() if value is not None})
        before, after = (self._materials.source(each).material for each in (old, new))
        same = before.shape == after.shape and before.record["capture"]["corners"] == after.record["capture"]["corners"]
        self._push(replace(new, edits=old.edits) if same else new)

    def edit(self, options: Options) -> None:
        self._push(self.recipe.with_edit(options))

    def step(self, by: int) -> None:
        """Undo for −1, and redo for 1."""
        if 1 <= self._position + by <= len(self._history):
            self._materials.working(self._history[self._position + by - 1])
            self._position, self._export_command = self._position + by, ""
            self._update_summary()

    def name(self, folder: Path) -> None:
        """Sets the output folder of the commands that the page shows."""
        self._output, self._export_command = folder, ""
        self._update_summary()

    def save(self, folder: Path, force: bool) -> None:
        recipe = self.recipe if self.recipe.needs_command else self.recipe.with_edit({})
        _within_the_current_folder(folder)
        if recipe.infer is None and folder.resolve() == recipe.paths[0].resolve() and not force:
            raise SvcapError(f"{folder} is the material being edited; choose another -o, or replace it with --force")
        material = self._materials.full(recipe)
        self.progress = "writing", 1
        photos = {} if removed_content(material.record.get("edits", [])) else self._materials.source(recipe).photos
        previews = photos | rendered_previews(material, photos)
        if folder.resolve() in self._written:  # this session may replace what it saved, unless that was modified
            with suppress(SvcapError):
                names = [*(f"{name}.png" for name in material.stored), *(f"previews/{name}" for name in previews)]
                check_replaceable(folder, self._written[folder.resolve()][0], names)
                force = True
        material.save(folder, previews=previews, force=force)
        self._written[folder.resolve()] = source_of(material.record), self.recipe.key
        self._output, self._export_command = folder, ""
        self._update_summary(f"saved to {folder}")

    def export(self, folder: Path, target: str, output: Path, force: bool) -> None:
        """Save the material to `folder`, and export that."""
        _within_the_current_folder(output)
        if self._written.get(folder.resolve(), ("", ""))[1] != self.recipe.key or not is_material(folder):
            self.save(folder, force)
        self.progress, notes = ("exporting", 1), list[str]()
        written = export(folder, target, output, force, warn=notes.append)
        self._output, self._export_command = folder, command("export", [folder], output, {"to": target})
        self._update_summary(f"saved to {folder}, and exported to {written}", *notes)

    def _push(self, recipe: Recipe) -> None:
        self._materials.working(recipe)  # evaluate first, so that a failure leaves the history unchanged
        self._history[self._position :] = [recipe]
        self._position, self._export_command = len(self._history), ""
        self._update_summary()

    def _update_summary(self, *notes: str) -> None:
        recipe = self.recipe
        source, working = self._materials.source(recipe), self._materials.working(recipe)
        record, capture = working.material.record, source.material.record.get("capture") or {}
        self._summary = {
            "key": recipe.key,
            "source": recipe.source.key,
            "infer": None if recipe.infer is None else {"metal": recipe.infer.get("metal", "auto")},
            "decisions": Decisions.of(working.material)._asdict(),
            "fov": [capture.get("fov_degrees"), capture.get("fov_source")],
            "pixels": working.pixels,
            "width_cm": (record.get("size_cm") or [None])[0],
            "notes": [*notes] or working.notes + ([] if recipe.edits else source.notes),
            "output": str(self._output),
            "commands": [*recipe.commands(self._output), *filter(None, [self._export_command])],
            # The commands with one more, empty edit, to which the page appends the options of its unapplied sliders.
            "pending": recipe.with_edit({}).commands(self._output),
        }


def _holds_a_material(path: Path) -> bool:
    if not path.is_dir():
        return False
    try:
        return is_material(path) or find_set(path).folder == path
    except SvcapError:
        return False


def _within_the_current_folder(path: Path) -> Path:
    if not path.resolve().is_relative_to(here := Path.cwd().resolve()) or path.resolve() == here:
        raise SvcapError(f"{path} is not inside {here}, where svcap ui was started; give a folder in there")
    return path

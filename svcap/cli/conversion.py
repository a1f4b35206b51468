"""What `svcap infer` does with its photos, and says about them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import typer

from svcap.cli.terminal import complain, decoders_muted, describe, printable, progress, progress_bar, say
from svcap.editing.sizing import at_size
from svcap.errors import SvcapError, needs_memory
from svcap.estimation.infer import Estimator
from svcap.estimation.previews import rendered_previews, sample_preview, series_previews
from svcap.material.folder import check_replaceable
from svcap.material.material import Material
from svcap.photo.prepare import Framing, photo_previews, prepare
from svcap.photo.read import read_photo
from svcap.photo.series import Series
from svcap.progress import Progress


@dataclass(frozen=True)
class Conversion:
    estimator: Estimator
    framing: Framing
    metal: bool | None
    previews: bool
    force: bool

    def each(self, folders: dict[Path, Path]) -> None:
        """A material from each photo. One that fails does not stop the rest."""
        failures = []
        try:
            with progress_bar() as bar:
                task = bar.add_task("", total=len(folders) if len(folders) > 1 else None)
                for path, folder in folders.items():
                    bar.update(task, description=printable(path.name))
                    try:
                        with needs_memory():
                            self._one(path, folder)
                    except (SvcapError, OSError) as error:
                        failures.append(f"{path}: {describe(error)}")
                    bar.advance(task)
        finally:
            for failure in failures:
                complain(failure)
        if failures:
            raise typer.Exit(1)

    def series(self, prepared: Callable[[Progress], Series], count: int, folder: Path) -> None:
        """One material from `count` photos."""
        with progress() as show, needs_memory():
            with decoders_muted():
                series = prepared(show)
            self._check(folder, series.captures[0].record["photo"]["sha256"])
            for line in series.warnings:
                say(line)
            material, notes, warnings = self.estimator.together(series, show, self.metal)
            show("writing", 1)
            previews = series.previews | series_previews(material, series.captures) if self.previews else {}
            source, notes = f"{len(series.captures)} of {count} photos", series.notes + notes
            del series
            self._save(material, previews, folder, source, notes)
        for line in warnings:
            say(line)

    def _one(self, path: Path, folder: Path) -> None:
        with decoders_muted():
            photo = read_photo(path)
        self._check(folder, photo.sha256)
        capture, notes, advice = prepare(photo, self.framing)
        material = self.estimator(capture, metal=self.metal)
        previews = photo_previews(photo, capture) | sample_preview(capture) if self.previews else {}
        del photo, capture
        self._save(material, previews, folder, str(path), notes)
        for line in advice:
            say(f"{path}: {line}")

    def _check(self, folder: Path, photo_hash: str | None) -> None:
        if not self.force:  # saving checks too; this spares the wait
            check_replaceable(folder, photo_hash)

    def _save(
        self, material: Material, previews: dict[str, bytes], folder: Path, source: str, notes: list[str]
    ) -> None:
        material = at_size(material, self.framing.size, self.framing.tileable)
        previews |= rendered_previews(material, previews) if self.previews else {}
        material.save(folder, previews=previews, force=self.force)
        say(f"{source} -> {folder}: {material.shape[1]}x{material.shape[0]}, {'; '.join(notes)}")

"""The work of `svcap infer`: estimating, saving and reporting on each material."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import typer

from svcap.cli.reading import ReadAhead
from svcap.cli.terminal import print_error, printable, progress, progress_bar, say, stderr_silenced
from svcap.editing.sizing import at_size
from svcap.errors import SvcapError, describe, needs_memory
from svcap.estimation.infer import Estimator
from svcap.material.decisions import COULD_BE_METAL, Decisions
from svcap.material.folder import check_replaceable
from svcap.material.material import Material
from svcap.network.device import tune_cpu
from svcap.photo.framing.prepare import Framing
from svcap.photo.series.handheld import Series
from svcap.previews import rendered_previews, sample_preview, series_previews
from svcap.progress import Progress

MAX_PIPELINED_PIXELS = 30_000_000  # to bound memory, nothing is read or written while a larger photo is processed


@dataclass(frozen=True)
class Conversion:
    """The estimator and options of one run of `svcap infer`."""

    estimator: Estimator
    framing: Framing
    metal: bool | None
    previews: bool
    force: bool
    _photos_by_fov_note: dict[str, list[Path]] = field(default_factory=dict)  # so that a batch prints each once

    def run_batch(self, folders: dict[Path, Path], photos: ReadAhead) -> None:
        """Makes a material from each photo, writing one while estimating the next. A failure does not stop the rest."""
        failures: dict[Path, str] = {}
        try:
            with progress_bar() as bar, ThreadPoolExecutor(1) as writer:
                task = bar.add_task("", total=len(folders) if len(folders) > 1 else None)
                writing = writer.submit(tune_cpu)  # the settings are per thread
                for path, folder in folders.items():
                    bar.update(task, description=printable(path.name))
                    with _recording_failure(failures, path):
                        save, pipelined = self._estimate(path, folder, photos, len(folders) > 1)
                        writing.result()
                        writing = writer.submit(_recording_failure(failures, path)(save))
                        del save
                        if not pipelined:
                            writing.result()
                    bar.advance(task)
                writing.result()
        finally:
            for fov_note, (first, *others) in self._photos_by_fov_note.items():
                say(f"{first} and {len(others)} more: {fov_note}" if others else f"{first}: {fov_note}")
            for path in filter(failures.get, folders):
                print_error(f"{path}: {failures[path]}")
        if failures:
            raise typer.Exit(1)

    def run_series(self, prepared: Callable[[Progress], Series], count: int, folder: Path) -> None:
        """Makes one material from a series of `count` photos, which `prepared` reads and aligns."""
        with progress() as show, needs_memory():
            with stderr_silenced():
                series = prepared(show)
            self._check_output(folder, series.captures[0].record["photo"]["sha256"])
            for line in series.warnings:
                say(line)
            material, notes, warnings = self.estimator.together(series, show, self.metal)
            show("writing", 1)
            previews = series.previews | series_previews(material, series.captures) if self.previews else {}
            source, notes = f"{len(series.captures)} of {count} photos", series.notes + notes
            del series
            self._save(material, previews, folder, source, notes, warnings)

    def _estimate(self, path: Path, folder: Path, photos: ReadAhead, batch: bool) -> tuple[Callable[[], None], bool]:
        """Estimates from the next photo. Returns a function that saves the result, and whether to pipeline it."""
        (capture, notes, advice), previews = photos.take()
        self._check_output(folder, capture.record["photo"]["sha256"])
        if pipelined := capture.pixels[..., 0].size <= MAX_PIPELINED_PIXELS:
            photos.start_next()
        material, advice = self.estimator(capture, metal=self.metal), [f"{path}: {line}" for line in advice]
        if material.record.get("exposure", {}).get("could_be_metal"):
            advice.append(f"{path}: {COULD_BE_METAL}")
        if batch:
            self._photos_by_fov_note.setdefault(notes.pop(), []).append(path)
        previews |= sample_preview(capture) if self.previews else {}
        return partial(self._save, material, previews, folder, str(path), notes, advice), pipelined

    def _check_output(self, folder: Path, photo_hash: str | None) -> None:
        if not self.force:  # saving checks again; this fails before the slow work
            check_replaceable(folder, photo_hash)

    def _save(
        self,
        material: Material,
        previews: dict[str, bytes],
        folder: Path,
        source: str,
        notes: list[str],
        advice: list[str],
    ) -> None:
        material = at_size(material, self.framing.size, self.framing.tileable)
        previews |= rendered_previews(material, previews) if self.previews else {}
        material.save(folder, previews=previews, force=self.force)
        say(f"{source} -> {folder}: {material.shape[1]}x{material.shape[0]}, {'; '.join(notes)}")
        say(f"  {Decisions.of(material).in_words()}")
        for line in (*advice, *(f"{folder}: {warning}" for warning in material.warnings)):
            say(line)


@contextmanager
def _recording_failure(failures: dict[Path, str], path: Path) -> Iterator[None]:
    try:
        with needs_memory():
            yield
    except (SvcapError, OSError) as error:
        failures[path] = describe(error)

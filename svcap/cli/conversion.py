"""What `svcap infer` does with its photos, and says about them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import typer

from svcap.cli.reading import ReadAhead
from svcap.cli.terminal import complain, decoders_muted, printable, progress, progress_bar, say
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

OVERLAPPED_PIXELS = 30_000_000  # a larger photo has the memory to itself


@dataclass(frozen=True)
class Conversion:
    estimator: Estimator
    framing: Framing
    metal: bool | None
    previews: bool
    force: bool
    _lenses: dict[str, list[Path]] = field(default_factory=dict)  # a batch's photos, by what is said of their lens

    def each(self, folders: dict[Path, Path], photos: ReadAhead) -> None:
        """A material from each photo, written while the next is estimated. One that fails does not stop the rest."""
        failures: dict[Path, str] = {}
        try:
            with progress_bar() as bar, ThreadPoolExecutor(1) as writer:
                task = bar.add_task("", total=len(folders) if len(folders) > 1 else None)
                writing = writer.submit(tune_cpu)  # it is set for each thread
                for path, folder in folders.items():
                    bar.update(task, description=printable(path.name))
                    with _noting(failures, path):
                        save, overlapping = self._estimate(path, folder, photos, len(folders) > 1)
                        writing.result()
                        writing = writer.submit(_noting(failures, path)(save))
                        del save
                        if not overlapping:
                            writing.result()
                    bar.advance(task)
                writing.result()
        finally:
            for lens, (first, *others) in self._lenses.items():
                say(f"{first} and {len(others)} more: {lens}" if others else f"{first}: {lens}")
            for path in filter(failures.get, folders):
                complain(f"{path}: {failures[path]}")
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
            self._save(material, previews, folder, source, notes, warnings)

    def _estimate(self, path: Path, folder: Path, photos: ReadAhead, batch: bool) -> tuple[Callable[[], None], bool]:
        """What saves the next photo's material, and whether other photos may be worked on beside it."""
        (capture, notes, advice), previews = photos.take()
        self._check(folder, capture.record["photo"]["sha256"])
        if overlapping := capture.pixels[..., 0].size <= OVERLAPPED_PIXELS:
            photos.start_next()
        material, advice = self.estimator(capture, metal=self.metal), [f"{path}: {line}" for line in advice]
        if material.record.get("exposure", {}).get("could_be_metal"):
            advice.append(f"{path}: {COULD_BE_METAL}")
        if batch:
            self._lenses.setdefault(notes.pop(), []).append(path)
        previews |= sample_preview(capture) if self.previews else {}
        return partial(self._save, material, previews, folder, str(path), notes, advice), overlapping

    def _check(self, folder: Path, photo_hash: str | None) -> None:
        if not self.force:  # saving checks too; this spares the wait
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
def _noting(failures: dict[Path, str], path: Path) -> Iterator[None]:
    try:
        with needs_memory():
            yield
    except (SvcapError, OSError) as error:
        failures[path] = describe(error)

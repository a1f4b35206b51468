"""Code shared by `svcap train` and `svcap multiplex train`."""

import shlex
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import typer

from svcap.cli.terminal import progress, say
from svcap.errors import SvcapError

if TYPE_CHECKING:
    from svcap.training.run import Run
    from svcap.training.task import Task


def refuse_changes(*options: object) -> None:
    """Raise if any of these options was given, since `--resume` takes them from the run."""
    if any(value is not None for value in options):
        raise typer.BadParameter(
            "keeps the run's settings; to change them, start a run with --init", param_hint="--resume"
        )


def train_with_progress(
    run: "Run",
    task: "Task",
    minutes: float | None,
    compiled: bool,
    resume: Sequence[object],
    format_terms: Callable[[dict[str, float]], str],
) -> None:
    """Run the training loop with a progress display.

    `resume` has the words of the command to suggest after an interrupt. `format_terms` describes the recent losses.
    """
    from svcap.training import loop, parallel

    leader, report = parallel.RANK == 0, None
    with progress(shown=leader) as show:
        try:
            for count, report in enumerate(loop.train(run, task, minutes, compiled), 1):
                status = f"step {report.step}, {format_terms(report.terms)}, {report.samples_per_second:.1f} samples/s"
                show(status + f", {report.skipped} skipped" * bool(report.skipped), report.done)
                if leader and count == loop.EAGER_STEPS:
                    say(status + "; compiling" * compiled)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"interrupted; continue with: {shlex.join(map(str, resume))}") from None
    if report is None:
        raise SvcapError(f"{run.folder} has finished its schedule; train on with --init {run.weights} and another -o")
    if leader:
        skipped = f"; {report.skipped} steps with a bad gradient were skipped" * bool(report.skipped)
        say(f"{run.weights}: {report.samples:,} samples seen{skipped}")

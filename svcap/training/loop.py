"""The training loop for every `Task`: schedule, checkpoints, validation and the log."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.training import parallel
from svcap.training.run import Position, Run
from svcap.training.task import Task

STEPS_PER_LOG = 50
STEPS_PER_SYNC = 10  # steps between reads of the losses, each of which waits for the device
EAGER_STEPS = 10  # before compiling, so that a first speed is known at once
SECONDS_PER_CHECKPOINT = 60
SECONDS_PER_VALIDATION = 600


class Report(NamedTuple):
    """The state of training after a step, for display."""

    step: int
    samples: int
    done: float  # the fraction of this call of `train` that is complete
    terms: dict[str, float]  # loss terms, including the total "loss", averaged since the last line of the log
    samples_per_second: float  # since the last line of the log
    skipped: int  # steps with a non-finite gradient, in the whole run


class _LossHistory:
    """The loss terms of the steps since the last line of the log. They stay on the device until `means` reads them."""

    def __init__(self, started: float) -> None:
        self.started, self.steps = started, 0
        self._terms: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, terms: dict[str, Tensor]) -> None:
        self.steps += 1
        for name, value in terms.items():
            self._terms[name].append(value)

    def means(self) -> dict[str, float]:
        """Each term's mean over steps and processes, ignoring non-finite values."""
        histories = map(torch.stack, self._terms.values())
        means = [each.nan_to_num(torch.nan, torch.nan, torch.nan).nanmean() for each in histories]
        return dict(zip(self._terms, parallel.average(torch.stack(means)).tolist(), strict=True))


def train(run: Run, task: Task, minutes: float | None = None, compiled: bool = False) -> Iterator[Report]:
    """Train until the schedule ends or `minutes` have passed, from the run's checkpoint if it has one.

    Yields after every step. An interrupt, or closing the iterator, saves the run as of its last whole step.
    """
    settings, leader = task.settings, parallel.RANK == 0
    if settings.batch % parallel.WORLD:
        raise SvcapError(f"a batch of {settings.batch} cannot be shared among {parallel.WORLD} processes")
    # The barriers make every process read the same checkpoint: after any earlier write, and before the next.
    parallel.barrier()
    initial = position = run.restore(task) if run.checkpoint.exists() else Position(samples=task.inherited_samples)
    parallel.barrier()

    def progress() -> float:
        return position.step / settings.steps if settings.steps else position.seconds / (settings.minutes * 60)

    def save() -> None:
        if leader:
            run.save(task, position)

    if (initial_progress := progress()) >= 1:
        return
    task.prepare(position.step)
    save()
    started = saved = validated = time.monotonic()
    history, done, consistent, skipped_before = _LossHistory(started), 0.0, True, task.skipped()
    try:
        while done < 1:
            if compiled and position.step == initial.step + EAGER_STEPS:
                task.compile()
            rate = task.learning_rate(position.step, progress())
            terms, gradients = task.gradients(position.step, progress())
            history.add(terms)
            # The processes share one clock, so that they agree on the learning rate and on when to stop.
            elapsed = float(parallel.average(torch.tensor(time.monotonic() - started)))
            consistent = False
            task.update(gradients, rate)
            position = Position(position.step + 1, initial.seconds + elapsed, position.samples + settings.batch)
            consistent = True

            time_used = elapsed / (minutes * 60) if minutes else 0
            done = max((progress() - initial_progress) / (1 - initial_progress), time_used)
            if history.steps % STEPS_PER_SYNC == 0 or position.step == initial.step + 1 or done >= 1:
                means, skipped = history.means(), task.skipped()
                speed = history.steps * settings.batch / (time.monotonic() - history.started)
            now = time.monotonic()
            if history.steps == STEPS_PER_LOG or done >= 1:
                if leader:
                    logged = {name: value if math.isfinite(value) else None for name, value in means.items()}
                    logged |= {"learning_rate": rate, "samples_per_second": speed, "skipped": skipped}
                    run.log(asdict(position) | logged)
                if skipped - skipped_before >= STEPS_PER_LOG:
                    raise SvcapError(f"training diverged: {history.steps} steps in a row had a bad gradient")
                history, skipped_before = _LossHistory(now), skipped
            if done >= 1 or now - saved > SECONDS_PER_CHECKPOINT:
                save()
                saved = now
            if leader and (done >= 1 or now - validated > SECONDS_PER_VALIDATION):
                run.record_validation(position, *task.validate())
                validated = now
            yield Report(position.step, position.samples, min(done, 1), means, speed, skipped)
    except (GeneratorExit, KeyboardInterrupt):
        if consistent:  # an interrupted update leaves mixed state, so keep the last checkpoint
            save()
        raise

"""The one training loop: schedule, checkpoints, validation and the log."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.training import parallel
from svcap.training.run import Position, Run
from svcap.training.task import Task

STEPS_PER_RECORD = 50
STEPS_PER_GLANCE = 10  # at the losses, which makes the host wait for the device
EAGER_STEPS = 10  # before compiling, so that a first speed is known at once
SECONDS_PER_CHECKPOINT = 60
SECONDS_PER_VALIDATION = 600


class Report(NamedTuple):
    step: int
    samples: int
    done: float  # the share of this sitting
    terms: dict[str, float]  # recent means, with the "loss"
    samples_per_second: float  # of late
    skipped: int  # steps with a bad gradient, in the whole run


class _Record:
    """The losses of the steps since the last line of the log. They stay on the device until they are asked for."""

    def __init__(self, started: float) -> None:
        self.started, self.steps = started, 0
        self._terms: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, terms: dict[str, Tensor]) -> None:
        self.steps += 1
        for name, value in terms.items():
            self._terms[name].append(value)

    def means(self) -> dict[str, float]:
        """Without the steps whose loss was not finite."""
        means = [
            torch.stack(each).nan_to_num(torch.nan, torch.nan, torch.nan).nanmean() for each in self._terms.values()
        ]
        return dict(zip(self._terms, parallel.average(torch.stack(means)).tolist(), strict=True))


def train(run: Run, task: Task, minutes: float | None = None, compiled: bool = False) -> Iterator[Report]:
    """Train until the schedule ends or `minutes` have passed, from the run's checkpoint if it has one.

    Yields after every step. An interrupt, or closing the iterator, saves the run as of its last whole step.
    """
    settings, leader = task.settings, parallel.RANK == 0
    if settings.batch % parallel.WORLD:
        raise SvcapError(f"a batch of {settings.batch} cannot be shared among {parallel.WORLD} processes")
    parallel.wait_for_all()  # the folder is as all have left it, and the leader writes nothing until all have read it
    first = position = run.restore(task) if run.checkpoint.exists() else Position(samples=task.inherited_samples)
    parallel.wait_for_all()

    def progress() -> float:
        return position.step / settings.steps if settings.steps else position.seconds / (settings.minutes * 60)

    def save() -> None:
        if leader:
            run.save(task, position)

    if (first_progress := progress()) >= 1:
        return
    task.prepare(position.step)
    save()
    started = saved = validated = time.monotonic()
    record, done, whole, skipped_before = _Record(started), 0.0, True, task.skipped()
    try:
        while done < 1:
            if compiled and position.step == first.step + EAGER_STEPS:
                task.compile()
            rate = task.learning_rate(position.step, progress())
            terms, gradients = task.gradients(position.step, progress())
            record.add(terms)
            # The processes share one clock, so that they agree on the learning rate and on when to stop.
            elapsed = float(parallel.average(torch.tensor(time.monotonic() - started)))
            whole = False
            task.update(gradients, rate)
            position = replace(
                position,
                step=position.step + 1,
                seconds=first.seconds + elapsed,
                samples=position.samples + settings.batch,
            )
            whole = True

            done = max((progress() - first_progress) / (1 - first_progress), elapsed / (minutes * 60) if minutes else 0)
            if record.steps % STEPS_PER_GLANCE == 0 or position.step == first.step + 1 or done >= 1:
                means, skipped = record.means(), task.skipped()
                speed = record.steps * settings.batch / (time.monotonic() - record.started)
            now = time.monotonic()
            if record.steps == STEPS_PER_RECORD or done >= 1:
                if leader:
                    figures = {name: value if math.isfinite(value) else None for name, value in means.items()}
                    run.log(
                        asdict(position)
                        | figures
                        | {"learning_rate": rate, "samples_per_second": speed, "skipped": skipped}
                    )
                if skipped - skipped_before >= STEPS_PER_RECORD:
                    raise SvcapError(f"training diverged: {record.steps} steps in a row had a bad gradient")
                record, skipped_before = _Record(now), skipped
            if done >= 1 or now - saved > SECONDS_PER_CHECKPOINT:
                save()
                saved = now
            if leader and (done >= 1 or now - validated > SECONDS_PER_VALIDATION):
                run.record_validation(position, *task.validate())
                validated = now
            yield Report(position.step, position.samples, min(done, 1), means, speed, skipped)
    except (GeneratorExit, KeyboardInterrupt):
        if whole:  # otherwise the last checkpoint stands
            save()
        raise

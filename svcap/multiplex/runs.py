"""Which files a pattern-training run may replace: the rule of `svcap.outputs`, for its weights and its folder."""

import torch

from svcap.errors import SvcapError
from svcap.multiplex.train import PatternConfig
from svcap.network.weights import read_tensors
from svcap.outputs import PreviousOutput, check, check_file
from svcap.training.run import Run

CONFLICT = "another run"


def check_new_run(run: Run, recipe: PatternConfig, force: bool) -> None:
    """Raise if a new run would replace anything but the output of an identical, finished run.

    Runs that are limited by time are never identical: each ends with other patterns, which cannot decode earlier
    photos.
    """
    if not force and run.checkpoint.exists():
        earlier, position = PatternConfig.from_json(run.read_config()), read_tensors(run.checkpoint)[1]["position"]
        if earlier.source != recipe.source or position["step"] != recipe.steps:
            raise SvcapError(f"{run.folder} holds {CONFLICT}; continue it with --resume, or give another -o or --force")
    elif not force:
        check(run.folder, ("config.json", "log.jsonl"), None, PreviousOutput(), CONFLICT)
    check_file(run.weights, recipe.source if recipe.steps else "", force, CONFLICT)


def check_resumed_run(run: Run, recipe: PatternConfig, force: bool) -> None:
    """Raise if the weights file is not this run's: if it neither has the run's seal nor equals its checkpoint."""
    try:
        check_file(run.weights, recipe.source, force, CONFLICT)
    except SvcapError as refusal:
        try:
            weights, checkpoint = read_tensors(run.weights)[0], read_tensors(run.checkpoint)[0]
            same = all(torch.equal(values, checkpoint[f"model.{name}"]) for name, values in weights.items())
        except (SvcapError, KeyError):
            same = False
        if not same:
            raise refusal from None

"""The rule of `svcap.outputs` for a run of `PatternTraining`: its weights file, and the folder beside it."""

import torch

from svcap.errors import SvcapError
from svcap.multiplex.train import Recipe
from svcap.network.weights import read_tensors
from svcap.outputs import Earlier, check, check_file
from svcap.training.run import Run

ANOTHER = "another run"


def check_new_run(run: Run, recipe: Recipe, force: bool) -> None:
    """Raise unless it would only repeat a finished run.

    One that is measured in minutes repeats none: it ends with other patterns, which cannot decode earlier photos.
    """
    if not force and run.checkpoint.exists():
        earlier, position = Recipe.from_json(run.read_config()), read_tensors(run.checkpoint)[1]["position"]
        if earlier.source != recipe.source or position["step"] != recipe.steps:
            raise SvcapError(f"{run.folder} holds {ANOTHER}; continue it with --resume, or give another -o or --force")
    elif not force:
        check(run.folder, ("config.json", "log.jsonl"), None, Earlier(), ANOTHER)
    check_file(run.weights, recipe.source if recipe.steps else "", force, ANOTHER)


def check_resumed_run(run: Run, recipe: Recipe, force: bool) -> None:
    """Raise if the weights file is no longer the run's. It is known by its seal, or by being the checkpoint's model."""
    try:
        check_file(run.weights, recipe.source, force, ANOTHER)
    except SvcapError as refusal:
        try:
            weights, kept = read_tensors(run.weights)[0], read_tensors(run.checkpoint)[0]
            same = all(torch.equal(values, kept[f"model.{name}"]) for name, values in weights.items())
        except (SvcapError, KeyError):
            same = False
        if not same:
            raise refusal from None

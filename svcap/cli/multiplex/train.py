"""`svcap multiplex train`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from svcap.cli.options import Bfloat16Option, Device, DeviceOption, ForceOption, positive
from svcap.cli.training import refuse_changes, train_with_progress
from svcap.files import sha256


class Preset(StrEnum):
    tiny = "tiny"
    small = "small"
    paper = "paper"


def command(
    output: Annotated[Path, Option("--output", "-o", help="The weights file to write.")],
    rig: Annotated[str | None, Option(help="cube (the default), screen or a rig file.")] = None,
    preset: Annotated[
        Preset | None,
        Option(help="small (the default) trains on a CPU; tiny suits a dome; paper follows the paper."),
    ] = None,
    photos: Annotated[int | None, Option(min=8, max=64, help="How many photos a capture has; 32 by default.")] = None,
    minutes: Annotated[
        float | None, Option(callback=positive, help="The run's length; 10 by default, and 1 for tiny.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="The run's length in steps, not time.")] = None,
    init: Annotated[Path | None, Option(help="Weights to start from.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False,
    fixed_patterns: Annotated[
        bool, Option("--fixed-patterns", help="Train only the decoders, for random patterns or those of --init.")
    ] = False,
    seed: Annotated[int | None, Option(min=0, max=2**20, help="Decides the first weights and every sample.")] = None,
    bfloat16: Bfloat16Option = None,
    device: DeviceOption = Device.auto,
    force: ForceOption = False,
) -> None:
    """Learn light patterns for a rig, and their decoders. Needs no data."""
    if photos and photos % 2:
        raise BadParameter("must be even: a pattern is shown as two photos", param_hint="--photos")
    folder = output.with_name(f"{output.name}.run")
    if resume:
        refuse_changes(rig, preset, photos, steps, init, seed, fixed_patterns or None)

    from svcap.multiplex.runs import check_new_run, check_resumed_run
    from svcap.multiplex.train import PRESETS, PatternConfig, PatternTraining
    from svcap.multiplex.weights import find_rig
    from svcap.network.device import choose_device
    from svcap.training.run import Run

    run = Run(folder, weights=output)
    changes: dict[str, Any] = {"bfloat16": bfloat16}
    if resume:
        recipe = PatternConfig.from_json(run.read_config())
    else:
        rig_json = find_rig(rig or "cube").to_json()
        recipe = replace(PRESETS[preset or "small"], rig=rig_json, fixed_patterns=fixed_patterns)
        if photos:
            changes["design"] = replace(recipe.design, measurements=photos // 2)
        if init and init.is_file():
            changes["init"] = sha256(init.read_bytes())
        changes |= {"minutes": minutes, "steps": steps, "seed": seed}
    recipe = replace(recipe, **{name: value for name, value in changes.items() if value is not None})
    (check_resumed_run if resume else check_new_run)(run, recipe, force)
    task = PatternTraining(recipe, choose_device(device), init)
    if not resume:
        run.reset()
    limit, again = minutes if resume else None, ("svcap", "multiplex", "train", "--resume", "-o", output)
    train_with_progress(run, task, limit, False, again, lambda terms: f"normals {terms['normal_degrees']:.1f}° off")

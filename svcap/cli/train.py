"""`svcap train`."""

import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from svcap.cli.options import Bfloat16Option, CompileOption, Device, DeviceOption, positive
from svcap.cli.terminal import say
from svcap.cli.training import refuse_changes, train_with_progress
from svcap.errors import SvcapError


def command(
    output: Annotated[Path, Option("--output", "-o", help="The run's folder.")] = Path("runs/svcap"),
    data: Annotated[list[Path] | None, Option(help="A folder of materials to add; may be repeated.")] = None,
    preset: Annotated[str | None, Option(help="small (the default), large (for a GPU), detail or paper.")] = None,
    variant: Annotated[list[str] | None, Option(help="A part to leave out or swap, such as no-ha.")] = None,
    minutes: Annotated[float | None, Option(callback=positive, help="Stop after this long.")] = None,
    schedule_minutes: Annotated[
        float | None, Option(callback=positive, help="The whole run's length, if it is to be resumed in slices.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="The whole run's length in steps, not time.")] = None,
    init: Annotated[Path | None, Option(help="Weights to start from.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in the folder.")] = False,
    batch: Annotated[int | None, Option(min=1, help="Samples a step, over all processes.")] = None,
    learning_rate: Annotated[float | None, Option(callback=positive, help="At its peak.")] = None,
    procedural_share: Annotated[float | None, Option(min=0, max=1, help="Of the textures, beside --data.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**20, help="Decides the first weights and every sample.")] = None,
    bfloat16: Bfloat16Option = None,
    compiled: CompileOption = None,
    teacher: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="A pretrained ResNet-18 to learn from, such as timm/resnet18.a1_in1k."),
    ] = None,
    crop: Annotated[int | None, Option(min=32, max=128, help="The side of the crops that are learned from.")] = None,
    vgg: Annotated[Path | None, Option(help="VGG-16 weights for the paper preset, if not to be downloaded.")] = None,
    device: DeviceOption = Device.auto,
) -> None:
    """Train a model, on procedural materials and any others."""
    overrides = {"batch": batch, "learning_rate": learning_rate, "procedural_share": procedural_share, "seed": seed}
    overrides |= {"steps": steps, "crop": crop}
    if resume:
        refuse_changes(preset, variant, init, schedule_minutes, teacher, *overrides.values())
    if crop and crop % 16:
        raise typer.BadParameter("must be a multiple of 16", param_hint="--crop")

    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages spare each batch its page faults

    from svcap.network.device import choose_device
    from svcap.training import parallel
    from svcap.training.config import Config, configure
    from svcap.training.datasets import find_sources
    from svcap.training.run import Run
    from svcap.training.start import start

    run, torch_device = Run(output), choose_device(device)
    teacher_is_file = teacher and (Path(teacher).exists() or teacher.endswith(".safetensors"))
    teacher_source = Path(teacher) if teacher and teacher_is_file else teacher
    changes: dict[str, Any] = {**overrides, "data": data and tuple(data), "vgg": vgg, "bfloat16": bfloat16}
    if resume:
        fields = run.read_config()
        if "architecture" not in fields:
            raise SvcapError(f"{output} is a run of `svcap multiplex train`")
        config = Config.from_json(fields, output)
    else:
        run.require_unused()
        config = configure(preset or "small", variant or [])
        config = replace(config, steps=None) if schedule_minutes else config
        changes |= {
            "minutes": schedule_minutes or minutes,
            "teacher": teacher_source.name if isinstance(teacher_source, Path) else teacher_source,
        }
    config = replace(config, **{name: value for name, value in changes.items() if value is not None})

    sources, notes = find_sources(config.data)
    task, inherited = start(run, config, torch_device, sources, init, teacher_source)
    if inherited:
        untrained = f"; untrained: {', '.join(inherited.untrained)}" if inherited.untrained else ""
        notes.append(f"{init} gave {inherited.share:.0%} of the parameters{untrained}")
    for line in notes if parallel.RANK == 0 else ():
        say(line)
    if compiled is None:  # on a GPU it needs Triton, which PyTorch lacks on Windows
        compiled = torch_device.type == "cuda" and find_spec("triton") is not None
    again = "svcap", "train", "--resume", "-o", output
    train_with_progress(run, task, minutes, compiled, again, lambda terms: f"loss {terms['loss']:.3f}")

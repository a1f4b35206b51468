"""`svcap bench`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from svcap.cli.options import Backend, BackendOption, Bfloat16Option, CompileOption, Device, DeviceOption, WeightsOption
from svcap.cli.terminal import out, progress, say


def command(
    photo: Annotated[Path | None, Argument(help="A photo, in place of a synthetic one.")] = None,
    size: Annotated[int, Option(min=64, max=16384, help="The synthetic photo's width; it is 4:3.")] = 4032,
    commands: Annotated[bool, Option("--commands/--no-commands", help="Time whole commands.")] = True,
    only: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Time nothing but the commands with this in their names.")
    ] = None,
    repeats: Annotated[int, Option(min=1, max=99, help="Give each command's median of so many runs.")] = 1,
    stages: Annotated[bool, Option("--stages/--no-stages", help="Time each stage of `infer`.")] = True,
    training: Annotated[bool, Option("--training/--no-training", help="Time training.")] = True,
    paper: Annotated[bool, Option("--paper", help="Also time the paper-size network and this model at 1024².")] = False,
    bfloat16: Bfloat16Option = None,
    compiled: CompileOption = None,
    weights: WeightsOption = None,
    backend: BackendOption = Backend.auto,
    device: DeviceOption = Device.auto,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print the time and peak memory of each command, the stages of `infer`, and the speed of training."""
    from svcap.benchmark.commands import time_commands

    sections: dict[str, Any] = {}
    if commands or only:
        where = ["--device", device.value]
        model = [*where, "--backend", backend.value, *(["--weights", str(weights)] if weights else [])]
        with progress(shown=not as_json) as show:
            sections = time_commands(photo, size, only or (), repeats, {"infer": model, "multiplex": where}, show)
        for title, rows in () if as_json else sections.items():
            say(f"{title:58}" + "".join(f"{unit:>9}" for unit in rows["floor"]))
            for name, figures in rows.items():
                say(f"  {name:56}" + "".join(f"{value:9.2f}" for value in figures.values()))
    if not only and (stages or paper or training):
        from svcap.benchmark.stages import against_the_paper, inference, latency, training_speed
        from svcap.estimation.infer import Estimator
        from svcap.network.device import tune_cpu

        tune_cpu()
        estimator = Estimator(weights, device, backend)
        within = {"inference": inference(estimator, photo, size)} if stages else {}
        within |= {"at 256 x 256": latency(weights, device, backend)} if stages else {}
        within |= {"at 1024 x 1024": against_the_paper(estimator)} if paper else {}
        within |= {"training": training_speed(estimator.device, bfloat16, bool(compiled))} if training else {}
        sections |= within
        for title, figures in () if as_json else within.items():
            say(f"{title}, on {estimator.device.type}")
            for name, value in figures.items():
                say(f"  {name:56}{value:9{'d' if isinstance(value, int) else '.3f'}}")
    if as_json:
        out.print(json.dumps(sections, indent=2))

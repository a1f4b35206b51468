"""`svcap bench`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from svcap.cli.options import Backend, BackendOption, Bfloat16Option, CompileOption, Device, DeviceOption, WeightsOption
from svcap.cli.terminal import out, say


def command(
    photo: Annotated[Path | None, Argument(help="A photo, in place of a made-up one.")] = None,
    size: Annotated[int, Option(min=64, max=16384, help="The made-up photo's width; it is 4:3.")] = 4032,
    paper: Annotated[bool, Option("--paper", help="Also time the paper-size network and this model at 1024².")] = False,
    training: Annotated[bool, Option("--training/--no-training", help="Also time training.")] = True,
    bfloat16: Bfloat16Option = None,
    compiled: CompileOption = None,
    weights: WeightsOption = None,
    backend: BackendOption = Backend.auto,
    device: DeviceOption = Device.auto,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print the time of each stage of `infer`, its peak memory, and the speed of training."""
    from svcap.estimation.infer import Estimator
    from svcap.network.device import tune_cpu
    from svcap.training import benchmark

    tune_cpu()
    estimator = Estimator(weights, device, backend)
    sections = {"inference": benchmark.inference(estimator, photo, size)}
    if paper:
        sections["at 1024 x 1024"] = benchmark.against_the_paper(estimator)
    if training:
        sections["training"] = benchmark.training(estimator.device, bfloat16, bool(compiled))
    if as_json:
        out.print(json.dumps(sections, indent=2))
        return
    for title, figures in sections.items():
        say(f"{title}, on {estimator.device.type}")
        for name, value in figures.items():
            say(f"  {name:44}{value:9.3f}")

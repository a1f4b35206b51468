"""`svcap eval`."""

import json
from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Argument, Option

from svcap.cli.options import Device, DeviceOption, WeightsOption
from svcap.cli.terminal import out, print_error, progress_bar

HEADINGS = {"normal_corr": "Slope corr.", "normal_stops": "Slope stops", "blank_normal": "Blank", "exposure": "Stops"}


def command(
    folders: Annotated[list[Path], Argument(help="Folders of materials, or of photo sets with poses.json.")],
    weights: WeightsOption = None,
    seed: Annotated[int, Option(min=0, help="Draws the cameras and lights.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with each material's scores too.")] = False,
    device: DeviceOption = Device.auto,
) -> None:
    """Score a model on known materials, as in the paper's Table 1, or on real photographs."""
    from svcap.estimation.infer import Estimator
    from svcap.network.device import tune_cpu
    from svcap.training.datasets import find_sources
    from svcap.training.evaluate import evaluate, mean_scores
    from svcap.training.photo_sets import evaluate_photo_set, find_photo_sets

    tune_cpu()
    sets = find_photo_sets(folders)
    (sources, skipped), model = ([], []) if sets else find_sources(folders), Estimator(weights, device).model
    for line in skipped:
        print_error(line)
    with progress_bar(shown=not as_json) as bar:
        if sets:
            scores = [evaluate_photo_set(model, folder) for folder in bar.track(sets, description="")]
        else:
            tracked = enumerate(bar.track(sources, description=""))
            scores = [evaluate(model, source.load(), (seed, n)).scores for n, source in tracked]
    means = mean_scores(scores)
    if as_json:
        names = [folder.name for folder in sets] or [source.name for source in sources]
        each = [{"name": name} | score for name, score in zip(names, scores, strict=True)]
        out.print(json.dumps({"mean": means, "materials": each}, indent=2))
        return
    title = f"{len(scores)} materials"
    table = Table(*(HEADINGS.get(name, name.title()) for name in means), title=title, box=None, collapse_padding=True)
    table.add_row(*(f"{value:.3f}" for value in means.values()))
    out.print(table)

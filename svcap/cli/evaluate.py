"""`svcap eval`."""

import json
from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Argument, Option

from svcap.cli.options import Device, DeviceOption, WeightsOption
from svcap.cli.terminal import complain, out, progress_bar

HEADINGS = {"normal_corr": "Slope corr.", "exposure": "Stops"}


def command(
    folders: Annotated[list[Path], Argument(help="Folders of materials, as for `train --data`.")],
    weights: WeightsOption = None,
    seed: Annotated[int, Option(min=0, help="Draws the cameras and lights.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with each material's scores too.")] = False,
    device: DeviceOption = Device.auto,
) -> None:
    """Score a model on known materials: RMSE of each map and of nine new renderings, as in the paper's Table 1."""
    from svcap.estimation.infer import Estimator
    from svcap.training.datasets import find_sources
    from svcap.training.evaluate import evaluate, mean_scores

    (sources, skipped), model = find_sources(folders), Estimator(weights, device).model
    for line in skipped:
        complain(line)
    with progress_bar(shown=not as_json) as bar:
        scores = [evaluate(model, s.load(), (seed, n)).scores for n, s in enumerate(bar.track(sources, description=""))]
    means = mean_scores(scores)
    if as_json:
        each = [{"name": source.name} | figures for source, figures in zip(sources, scores, strict=True)]
        out.print(json.dumps({"mean": means, "materials": each}, indent=2))
        return
    table = Table(*(HEADINGS.get(name, name.title()) for name in means), title=f"{len(sources)} materials", box=None)
    table.add_row(*(f"{value:.3f}" for value in means.values()))
    out.print(table)

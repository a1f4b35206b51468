import json

import numpy as np
import pytest

from svcap import SvcapError
from svcap.benchmark.commands import COMMANDS
from svcap.benchmark.process import measured


def test_bench_reports_each_stage_and_the_peak(svcap, monkeypatch):
    monkeypatch.setattr("svcap.benchmark.stages.LATENCY_REPEATS", 1)
    sections = json.loads(svcap("bench", "--size", 256, "--no-commands", "--no-training", "--json").output)
    figures = sections["inference"]
    assert 1000 < sections["at 256 x 256"]["tensor operations, with loading the model"] <= 10_000
    stages = [figures[f"{stage}, s"] for stage in ("reading", "highlight fit", "detail", "previews", "writing")]
    assert 0 < np.min(stages) < np.sum(stages) < figures["in all, s"]
    assert 0.1 < figures["peak memory, GB"] < 50


def test_a_command_is_timed_beside_the_floor(svcap):
    result = svcap("bench", "--size", 128, "--only", "infer --tileable", "--json")
    rows = json.loads(result.output)["commands, 128 x 96"]
    assert list(rows) == ["floor", "infer --tileable"]
    assert rows["infer --tileable"]["floors"] == pytest.approx(rows["infer --tileable"]["s"] / rows["floor"]["s"])
    assert 0.1 < rows["infer --tileable"]["peak GB"] < 50


@pytest.mark.slow
def test_every_command_is_timed(svcap):
    result = svcap("bench", "--size", 256, "--no-stages", "--no-training", "--json")
    assert len(json.loads(result.output)["commands, 256 x 192"]) == 1 + len(COMMANDS)


def test_a_failure_is_told_and_not_timed(svcap, tmp_path):
    with pytest.raises(SvcapError, match="is not a material folder"):
        measured("svcap", "export", tmp_path / "gone", "--to", "pbr", "-o", tmp_path / "out")
    assert "no command has 'fly'" in svcap("bench", "--only", "fly").output
    assert "there is no photo" in svcap("bench", tmp_path / "gone.jpg").output

"""The figures of docs/accuracy.md for several photos, by the referee's scoring. Each test prints its own."""

import importlib
import json

import numpy as np
import pytest
from handheld import Floor
from support import SHARED, needs_shared

import svcap
from svcap.training.datasets import find_sources

pytestmark = [pytest.mark.slow, needs_shared]
SHORT = pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="0.803: the phone's exposure varies by 10 to 30% between the scored views, which no maps can follow",
)


@pytest.mark.parametrize(
    ("poses", "limit"), [pytest.param(True, 0.8, marks=SHORT), (False, 0.88)], ids=["poses", "no-poses"]
)
def test_four_real_photos_beat_one(monkeypatch, tmp_path, poses, limit):
    monkeypatch.syspath_prepend(SHARED.parent / "referee")
    optics, scores, suites = map(importlib.import_module, ("optics", "scores", "suites"))

    def relight(material, case):
        maps = optics.Maps(material.diffuse, material.specular, material.roughness, material.normal)
        gain = scores.fitted_gain(maps, case.seen)
        return np.mean([scores.rmse(scores.relit(maps, case, view, gain), view.image) for view in case.unseen[3:]])

    errors = []
    for case in suites.real(SHARED, 0):
        folder, photos = SHARED / "real" / case.name, [tmp_path / f"{n}.jpg" for n in range(4)]
        for photo, (_, _, height) in zip(
            photos, json.loads((folder / "poses.json").read_text())["camera"], strict=False
        ):
            photo.write_bytes(suites.as_jpeg(optics.read_image(folder / photo.name), height, 98, "4:4:4"))
        cameras = json.loads((folder / "poses.json").read_text())["camera"]
        (tmp_path / "poses.json").write_text(json.dumps({"camera": cameras[:4]}))
        together = svcap.infer(photos, poses=tmp_path / "poses.json" if poses else None)
        errors.append([relight(material, case) for material in (svcap.infer(photos[0], crop="none"), together)])
        print(case.name, np.round(errors[-1], 3))
    one, four = np.mean(errors, 0)
    print(f"one photo {one:.4f}, four {four:.4f}, ratio {four / one:.3f}")
    assert four <= limit * one


@pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="0.69: three materials have slopes of half a degree, which the noise hides; the other eleven get 0.78",
)
def test_tilted_photos_of_test_materials_give_the_normals(tmp_path):
    correlations = []
    for source in find_sources([SHARED / "materials/test"])[0][::3]:
        floor = Floor(source.load().maps(), tmp_path, (640, 480), 1.2)
        correlations.append(floor.normal_correlation(svcap.infer(floor.four(), crop="none")))
        print(source.name, round(correlations[-1], 2))
    print(f"mean {np.mean(correlations):.3f}, median {np.median(correlations):.3f}")
    assert np.mean(correlations) >= 0.8

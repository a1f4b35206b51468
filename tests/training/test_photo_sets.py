import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support import procedural

from svcap.images.arrays import to_integers
from svcap.material.encodings import encode
from svcap.rendering.grid import Grid
from svcap.rendering.point import render_point
from svcap.rendering.tensors import to_array
from svcap.training import photo_sets
from svcap.training.datasets import find_sources

POSITIONS = [[0.1, 0, 2.5], [0.8, 0.6, 2.2], [-0.7, 0.5, 3], [0, -0.9, 2.6]]
MAPS = procedural("tiles", 1, 128)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "sets/tiles").mkdir(parents=True)
    for number, at in enumerate(torch.tensor(POSITIONS)):
        light = render_point(MAPS, Grid.whole(128, 128).points(), at, at) * 5 / at[2] ** 2
        Image.fromarray(encode(to_array(light), "srgb")).save(folder / f"{number}.png")
    Image.fromarray(to_integers(to_array(MAPS.normal) / 2 + 0.5)).save(folder / "normal.png")
    (folder / "poses.json").write_text(json.dumps({"camera": POSITIONS}))
    return folder


def scores_of(maps, folder, monkeypatch):
    monkeypatch.setattr(photo_sets, "estimate", lambda *_: None)
    monkeypatch.setattr(photo_sets, "material_to_maps", lambda _: maps)
    return photo_sets.evaluate_photo_set(None, folder)


def test_the_true_maps_score_perfectly_at_any_exposure(folder, monkeypatch):
    scores = scores_of(MAPS._replace(diffuse=MAPS.diffuse / 3, specular=MAPS.specular / 3), folder, monkeypatch)
    assert max(scores[name] for name in ("input", "relight", "spot")) < 0.004
    assert max(scores["contrast"], scores["normal_stops"]) < 0.05
    assert min(scores["relief"], scores["normal_corr"]) > 0.98


def test_a_blank_normal_map_and_a_baked_highlight_are_each_noticed(folder, monkeypatch):
    blank = scores_of(MAPS._replace(normal=MAPS.normal * 0 + torch.eye(3)[2, :, None, None]), folder, monkeypatch)
    assert blank["normal_corr"] == pytest.approx(0, abs=0.01)
    assert blank["relief"] < 0.5
    assert blank["normal_stops"] > 1
    near = Grid.whole(128, 128).points().norm(dim=0) < 0.4
    assert scores_of(MAPS._replace(diffuse=MAPS.diffuse + 0.2 * near), folder, monkeypatch)["spot"] > 0.1


def test_the_command_scores_sets_with_and_without_normals(svcap, folder):
    (shutil.copytree(folder, folder.with_name("bare")) / "normal.png").unlink()
    report = json.loads(svcap("eval", folder.parent, "--json").stdout)
    bare, tiles = report["materials"]
    assert (bare["name"], "normal_corr" in bare) == ("bare", False)
    assert report["mean"]["normal_corr"] == tiles["normal_corr"] > 0.3
    assert 0 < report["mean"]["relight"] < 0.08
    (folder / "3.png").unlink()
    assert "has 3 photos and 4 poses" in svcap("eval", folder).stderr


def test_sets_and_known_materials_are_not_mixed(svcap, folder, tmp_path):
    (known := tmp_path / "known").mkdir()
    result = svcap("eval", folder, known)
    assert result.exit_code == 1
    assert "one at a time" in result.stderr


def test_a_test_strip_is_four_maps_without_a_photo(tmp_path):
    panels = [np.full((32, 32, 3), value, np.uint8) for value in ((128, 128, 255), 102, 153, 51)]
    Image.fromarray(np.hstack(panels)).save(tmp_path / "0001.png")
    planes = find_sources([tmp_path])[0][0].load().planes.float().mean((1, 2))
    assert planes.tolist() == pytest.approx([*[0.4 * 0.8] * 3, *[0.2] * 3, 0.6, 0, 0], abs=0.005)

import errno
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import contents

from svcap import Material, SvcapError
from svcap.images.colour import linear_to_srgb, srgb_to_linear


def random_maps(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 40, 2))
    normal = rng.normal([0, 0, 4], 1, (*shape, 3))
    return *(rng.random((*shape, c)) for c in (3, 3, 1)), normal / np.linalg.norm(normal, axis=2, keepdims=True)


def material(seed=0, photo="a"):
    return replace(Material.from_maps(*random_maps(seed)), record={"photo": {"sha256": photo}})


def test_srgb():
    assert srgb_to_linear(np.array([0, 0.02, 0.5, 1])) == pytest.approx([0, 0.02 / 12.92, 0.214041, 1], abs=1e-6)
    values = np.linspace(0, 1, 1001)
    assert srgb_to_linear(linear_to_srgb(values)) == pytest.approx(values, abs=1e-6)


@pytest.mark.parametrize("seed", range(15))
def test_round_trip(tmp_path, seed):
    material(seed).save(tmp_path / "dés 木")
    loaded = Material.load(tmp_path / "dés 木")
    maps = loaded.diffuse, loaded.specular, loaded.roughness, loaded.normal
    for ours, original, step in zip(maps, random_maps(seed), (0.005, 0.005, 1e-5, 5e-5), strict=True):
        assert ours == pytest.approx(original, abs=step)
    loaded.save(tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(tmp_path / "dés 木")


def test_files_hold_what_the_contract_says(tmp_path):
    pixel = [np.array([[values]]) for values in ([0.214, 0, 1], [0.04] * 3, [0.25], [0, 0.6, 0.8])]
    Material.from_maps(*pixel).save(tmp_path)
    stored = {p.stem: cv2.imread(str(p), cv2.IMREAD_UNCHANGED).ravel()[::-1].tolist() for p in tmp_path.glob("*.png")}
    assert stored == {
        "diffuse": [127, 0, 255],
        "specular": [56] * 3,
        "roughness": [16384],
        "normal": [32768, 52428, 58982],
    }


def test_optional_maps_travel(tmp_path):
    base = material()
    extra = Material({**base.stored, "validity": base.stored["roughness"]}, {**base.encodings, "validity": "linear"})
    extra.save(tmp_path)
    assert np.array_equal(Material.load(tmp_path).linear("validity"), base.roughness)


def test_four_pngs_from_elsewhere_open(tmp_path):
    for name, shape in {"diffuse": (8, 8, 4), "specular": (4, 4), "roughness": (8, 8, 3), "normal": (8, 8, 3)}.items():
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.full(shape, 200, np.uint8))
    loaded = Material.load(tmp_path)
    assert [loaded.linear(name).shape for name in loaded.stored] == [(8, 8, 3), (8, 8, 3), (8, 8, 1), (8, 8, 3)]


def test_a_rerun_replaces_its_own_output_and_nothing_else(tmp_path):
    material(0).save(tmp_path, previews={"old.jpg": b"1", "drawn on.jpg": b"2"})
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "previews/drawn on.jpg").write_text("mine")
    material(1).save(tmp_path)
    assert Material.load(tmp_path).shape == material(1).shape
    assert {k for k in contents(tmp_path) if not k.endswith(("png", "json"))} == {"notes.txt", "previews/drawn on.jpg"}


@pytest.mark.parametrize("situation", ["other photo", "edited map", "edited record", "foreign map", "foreign record"])
def test_what_is_not_ours_needs_force(tmp_path, situation):
    if not situation.startswith("foreign"):
        material(0, photo="b" if situation == "other photo" else "a").save(tmp_path)
    if situation.endswith("map"):
        (tmp_path / "normal.png").write_text("mine")
    if situation.endswith("record"):
        old = json.loads((tmp_path / "material.json").read_text()) if situation == "edited record" else {}
        (tmp_path / "material.json").write_text(json.dumps(old | {"size_cm": [1, 2]}))
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(SvcapError):
        material(1).save(tmp_path)
    assert contents(tmp_path) == before
    material(1).save(tmp_path, force=True)
    assert Material.load(tmp_path).shape == material(1).shape
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(("step", "when"), [("write_bytes", 3), *(("replace", n) for n in range(1, 7))])
def test_a_failure_at_any_point_leaves_the_old_material_whole(tmp_path, monkeypatch, failure, step, when):
    material(0).save(tmp_path / "m")
    before, original, calls = contents(tmp_path), getattr(Path, step), []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == when:
            raise failure
        return original(*arguments)

    monkeypatch.setattr(Path, step, failing)
    with pytest.raises((SvcapError, KeyboardInterrupt)):
        material(1).save(tmp_path / "m")
    assert contents(tmp_path) == before
    assert len(list(tmp_path.rglob("*"))) == len(before) + 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format": 2}, "newer svcap"), ({"files": {"../x": ""}}, "damaged"), ({"size_cm": "big"}, "damaged")],
)
def test_a_newer_or_escaping_manifest_is_refused(tmp_path, change, cause):
    material().save(tmp_path)
    path = tmp_path / "material.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(SvcapError, match=cause):
        Material.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace('"size_cm"', '"size_mm"'), "'size_mm' is not a key; is it 'size_cm'"),
        (lambda text: text.replace("20,", "-20,"), r"size_cm\[0\]: input should be greater than 0"),
        (lambda text: text.replace('"normal_gl"', '"normal_gl",'), "trailing comma at line 23"),
    ],
)
def test_a_slip_in_the_manifest_is_named(tmp_path, change, cause):
    replace(material(), record={"size_cm": [20, 10]}).save(tmp_path)
    path = tmp_path / "material.json"
    path.write_text(change(path.read_text()))
    with pytest.raises(SvcapError, match=cause):
        Material.load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_with_no_photo_and_a_note_opens_and_is_kept(tmp_path, encoding):
    material().save(tmp_path)
    path = tmp_path / "material.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"photo": None, "note": "mine"}), encoding)
    assert Material.load(tmp_path).record == {"photo": None, "note": "mine"}
    with pytest.raises(SvcapError, match="--force"):
        material().save(tmp_path)
    material().save(tmp_path, force=True)


def killed_while_saving(source, folder, step, when):
    script = f"""
import itertools, os, pathlib, sys, svcap
original, calls = pathlib.Path.{step}, itertools.count(1)
material = svcap.Material.load(sys.argv[1])
pathlib.Path.{step} = lambda *arguments: os._exit(9) if next(calls) == {when} else original(*arguments)
material.save(sys.argv[2])"""
    assert subprocess.run([sys.executable, "-c", script, source, folder]).returncode == 9


@pytest.mark.parametrize(("step", "when"), [("write_bytes", 2), ("replace", 4)])
def test_after_a_kill_the_old_material_is_there_and_can_be_replaced(tmp_path, step, when):
    material(0).save(folder := tmp_path / "m")
    material(1).save(tmp_path / "new")
    before = contents(folder)
    killed_while_saving(tmp_path / "new", folder, step, when)
    assert before.keys() < contents(folder).keys()
    assert Material.load(folder).shape == material(0).shape
    assert contents(folder) == before
    killed_while_saving(tmp_path / "new", folder, step, when)
    material(1).save(folder)
    assert contents(folder) == contents(tmp_path / "new")
    assert not list(tmp_path.rglob(".*"))


def test_an_edit_made_after_a_kill_is_kept(tmp_path):
    material(0).save(folder := tmp_path / "m")
    material(1).save(tmp_path / "new")
    killed_while_saving(tmp_path / "new", folder, "replace", 4)
    (folder / "diffuse.png").write_text("mine")
    with pytest.raises(SvcapError, match=r"diffuse\.png was edited"):
        material(1).save(folder)
    assert (folder / "diffuse.png").read_text() == "mine"


def test_what_a_kill_leaves_beside_a_new_folder_is_cleared(tmp_path):
    material().save(tmp_path / "new")
    killed_while_saving(tmp_path / "new", tmp_path / "m", "write_bytes", 2)
    assert not (tmp_path / "m").exists()
    material().save(tmp_path / "m")
    assert not list(tmp_path.rglob(".*"))

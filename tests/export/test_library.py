"""Many materials in one folder."""

import hashlib
import json
import re
import threading
from pathlib import Path

import pytest
from support import as_material, bumpy, contents, uniform

from svcap import files
from svcap.cli.export import Target
from svcap.export.library import RECORD
from svcap.material.encodings import REQUIRED
from svcap.rendering.brdf import slope_to_normal


def make(folder, red, photo=None):
    as_material(uniform((8, 8), (red, 0.2, 0.1)), photo={"sha256": photo or str(red)}).save(folder, force=True)
    return folder


@pytest.fixture
def export(svcap, tmp_path):
    def run(source, target, *more):
        result = svcap("export", source, "--to", target, "-o", tmp_path / "library", *more)
        assert result.exit_code == 0, result.stderr
        return Path(result.stdout.strip())

    return run


def exported(folder):
    return {name: data for name, data in contents(folder).items() if not name.endswith(RECORD)}


@pytest.mark.parametrize("target", Target)
def test_no_export_touches_anothers_and_each_keeps_its_place(export, tmp_path, target):
    names = "a", "b", "皮革", "木材", "x/maps", "y/maps", "z/Maps"
    sources = [make(tmp_path / name, number / 8) for number, name in enumerate(names)]
    places, library = [], {}
    for source in sources:
        places.append(export(source, target))
        assert library.items() < exported(tmp_path / "library").items()
        library = exported(tmp_path / "library")
    assert len({name.casefold() for name in library}) == len(library)
    assert [export(source, target) for source in sources] == places
    assert exported(tmp_path / "library") == library


def test_each_graph_names_textures_of_its_own(export, tmp_path):
    for name, red in {"皮革": 0.1, "木材": 0.9}.items():
        assert {export(make(tmp_path / name, red), target) for target in ("usd", "materialx")} == {tmp_path / "library"}
    graphs = sorted(path for path in (tmp_path / "library").glob("*.*") if path.name != RECORD)
    assert [path.name for path in graphs] == ["MuCai.mtlx", "MuCai.usda", "PiGe.mtlx", "PiGe.usda"]
    colours = [
        (path.parent / re.search(r"textures\S*basecolor.png", path.read_text())[0]).read_bytes() for path in graphs
    ]
    assert colours[0] == colours[1] != colours[2] == colours[3]


def test_a_folder_that_now_holds_another_photos_material_is_another_source(svcap, export, tmp_path):
    first = exported(export(make(tmp_path / "maps", 0.1), "blender"))
    svcap("export", tmp_path / "maps", "--to", "gltf", "-o", tmp_path / "a.glb")
    make(tmp_path / "maps", 0.9)
    assert "another material" in svcap("export", tmp_path / "maps", "--to", "gltf", "-o", tmp_path / "a.glb").stderr
    assert export(tmp_path / "maps", "blender") == tmp_path / "library/maps"
    assert first.items() < exported(tmp_path / "library").items()


def test_force_takes_another_materials_place(export, tmp_path):
    first = exported(export(make(tmp_path / "a", 0.1), "blender"))
    assert exported(export(make(tmp_path / "b", 0.9), "blender", "--force"))["basecolor.png"] != first["basecolor.png"]
    assert exported(export(tmp_path / "a", "blender")) == first


def test_one_material_for_two_tools_that_mean_different_things_by_specular(export, tmp_path):
    level = (export(make(tmp_path / "a", 0.1), "blender") / "specular.png").read_bytes()
    assert (export(tmp_path / "a", "pbr") / "specular.png").read_bytes() != level
    assert (tmp_path / "library/specular.png").read_bytes() == level


@pytest.mark.parametrize(("target", "file", "status"), [("godot", "a_albedo.png", 0), ("blender", "basecolor.png", 1)])
def test_an_export_recorded_with_no_source_is_known_only_by_its_names(svcap, tmp_path, target, file, status):
    (folder := tmp_path / "out").mkdir()
    (folder / file).write_bytes(b"earlier")
    record = {"format": 1, "target": target, "size_cm": None, "files": {file: hashlib.sha256(b"earlier").hexdigest()}}
    (folder / RECORD).write_text(json.dumps(record))
    assert svcap("export", make(tmp_path / "a", 0.1), "--to", target, "-o", folder).exit_code == status
    assert ((folder / file).read_bytes() == b"earlier") == bool(status)


@pytest.mark.parametrize("target", Target)
def test_materials_of_one_name_and_one_photo_do_not_replace_each_other(svcap, export, tmp_path, target):
    source = make(tmp_path / "leather", 0.3)
    for colour in ("aa2222", "2222aa"):
        svcap("edit", source, "-o", tmp_path / colour / "leather", "--colour", colour, "--no-previews")
    others = [make(tmp_path / crop / "maps", red, "one photo") for crop, red in (("left", 0.1), ("right", 0.9))]
    library = {}
    for folder in (tmp_path / "aa2222/leather", tmp_path / "2222aa/leather", *others):
        export(folder, target)
        assert library.items() < exported(tmp_path / "library").items()
        library = exported(tmp_path / "library")


@pytest.mark.parametrize("target", ["gltf", "blender"])
def test_a_material_keeps_its_export_when_it_is_moved_and_when_it_is_changed(export, tmp_path, target):
    export(make(tmp_path / "other/maps", 0.5), target)
    place = export(make(tmp_path / "old/maps", 0.1, "photo"), target)
    (tmp_path / "old").rename(tmp_path / "new")
    assert export(tmp_path / "new/maps", target) == place
    before = exported(tmp_path / "library")
    assert export(make(tmp_path / "new/maps", 0.9, "photo"), target) == place
    after = exported(tmp_path / "library")
    assert after.keys() == before.keys()
    assert after != before


def test_an_edit_does_not_replace_that_of_another_crop_of_the_photo(svcap, tmp_path):
    left, right = (make(tmp_path / crop / "maps", red, "one photo") for crop, red in (("left", 0.1), ("right", 0.9)))
    statuses = [svcap("edit", each, "-o", tmp_path / "out", "--no-previews").exit_code for each in (left, left, right)]
    assert statuses == [0, 0, 1]


def test_a_viewed_export_can_be_exported_into_again(svcap, export, tmp_path):
    place = export(make(tmp_path / "a", 0.1, "photo"), "pbr")
    assert [svcap("view", place, "--no-open").exit_code for _ in range(2)] == [0, 0]
    assert export(make(tmp_path / "a", 0.9, "photo"), "pbr") == place
    maps = [{"name": name, "file": f"{name}.png", "encoding": encoding} for name, encoding in REQUIRED.items()]
    (place / "material.json").write_text(json.dumps({"format": 1, "maps": maps, "files": {}}))  # as `view` once left
    assert export(tmp_path / "a", "pbr") == place


def test_the_width_can_be_given(export, tmp_path):
    place = export(make(tmp_path / "a", 0.1), "blender", "--width-cm", 35)
    assert "WIDTH, DEPTH = 0.35, 0.35" in (place / "material.py").read_text()


def test_unity_keeps_the_users_settings_and_gets_our_new_values(svcap, export, tmp_path):
    def relief(gain):
        as_material(bumpy()._replace(normal=slope_to_normal(bumpy().normal[:2] * gain)), photo={"sha256": "p"}).save(
            tmp_path / "a", force=True
        )
        return tmp_path / "a"

    def parallax():
        return float(re.search(r"_Parallax: (\S+)", mat.read_text())[1])

    place = export(relief(1), "unity")
    mat, meta = place / "a.mat", place / "a_BaseMap.png.meta"
    assert "nPOTScale: 0" in meta.read_text()
    mat.write_bytes(mat.read_bytes().replace(b"_BumpScale: 1", b"_BumpScale: 0.5").replace(b"\n", b"\r\n"))
    meta.write_text(meta.read_text() + "  - buildTarget: Android\n    maxTextureSize: 2048\n")
    first = parallax()
    export(relief(2), "unity", "--size", 2100)
    assert parallax() == pytest.approx(2 * first, rel=0.1)
    assert "_BumpScale: 0.5" in mat.read_text()
    assert re.findall(r"maxTextureSize: (\d+)", meta.read_text()) == ["4096", "4096", "2048"]
    mat.write_text(re.sub(r"_Parallax: \S+", "_Parallax: 0.07", mat.read_text()))
    export(relief(3), "unity")
    assert (parallax(), "_BumpScale: 0.5" in mat.read_text()) == (0.07, True)


def test_a_suspended_writer_holds_up_only_its_own_folder_and_that_is_said(export, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(files, "LOCK_NOTICE_SECONDS", 0.05)
    source, done = make(tmp_path / "a", 0.1), []
    waiting = threading.Thread(target=lambda: done.append(files.write_folder(tmp_path / "busy", {"a": b""})))
    with files.writing(tmp_path / "busy"):
        waiting.start()
        export(source, "blender")
        while waiting.is_alive() and not caplog.records:
            waiting.join(0.02)
        assert not done
    waiting.join()
    assert done
    assert f"writing {tmp_path / 'busy'}" in caplog.text

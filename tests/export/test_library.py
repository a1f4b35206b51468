"""Many materials in one folder."""

import hashlib
import json
import re
from pathlib import Path

import pytest
from support import as_material, contents, uniform

from svcap.cli.export import Target
from svcap.export.library import RECORD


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

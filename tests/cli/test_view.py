import base64
import json
import shutil
import webbrowser

import numpy as np
import pytest
from PIL import Image
from support import ROOT, as_material, bumpy, contents

from svcap import Material


@pytest.fixture(autouse=True)
def opened(monkeypatch):
    monkeypatch.setattr(webbrowser, "open", (urls := []).append)
    return urls


def page_data(folder):
    page = (folder / "previews/viewer.html").read_text(encoding="utf-8")
    return json.loads(page.split("const data = ")[1].split(";\n")[0])["material"]


def test_previews_follow_retouched_maps_which_stay_protected(svcap, photo, tmp_path, opened):
    svcap("infer", photo, "-o", folder := tmp_path / "m")
    before = contents(folder)
    assert svcap("view", folder).exit_code == 0
    assert (contents(folder), opened) == (before, [(folder / "previews/viewer.html").as_uri()])

    Image.new("RGB", (128, 96), (0, 0, 200)).save(folder / "diffuse.png")
    assert svcap("view", folder).exit_code == svcap("view", folder).exit_code == 0
    assert np.array(Image.open(folder / "previews/left.jpg")).mean((0, 1)).argmax() == 2
    assert (page_data(folder)["shot"]["photo_pixels"], "sample" in page_data(folder)["pictures"]) == ([128, 96], True)
    assert "diffuse.png was edited" in svcap("infer", photo, "-o", folder).stderr

    (folder / "previews/left.jpg").write_bytes(b"mine")
    assert "left.jpg was edited" in svcap("view", folder).stderr
    assert svcap("view", folder, "--force", "--no-open").exit_code == 0
    assert len(opened) == 3


def test_an_edits_viewer_shows_the_tile_and_keeps_the_photo(svcap, photo, tmp_path):
    svcap("infer", photo, "-o", tmp_path / "m")
    svcap("edit", tmp_path / "m", "-o", tmp_path / "t", "--tileable", "--size", "64x64")
    data = page_data(tmp_path / "t")
    assert (data["pixels"], data["tileable"], bool(data["photo"])) == ([64, 64], True, True)
    assert "sample" not in data["pictures"]


def test_four_bare_maps(svcap, tmp_path):
    as_material(bumpy()).save(tmp_path)
    (tmp_path / "material.json").unlink()
    assert svcap("view", tmp_path).exit_code == 0
    Image.new("RGB", (128, 96)).save(tmp_path / "diffuse.png")
    assert svcap("view", tmp_path).exit_code == 0
    assert Material.load(tmp_path).shape == (96, 128)


def test_a_photo_that_only_an_older_viewer_holds_is_kept(svcap, photo, tmp_path):
    folder = shutil.copytree(ROOT / "tests/format_1/material", tmp_path / "m")
    old = {"pictures": {"photo": f"data:image/jpeg;base64,{base64.b64encode(photo.read_bytes()).decode()}"}}
    Material.load(folder).save(folder, previews={"viewer.html": json.dumps(old).encode()})
    assert svcap("view", folder).exit_code == 0
    assert (folder / "previews/sample.jpg").read_bytes() == photo.read_bytes()

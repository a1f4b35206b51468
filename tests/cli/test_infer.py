import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from support import ROOT, contents, frame, save_photo, uniform

import svcap as package
from svcap import Material
from svcap.estimation.infer import Estimator


def one_line(result):
    assert result.exit_code != 0
    (line,) = result.stderr.splitlines()
    return line


def test_the_readme_example(svcap, tmp_path):
    assert svcap("infer", ROOT / "examples/synthetic-photo.jpg", "-o", tmp_path).exit_code == 0
    maps = {"diffuse.png", "specular.png", "roughness.png", "normal.png", "material.json"}
    previews = {
        f"previews/{n}.jpg"
        for n in ("overview", "crop", "photo", "sample", "flash", "left", "right", "grazing", "studio")
    }
    assert set(contents(tmp_path)) == maps | previews | {"previews/viewer.html"}
    photo = Image.open(ROOT / "examples/synthetic-photo.jpg")
    assert Material.load(tmp_path).shape == photo.size[::-1]
    again = Image.open(tmp_path / "previews/flash.jpg")
    assert np.abs(np.float32(again) - np.float32(photo.resize(again.size, Image.Resampling.BOX))).mean() < 10


def test_python_and_the_command_agree(svcap, photo, tmp_path):
    svcap("infer", photo, "-o", tmp_path / "a", "--no-previews")
    package.infer(photo).save(tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_distance_comes_from_exif_or_fov_or_is_said_to_be_assumed(svcap, photo, tmp_path):
    def run(path, *options):
        result = svcap("infer", path, "-o", tmp_path / "m", "--no-previews", "--force", *options)
        return Material.load(tmp_path / "m").record["capture"]["camera"][2], "assumed" in result.stdout

    Image.open(photo).save(tmp_path / "bare.png")
    assert run(photo) == (pytest.approx(35 / 43.27 * 2.5, abs=1e-3), False)
    assert run(photo, "--fov", 90) == (1, False)
    assert run(tmp_path / "bare.png") == (pytest.approx(26 / 43.27 * 2.5, abs=1e-3), True)


def test_each_material_gets_a_line_of_decisions_and_a_batch_one_notice_of_its_lens(svcap, tmp_path):
    samples = {"cloth": uniform((96, 128), 0.5, roughness=0.9), "steel": uniform((96, 128), 0, 0.6, 0.35)}
    for name, maps in samples.items():
        save_photo(tmp_path / f"{name}.png", frame(maps, level=0.3).pixels, focal=None)
    lines = svcap("infer", tmp_path, "-o", tmp_path / "out", "--no-previews").stdout.splitlines()
    cloth, steel = (line for line in lines if "albedo" in line)
    material = Material.load(tmp_path / "out/cloth")
    assert cloth == (
        f"  non-metal (--metal); albedo {material.diffuse.mean():.2f}, a guess (edit --brightness); "
        f"roughness {material.roughness.mean():.2f} (edit --roughness)"
    )
    assert steel.startswith("  non-metal") and "judged by its gloss" in steel
    (hint,), (lens,) = ([line for line in lines if words in line] for words in ("--metal yes", "field of view"))
    assert "steel.png" in hint
    assert lens.endswith("cloth.png and 1 more: field of view 67° assumed (--fov)")
    told = svcap("infer", tmp_path / "steel.png", "-o", tmp_path / "told", "--no-previews", "--metal", "yes").stdout
    assert "\n  metal (--metal)" in told and "--metal yes" not in told


def test_corners_size_and_width(svcap, photo, tmp_path):
    result = svcap(
        "infer", photo, "-o", tmp_path / "m", "--corners", "110,70,10,20,110,20,10,70", "--size", 200, "--width-cm", 12
    )
    assert "given corners" in result.stdout
    material = Material.load(tmp_path / "m")
    assert (material.shape, material.record["size_cm"]) == ((100, 200), [12, 6])


def test_a_folder_with_clutter_twins_and_a_bad_file(svcap, photo, tmp_path, monkeypatch):
    folder, loads, load = tmp_path / "roll [red]", [], Estimator.__init__
    monkeypatch.setattr(Estimator, "__init__", lambda *arguments: loads.append(load(*arguments)))
    folder.mkdir()
    shutil.copy(photo, folder / "IMG_1.jpg")
    Image.open(photo).save(folder / "IMG_1.PNG")
    for name in ("IMG_0.jpg", "._IMG_1.jpg", ".DS_Store", "IMG_1.MOV"):
        (folder / name).write_text("x")
    line = one_line(svcap("infer", folder, "-o", tmp_path / "out", "--no-previews"))
    assert str(folder / "IMG_0.jpg") in line
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"IMG_1-jpg", "IMG_1-png"}
    assert len(loads) == 1


def test_no_output_carries_exif_or_folder_names(svcap, photo, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "private-artist"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "private-place"
    (folder := tmp_path / "private-folder").mkdir()
    Image.open(photo).save(folder / "a.jpg", exif=exif)
    weights = shutil.copy(ROOT / "weights/svcap.safetensors", folder)
    assert svcap("infer", folder / "a.jpg", "-o", folder / "m", "--weights", weights).exit_code == 0
    for name, data in contents(folder / "m").items():
        assert b"private-" not in data
        assert name.endswith(("json", "html")) or not Image.open(io.BytesIO(data)).getexif()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.jpg"], "missing.jpg: no such file"),
        (["m/material.json"], "not a JPEG"),
        (["other.png"], "another photo's material"),
        (["photo.jpg", "--corners", "0,0,40,30,80,60,120,90"], "in line"),
        (["photo.jpg", "--weights", "photo.jpg"], "not a file of svcap weights"),
        (["photo.jpg", "--size", "99999"], "limit"),
        (["photo.jpg", "-o", "other.png"], "is a file"),
        (["photo.jpg", "-o", "other.png/m"], "cannot write"),
        pytest.param(
            ["photo.jpg", "--device", "cuda"],
            "no usable GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has one"),
        ),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(svcap, photo, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Image.open(photo).save("other.png")
    svcap("infer", photo, "-o", "m", "--no-previews")
    before = contents(tmp_path)
    assert cause in one_line(svcap("infer", "-o", "m", "--no-previews", *arguments))
    assert contents(tmp_path) == before


def test_ctrl_c(svcap, photo, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(Estimator, "__call__", interrupt)
    assert one_line(svcap("infer", photo, "-o", tmp_path / "m")) == "svcap: interrupted"
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("arguments", [["--help"], ["infer", "a.jpg", "-o", "m", "--corners", "1,2"]])
def test_help_and_usage_errors_import_no_torch(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "svcap", *arguments], capture_output=True, text=True
    )
    assert "Usage" in result.stdout + result.stderr
    assert "torch" not in result.stderr


def test_estimating_imports_nothing_of_torchs_compiler(photo, tmp_path):
    script = """import sys, torch, svcap
from svcap.estimation.series.adam import adam_steps
svcap.infer(sys.argv[1], device="cpu")
list(adam_steps([x := torch.ones(2, requires_grad=True)], lambda _: x.sum(), 2, 0.1))
print(*{"sympy", "torch._dynamo"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", script, photo], text=True).strip() == ""


def test_a_command_that_loads_the_compiler_exits_in_silence():
    script = "import torch._dynamo; from svcap.cli import main; main()"
    assert subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True).stderr == ""


def test_the_record_holds_what_the_contract_lists(svcap, photo, tmp_path):
    svcap("infer", photo, "-o", tmp_path / "m", "--no-previews")
    record = json.loads((tmp_path / "m/material.json").read_text())
    assert set(record) == {
        "format",
        "maps",
        "pixels",
        "photo",
        "capture",
        "size_cm",
        "flash",
        "exposure",
        "weights",
        "files",
        "checksum",
        "tileable",
    }

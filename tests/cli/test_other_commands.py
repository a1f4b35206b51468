import json
import os
import socket
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence
from support import ROOT, as_material, contents, procedural, uniform

from svcap.rendering.brdf import slope_to_normal


def saved(maps, folder):
    as_material(maps).save(folder)
    return folder


def test_relight_lights_a_slope_from_the_side_it_faces(svcap, tmp_path):
    maps = uniform((32, 32), 0.5, roughness=0.8)
    maps.normal[:] = slope_to_normal(maps.normal.new_tensor([0, 0.6]).view(2, 1, 1))
    folder = saved(maps, tmp_path / "m")
    for name, light in {"above": "0,2,2", "below": "0,-2,2"}.items():
        assert svcap("relight", folder, "--light", light, "--size", 32, "-o", tmp_path / f"{name}.png").exit_code == 0
    assert cv2.imread(str(tmp_path / "above.png")).mean() > 1.5 * cv2.imread(str(tmp_path / "below.png")).mean()


@pytest.mark.parametrize("options", [[], ["--env", ROOT / "examples/synthetic-studio.hdr", "--rotate", 40]])
def test_relight_shows_grey_as_grey_and_never_replaces_its_last_picture(svcap, tmp_path, options):
    folder = saved(uniform((24, 32), 0.214, 0), tmp_path)
    paths = [svcap("relight", folder, "--size", 64, "--exposure", stops, *options).stdout.strip() for stops in (0, 1)]
    assert cv2.imread(paths[0]).shape == (48, 64, 3)
    assert [cv2.imread(path).mean() for path in paths] == pytest.approx([127.5, 175], abs=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["none"], "not a material folder"),
        (["."], "no diffuse.png"),
        (["m", "--env", "x.exr"], "x.exr"),
        (["m", "-o", "m/normal.png"], "one of the material's maps"),
    ],
)
def test_relight_errors(svcap, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    before = contents(saved(uniform((8, 8)), tmp_path / "m"))
    result = svcap("relight", *arguments)
    assert result.exit_code == 1
    assert cause in result.stderr
    assert contents(tmp_path / "m") == before


def test_sheet(svcap, tmp_path):
    assert svcap("sheet", "--paper", "Letter", "-o", tmp_path / "s.pdf").exit_code == 0
    assert (tmp_path / "s.pdf").read_bytes().startswith(b"%PDF")


def test_eval_prints_the_columns_of_table_1(svcap, tmp_path):
    for kind in ("wood", "plaster"):
        saved(procedural(kind), tmp_path / kind)
    assert "Diffuse Specular Roughness Normal Render" in " ".join(svcap("eval", tmp_path).stdout.split())
    report = json.loads(svcap("eval", tmp_path, "--json").stdout)
    assert report["mean"]["render"] == pytest.approx(np.mean([entry["render"] for entry in report["materials"]]))
    assert 0 < report["mean"]["render"] < 0.06


def test_train_with_no_data_resume_and_use_the_weights(svcap, photo, tmp_path, small_training):
    run = tmp_path / "run"
    assert (
        "2 samples"
        in svcap("train", "-o", run, "--steps", 2, "--batch", 2, "--minutes", 1e-9, "--variant", "no-fit").stdout
    )
    assert "--resume" in svcap("train", "-o", run).stderr
    assert "4 samples" in svcap("train", "-o", run, "--resume").stdout
    assert "finished" in svcap("train", "-o", run, "--resume").stderr
    weights = run / "weights.safetensors"
    said = svcap("train", "-o", tmp_path / "more", "--init", weights, "--steps", 1, "--batch", 1).stdout
    assert "100% of the parameters" in said
    assert "5 samples" in said
    assert svcap("infer", photo, "-o", tmp_path / "m", "--weights", weights, "--no-previews").exit_code == 0


def test_two_processes_train_one_model_without_the_photo_libraries(tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['OpenEXR', 'rawpy', 'pillow_heif', 'onnxruntime']))\n"
        "from svcap.training import guided, photo_task; guided.PHOTO_SETS_IN_ROTATION = 1\n"
        "photo_task.RECIPES = ['plaster']\n"
        "from svcap.training.synthesis import library; library.POOL = 2\n"
        "step = guided.GuidedTraining.local_gradients\n"
        "def shown(self, *arguments):\n"
        "    terms, gradients = step(self, *arguments)\n"
        "    print(terms['loss'].item(), self.model.head.weight.sum().item())\n"
        "    return terms, gradients\n"
        "guided.GuidedTraining.local_gradients = shown\n"
        "from svcap.cli import main; main()"
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(probe.getsockname()[1]),
            "WORLD_SIZE": "2",
            "OMP_NUM_THREADS": "1",
        }
    command = [sys.executable, "-c", script, "train", "-o", tmp_path, "--steps", "2", "--batch", "2", "--device", "cpu"]
    processes = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    first, second = (process.communicate(timeout=300)[0].splitlines()[1].split() for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert first[0] != second[0]  # their own samples
    assert first[1] == second[1]  # the same weights


@pytest.mark.parametrize("suffix", ["webp", "gif"])
def test_animate_loops_the_light_round(svcap, tmp_path, suffix):
    folder = saved(uniform((32, 32), 0.05, roughness=0.3), tmp_path / "m")
    assert svcap("relight", folder, "--animate", "--size", 32, "-o", tmp_path / f"a.{suffix}").exit_code == 0
    frames = [np.float32(frame.convert("L")) for frame in ImageSequence.Iterator(Image.open(tmp_path / f"a.{suffix}"))]
    assert len(frames) == 48
    assert frames[0][:, 16:].mean() > frames[0][:, :16].mean() + 10
    assert np.abs(frames[24] - frames[0][::-1, ::-1]).mean() < 5


def test_a_loop_with_rotate_turns_the_studio(svcap, tmp_path, monkeypatch):
    monkeypatch.setattr("svcap.cli.relight.FRAMES", 2)
    folder = saved(uniform((32, 32), 0.05, roughness=0.3), tmp_path / "m")
    for angle in (30, 90):
        svcap("relight", folder, "--animate", "--rotate", angle, "--size", 32, "-o", tmp_path / f"{angle}.gif")
    first, second = (np.float32(Image.open(tmp_path / f"{angle}.gif").convert("L")) for angle in (30, 90))
    assert np.abs(first - second).mean() > 2


def test_a_truncated_map_gets_our_line_and_none_from_libpng(svcap, tmp_path, capfd):
    path = saved(procedural("wood"), tmp_path) / "normal.png"
    path.write_bytes(path.read_bytes()[:5000])
    assert "normal.png is damaged" in svcap("relight", tmp_path).stderr
    assert capfd.readouterr().err == ""

"""What every command replaces, and what it says when it cannot go on."""

import io
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, PdfParser
from support import as_material, contents, uniform

from svcap import Material
from svcap.cli import terminal
from svcap.estimation.infer import Estimator
from svcap.export.textures import Textures


@pytest.fixture(autouse=True)
def _two_materials(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, grey in {"a": 0.2, "b": 0.6}.items():
        as_material(uniform((16, 16), grey)).save(name)


def refused(svcap, *arguments):
    """The one line of a command that failed and changed nothing."""
    before, result = contents(Path()), svcap(*arguments)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, contents(Path())) == (1, before)
    return line


RELIGHT = "relight", "a", "--size", 16, "--light", "1,0,2"


@pytest.mark.parametrize(
    ("command", "output", "otherwise"),
    [
        *((RELIGHT, name, ["--exposure", -1]) for name in ("x.png", "x.JPG")),
        *(([*RELIGHT, "--animate"], name, ["--exposure", -1]) for name in ("x.gif", "x.webp")),
        (["sheet"], "x.pdf", ["--paper", "letter"]),
        (["export", "a", "--to", "gltf"], "x.glb", []),
        (["multiplex", "rig", "screen"], "x.json", []),
    ],
)
def test_a_file_is_replaced_only_if_it_is_the_commands_own_and_untouched(svcap, command, output, otherwise):
    path = Path(output)
    path.write_bytes(b"a thesis")
    assert "--force" in refused(svcap, *command, "-o", path)
    assert svcap(*command, "-o", path, "--force").exit_code == 0
    first = path.read_bytes()
    assert svcap(*command, *otherwise, "-o", path).exit_code == 0
    assert (path.read_bytes() != first) == bool(otherwise)
    if command[0] == "relight":
        Image.open(path).verify()
    if command[0] == "sheet":
        assert len(PdfParser.PdfParser(buf=path.read_bytes()).pages) == 1
    if "a" in command:
        assert "another material" in refused(svcap, *("b" if word == "a" else word for word in command), "-o", path)
    path.write_bytes(path.read_bytes() + b" ")
    assert "was edited" in refused(svcap, *command, "-o", path)


def test_patterns_go_only_into_an_empty_folder_or_their_own(svcap):
    command = "multiplex", "patterns", "--rig", "screen", "-o", "p"
    assert svcap(*command).exit_code == svcap(*command).exit_code == 0
    assert "another source" in refused(svcap, "multiplex", "patterns", "-o", "p")
    Path("p/mine.png").touch()
    assert "mine.png" in refused(svcap, *command)
    assert svcap("multiplex", "patterns", "-o", "p", "--force").exit_code == 0
    assert [Path("p", name).exists() for name in ("mine.png", "patterns.html")] == [True, False]


def test_a_material_is_not_a_folder_of_photos(svcap):
    assert "is a material" in refused(svcap, "infer", "a", "-o", "out")


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege there")
@pytest.mark.parametrize(
    "command",
    [
        "infer loop.png -o out",
        "infer photo.jpg -o loop.png --no-previews",
        "relight loop.png",
        "relight a -o loop.png",
        "export loop.png --to usd -o out",
        "export a --to usd -o loop.png/out",
        "multiplex decode loop.png -o out",
    ],
)
def test_a_loop_of_links(svcap, photo, command):
    Path("loop.png").symlink_to("loop.png")
    assert "loop.png" in refused(svcap, *command.split())


TOO_LARGE = {
    "NumPy": lambda *_: np.empty(1 << 60, np.uint8),
    "PyTorch": lambda *_: torch.empty(1 << 60, dtype=torch.uint8),
    "OpenCV": lambda *_: cv2.repeat(np.zeros((1, 1), np.uint8), 1 << 30, 1 << 30),
}


@pytest.mark.parametrize("library", TOO_LARGE)
def test_running_out_of_memory_in_an_export(svcap, monkeypatch, library):
    monkeypatch.setattr(Textures, "base_colour_png", TOO_LARGE[library])
    assert "not enough memory" in refused(svcap, "export", "a", "--to", "pbr", "-o", "out")


def test_running_out_of_memory_in_one_photo_spares_the_rest(svcap, photo, monkeypatch):
    steps = iter([TOO_LARGE["PyTorch"], lambda: Material.load("a")])
    monkeypatch.setattr(Estimator, "__call__", lambda *_, **__: next(steps)())
    result = svcap("infer", photo, shutil.copy(photo, "next.jpg"), "-o", "out", "--no-previews")
    assert (result.exit_code, os.listdir("out")) == (1, ["next"])  # noqa: PTH208
    assert "photo.jpg: not enough memory" in result.stderr


def test_a_name_that_the_outputs_encoding_lacks(svcap, photo, monkeypatch):
    monkeypatch.setattr(terminal.out, "_file", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    result = svcap("infer", shutil.copy(photo, "木é.jpg"), photo, "-o", "out", "--no-previews")
    assert (result.exit_code, len(list(Path("out").iterdir()))) == (0, 2)
    assert "\\u6728é.jpg".encode("cp1252") in pipe.buffer.getvalue()

"""The lowest versions that pyproject.toml allows do the main job. See docs/development.md."""

import os
import subprocess
import sys
import tomllib

import pytest
from support import ROOT

pytestmark = pytest.mark.slow
# What the libraries do for svcap, less the tests that need an outside judge.
TESTS = [
    "tests/cli/test_infer.py",
    "tests/cli/test_outputs.py",
    "tests/editing/test_tiling.py",
    "tests/export/test_library.py",
    "tests/material/test_derived.py",
    "tests/material/test_map_files.py",
    "tests/material/test_folder.py",
    "tests/images/test_png.py",
    "tests/multiplex/test_lumitexel.py",
    "tests/network/test_backend.py",
    "tests/photo/test_raw.py",
    "tests/photo/test_read.py",
    "tests/rendering/test_panorama_files.py",
]


@pytest.mark.parametrize("torch", ["present_torch", "lowest_torch"])
def test_the_lowest_versions(tmp_path, torch):
    """They are put in front of those that are installed. The lowest PyTorch is a download of several gigabytes."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["onnx"]]
    lowest = [each.replace(">=", "==") for each in wanted if torch == "lowest_torch" or not each.startswith("torch")]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path, *lowest], check=True)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    settings = {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # the newer versions' plugins are hidden
    result = subprocess.run([sys.executable, "-m", "pytest", "-q", *TESTS], cwd=ROOT, env=os.environ | settings)
    assert result.returncode == 0

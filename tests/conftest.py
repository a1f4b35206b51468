import os
import shutil
from functools import lru_cache

import cv2
import pytest
import torch
from support import photograph, procedural, save_photo
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner

from svcap.cli import app
from svcap.estimation.infer import Estimator
from svcap.estimation.series import calibration, gloss
from svcap.training import guided, photo_task
from svcap.training.synthesis import library

# Short runs all start with the same few textures, which nothing modifies.
generate_cached, stencil_cached = lru_cache(16)(library.generate), lru_cache(16)(library.generate_stencil)

if "PYTEST_XDIST_WORKER" in os.environ:  # the other workers have the other cores
    os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    threadpool_limits(1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def small_training(monkeypatch):
    """Shrinks the texture pool, the photo cache and the validation set to the minimum that a run needs."""
    monkeypatch.setattr(guided, "PHOTO_SETS_IN_ROTATION", 1)
    monkeypatch.setattr(guided, "CALIBRATION_PHOTOS", 2)
    monkeypatch.setattr(library, "POOL", 2)
    monkeypatch.setattr(library, "generate", generate_cached)
    monkeypatch.setattr(library, "generate_stencil", stencil_cached)
    monkeypatch.setattr(photo_task, "RECIPES", ["plaster"])


@pytest.fixture
def hasty(monkeypatch):
    """Cuts a series' two optimisations short, for tests that do not depend on their converging."""
    monkeypatch.setattr(calibration, "ITERATIONS", 10)
    monkeypatch.setattr(gloss, "STEPS", 10)


@pytest.fixture(scope="session")
def estimator():
    return Estimator(device="cpu")


@pytest.fixture
def photo(tmp_path):
    """A 128×96 flash photo of wood."""
    return save_photo(tmp_path / "photo.jpg", photograph(procedural("wood", 1, 128), gain=1.5).pixels[16:112])


@pytest.fixture
def svcap():
    """Runs the command line in this process. An uncaught exception propagates, instead of becoming an exit status."""
    return lambda *arguments: CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright  # here, as `.ci/cuda` does not install it

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--enable-unsafe-swiftshader", "--disable-gpu-compositing"]
        )

import base64
import shutil

import cv2
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from svcap.images.colour import srgb_to_linear


@pytest.mark.parametrize("name", ["cube", "screen"])
def test_the_files_hold_what_the_network_was_trained_to_be_shown(request, svcap, tmp_path, name):
    network = request.getfixturevalue(name)
    assert svcap("multiplex", "patterns", "--rig", name, "-o", tmp_path).exit_code == 0
    assert len(list(tmp_path.glob("*.png"))) == 32
    image = cv2.imread(str(tmp_path / "06.png"), cv2.IMREAD_UNCHANGED)
    light = srgb_to_linear(image[::30, ::30] / 255) if name == "screen" else image / 65535
    assert np.abs(light - np.hstack(network.rig.panel_images(network.encoder.patterns()[5]))).max() < 1e-4


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_fills_the_screen_and_steps_through_them(svcap, tmp_path):
    svcap("multiplex", "patterns", "--rig", "screen", "-o", tmp_path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "patterns.html").as_uri())
        page.click("#start")
        for key in ("Space", "ArrowRight", "ArrowRight", "ArrowLeft"):
            page.keyboard.press(key)
        picture = page.locator("#pattern")
        assert base64.b64decode(picture.get_attribute("src").split(",")[1]) == (tmp_path / "03.png").read_bytes()
        assert picture.bounding_box()["width"] == page.evaluate("innerWidth")
        for _ in range(30):
            page.keyboard.press("Space")
        assert page.inner_text("#status") == "All 32 were shown."

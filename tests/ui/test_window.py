"""From a photo to an export, in a browser."""

import base64
import shlex
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from support import contents, photograph, procedural, save_photo

from svcap import Material
from svcap.estimation.series import calibration, gloss
from svcap.material.derived import metal_rough
from svcap.rendering.grid import Grid
from svcap.rendering.point import render_point
from svcap.rendering.tensors import to_array


@contextmanager
def opened(context, address):
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.goto(address)
    settle(page)
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def context(browser, request):
    context = browser.new_context(
        viewport={"width": 660, "height": 260}, device_scale_factor=getattr(request, "param", 1)
    )
    context.set_default_timeout(120_000)
    # Without a GPU, animating the progress bar takes the core from the server that the test is waiting for.
    context.add_init_script("""
        document.adoptedStyleSheets = [new CSSStyleSheet()];
        document.adoptedStyleSheets[0].insertRule("progress { display: none }");
    """)
    yield context
    context.close()


def settle(page, error=None):
    frames = "async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame) }"
    page.wait_for_selector("#invitation:not(:empty)", state="attached")
    page.evaluate(frames)
    page.wait_for_selector("body:not(.busy)")
    page.evaluate(frames)
    shown = page.locator("#error span").text_content() if page.locator("#error").is_visible() else None
    assert shown is None if error is None else error in shown


def press(page, name, error=None):
    page.get_by_role("button", name=name, exact=True).click()
    settle(page, error)


def choose(page, name):
    page.get_by_role("radio", name=name, exact=True).check()
    settle(page)


def enter(page, selector, value):
    page.locator(selector).fill(value)
    page.locator(selector).blur()
    settle(page)


def commands(page):
    return page.get_by_label("Command").input_value().splitlines()


def drop(page, *paths, error=None):
    files = [[path.name, base64.b64encode(path.read_bytes()).decode()] for path in paths]
    script = """files => {
        const dataTransfer = new DataTransfer();
        for (const [name, text] of files) {
            dataTransfer.items.add(new File([Uint8Array.from(atob(text), letter => letter.charCodeAt(0))], name));
        }
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(script, files)
    settle(page, error)


def stroke(page, *points):
    """Through these points, in CSS pixels from the middle of the canvas."""
    for index, (x, y) in enumerate(points):
        page.mouse.move(145 + x, 130 + y)
        if not index:
            page.mouse.down()
    page.mouse.up()
    settle(page)


def assert_the_commands_write_the_same(svcap, lines, *folders):
    """They are run over what the window wrote, which they must take for their own."""
    written = [{n: d for n, d in contents(Path(each)).items() if n.endswith(".png")} for each in folders]
    for line in lines:
        result = svcap(*shlex.split(line)[1:])
        assert result.exit_code == 0, result.stderr
    for folder, files in zip(folders, written, strict=True):
        assert files
        assert files.items() <= contents(Path(folder)).items()


@pytest.mark.parametrize("context", [1, 2], indirect=True)
def test_from_a_photo_to_an_export(context, serve, svcap, tmp_path):
    photo = save_photo(tmp_path / "it's <b>oak.jpg", photograph(procedural("wood", 1, 192), gain=1.5).pixels[24:168])
    (broken := tmp_path / "broken.jpg").write_bytes(photo.read_bytes()[:200])
    with opened(context, address := serve()) as page:
        drop(page, broken, error="broken.jpg")
        drop(page, photo)
        assert page.locator("#kind").text_content() == "non-metal"
        assert (page.locator("#fov").input_value(), page.locator("#fov-source").text_content()) == ("53", "from EXIF")
        enter(page, "#fov", "60")

        choose(page, "Corners")
        press(page, "Zoom in")
        press(page, "Fit")
        box, handle = page.locator("figure").bounding_box(), page.get_by_label("Corner 1").bounding_box()
        page.mouse.move(handle["x"] + 25, handle["y"] + 25)
        page.mouse.down()
        page.mouse.move(handle["x"] + 25 + box["width"] / 24, handle["y"] + 25 + box["height"] / 24)
        page.mouse.up()
        press(page, "Estimate again")
        assert "--fov 60 --corners 8,6,192,0,192,144,0,144" in commands(page)[0]
        enter(page, "#albedo", "0.2")
        assert page.locator("#albedo").input_value() == "0.20"

        enter(page, "#size", "20")
        page.get_by_label("Paint to heal").check()
        stroke(page, (60, 40), (80, 50))
        choose(page, "By brush")
        stroke(page, (-110, -60), (-70, -60))
        choose(page, "Yes")
    with opened(context, address) as page:  # the tab was closed on a selection that had not been applied
        press(page, "Apply")
        enter(page, "#folder", "oak")
        press(page, "Save")
        saved = Material.load("oak")
        rows, columns = np.nonzero(metal_rough(saved.diffuse, saved.specular).metallic[..., 0] > 0.5)
        scale = max(saved.shape[1] / 290, saved.shape[0] / 260)
        centre = np.divide(saved.shape, 2) + np.multiply((-60, -90), scale)
        assert (rows.mean(), columns.mean()) == pytest.approx(centre - 0.5, abs=1)
        assert np.ptp(rows) + 1 == pytest.approx(20 * scale, abs=1.5)

        choose(page, "One colour")
        stroke(page, (30, 20))
        enter(page, "#edits [name=roughness]", "0.2")
        enter(page, "#edits [name=specular]", "0.3")
        press(page, "Tile")
        assert page.get_by_role("radio", name="Floor").is_checked()
        tiled = commands(page)
        assert [line.split()[5] for line in tiled[1:]] == [
            "--brightness",
            "--heal",
            "--metal",
            "--specular",
            "--tileable",
        ]
        press(page, "Undo")
        press(page, "Lay planks", error="width")
        assert len(commands(page)) == len(tiled) - 1
        press(page, "Redo")
        page.reload()
        settle(page)
        assert commands(page) == tiled

        page.get_by_label("Export for").select_option("godot")
        press(page, "Export")
        assert Material.load("oak").record["tileable"]
        assert_the_commands_write_the_same(svcap, commands(page), "oak", "oak-godot")


def test_a_lamp_series_is_grown_and_laid_as_planks(context, serve, svcap, tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "ITERATIONS", 4)
    monkeypatch.setattr(gloss, "STEPS", 4)
    maps, points = procedural("wood", 1, 96), Grid.whole(96, 96).points()
    places = [(0, 3, 3.0), (3, 0, 3.0), (0, -3, 3.0), (-3, 0, 3.0)]
    lit = [render_point(maps, points, torch.tensor(place), torch.tensor([0, 0, 4.0])) for place in places]
    photos = [save_photo(tmp_path / f"{n + 8}.jpg", to_array(light) * 3) for n, light in enumerate(lit)]
    with opened(context, serve()) as page:
        drop(page, *photos[::-1])
        press(page, "Under a moving lamp")
        assert [Path(word).name for word in commands(page)[0].split()[2:]] == [
            *(p.name for p in photos),
            "-o",
            "8",
            "--lamp",
        ]
        press(page, "Grow")
        assert page.locator("#pixels").text_content() == "288×288 pixels"
        page.keyboard.press("Control+z")
        settle(page)
        enter(page, "#width", "40")
        page.get_by_label("Herringbone").check()
        press(page, "Lay planks")
        Material.from_maps(*map(to_array, maps)).save("8")
        press(page, "Save", error="--force")
        press(page, "Replace it")
        assert_the_commands_write_the_same(svcap, commands(page), "8")


def test_a_photo_on_the_command_line_is_estimated_at_once_and_again_as_a_metal(context, serve, photo):
    with opened(context, serve(photo)) as page:
        page.get_by_label("Bare metal").select_option("yes")
        settle(page)
        assert page.locator("#kind").text_content() == "metal"
        assert commands(page) == [f"svcap infer {photo} -o photo --metal yes"]

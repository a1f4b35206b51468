import base64
import json
import shlex
from contextlib import contextmanager
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import as_material, bumpy

from svcap import Material
from svcap.images.arrays import encode_image, to_float
from svcap.material.derived import metal_rough
from svcap.material.encodings import ANISOTROPIC, encode
from svcap.previews import rendered_previews
from svcap.rendering.panorama import studio
from svcap.rendering.relight import Renderer, panorama_light, point_light, white_level
from svcap.rendering.shapes import SPHERE_RADIUS
from svcap.rendering.viewer import page as viewer

MATERIAL = as_material(
    bumpy(),
    flash={"position": [0.2, 0.1, 2.5], "vignette": 1.0, "aim": [0.3, -0.2], "spill": 0.5},
    exposure={"gain": 1.5},
    capture={"photo_pixels": [4000, 3000], "corners": [[400, 300], [3600, 300], [3600, 2700], [400, 2700]]},
)
PHOTO = np.full((96, 128, 3), (188, 89, 89), np.uint8)
GAIN, LIGHT = 1.5 * 2**-0.2, (-0.5, 0.3, 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer") / "it's $(a) <b>"
    photos = dict.fromkeys(("photo.jpg", "sample.jpg"), encode_image(PHOTO, ".jpg"))
    MATERIAL.save(folder, previews=rendered_previews(MATERIAL, photos))
    return folder


def load(page, path):
    page.goto(path.as_uri())
    page.wait_for_function("() => document.querySelector('#hint').textContent")


@contextmanager
def opened(browser, path, **options):
    """A page that must log no error and fetch nothing. Opening one takes seconds, so tests share them."""
    page, problems = browser.new_page(offline=True, **{"viewport": {"width": 700, "height": 400}} | options), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    page.set_default_timeout(120_000)
    if path:
        load(page, path)
    assert problems == []
    yield page
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def shared_page(browser, folder):
    with opened(browser, folder / "previews/viewer.html") as page:
        yield page


@pytest.fixture(scope="module")
def shared_phone(browser, folder):
    options = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
    with opened(browser, folder / "previews/viewer.html", **options) as page:
        yield page


@pytest.fixture(scope="module")
def blank_page(browser):
    with opened(browser, None) as page:
        yield page


def reset(page, shape=None):
    page.evaluate("() => [...document.forms].forEach(form => form.reset())")
    shown(page)  # which enables the buttons again
    for name in ("Fit", "Reset light"):
        page.get_by_text(name, exact=True).dispatch_event("click")
    shown(page, shape)
    return page


@pytest.fixture
def page(shared_page):
    return reset(shared_page, (96, 128))


@pytest.fixture
def phone(shared_phone):
    return reset(shared_phone)


@pytest.fixture
def dense_page(browser, folder):
    with opened(browser, folder / "previews/viewer.html", device_scale_factor=2) as page:
        yield page


@pytest.fixture
def view(blank_page, tmp_path):
    """Gives a function that shows a material's own viewer."""

    def show(material):
        (path := tmp_path / "v.html").write_bytes(viewer.page(material, None, None))
        load(blank_page, path)
        return blank_page

    return show


def decoded(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1].astype(float)


def shown(page, shape=None):
    """The canvas's pixels, after giving it that height and width."""
    if shape:
        page.locator("canvas").evaluate("(c, [h, w]) => c.style.cssText = `width: ${w}px; height: ${h}px`", [*shape])
    page.evaluate("async () => { for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame) }")
    url = page.locator("canvas[aria-busy=false]").evaluate("canvas => canvas.toDataURL()")
    return decoded(base64.b64decode(url.split(",")[1]))


def choose(page, *names):
    for name in names:
        page.get_by_role("radio", name=name, exact=True).check()


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def drag_to(page, across, down):
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
    page.mouse.up()


def drag_corner(page, number, x, y, sides, grip=(0, 0)):
    """To those pixels of what the handles frame, holding the handle that far from its centre."""
    handle, box = page.get_by_label(f"Corner {number}").bounding_box(), page.locator("figure").bounding_box()
    page.mouse.move(handle["x"] + 20 + grip[0], handle["y"] + 20 + grip[1])
    page.mouse.down()
    page.mouse.move(box["x"] + x / sides[0] * box["width"] + grip[0], box["y"] + y / sides[1] * box["height"] + grip[1])
    page.mouse.up()
    shown(page)


def crop(page, box, then="Lit"):
    choose(page, "Crop")
    shown(page, (296, 328))
    drag_corner(page, 1, *box[:2], (128, 96))
    drag_corner(page, 3, *box[2:], (128, 96))
    choose(page, then)


def command(page):
    shown(page)
    return page.get_by_label("Command").input_value()


def test_dragging_and_keys_move_the_light_and_give_the_python_renderers_pixels(page):
    for across, down, light in ((0.75, 0.25, (0.5, 0.375, 2)), (0.1, 0.9, (-0.8, -0.6, 2))):
        drag_to(page, across, down)
        assert rmse(shown(page), Renderer(MATERIAL, 128).picture(point_light(light), GAIN)) < 1.5
    for key in ["ArrowRight"] * 3 + ["ArrowUp"] * 9:
        page.keyboard.press(key)
    assert rmse(shown(page), Renderer(MATERIAL, 128).picture(point_light(LIGHT), GAIN)) < 1.5


@pytest.mark.parametrize("name", ["diffuse", "specular", "roughness", "normal"])
def test_each_map_can_be_shown(page, name):
    choose(page, name.title())
    assert np.abs(shown(page) - to_float(MATERIAL.stored[name]) * 255).max() < 1.5


def test_base_colour_and_metallic_are_those_of_the_exports(page):
    base_colour, metallic, _ = metal_rough(MATERIAL.diffuse, MATERIAL.specular)
    for name, expected in {"Base colour": encode(base_colour, "srgb"), "Metallic": metallic * 255}.items():
        choose(page, name)
        assert np.abs(shown(page) - expected).max() < 1.5


@pytest.mark.parametrize(("shape", "light"), [("sphere", "Point"), ("plane", "Studio"), ("sphere", "Studio")])
def test_shapes_and_the_studio_match_relight(page, shape, light):
    choose(page, shape.title(), light)
    above_the_sphere = (*LIGHT[:2], LIGHT[2] + SPHERE_RADIUS)
    source = point_light(above_the_sphere) if light == "Point" else panorama_light(studio(), shape)
    gain = GAIN * (LIGHT[2] / above_the_sphere[2]) ** 2 if light == "Point" else GAIN / white_level(source)
    expected = Renderer(MATERIAL, 256 if shape == "sphere" else 128, shape).picture(source, gain)
    assert rmse(shown(page, expected.shape[:2]), expected) < 2


@pytest.mark.parametrize(
    "settings",
    [
        {"brightness": "1.2", "roughness": "-0.15", "relief": "2"},
        {"colour": "#c08040", "roughness_contrast": "2.5", "brightness": "-1"},
        {"metal": "Yes", "colour": "#d0b060"},
        {"metal": "No", "relief": "0.3"},
        {"rotate": "90", "crop": (32, 0, 128, 80), "colour": "#808080"},
        {"rotate": "-20", "crop": (0, 0, 100, 96)},
        {"specular": "0.9", "relief": "-1"},
        {"where": (0.5, 0.7), "colour": "#c08040", "roughness_contrast": "3", "relief": "2"},
        {"where": (0.5, 0.7), "metal": "Yes", "roughness": "-0.1"},
        {"where": (0.5, 0.1), "metal": "No", "specular": "0.2", "brightness": "-1"},
    ],
    ids=lambda settings: " ".join(settings),
)
def test_the_sliders_show_what_their_command_makes(page, svcap, folder, settings):
    for name, value in settings.items():
        if name == "where":
            choose(page, "One colour")
            page.locator("canvas").click(position={"x": value[0] * 128, "y": value[1] * 96})
        elif name == "crop":
            crop(page, value)
        elif name == "metal":
            choose(page, value)
        else:
            page.locator(f"#edits [name={name}]").fill(value)
    shown(page)
    program, *arguments = shlex.split(page.get_by_label("Command").input_value())
    assert [program, *arguments[:4]] == ["svcap", "edit", str(folder), "-o", f"{folder}-edited"]
    assert {f"--{name}".replace("_", "-") for name in settings} == set(arguments[4::2])
    assert svcap(*arguments, "--no-previews").exit_code == 0
    edited = Material.load(arguments[3])
    assert rmse(shown(page, edited.shape), Renderer(edited, max(edited.shape)).picture(point_light(LIGHT), GAIN)) < 2


def test_three_by_three_is_nine_copies(page):
    choose(page, "Diffuse", "3×3")
    assert np.abs(shown(page, (288, 384)) - np.tile(MATERIAL.stored["diffuse"], (3, 3, 1))).max() <= 1


def test_the_wipe_has_the_photo_on_one_side_and_its_re_rendering_on_the_other(page, folder):
    choose(page, "Compare with photo")
    drag_to(page, 0.25, 0.5)
    picture = shown(page)
    assert np.abs(picture - PHOTO)[:, :31].max() < 3
    assert np.abs(picture - decoded((folder / "previews/flash.jpg").read_bytes()))[:, 34:].mean() < 3


def test_corners_move_by_pointer_and_by_key(page):
    choose(page, "Corners")
    shown(page, (300, 330))
    drag_corner(page, 1, 1000, 1500, (4000, 3000), grip=(9, -7))
    page.get_by_label("Corner 3").press("Shift+ArrowLeft")
    shown(page)
    option, numbers = page.get_by_label("Command").input_value().split()
    assert option == "--corners"
    assert json.loads(f"[{numbers}]")[:2] == pytest.approx([1000, 1500], abs=15)
    assert json.loads(f"[{numbers}]")[2:] == [3600, 300, 3580, 2700, 400, 2700]


def test_zooming_and_panning_reach_every_texel_of_a_large_material(view):
    large = MATERIAL.resized(1600)
    noise = np.random.default_rng(0).integers(60, 200, (1200, 1600, 1), np.uint8)
    page = view(replace(large, stored={**large.stored, "diffuse": noise}))
    choose(page, "Diffuse")
    shown(page, (150, 200))
    page.locator("canvas").press("1")
    assert rmse(shown(page), noise[525:675, 700:900]) < 5
    page.locator("canvas").press("Shift+ArrowRight")
    assert rmse(shown(page), noise[525:675, 710:910]) < 5
    assert page.get_by_text("Compare").is_hidden() and page.get_by_text("Corners").is_hidden()


def test_a_brushed_material_is_shown_brushed(view):
    tangent = np.broadcast_to(np.float32([0.8, 0.6, 0]), (96, 128, 3))
    brushed = MATERIAL.with_maps(ANISOTROPIC, roughness_2=MATERIAL.roughness / 2, tangent=tangent)
    page = view(brushed)
    assert rmse(shown(page, (96, 128)), Renderer(brushed, 128).picture(point_light(LIGHT), GAIN)) < 1.5


def test_it_fits_a_phone_and_zooms_by_pinching(phone):
    page = phone
    for control in page.locator("aside input:visible, aside button:visible, textarea").all():
        box = control.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 360
    assert shown(page).shape == (320, 360, 3)
    touch = page.context.new_cdp_session(page)
    for kind, gap in ("touchStart", 40), ("touchMove", 80):
        points = [{"x": 180 + side * gap, "y": 150, "id": side + 1} for side in (-1, 1)]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    shown(page)
    assert int(page.locator("#scale").text_content()[:-1]) == pytest.approx(200 * 360 / 128, rel=0.02)


@pytest.mark.parametrize("ratio", [1, 2])
def test_one_to_one_shows_a_small_materials_own_texels(request, ratio):
    page = request.getfixturevalue("page" if ratio == 1 else "dense_page")
    choose(page, "Diffuse")
    shown(page, (151.5, 200.5) if ratio == 2 else (151, 201))
    page.keyboard.press("1")
    picture = shown(page)
    assert page.locator("#scale").text_content() == "100%"
    top, left = np.argwhere((picture != picture[0, 0]).any(2)).min(0)
    assert np.abs(picture[top : top + 96, left : left + 128] - MATERIAL.stored["diffuse"]).max() <= 1


def test_the_flash_follows_a_crop_and_a_turn(page):
    choose(page, "Compare with photo")
    drag_to(page, 0, 0.5)
    whole = shown(page)
    crop(page, (48, 16, 128, 80), "Compare with photo")
    page.locator("#edits [name=rotate]").fill("90")
    shown(page, (80, 64))
    drag_to(page, 0, 0.5)
    assert rmse(shown(page)[:, 2:], np.rot90(whole[16:80, 48:])[:, 2:]) < 1.5


def test_a_crop_cannot_be_crossed(page):
    crop(page, (100, 70, 10, 10))
    assert "--crop 100,70,116,86" in command(page)


def test_a_reload_keeps_the_settings_and_unticking_keeps_the_colour(page):
    page.locator("canvas").evaluate("canvas => canvas.style.cssText = ''")  # as it is after a reload
    shown(page)
    choose(page, "Sphere", "Yes")
    page.locator("#edits [name=colour]").fill("#123456")
    page.keyboard.press("Escape")
    drag_to(page, 0.7, 0.7)
    before = command(page), shown(page)
    page.reload()
    page.wait_for_function("() => document.querySelector('#hint').textContent")
    assert command(page) == before[0]
    assert np.array_equal(shown(page), before[1])
    page.get_by_role("checkbox", name="Colour").uncheck()
    assert "--colour" not in command(page)
    page.get_by_role("checkbox", name="Colour").check()
    assert "--colour 123456" in command(page)


def test_a_low_light_stays_outside_the_sphere_and_lights_it_like_the_plane(page):
    choose(page, "Sphere")
    drag_to(page, 0.5, 0.5)
    levels = []
    for height in ("0.3", "5"):
        page.locator("[name=height]").fill(height)
        levels.append(np.median(shown(page)[44:52, 60:68]))
    assert 60 < levels[0] < 250
    assert levels[0] == pytest.approx(levels[1], rel=0.25)


def test_the_light_is_marked_stays_in_sight_and_can_be_reset(page):
    choose(page, "Grazing", "Point")
    first, box = shown(page), page.locator("canvas").bounding_box()
    for _ in range(20):  # with no click on the picture
        page.keyboard.press("ArrowRight")
    assert rmse(shown(page), Renderer(MATERIAL, 128).picture(point_light((1, 0.3, 2)), GAIN)) < 1.5
    assert page.locator("#marker").bounding_box()["x"] == pytest.approx(box["x"] + box["width"] - 16, abs=1)
    page.get_by_text("Reset light").click()
    assert np.array_equal(shown(page), first)


def test_controls_that_do_nothing_are_disabled(page):
    def enabled():
        shown(page)
        return {name for name in ("Sphere", "3×3", "Studio") if page.get_by_role("radio", name=name).is_enabled()}

    assert enabled() == {"Sphere", "3×3", "Studio"}
    choose(page, "Normal")
    assert enabled() == {"Sphere", "3×3"}
    choose(page, "Compare with photo")
    assert enabled() == set()


def test_a_tile_needs_tiling_again_only_after_an_oblique_turn(view):
    page = view(replace(MATERIAL, record={"tileable": True}))
    choose(page, "3×3")
    for degrees, advised in ("90", False), ("10", True):
        page.locator("#edits [name=rotate]").fill(degrees)
        assert "in place of DIR" in command(page)
        assert ("--tileable" in page.locator("#hint").text_content()) == advised


def test_scrolling_the_panel_on_a_phone_moves_no_slider(phone):
    page = phone
    (slider := page.locator("#edits [name=brightness]")).scroll_into_view_if_needed()
    box, touch = slider.bounding_box(), page.context.new_cdp_session(page)
    for kind, rise in ("touchStart", 0), ("touchMove", 20), ("touchMove", 50):
        points = [{"x": box["x"] + 0.9 * box["width"], "y": box["y"] + box["height"] / 2 - rise}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert slider.input_value() == "0"
    assert page.get_by_label("Command").evaluate("box => box.scrollHeight <= box.clientHeight + 1")

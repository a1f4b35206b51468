"""Makes the pictures in docs/images, all from procedural materials. Needs the test dependencies."""

import os
import shutil
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(ROOT / "examples"), str(ROOT / "tests")]

from make import flash_photo  # noqa: E402
from scenes import Shot, sheet_frame, surface  # noqa: E402
from support import procedural  # noqa: E402

from svcap.editing.edit import edit  # noqa: E402
from svcap.estimation.infer import Estimator  # noqa: E402
from svcap.files import write_folder  # noqa: E402
from svcap.images.arrays import encode_image, to_float, to_integers  # noqa: E402
from svcap.material.encodings import encode  # noqa: E402
from svcap.multiplex.capture import read_manifest  # noqa: E402
from svcap.multiplex.decode import ViewDecoder  # noqa: E402
from svcap.multiplex.samples import brushed_metal  # noqa: E402
from svcap.multiplex.simulate import simulate_flat  # noqa: E402
from svcap.multiplex.weights import find_network  # noqa: E402
from svcap.photo.decoding.read import read_photo  # noqa: E402
from svcap.photo.framing.prepare import Framing, photo_previews, prepare  # noqa: E402
from svcap.previews import captioned_panel, make_previews  # noqa: E402
from svcap.rendering.panorama import studio  # noqa: E402
from svcap.rendering.relight import Renderer, panorama_light, point_light  # noqa: E402
from svcap.rendering.tensors import to_array  # noqa: E402
from svcap.ui.server import listen  # noqa: E402
from svcap.ui.session import Session  # noqa: E402

IMAGES = ROOT / "docs/images"


def save_row(name, panels):
    row = np.hstack([captioned_panel(image, label, image.shape) for label, image in panels.items()])
    (IMAGES / name).write_bytes(encode_image(row, ".jpg"))


def albedo(kind, seed):
    return to_array(procedural(kind, seed, 1024).diffuse)


def cropped(photo):
    jpeg = photo_previews(photo, prepare(photo, Framing()).capture)["crop.jpg"]
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)


IMAGES.mkdir(exist_ok=True)
example = read_photo(ROOT / "examples/synthetic-photo.jpg")
capture = prepare(example, Framing()).capture
material = Estimator()(capture)
(IMAGES / "overview.jpg").write_bytes(make_previews(material, capture)["overview.jpg"])

square = replace(material, stored={name: image[:, 128:896] for name, image in material.stored.items()})
shapes = ("plane", "sphere", "cloth")
save_row(
    "shapes.jpg",
    {s: Renderer(square, 384, s, 2).render_auto_exposed(panorama_light(studio(), s), 0.15) for s in shapes},
)

wood = flash_photo("wood", 4)
swatch = Estimator()(prepare(replace(example, pixels=wood, clipped=to_integers(wood // 1)), Framing("none")).capture)
floors = {
    "a swatch of 30 cm": swatch,
    "--grow 4": edit(swatch, grow=4, size=1536),
    "--planks 60x10": edit(swatch, width_cm=30, planks="60x10", size=1536),
    "--planks 45x9 --herringbone": edit(swatch, width_cm=30, planks="45x9", herringbone=True, grow=4, size=1536),
}
stages = {label: Renderer(floor, 384, supersampling=2) for label, floor in floors.items()}
save_row(
    "floors.jpg",
    {label: stage.render_auto_exposed(point_light((-2, 3, 5)), 0.2)[:288] for label, stage in stages.items()},
)

good = flash_photo("wood", 1)
faults = {
    "good": good,
    "no flash": albedo("wood", 1)[:768],
    "overexposed": flash_photo("wood", 1, level=0.75),
    "blurred": cv2.GaussianBlur(good, (0, 0), 7),
}
save_row("photos.jpg", {label: encode(image, "srgb") for label, image in faults.items()})

table = surface(albedo("wood", 3), (400, 400), 0)
scenes = {
    "marker sheet": Shot(290, 15, 70, 85).photo({"table": table, **sheet_frame()}),
    "outline": Shot(290, 25, 200, -8).photo({"table": table, "sample": surface(albedo("weave", 4), (90, 65), 1)}),
    "whole frame": Shot(290, 0, 0, 0).photo({"floor": surface(albedo("tiles", 2), (200, 200), 0)}),
}
save_row("crops.jpg", {label: cropped(photo) for label, photo in scenes.items()})

network = find_network("cube", None)[0]
with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch, "capture")
    write_folder(folder, simulate_flat(network, brushed_metal(0), 256, 0))
    plate = ViewDecoder(network, folder, read_manifest(folder)).material()
    panels = {"photo 3 of 32": encode(read_photo(folder / "03.png").pixels, "srgb")}
panels |= {name: to_integers(to_float(plate.stored[name])) for name in ("specular", "roughness", "tangent")}
save_row(
    "multiplex.jpg", panels | {"relit": Renderer(plate, 384, "sphere").picture(panorama_light(studio(), "sphere"))}
)

with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    os.chdir(scratch)
    server, address = listen(Session([Path(shutil.copy(ROOT / "examples/synthetic-photo.jpg", "leather.jpg"))]))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"])
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto(address)
    page.get_by_role("button", name="Tile").click()
    page.wait_for_selector("body:not(.busy) [value=floor]:checked", state="attached")
    page.locator("#controls").evaluate("panel => panel.scrollTop = 0")
    page.wait_for_timeout(2000)
    page.screenshot(path=IMAGES / "ui.jpg", quality=80)
    os.chdir(ROOT)

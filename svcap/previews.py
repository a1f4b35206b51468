"""Rendering the files in a material's `previews/` folder: relit images, an overview sheet and the viewer."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from svcap.editing.edit import geometry_was_edited
from svcap.estimation.flash import Flash
from svcap.images.arrays import decode_pixels, encode_image, fit_within, thumbnail, to_bit_depth, to_integers
from svcap.material.derived import metal_rough
from svcap.material.encodings import REQUIRED, decode, encode
from svcap.material.map_files import same_aspect
from svcap.material.material import Material
from svcap.material.photos import PHOTO, SAMPLE, VIEWER
from svcap.photo.capture import Capture
from svcap.rendering.panorama import studio
from svcap.rendering.relight import Light, Renderer, panorama_light, point_light
from svcap.rendering.shapes import Surface

SIZE = 512  # pixels on the longer side of a relit image
WORKING_SIZE = 1024  # the maps are reduced to this before rendering
STUDIO_SIZE = 320  # smaller, since a panorama costs twenty times as much as a point light
STUDIO_HEIGHT, STUDIO_SAMPLES = 128, 12  # the studio's walls are so uniform that few samples suffice
LIGHTS = {"left": (-1.1, 0.7, 2.0), "right": (1.3, -0.5, 1.6), "grazing": (0.0, 2.6, 0.9)}
DISTANT_GRAZING = (-600.0, 800.0, 300.0)
PANEL_SIZE = 384  # pixels on the longer side of one panel of a sheet
OVERVIEW_ROWS = (
    ("photo", "re-rendered", "base colour", "metallic"),
    ("diffuse", "specular", "roughness", "normal"),
    ("left", "right", "grazing", "studio"),
)
PHOTOS_PER_ROW, MAX_PHOTOS_SHOWN = 8, 48  # on the sheet of a series
BACKGROUND = 24


def _capture_light(
    position: Sequence[float],
    vignette: float,
    aim: Sequence[float] = (0.0, 0.0),
    spill: float = 0.0,
    lamp: Sequence[float] | None = None,
) -> Light:
    """The lighting of a photo, with its vignette: a camera at `position`, and its flash or else a `lamp`."""
    flash = Flash(*map(torch.tensor, (position, aim, [vignette], [spill], [1.0])))

    def light(surface: Surface) -> Tensor:
        return point_light(lamp or position, position)(surface) * flash.log_vignette(surface.points).exp()

    return light


def _photo_thumbnail(capture: Capture, size: int) -> np.ndarray:
    return encode(fit_within(torch.from_numpy(np.asarray(capture.pixels)).float().numpy(), size), "srgb")


def sample_preview(capture: Capture) -> dict[str, bytes]:
    """The rectified photo as a JPEG, by file name. The viewer compares it with the re-rendering."""
    return {SAMPLE: encode_image(_photo_thumbnail(capture, WORKING_SIZE), ".jpg")}


def make_previews(material: Material, capture: Capture) -> dict[str, bytes]:
    """The previews of a newly estimated material, by file name."""
    photos = sample_preview(capture)
    return photos | rendered_previews(material, photos)


def rendered_previews(full: Material, photos: Mapping[str, bytes]) -> dict[str, bytes]:
    """Renders the previews that depend on the maps, by file name. `photos` are the photo's own previews, if any.

    Each image is exposed roughly like the photo, so that a dark material can be judged.
    """
    from svcap.material.shot import Shot  # here, so that a run without previews does not load pydantic
    from svcap.rendering.viewer.page import page

    photo, shot = decode_pixels(photos.get(SAMPLE, b"")), Shot.of(full.record)
    photo_matches = photo is not None and not geometry_was_edited(full) and same_aspect(full.shape, photo.shape[:2])
    with ThreadPoolExecutor(1) as worker:
        sample = photos[SAMPLE] if photo_matches and not shot.lamp else None
        viewer = worker.submit(page, full, sample, photos.get(PHOTO))
        flash = _capture_light(shot.position, shot.vignette, shot.aim, shot.spill, shot.lamp)
        pictures = _render_images(full.with_each(lambda image: thumbnail(image, WORKING_SIZE)), photo, flash, shot.gain)
    return pictures | {VIEWER: viewer.result()}


def _render_images(material: Material, photo: np.ndarray | None, flash: Light, gain: float) -> dict[str, bytes]:
    size = min(SIZE, max(material.shape))
    level = 0.25 if photo is None else float(np.median(decode(photo[::4, ::4, :3], "srgb").max(2)).clip(0.1, 0.5))
    renderer = Renderer(material, size, supersampling=2)
    lit = {"flash": renderer.picture(flash, gain)}
    lit |= {name: renderer.render_auto_exposed(point_light(position), level) for name, position in LIGHTS.items()}
    in_studio = panorama_light(studio(STUDIO_HEIGHT), samples=STUDIO_SAMPLES)
    lit["studio"] = Renderer(material, min(size, STUDIO_SIZE)).render_auto_exposed(in_studio, level)

    panels = {"photo": np.zeros_like(lit["flash"]) if photo is None else photo[..., :3]}
    panels |= {name: to_bit_depth(material.stored[name], np.uint8) for name in REQUIRED}
    small = material.resized(size)
    base_colour, metallic, _ = metal_rough(small.diffuse, small.specular)
    panels |= {"base colour": encode(base_colour, "srgb"), "metallic": to_integers(metallic)}
    panels |= {"re-rendered" if name == "flash" else name: image for name, image in lit.items()}
    rows = [[captioned_panel(panels[name], name, lit["flash"].shape) for name in row] for row in OVERVIEW_ROWS]
    overview = np.vstack([np.hstack(row) for row in rows])
    pictures = {f"{name}.jpg": encode_image(image, ".jpg") for name, image in (lit | {"overview": overview}).items()}
    return pictures | ({"tiled.jpg": tiled_preview(renderer)} if material.record.get("tileable") else {})


def series_previews(material: Material, captures: Sequence[Capture]) -> dict[str, bytes]:
    """The previews of a series: its first photo, and a sheet with each aligned photo above its re-rendering."""
    renderer = Renderer(material, min(PANEL_SIZE, max(material.shape)), supersampling=2)
    flash = material.record["flash"]
    columns, shots = [], [*enumerate(zip(captures, material.record["together"], strict=True), 1)]
    for number, (capture, shot) in shots[:: math.ceil(len(shots) / MAX_PHOTOS_SHOWN)]:
        camera = shot.get("position", flash["position"])
        light = _capture_light(camera, flash["vignette"], shot["aim"], flash["spill"], shot.get("lamp"))
        rendering = renderer.to_srgb(light(renderer.surface) * torch.tensor(shot["gain"]).view(3, 1, 1))
        pair = {f"photo {number}": _photo_thumbnail(capture, PANEL_SIZE), "re-rendered": rendering}
        columns.append(np.vstack([captioned_panel(image, label, rendering.shape) for label, image in pair.items()]))
    across = math.ceil(len(columns) / math.ceil(len(columns) / PHOTOS_PER_ROW))
    columns += [np.full_like(columns[0], BACKGROUND)] * (-len(columns) % across)
    sheet = np.vstack([np.hstack(columns[start : start + across]) for start in range(0, len(columns), across)])
    return sample_preview(captures[0]) | {"together.jpg": encode_image(sheet, ".jpg")}


def tiled_preview(renderer: Renderer) -> bytes:
    """A JPEG of 3×3 copies of a tile under distant grazing light, which shows seams most clearly."""
    tile = renderer.render_auto_exposed(point_light(DISTANT_GRAZING, (0, 0, 1000)), 0.25)
    return encode_image(np.tile(tile, (3, 3, 1)), ".jpg")


def captioned_panel(image: np.ndarray, label: str, shape: tuple[int, ...]) -> np.ndarray:
    """Fits an image into a captioned panel that has the aspect ratio of `shape`."""
    height, width = (max(round(side * PANEL_SIZE / max(shape[:2])), 1) for side in shape[:2])
    panel = Image.new("RGB", (max(width, 110) + 4, height + 28), (BACKGROUND,) * 3)
    if max(image.shape[:2]) >= 2 * PANEL_SIZE:  # Pillow's filter is slow for large reductions
        image = fit_within(image, max(image.shape[:2]) // 2)
    picture = Image.fromarray(image if image.shape[2] == 3 else image[..., 0])
    panel.paste(ImageOps.fit(picture, (width, height)), (2, 26))
    ImageDraw.Draw(panel).text((4, 4), label, (235, 235, 235), font_size=16)
    return np.asarray(panel)

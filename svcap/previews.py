"""The files in a material's `previews/` folder."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from svcap.editing.edit import has_moved
from svcap.estimation.flash import Flash
from svcap.images.arrays import at_depth, decode_plain, encode_image, fit_within, thumbnail, to_integers
from svcap.material.derived import metal_rough
from svcap.material.edits import same_shape
from svcap.material.encodings import REQUIRED, decode, encode
from svcap.material.material import Material
from svcap.material.photos import PHOTO, SAMPLE, VIEWER
from svcap.photo.capture import Capture
from svcap.rendering.panorama import studio
from svcap.rendering.relight import Light, Stage, panorama_light, point_light
from svcap.rendering.shapes import Surface

SIZE = 512
WORKING_SIZE = 1024
STUDIO_SIZE = 320  # a panorama costs twenty times as much as a point light
STUDIO_HEIGHT, STUDIO_SAMPLES = 128, 12  # its walls are so even that few will do
LIGHTS = {"left": (-1.1, 0.7, 2.0), "right": (1.3, -0.5, 1.6), "grazing": (0.0, 2.6, 0.9)}
DISTANT_GRAZING = (-600.0, 800.0, 300.0)
PANEL = 384  # in the overview
OVERVIEW_ROWS = (
    ("photo", "re-rendered", "base colour", "metallic"),
    ("diffuse", "specular", "roughness", "normal"),
    ("left", "right", "grazing", "studio"),
)
ROW, MOST_SHOWN = 8, 48  # photos of a series: in a row, and in all
BACKGROUND = 24


def _as_photographed(
    position: Sequence[float],
    vignette: float,
    aim: Sequence[float] = (0.0, 0.0),
    spill: float = 0.0,
    lamp: Sequence[float] | None = None,
) -> Light:
    """From a camera at `position`, lit by its flash or by a lamp."""
    flash = Flash(
        torch.tensor(position), torch.tensor(aim), torch.tensor([vignette]), torch.tensor([spill]), torch.ones(1)
    )

    def light(surface: Surface) -> Tensor:
        return point_light(lamp or position, position)(surface) * flash.log_vignette(surface.points).exp()

    return light


def _small(capture: Capture, size: int) -> np.ndarray:
    return encode(fit_within(torch.from_numpy(np.asarray(capture.pixels)).float().numpy(), size), "srgb")


def sample_preview(capture: Capture) -> dict[str, bytes]:
    """The rectified photo, which the viewer holds against its re-rendering."""
    return {SAMPLE: encode_image(_small(capture, WORKING_SIZE), ".jpg")}


def make_previews(material: Material, capture: Capture) -> dict[str, bytes]:
    """Files by name, for maps that were just estimated."""
    photos = sample_preview(capture)
    return photos | rendered_previews(material, photos)


def rendered_previews(full: Material, photos: Mapping[str, bytes]) -> dict[str, bytes]:
    """All that follows from the maps, by name. `photos` are the previews of the photo, if there are any.

    Each picture is exposed about like the photo, so that a dark material can be judged.
    """
    from svcap.material.shot import Shot  # here, so that a run without previews does not load pydantic
    from svcap.rendering.viewer.page import page

    photo, shot = decode_plain(photos.get(SAMPLE, b"")), Shot.of(full.record)
    lines_up = photo is not None and not has_moved(full) and same_shape(full.shape, photo.shape[:2])
    with ThreadPoolExecutor(1) as beside:
        viewer = beside.submit(page, full, photos[SAMPLE] if lines_up and not shot.lamp else None, photos.get(PHOTO))
        flash = _as_photographed(shot.position, shot.vignette, shot.aim, shot.spill, shot.lamp)
        pictures = _pictures(full.with_each(lambda image: thumbnail(image, WORKING_SIZE)), photo, flash, shot.gain)
    return pictures | {VIEWER: viewer.result()}


def _pictures(material: Material, photo: np.ndarray | None, flash: Light, gain: float) -> dict[str, bytes]:
    size = min(SIZE, max(material.shape))
    level = 0.25 if photo is None else float(np.median(decode(photo[::4, ::4, :3], "srgb").max(2)).clip(0.1, 0.5))
    stage = Stage(material, size, supersampling=2)
    lit = {"flash": stage.picture(flash, gain)}
    lit |= {name: stage.metered(point_light(position), level) for name, position in LIGHTS.items()}
    in_studio = panorama_light(studio(STUDIO_HEIGHT), samples=STUDIO_SAMPLES)
    lit["studio"] = Stage(material, min(size, STUDIO_SIZE)).metered(in_studio, level)

    panels = {"photo": np.zeros_like(lit["flash"]) if photo is None else photo[..., :3]}
    panels |= {name: at_depth(material.stored[name], np.uint8) for name in REQUIRED}
    small = material.resized(size)
    base_colour, metallic, _ = metal_rough(small.diffuse, small.specular)
    panels |= {"base colour": encode(base_colour, "srgb"), "metallic": to_integers(metallic)}
    panels |= {"re-rendered" if name == "flash" else name: image for name, image in lit.items()}
    overview = np.vstack(
        [np.hstack([labelled(panels[name], name, lit["flash"].shape) for name in row]) for row in OVERVIEW_ROWS]
    )
    pictures = {f"{name}.jpg": encode_image(image, ".jpg") for name, image in (lit | {"overview": overview}).items()}
    return pictures | ({"tiled.jpg": tiled_preview(stage)} if material.record.get("tileable") else {})


def series_previews(material: Material, captures: Sequence[Capture]) -> dict[str, bytes]:
    """For a material from several photos: the first of them, and each as aligned above its re-rendering."""
    stage, flash = Stage(material, min(PANEL, max(material.shape)), supersampling=2), material.record["flash"]
    columns, shots = [], [*enumerate(zip(captures, material.record["together"], strict=True), 1)]
    for number, (capture, shot) in shots[:: math.ceil(len(shots) / MOST_SHOWN)]:
        camera = shot.get("position", flash["position"])
        light = _as_photographed(camera, flash["vignette"], shot["aim"], flash["spill"], shot.get("lamp"))
        ours = stage.develop(light(stage.surface) * torch.tensor(shot["gain"]).view(3, 1, 1))
        pair = {f"photo {number}": _small(capture, PANEL), "re-rendered": ours}
        columns.append(np.vstack([labelled(image, label, ours.shape) for label, image in pair.items()]))
    across = math.ceil(len(columns) / math.ceil(len(columns) / ROW))
    columns += [np.full_like(columns[0], BACKGROUND)] * (-len(columns) % across)
    sheet = np.vstack([np.hstack(columns[start : start + across]) for start in range(0, len(columns), across)])
    return sample_preview(captures[0]) | {"together.jpg": encode_image(sheet, ".jpg")}


def tiled_preview(stage: Stage) -> bytes:
    """3×3 copies under a distant, grazing light, which is what shows a seam most."""
    tile = stage.metered(point_light(DISTANT_GRAZING, (0, 0, 1000)), 0.25)
    return encode_image(np.tile(tile, (3, 3, 1)), ".jpg")


def labelled(image: np.ndarray, label: str, shape: tuple[int, ...]) -> np.ndarray:
    """A panel of that shape's proportions, with a caption above it."""
    height, width = (max(round(side * PANEL / max(shape[:2])), 1) for side in shape[:2])
    panel = Image.new("RGB", (max(width, 110) + 4, height + 28), (BACKGROUND,) * 3)
    if max(image.shape[:2]) >= 2 * PANEL:  # Pillow's own filter is slow from so far
        image = fit_within(image, max(image.shape[:2]) // 2)
    picture = Image.fromarray(image if image.shape[2] == 3 else image[..., 0])
    panel.paste(ImageOps.fit(picture, (width, height)), (2, 26))
    ImageDraw.Draw(panel).text((4, 4), label, (235, 235, 235), font_size=16)
    return np.asarray(panel)

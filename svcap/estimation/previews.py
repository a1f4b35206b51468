"""The files in a material's `previews/` folder."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from svcap.estimation.flash import Flash
from svcap.material.encodings import encode
from svcap.material.images import encode_image, fit_within, to_float, to_integers
from svcap.material.material import Material
from svcap.photo.capture import Capture
from svcap.rendering import viewer
from svcap.rendering.panorama import studio
from svcap.rendering.relight import Light, Stage, panorama_light, point_light
from svcap.rendering.shapes import Surface

SIZE = 512
STUDIO_SIZE = 320  # a panorama costs twenty times as much as a point light
LIGHTS = {"left": (-1.1, 0.7, 2.0), "right": (1.3, -0.5, 1.6), "grazing": (0.0, 2.6, 0.9)}
DISTANT_GRAZING = (-600.0, 800.0, 300.0)
PANEL = 384  # in the overview


def _as_photographed(
    position: list[float], vignette: float, aim: Sequence[float] = (0.0, 0.0), spill: float = 0.0
) -> Light:
    flash = Flash(
        torch.tensor(position), torch.tensor(aim), torch.tensor([vignette]), torch.tensor([spill]), torch.ones(1)
    )

    def light(surface: Surface) -> Tensor:
        return point_light(position, position)(surface) * flash.log_vignette(surface.points).exp()

    return light


def make_previews(material: Material, capture: Capture) -> dict[str, bytes]:
    """Files by name. Each picture is exposed about like the photo, so that a dark material can be judged."""
    material, pixels = material.resized(min(viewer.SIZE, max(material.shape))), fit_within(capture.pixels, viewer.SIZE)
    photo, size = encode(pixels, "srgb"), min(SIZE, max(material.shape))
    stage, level = Stage(material, size, supersampling=2), float(np.clip(np.median(pixels[::4, ::4].max(2)), 0.1, 0.5))
    lit = {"flash": stage.picture(_as_photographed(**material.record["flash"]), material.record["exposure"]["gain"])}
    lit |= {name: stage.metered(point_light(position), level) for name, position in LIGHTS.items()}
    lit["studio"] = Stage(material, min(size, STUDIO_SIZE)).metered(panorama_light(studio()), level)

    top = {"photo": photo} | {name: to_integers(to_float(image)) for name, image in material.stored.items()}
    bottom = {"re-rendered" if name == "flash" else name: image for name, image in lit.items()}
    overview = np.vstack(
        [np.hstack([labelled(image, name, lit["flash"].shape) for name, image in row.items()]) for row in (top, bottom)]
    )
    pictures = {f"{name}.jpg": encode_image(image, ".jpg") for name, image in (lit | {"overview": overview}).items()}
    return pictures | {"viewer.html": viewer.page(material, photo)}


def each_beside_its_rendering(material: Material, captures: list[Capture]) -> bytes:
    """For a material from several photos: each of them as aligned, above its re-rendering."""
    stage, columns = Stage(material, min(PANEL, max(material.shape)), supersampling=2), []
    for number, (capture, shot) in enumerate(zip(captures, material.record["together"], strict=True), 1):
        radiance = _as_photographed(shot["position"], material.record["flash"]["vignette"])(stage.surface)
        ours = stage.develop(radiance * torch.tensor(shot["gain"]).view(3, 1, 1))
        pair = {f"photo {number}": encode(fit_within(capture.pixels, PANEL), "srgb"), "re-rendered": ours}
        columns.append(np.vstack([labelled(image, label, ours.shape) for label, image in pair.items()]))
    return encode_image(np.hstack(columns), ".jpg")


def tiled_preview(material: Material) -> bytes:
    """3×3 copies under a distant, grazing light, which is what shows a seam most."""
    tile = Stage(material, min(SIZE, max(material.shape)), supersampling=2).metered(
        point_light(DISTANT_GRAZING, (0, 0, 1000)), 0.25
    )
    return encode_image(np.tile(tile, (3, 3, 1)), ".jpg")


def labelled(image: np.ndarray, label: str, shape: tuple[int, ...]) -> np.ndarray:
    """A panel of that shape's proportions, with a caption above it."""
    height, width = (max(round(side * PANEL / max(shape[:2])), 1) for side in shape[:2])
    panel = Image.new("RGB", (max(width, 110) + 4, height + 28), (24, 24, 24))
    panel.paste(Image.fromarray(np.broadcast_to(image, (*image.shape[:2], 3))).resize((width, height)), (2, 26))
    ImageDraw.Draw(panel).text((4, 4), label, (235, 235, 235), font_size=16)
    return np.asarray(panel)

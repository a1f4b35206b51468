"""Put the viewer's page together. Only pictures and numbers go into it."""

import base64
import json
import re
from functools import cache
from importlib.resources import files
from typing import Any

import cv2
import numpy as np

from svcap.editing import tone
from svcap.images.arrays import encode_image, encode_jpeg, fit_within, media_type, to_integers
from svcap.images.strips import side_by_side
from svcap.material import derived
from svcap.material.material import Material
from svcap.material.shot import Shot
from svcap.rendering import environment, panorama, shapes
from svcap.rendering.brdf import GRAZING, MIN_ROUGHNESS
from svcap.rendering.relight import BACKGROUND, white_level
from svcap.rendering.tensors import to_array

LONGEST = 8192  # what browsers' textures can be relied on to hold
LOSSLESS_PIXELS = 1024 * 1024  # larger maps go in as JPEG, or the page would be as large as the material
JPEG_STEP = 10
SCRIPTS = "renderer.js", "edits.js", "handles.js", "camera.js", "main.js"
STUDIO_HEIGHT = 128
CONSTANTS = {
    "MIN_ROUGHNESS": MIN_ROUGHNESS,
    "GRAZING": GRAZING,
    "BACKGROUND": BACKGROUND,
    "EYE_HEIGHT": shapes.EYE[2],
    "SPHERE_RADIUS": shapes.SPHERE_RADIUS,
    "SPHERE_SPAN": shapes.SPHERE_SPAN,
    "SAMPLES": environment.SAMPLES,
    "MIRROR_ROUGHNESS": environment.MIRROR_ROUGHNESS,
    "GOLDEN_ANGLE": environment.GOLDEN_ANGLE,
    "BLURS": panorama.BLURS,
    "SHARPEST": panorama.SHARPEST,
    "LAMPS": panorama.LAMPS,
    "MAX_DIELECTRIC": derived.MAX_DIELECTRIC,
    "METAL_FROM": derived.METAL_RANGE[0],
    "METAL_TO": derived.METAL_RANGE[1],
    "DARKEST_METAL": tone.DARKEST_METAL,
    "BLACK": tone.BLACK,
    "TOLERANCE_SHARE": tone.TOLERANCE_SHARE,
    "TOLERANCE_QUANTILE": tone.TOLERANCE_QUANTILE,
    "LEAST_TOLERANCE": tone.TOLERANCES[0],
    "MOST_TOLERANCE": tone.TOLERANCES[1],
    "CHROMA_WEIGHT": tone.CHROMA_WEIGHT,
}


def page(material: Material, sample: bytes | None, photo: bytes | None) -> bytes:
    """`viewer.html`. The arguments are those of `material_data`."""
    return document(material_data(material, sample, photo))


def material_data(material: Material, sample: bytes | None, photo: bytes | None) -> dict[str, Any]:
    """What the page shows, for JSON.

    `sample` is the rectified photo, if it lines up with the maps, and `photo` the whole one. Both are JPEGs.
    """
    pictures, steepest = _maps(material)
    return {
        "pictures": pictures | ({"sample": _url(sample)} if sample else {}),
        "steepest": steepest,
        "pixels": material.shape[::-1],
        "tileable": bool(material.record.get("tileable")),
        "shot": Shot.of(material.record).model_dump(),
        "photo": photo and _url(photo),
    }


def document(material: dict[str, Any] | None, controls: str = "", script: str = "") -> bytes:
    """The page. With no `material` it may talk to its server, for which it gets more `controls` and a `script`."""
    shader = "".join(f"const float {name} = {float(value)!r};\n" for name, value in CONSTANTS.items())
    data = {
        "material": material,
        "studio": _studio(),
        "constants": CONSTANTS,
        "shader": shader + "".join(map(_source, ("material.glsl", "light.glsl", "scene.glsl"))),
    }
    parts = {
        "CONNECT": "'none'" if material else "'self'",
        "CONTROLS": controls,
        "SCRIPT": f"const data = {json.dumps(data)};\n" + "".join(map(_source, SCRIPTS)) + script,
    }
    return re.sub("|".join(parts), lambda name: parts[name[0]], _source("page.html")).encode()


def _source(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _url(picture: bytes) -> str:
    return f"data:{media_type(picture)};base64,{base64.b64encode(picture).decode()}"


def _maps(material: Material) -> tuple[dict[str, str], float]:
    """Pictures of 8 bits, which is what browsers read, and the normal's x or y that their black and white stand for."""

    def picture(image: np.ndarray, gain: float = 1) -> str:
        stored = fit_within(image, LONGEST)
        if (stored.dtype, gain) != (np.uint8, 1):
            scale = 255 / np.iinfo(image.dtype).max * gain
            stored = np.atleast_3d(cv2.convertScaleAbs(stored, alpha=scale, beta=127.5 * (1 - gain)))
        return _url(
            encode_image(stored) if np.prod(material.shape) <= LOSSLESS_PIXELS else encode_jpeg(stored, JPEG_STEP)
        )

    names = "diffuse", "specular", "roughness", *(("roughness_2", "tangent") if material.anisotropic else ())
    x, y, z = map(np.atleast_3d, cv2.split(fit_within(material.stored["normal"], LONGEST)))
    middle = np.iinfo(material.stored["normal"].dtype).max / 2
    steepest = max(abs(float(value) / middle - 1) for plane in (x, y) for value in (plane.min(), plane.max()))
    maps: dict[str, tuple[np.ndarray, float]] = {name: (material.stored[name], 1) for name in names}
    maps |= {"normalX": (x, 1 / steepest), "normalY": (y, 1 / steepest), "normalZ": (z, 1)}
    return dict(zip(maps, side_by_side(lambda each: picture(*each), maps.values()), strict=True)), steepest


@cache
def _studio() -> dict[str, Any]:
    """The lamps, and a picture of each blur and then the matte map, one above another, as square roots."""
    prepared = panorama.Environment(panorama.studio(STUDIO_HEIGHT))
    white = white_level(lambda card: environment.render_environment(card.maps, card.maps.normal, prepared))
    images = [*prepared.blurs_with_mirrors[0].split(STUDIO_HEIGHT, 1), prepared.matte_map[0]]
    layers = np.vstack([fit_within(to_array(image), 2 * STUDIO_HEIGHT, enlarge=True) for image in images]) / white
    return {
        "directions": [[*lamp.direction.tolist(), lamp.spread] for lamp in prepared.lamps],
        "powers": [[*(lamp.power / white).tolist(), float(lamp.compact)] for lamp in prepared.lamps],
        "layers": _url(encode_image(to_integers(np.sqrt(layers / layers.max())))),
        "brightest": float(layers.max()),
    }

"""Assembling the viewer's HTML. Of a material, only images and numbers are embedded, never paths or other text."""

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
from svcap.images.strips import parallel_map
from svcap.material import derived
from svcap.material.material import Material
from svcap.material.shot import Shot
from svcap.rendering import environment, panorama, shapes
from svcap.rendering.brdf import GRAZING, MIN_ROUGHNESS
from svcap.rendering.relight import BACKGROUND, white_level
from svcap.rendering.tensors import to_array

MAX_TEXTURE_SIZE = 8192  # what browsers' textures can be relied on to hold
LOSSLESS_PIXELS = 1024 * 1024  # larger maps go in as JPEG, or the page would be as large as the material
JPEG_STEP = 10  # quantisation step
SCRIPTS = "renderer.js", "edits.js", "handles.js", "camera.js", "main.js"
STUDIO_HEIGHT = 128
CONSTANTS = {  # shared with the shader and the scripts
    "MIN_ROUGHNESS": MIN_ROUGHNESS,
    "GRAZING": GRAZING,
    "BACKGROUND": BACKGROUND,
    "EYE_HEIGHT": shapes.EYE[2],
    "SPHERE_RADIUS": shapes.SPHERE_RADIUS,
    "SPHERE_UV_RADIUS": shapes.SPHERE_UV_RADIUS,
    "SAMPLES": environment.SAMPLES,
    "MIRROR_ROUGHNESS": environment.MIRROR_ROUGHNESS,
    "GOLDEN_ANGLE": environment.GOLDEN_ANGLE,
    "BLUR_LEVELS": panorama.BLUR_LEVELS,
    "FINEST_SIGMA": panorama.FINEST_SIGMA,
    "MAX_LIGHTS": panorama.MAX_LIGHTS,
    "MAX_DIELECTRIC": derived.MAX_DIELECTRIC_F0,
    "METAL_FROM": derived.METAL_RANGE[0],
    "METAL_TO": derived.METAL_RANGE[1],
    "MIN_METAL_REFLECTANCE": tone.MIN_METAL_REFLECTANCE,
    "MIN_ALBEDO": tone.MIN_ALBEDO,
    "TOLERANCE_FRACTION": tone.TOLERANCE_FRACTION,
    "TOLERANCE_QUANTILE": tone.TOLERANCE_QUANTILE,
    "MIN_TOLERANCE": tone.TOLERANCE_RANGE[0],
    "MAX_TOLERANCE": tone.TOLERANCE_RANGE[1],
    "CHROMA_WEIGHT": tone.CHROMA_WEIGHT,
}


def page(material: Material, sample: bytes | None, photo: bytes | None) -> bytes:
    """The contents of `viewer.html` for a material. The arguments are those of `material_data`."""
    return document(material_data(material, sample, photo))


def material_data(material: Material, sample: bytes | None, photo: bytes | None) -> dict[str, Any]:
    """The maps, photos and camera that the page shows, ready for JSON.

    `sample` is the rectified photo, if it lines up with the maps, and `photo` the whole one. Both are JPEGs.
    """
    pictures, max_normal_xy = _encode_maps(material)
    return {
        "pictures": pictures | ({"sample": _data_url(sample)} if sample else {}),
        "steepest": max_normal_xy,
        "pixels": material.shape[::-1],
        "tileable": bool(material.record.get("tileable")),
        "shot": Shot.of(material.record).model_dump(),
        "photo": photo and _data_url(photo),
    }


def document(material: dict[str, Any] | None, controls: str = "", script: str = "") -> bytes:
    """Fills in the page's template.

    Without a `material`, the page may connect to its server. `svcap ui` uses that, and adds HTML `controls` and a
    `script`.
    """
    shader = "".join(f"const float {name} = {float(value)!r};\n" for name, value in CONSTANTS.items())
    data = {
        "material": material,
        "studio": _studio_data(),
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


def _data_url(picture: bytes) -> str:
    return f"data:{media_type(picture)};base64,{base64.b64encode(picture).decode()}"


def _encode_maps(material: Material) -> tuple[dict[str, str], float]:
    """Encodes the maps as data URLs of 8-bit images, which is all that browsers read.

    The normal's x and y are stretched to fill that range; the second result is the magnitude that 0 and 255 stand for.
    """

    def picture(image: np.ndarray, gain: float = 1) -> str:
        stored = fit_within(image, MAX_TEXTURE_SIZE)
        if (stored.dtype, gain) != (np.uint8, 1):
            scale = 255 / np.iinfo(image.dtype).max * gain
            stored = np.atleast_3d(cv2.convertScaleAbs(stored, alpha=scale, beta=127.5 * (1 - gain)))
        lossless = np.prod(material.shape) <= LOSSLESS_PIXELS
        return _data_url(encode_image(stored) if lossless else encode_jpeg(stored, JPEG_STEP))

    names = "diffuse", "specular", "roughness", *(("roughness_2", "tangent") if material.anisotropic else ())
    x, y, z = map(np.atleast_3d, cv2.split(fit_within(material.stored["normal"], MAX_TEXTURE_SIZE)))
    zero = np.iinfo(material.stored["normal"].dtype).max / 2
    max_normal_xy = max(abs(float(value) / zero - 1) for plane in (x, y) for value in (plane.min(), plane.max()))
    maps: dict[str, tuple[np.ndarray, float]] = {name: (material.stored[name], 1) for name in names}
    maps |= {"normalX": (x, 1 / max_normal_xy), "normalY": (y, 1 / max_normal_xy), "normalZ": (z, 1)}
    return dict(zip(maps, parallel_map(lambda each: picture(*each), maps.values()), strict=True)), max_normal_xy


@cache
def _studio_data() -> dict[str, Any]:
    """The built-in panorama for the shader, scaled so that a white card has radiance 1.

    It is the directional lights, and one image that stacks the prefiltered levels and the irradiance map. The image
    holds square roots of radiance, to suit 8 bits.
    """
    prepared = panorama.Environment(panorama.studio(STUDIO_HEIGHT))
    white = white_level(lambda card: environment.render_environment(card.maps, card.maps.normal, prepared))
    images = [*prepared.prefiltered_with_mirror[0].split(STUDIO_HEIGHT, 1), prepared.irradiance_map[0]]
    layers = np.vstack([fit_within(to_array(image), 2 * STUDIO_HEIGHT, enlarge=True) for image in images]) / white
    return {
        "directions": [[*light.direction.tolist(), light.variance] for light in prepared.lights],
        "powers": [[*(light.power / white).tolist(), float(light.compact)] for light in prepared.lights],
        "layers": _data_url(encode_image(to_integers(np.sqrt(layers / layers.max())))),
        "brightest": float(layers.max()),
    }

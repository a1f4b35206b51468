"""Edits of each pixel by itself: albedo, metal, roughness and relief. The viewer's shader has the same ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svcap.material.derived import MAX_DIELECTRIC, METAL_RANGE, grey, metal_rough
from svcap.material.encodings import encode, unit
from svcap.material.images import to_float
from svcap.material.material import Material
from svcap.material.strips import in_strips

DARKEST_METAL = METAL_RANGE[1] + 0.005  # anything darker would be exported as a non-metal; the rest is for rounding
BLACK = 3e-4  # the darkest 8-bit colour, so that a gain can raise an empty channel
SAMPLES = 1 << 17


class Layers(NamedTuple):
    """Reflectance in parts, each (H, W, C). Albedo is `diffuse` + `metal`, and specular is `coat` + `metal`."""

    diffuse: np.ndarray
    metal: np.ndarray
    coat: np.ndarray
    darkest: np.ndarray  # the least mean that `metal` may be given


def _layers(material: Material, mask: np.ndarray | None) -> Layers:
    diffuse, specular = material.diffuse, material.specular
    base, metallic, dielectric = metal_rough(diffuse, specular)
    if mask is None:
        metal = specular * metallic
        return Layers(diffuse, metal, specular - metal, np.minimum(grey(metal), DARKEST_METAL * metallic))
    share, coat = to_float(mask), np.where(grey(specular) > MAX_DIELECTRIC, dielectric, specular)
    return Layers(base * (1 - share), (base + BLACK) * share, coat * (1 - share), DARKEST_METAL * share)


def _gain_towards(colour: np.ndarray, material: Material, mask: np.ndarray | None) -> np.ndarray:
    """What brings the mean albedo to `colour`, allowing for the pixels that stop at 1."""
    count = np.prod(material.shape)
    chosen = np.arange(count) if count <= SAMPLES else np.random.default_rng(0).integers(count, size=SAMPLES)
    at = np.unravel_index(chosen[None], material.shape)
    layers = _layers(material.part(*at), None if mask is None else mask[at])
    albedo, gain = np.maximum(layers.diffuse + layers.metal, BLACK)[0].T.copy(), np.ones(3)
    for _ in range(20):
        gain *= colour / (np.minimum(albedo * gain[:, None], 1).mean(1) + 1e-9)
    return gain


def with_albedo(material: Material, stops: float, colour: np.ndarray | None, mask: np.ndarray | None) -> Material:
    """Metal where the uint8 `mask` says, then of that mean linear `colour`, then brighter. A coat's gloss stays."""
    if not stops and colour is None and mask is None:
        return material
    gain = (2.0**stops * (np.ones(3) if colour is None else _gain_towards(colour, material, mask))).astype(np.float32)

    def change(part: Material, rows: slice) -> dict[str, np.ndarray]:
        diffuse, metal, coat, darkest = _layers(part, None if mask is None else mask[rows])
        if colour is not None:
            diffuse = diffuse + (BLACK - diffuse - metal).clip(0, 1)
        metal = (metal * gain).clip(0, 1) + 1e-6
        return {"diffuse": diffuse * gain, "specular": coat + metal * (darkest / grey(metal)).clip(1, np.inf)}

    return _changed(material, change)


def with_roughness(material: Material, add: float, contrast: float) -> Material:
    """`contrast` scales differences from the mean."""
    if (add, contrast) == (0, 1):
        return material
    maps = {name: material.stored[name] for name in ("roughness", "roughness_2") if name in material.stored}
    means = {name: float(image.mean()) / np.iinfo(image.dtype).max for name, image in maps.items()}
    return _changed(
        material, lambda part, _: {name: (part.linear(name) - m) * contrast + m + add for name, m in means.items()}
    )


def with_relief(material: Material, gain: float) -> Material:
    """With slopes `gain` times as steep."""

    def change(part: Material, _: slice) -> dict[str, np.ndarray]:
        vectors = part.normal * np.array([gain, gain, 1], np.float32)
        vectors[..., 2] = vectors[..., 2].clip(1e-4, 1)
        return {"normal": unit(vectors)}

    return material if gain == 1 else _changed(material, change)


def _changed(material: Material, change: Callable[[Material, slice], dict[str, np.ndarray]]) -> Material:
    """`change` gives linear maps for some rows. Colours that were saved at 16 bits stay so."""

    def work(rows: slice) -> dict[str, np.ndarray]:
        return {
            name: encode(values, material.encodings[name], deep=material.stored[name].dtype == np.uint16)
            for name, values in change(material.part(rows).planar(), rows).items()
        }

    return replace(material, stored={**material.stored, **in_strips(material.shape, work)})

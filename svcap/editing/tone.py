"""Edits of each pixel by itself: albedo, metal, roughness and relief. The viewer's shader has the same ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svcap.images.arrays import at_depth, to_float, to_integers
from svcap.images.colour import linear_to_srgb
from svcap.images.strips import by_rows, in_strips
from svcap.material.derived import MAX_DIELECTRIC, METAL_RANGE, grey, metal_rough, smoothstep
from svcap.material.encodings import encode, unit
from svcap.material.material import Material

DARKEST_METAL = METAL_RANGE[1] + 0.005  # anything darker would be exported as a non-metal; the rest is for rounding
BLACK = 3e-4  # the darkest 8-bit colour, so that a gain can raise an empty channel
SAMPLES = 1 << 17
# A selection by colour ends at a share of the distance within which most of the material lies, so that it tells grout
# from tile however alike they are. Distances are in sRGB, and the least and the most bound the result.
TOLERANCE_SHARE, TOLERANCE_QUANTILE, TOLERANCES = 0.65, 0.95, (0.06, 0.2)
CHROMA_WEIGHT = 2.0  # in the squared distance, beside lightness


class Layers(NamedTuple):
    """Reflectance in parts, each (H, W, C). Albedo is `diffuse` + `metal`, and specular is `coat` + `metal`."""

    diffuse: np.ndarray
    metal: np.ndarray
    coat: np.ndarray
    darkest: np.ndarray  # the least mean that `metal` may be given
    share: np.ndarray  # of metal


class Albedo(NamedTuple):
    """Changes of reflectance, in the order in which they are made."""

    metal: np.ndarray | None = None  # uint8 (H, W, 1): each pixel's new share of metal
    # Whether new metal keeps the non-metal's gloss in its colour. Foil that was taken for paint had its highlight
    # subtracted as white, which left its diffuse too saturated.
    keep_gloss: bool = False
    specular_level: float | None = None  # of non-metals, over `MAX_DIELECTRIC`
    colour: np.ndarray | None = None  # the linear mean
    stops: float = 0


def _layers(material: Material, mask: np.ndarray | None, keep_gloss: bool) -> Layers:
    diffuse, specular = material.diffuse, material.specular
    base, metallic, dielectric = metal_rough(diffuse, specular)
    if mask is None:
        metal = specular * metallic
        return Layers(diffuse, metal, specular - metal, np.minimum(grey(metal), DARKEST_METAL * metallic), metallic)
    share, coat = to_float(mask), np.where(grey(specular) > MAX_DIELECTRIC, dielectric, specular)
    colour = base + BLACK + coat * (1 - metallic) * keep_gloss
    return Layers(base * (1 - share), colour * share, coat * (1 - share), DARKEST_METAL * share, share)


def _gain_towards(colour: np.ndarray, material: Material, albedo: Albedo, where: np.ndarray | None) -> np.ndarray:
    """What brings the mean albedo to `colour`, allowing for the pixels that stop at 1."""
    selected = None if where is None else np.flatnonzero(where)
    count = np.prod(material.shape) if selected is None else len(selected)
    chosen = np.arange(count) if count <= SAMPLES else np.random.default_rng(0).integers(count, size=SAMPLES)
    at = np.unravel_index((chosen if selected is None else selected[chosen])[None], material.shape)
    layers = _layers(material.part(*at), None if albedo.metal is None else albedo.metal[at], albedo.keep_gloss)
    values, gain = np.maximum(layers.diffuse + layers.metal, BLACK)[0].T.copy(), np.ones(3)
    weights = None if where is None else where[at].ravel()
    for _ in range(20):
        gain *= colour / (np.average(np.minimum(values * gain[:, None], 1), 1, weights) + 1e-9)
    return gain


def with_albedo(material: Material, albedo: Albedo, where: np.ndarray | None = None) -> Material:
    """`where`, here and below, is a uint8 selection, (H, W, 1), to which the change and its means are limited."""
    mask, keep_gloss, level, colour, stops = albedo
    if not stops and colour is None and mask is None and level is None:
        return material
    gain = np.float32(2.0**stops * (np.ones(3) if colour is None else _gain_towards(colour, material, albedo, where)))

    def change(part: Material, rows: slice) -> dict[str, np.ndarray]:
        diffuse, metal, coat, darkest, share = _layers(part, None if mask is None else mask[rows], keep_gloss)
        if colour is not None:
            diffuse = diffuse + (BLACK - diffuse - metal).clip(0, 1)
        if level is not None:
            coat = level * MAX_DIELECTRIC * (1 - share)
        metal = (metal * gain).clip(0, 1) + 1e-6
        return {"diffuse": diffuse * gain, "specular": coat + metal * (darkest / grey(metal)).clip(1, np.inf)}

    return _changed(material, change, where)


def with_roughness(material: Material, add: float, contrast: float, where: np.ndarray | None = None) -> Material:
    """`contrast` scales differences from the mean."""
    if (add, contrast) == (0, 1):
        return material
    maps = {name: material.stored[name] for name in ("roughness", "roughness_2") if name in material.stored}
    means = {name: float(np.average(image, weights=where)) / np.iinfo(image.dtype).max for name, image in maps.items()}

    def change(part: Material, _: slice) -> dict[str, np.ndarray]:
        return {name: ((part.linear(name) - mean) * contrast + mean + add).clip(0, 1) for name, mean in means.items()}

    return _changed(material, change, where)


def with_relief(material: Material, gain: float, where: np.ndarray | None = None) -> Material:
    """With slopes `gain` times as steep."""

    def change(part: Material, _: slice) -> dict[str, np.ndarray]:
        vectors = part.normal * np.array([gain, gain, 1], np.float32)
        vectors[..., 2] = vectors[..., 2].clip(1e-4, 1)
        return {"normal": unit(vectors)}

    return material if gain == 1 else _changed(material, change, where)


def similar_to(material: Material, colour: np.ndarray) -> np.ndarray:
    """The selection of the pixels whose base colour is about that linear one."""

    def distance(part: Material) -> np.ndarray:
        offset = linear_to_srgb(metal_rough(part.diffuse, part.specular).base_colour) - np.float32(
            linear_to_srgb(colour)
        )
        lightness = grey(offset)
        return np.sqrt(lightness**2 + CHROMA_WEIGHT * 3 * grey((offset - lightness) ** 2))

    sample = np.random.default_rng(0).integers(material.shape, size=(1, SAMPLES, 2))
    spread = np.quantile(distance(material.part(sample[..., 0], sample[..., 1])), TOLERANCE_QUANTILE)
    tolerance = float(np.clip(TOLERANCE_SHARE * spread, *TOLERANCES))

    def work(rows: slice) -> np.ndarray:
        return to_integers(1 - smoothstep(distance(material.part(rows).planar()), tolerance / 2, tolerance))

    return by_rows(material.shape, work)


def _changed(
    material: Material, change: Callable[[Material, slice], dict[str, np.ndarray]], where: np.ndarray | None
) -> Material:
    """`change` gives linear maps for some rows. Colours that were saved at 16 bits stay so."""

    def work(rows: slice) -> dict[str, np.ndarray]:
        part, stored = material.part(rows).planar(), {}
        for name, values in change(part, rows).items():
            encoding, before = material.encodings[name], material.stored[name][rows]
            if where is not None:
                values = (old := part.linear(name)) + (values.clip(-1, 1) - old) * to_float(where[rows])
                values = unit(values) if encoding == "normal_gl" else values
            stored[name] = encode(values, encoding, deep=before.dtype == np.uint16)
            if where is not None:  # no rounding touches what is not selected
                stored[name] = np.where(where[rows] > 0, stored[name], at_depth(before, stored[name].dtype.type))
        return stored

    return replace(material, stored={**material.stored, **in_strips(material.shape, work)})

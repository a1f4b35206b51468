"""Per-pixel edits of albedo, metal, roughness and relief. The viewer's `material.glsl` mirrors them.

Throughout, `where` is a soft selection, uint8 (H, W, 1), that limits an edit and any mean that the edit uses.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svcap.images.arrays import to_bit_depth, to_float, to_integers
from svcap.images.colour import linear_to_srgb
from svcap.images.curves import smoothstep
from svcap.images.strips import assemble_image, assemble_maps
from svcap.material.derived import MAX_DIELECTRIC_F0, METAL_RANGE, grey, metal_rough
from svcap.material.encodings import encode, unit
from svcap.material.material import Material

MIN_METAL_REFLECTANCE = METAL_RANGE[1] + 0.005  # anything darker, once rounded, could be exported as a non-metal
MIN_ALBEDO = 3e-4  # the darkest 8-bit colour, so that a gain can raise an empty channel
SAMPLES = 1 << 17  # pixels drawn to estimate a mean or a quantile
# The tolerance of a selection by colour is a fraction of a high quantile of all pixels' distances from that colour, so
# that it separates grout from tile even if they are similar. It is clamped to a range. Distances are in sRGB.
TOLERANCE_FRACTION, TOLERANCE_QUANTILE, TOLERANCE_RANGE = 0.65, 0.95, (0.06, 0.2)
CHROMA_WEIGHT = 2.0  # relative to lightness, in the squared distance


class Components(NamedTuple):
    """Linear reflectance split into diffuse, metallic and dielectric specular parts, each (H, W, C).

    Albedo is `diffuse` + `metal`, and the specular map is `dielectric_f0` + `metal`.
    """

    diffuse: np.ndarray
    metal: np.ndarray
    dielectric_f0: np.ndarray
    min_metal: np.ndarray  # lower bound on the channel mean of `metal`, so that it stays metallic
    metalness: np.ndarray  # in [0, 1]


class AlbedoEdit(NamedTuple):
    """The edits of reflectance, in the order in which they are applied."""

    metal: np.ndarray | None = None  # uint8 (H, W, 1): each pixel's new metalness
    # Whether the dielectric specular is added to the colour of pixels that become metal. Where foil was estimated as
    # paint, its highlight was subtracted as white, which left its diffuse colour too saturated.
    keep_gloss: bool = False
    specular_level: float | None = None  # F0 of non-metals, as a fraction of `MAX_DIELECTRIC_F0`
    colour: np.ndarray | None = None  # the target for the mean albedo, in linear RGB
    stops: float = 0


def _decompose(material: Material, mask: np.ndarray | None, keep_gloss: bool) -> Components:
    """Splits a material's reflectance into components, with `mask` as its new metalness if one is given."""
    diffuse, specular = material.diffuse, material.specular
    base, metallic, dielectric = metal_rough(diffuse, specular)
    if mask is None:
        metal = specular * metallic
        min_metal = np.minimum(grey(metal), MIN_METAL_REFLECTANCE * metallic)
        return Components(diffuse, metal, specular - metal, min_metal, metallic)
    metalness, dielectric_f0 = to_float(mask), np.where(grey(specular) > MAX_DIELECTRIC_F0, dielectric, specular)
    colour = base + MIN_ALBEDO + dielectric_f0 * (1 - metallic) * keep_gloss
    min_metal = MIN_METAL_REFLECTANCE * metalness
    return Components(base * (1 - metalness), colour * metalness, dielectric_f0 * (1 - metalness), min_metal, metalness)


def _gain_to_match(colour: np.ndarray, material: Material, albedo: AlbedoEdit, where: np.ndarray | None) -> np.ndarray:
    """The RGB gain that brings the mean albedo to `colour`, allowing for pixels that clip at 1."""
    selected = None if where is None else np.flatnonzero(where)
    count = np.prod(material.shape) if selected is None else len(selected)
    chosen = np.arange(count) if count <= SAMPLES else np.random.default_rng(0).integers(count, size=SAMPLES)
    at = np.unravel_index((chosen if selected is None else selected[chosen])[None], material.shape)
    components = _decompose(material.part(*at), None if albedo.metal is None else albedo.metal[at], albedo.keep_gloss)
    values, gain = np.maximum(components.diffuse + components.metal, MIN_ALBEDO)[0].T.copy(), np.ones(3)
    weights = None if where is None else where[at].ravel()
    for _ in range(20):
        gain *= colour / (np.average(np.minimum(values * gain[:, None], 1), 1, weights) + 1e-9)
    return gain


def with_albedo(material: Material, albedo: AlbedoEdit, where: np.ndarray | None = None) -> Material:
    """Applies edits of metalness, specular level, colour and brightness to the diffuse and specular maps."""
    mask, keep_gloss, level, colour, stops = albedo
    if not stops and colour is None and mask is None and level is None:
        return material
    gain = np.float32(2.0**stops * (np.ones(3) if colour is None else _gain_to_match(colour, material, albedo, where)))

    def change(part: Material, rows: slice) -> dict[str, np.ndarray]:
        strip_mask = None if mask is None else mask[rows]
        diffuse, metal, dielectric_f0, min_metal, metalness = _decompose(part, strip_mask, keep_gloss)
        if colour is not None:
            diffuse = diffuse + (MIN_ALBEDO - diffuse - metal).clip(0, 1)
        if level is not None:
            dielectric_f0 = level * MAX_DIELECTRIC_F0 * (1 - metalness)
        metal = (metal * gain).clip(0, 1) + 1e-6
        specular = dielectric_f0 + metal * (min_metal / grey(metal)).clip(1, np.inf)
        return {"diffuse": diffuse * gain, "specular": specular}

    return _apply(material, change, where)


def with_roughness(material: Material, add: float, contrast: float, where: np.ndarray | None = None) -> Material:
    """Scales roughness about its mean by `contrast`, and then offsets it by `add`."""
    if (add, contrast) == (0, 1):
        return material
    maps = {name: material.stored[name] for name in ("roughness", "roughness_2") if name in material.stored}
    means = {name: float(np.average(image, weights=where)) / np.iinfo(image.dtype).max for name, image in maps.items()}

    def change(part: Material, _: slice) -> dict[str, np.ndarray]:
        return {name: ((part.linear(name) - mean) * contrast + mean + add).clip(0, 1) for name, mean in means.items()}

    return _apply(material, change, where)


def with_relief(material: Material, gain: float, where: np.ndarray | None = None) -> Material:
    """Multiplies the slopes of the normal map by `gain`."""

    def change(part: Material, _: slice) -> dict[str, np.ndarray]:
        vectors = part.normal * np.array([gain, gain, 1], np.float32)
        vectors[..., 2] = vectors[..., 2].clip(1e-4, 1)
        return {"normal": unit(vectors)}

    return material if gain == 1 else _apply(material, change, where)


def select_by_colour(material: Material, colour: np.ndarray) -> np.ndarray:
    """Selects the pixels whose base colour is close to `colour`, in linear RGB. Returns uint8 (H, W, 1)."""

    def distance(part: Material) -> np.ndarray:
        base_colour = metal_rough(part.diffuse, part.specular).base_colour
        offset = linear_to_srgb(base_colour) - np.float32(linear_to_srgb(colour))
        lightness = grey(offset)
        return np.sqrt(lightness**2 + CHROMA_WEIGHT * 3 * grey((offset - lightness) ** 2))

    sample = np.random.default_rng(0).integers(material.shape, size=(1, SAMPLES, 2))
    spread = np.quantile(distance(material.part(sample[..., 0], sample[..., 1])), TOLERANCE_QUANTILE)
    tolerance = float(np.clip(TOLERANCE_FRACTION * spread, *TOLERANCE_RANGE))

    def work(rows: slice) -> np.ndarray:
        return to_integers(1 - smoothstep(distance(material.part(rows).planar()), tolerance / 2, tolerance))

    return assemble_image(material.shape, work)


def _apply(
    material: Material, change: Callable[[Material, slice], dict[str, np.ndarray]], where: np.ndarray | None
) -> Material:
    """Applies an edit strip by strip, blending it in by `where`. Colour maps stored at 16 bits keep that depth.

    `change` takes a strip of the material and its rows, and returns the strip's new linear maps by name.
    """

    def work(rows: slice) -> dict[str, np.ndarray]:
        part, stored = material.part(rows).planar(), {}
        for name, values in change(part, rows).items():
            encoding, before = material.encodings[name], material.stored[name][rows]
            if where is not None:
                values = (old := part.linear(name)) + (values.clip(-1, 1) - old) * to_float(where[rows])
                values = unit(values) if encoding == "normal_gl" else values
            stored[name] = encode(values, encoding, sixteen_bit=before.dtype == np.uint16)
            if where is not None:  # unselected pixels must not change, even by rounding
                stored[name] = np.where(where[rows] > 0, stored[name], to_bit_depth(before, stored[name].dtype.type))
        return stored

    return replace(material, stored={**material.stored, **assemble_maps(material.shape, work)})

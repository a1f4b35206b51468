"""A material's maps in the forms that other tools ask for, each computed when it is first needed."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import cv2
import numpy as np
from anyascii import anyascii

from svcap.images.arrays import encode_image, to_bit_depth, to_float, to_integers
from svcap.images.png import encode_rows
from svcap.images.strips import assemble_image, assemble_maps
from svcap.material import derived
from svcap.material.encodings import encode
from svcap.material.height import height
from svcap.material.material import Material
from svcap.material.occlusion import occlusion

DEFAULT_SIZE = 1.0  # metres on the longer side, for a material whose real size is unknown
UNIT_LENGTH_TOLERANCE = 1e-3  # stored normals whose lengths are this near to 1 are left as they are


def identifier(text: str) -> str:
    """A name that is valid as it stands in file names, XML, USD and every engine. Other scripts are transliterated."""
    name = "_".join(re.findall("[A-Za-z0-9]+", anyascii(text)))[:60]
    return name if name[:1].isalpha() else f"material_{name}".rstrip("_")


def _merge_channels(channels: Sequence[np.ndarray], dtype: type[np.unsignedinteger], rows: slice) -> np.ndarray:
    parts = [to_bit_depth(each[rows], dtype) for each in channels]
    return cv2.merge(parts) if len(parts) > 1 else parts[0]


class Textures:
    """A material's export textures, as integer (H, W, C) arrays or as PNG bytes.

    `bits` overrides every target's own choice of bit depth. `occlusion` scales the height used for ambient occlusion.
    """

    def __init__(self, material: Material, name: str, bits: int | None = None, occlusion: float = 1) -> None:
        self.material, self.source, self.name = material.isotropic(), material, identifier(name)
        self.bits, self._occlusion_strength = bits, occlusion
        self.size_cm: list[float] | None = material.record.get("size_cm")
        pixels = np.array(material.shape[::-1])
        metres = np.divide(self.size_cm, 100) if self.size_cm else pixels / pixels.max() * DEFAULT_SIZE
        self.metres: list[float] = metres.tolist()

    def _dtype(self, prefer_16_bits: bool = False) -> type[np.unsignedinteger]:
        return np.uint16 if (self.bits == 16 if self.bits else prefer_16_bits) else np.uint8

    def packed(self, *channels: np.ndarray, prefer_16_bits: bool = False) -> np.ndarray:
        """Pack maps into the channels of one image. Its depth is `bits` if that is set, or else as preferred."""
        if len(channels) == 1:
            return to_bit_depth(channels[0], self._dtype(prefer_16_bits))
        return assemble_image(self.material.shape, partial(_merge_channels, channels, self._dtype(prefer_16_bits)))

    def png(self, *channels: np.ndarray, prefer_16_bits: bool = False) -> bytes:
        return encode_rows(len(channels[0]), partial(_merge_channels, channels, self._dtype(prefer_16_bits)))

    def colours(self, name: str) -> np.ndarray:
        """The material's diffuse or specular map, as three-channel sRGB."""
        stored = self.material.stored[name]
        if self.material.encodings[name] == "srgb":
            return self.packed(*[stored] * (3 // stored.shape[2]))
        sixteen_bits = self.bits == 16
        return assemble_image(stored.shape, lambda rows: encode(self.material.rows(name, rows), "srgb", sixteen_bits))

    @cached_property
    def _metal_rough(self) -> dict[str, np.ndarray]:
        def work(rows: slice) -> dict[str, np.ndarray]:
            diffuse, specular = (self.material.rows(name, rows) for name in ("diffuse", "specular"))
            base, metallic, dielectric = derived.metal_rough(diffuse, specular)
            return {
                "base": encode(base, "srgb", sixteen_bit=self.bits == 16),
                "metallic": to_integers(metallic, self._dtype()),
                "level": to_integers(dielectric / derived.MAX_DIELECTRIC_F0, np.uint16),
            }

        return assemble_maps(self.material.shape, work)

    @cached_property
    def _wraps(self) -> bool:
        return (
            bool(self.material.record.get("tileable", True))
            and derived.seam_ratio(self.material.stored["normal"]) <= derived.MAX_SEAM_RATIO
        )

    @cached_property
    def _height(self) -> np.ndarray:
        return height(self.material, self._wraps)

    @cached_property
    def _height_range(self) -> float:
        return 2 * float(max(self._height.max(), -self._height.min()))

    @property
    def white(self) -> np.ndarray:
        return np.broadcast_to(np.uint8(255), (*self.material.shape, 1))

    @property
    def roughness(self) -> np.ndarray:
        return self.material.stored["roughness"]

    @property
    def metallic(self) -> np.ndarray:
        return self._metal_rough["metallic"]

    @property
    def specular_level(self) -> np.ndarray:
        """The dielectric F0 / 0.08 as uint16, so that 0.04 is mid-range, as in Blender and Unreal."""
        return self._metal_rough["level"]

    def map_specular_level(self, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A map of `convert` applied to the specular level. Its input and output both run from 0 to 1."""
        table = to_integers(convert(np.linspace(0, 1, 1 << 16)), self._dtype())
        return assemble_image(self.material.shape, lambda rows: table.take(self.specular_level[rows]))

    @cached_property
    def occlusion(self) -> np.ndarray:
        return self.packed(occlusion(self._height, self._wraps, self._occlusion_strength))

    @property
    def height_range_over_width(self) -> float:
        """The height from black to white in `height_png`, as a fraction of the sample's width."""
        return self._height_range / self.material.shape[1]

    def height_png(self, prefer_16_bits: bool = True) -> bytes:
        """The height map, with the mean height at mid-grey."""
        surface, span, dtype = self._height[..., None], self._height_range + 1e-9, self._dtype(prefer_16_bits)
        return encode_rows(len(surface), lambda rows: to_integers(surface[rows] / span + 0.5, dtype))

    @property
    def base_colour(self) -> np.ndarray:
        return self._metal_rough["base"]

    def base_colour_png(self) -> bytes:
        return encode_image(self.base_colour)

    def normal(self, green_sign: int = 1, prefer_16_bits: bool = False) -> np.ndarray:
        """The normal map, with green up (OpenGL) for a `green_sign` of 1, and down (DirectX) for −1."""
        stored, dtype, are_unit = self.material.stored["normal"], self._dtype(prefer_16_bits), self._normals_are_unit()

        def work(rows: slice) -> np.ndarray:
            if are_unit:
                part = to_bit_depth(stored[rows], dtype).copy()
            else:
                part = to_integers(self.material.rows("normal", rows) * 0.5 + 0.5, dtype)
            if green_sign < 0:
                part[..., 1] = ~part[..., 1]
            return part

        return stored if are_unit and (green_sign, dtype) == (1, stored.dtype) else assemble_image(stored.shape, work)

    def _normals_are_unit(self) -> bool:
        def errors(rows: slice) -> np.ndarray:
            vectors = to_float(self.material.stored["normal"][rows]) - 0.5
            return np.abs(cv2.transform(vectors * vectors, np.full((1, 3), 4.0)) - 1).max(1) / 2

        return assemble_image(self.material.shape, errors).max() < UNIT_LENGTH_TOLERANCE

    def normal_png(self, green_sign: int = 1, prefer_16_bits: bool = True) -> bytes:
        return encode_image(self.normal(green_sign, prefer_16_bits))

    def orm_png(self) -> bytes:
        return self.png(self.occlusion, self.roughness, self.metallic)

    def anisotropic(self) -> tuple[np.ndarray, np.ndarray]:
        """KHR_materials_anisotropy's maps: the lower roughness, and the direction and strength of its increase."""
        along, across, tangent = (self.source.linear(name) for name in ("roughness", "roughness_2", "tangent"))
        direction = np.where(along >= across, tangent[..., :2], tangent[..., 1::-1] * [-1, 1])
        low, high = np.minimum(along, across), np.maximum(along, across)
        strength = np.sqrt((high**2 - low**2) / (1 - low**2 + 1e-6))
        return to_integers(low, self._dtype()), to_integers(np.dstack([direction / 2 + 0.5, strength]), self._dtype())

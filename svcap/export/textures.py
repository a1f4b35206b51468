"""A material's maps in the forms that other tools ask for, each computed when it is first needed."""

import re
from functools import cached_property

import numpy as np
from anyascii import anyascii

from svcap.material import derived
from svcap.material.encodings import encode
from svcap.material.images import encode_image, to_integers
from svcap.material.material import Material

UNKNOWN_SIZE = 1.0  # metres on the longer side


def png(*channels: np.ndarray, deep: bool = False) -> bytes:
    """Linear data in [0, 1] as a PNG of 8 bits, or 16 if `deep`."""
    return encode_image(to_integers(np.dstack(channels), np.uint16 if deep else np.uint8))


def identifier(text: str) -> str:
    """A name that is valid as it stands in file names, XML, USD and every engine. Other scripts are transliterated."""
    name = "_".join(re.findall("[A-Za-z0-9]+", anyascii(text)))[:60]
    return name if name[:1].isalpha() else f"material_{name}".rstrip("_")


class Textures:
    def __init__(self, material: Material, name: str) -> None:
        self.material, self.source, self.name = material.isotropic(), material, identifier(name)
        self.size_cm: list[float] | None = material.record.get("size_cm")
        pixels = np.array(material.shape[::-1])
        self.metres: list[float] = (
            np.divide(self.size_cm, 100) if self.size_cm else pixels / pixels.max() * UNKNOWN_SIZE
        ).tolist()

    @cached_property
    def _metal_rough(self) -> derived.MetalRough:
        return derived.metal_rough(self.material.diffuse, self.material.specular)

    @cached_property
    def _wraps(self) -> bool:
        return derived.wrap_step(self.material.stored["normal"]) <= derived.SEAMLESS and bool(
            self.material.record.get("tileable", True)
        )

    @cached_property
    def _height(self) -> np.ndarray:
        return derived.height(self.material.normal, self._wraps)

    @property
    def metallic(self) -> np.ndarray:
        return self._metal_rough.metallic

    @property
    def specular_level(self) -> np.ndarray:
        """0.5 for a reflectance of 0.04, as Blender and Unreal have it."""
        return self._metal_rough.dielectric / derived.MAX_DIELECTRIC

    @property
    def ior(self) -> np.ndarray:
        root = np.sqrt(self._metal_rough.dielectric)
        return (1 + root) / (1 - root)

    @cached_property
    def occlusion(self) -> np.ndarray:
        return derived.occlusion(self._height, self._wraps)

    @property
    def height_range_over_width(self) -> float:
        """From black to white in `height_png`, as a share of the sample's width."""
        return float(2 * np.abs(self._height).max()) / self.material.shape[1]

    def height_png(self) -> bytes:
        """Mid-grey is the mean surface."""
        return png(self._height / (2 * np.abs(self._height).max() + 1e-9) + 0.5, deep=True)

    def base_colour_png(self) -> bytes:
        return encode_image(encode(self._metal_rough.base_colour, "srgb"))

    def normal_png(self, green: int = 1) -> bytes:
        """Green is up for 1, and down for −1."""
        return png(self.material.normal * np.array([0.5, 0.5 * green, 0.5], np.float32) + 0.5, deep=True)

    def orm_png(self) -> bytes:
        return png(self.occlusion, self.material.roughness, self.metallic)

    def anisotropic_pngs(self, occlusion: np.ndarray) -> tuple[bytes, bytes]:
        """glTF's form: ORM with the lower roughness, and the direction and strength by which it is raised."""
        along, across, tangent = (self.source.linear(name) for name in ("roughness", "roughness_2", "tangent"))
        direction = np.where(along >= across, tangent[..., :2], tangent[..., 1::-1] * [-1, 1])
        low, high = np.minimum(along, across), np.maximum(along, across)
        strength = np.sqrt((high**2 - low**2) / (1 - low**2 + 1e-6))
        return png(occlusion, low, self.metallic), png(direction / 2 + 0.5, strength)

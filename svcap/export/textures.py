"""A material's maps in the forms that other tools ask for, each computed when it is first needed."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
from anyascii import anyascii

from svcap.material import derived
from svcap.material.colour import linear_to_srgb
from svcap.material.encodings import encode
from svcap.material.images import encode_image, to_integers
from svcap.material.material import Material
from svcap.material.occlusion import occlusion
from svcap.material.strips import in_strips

UNKNOWN_SIZE = 1.0  # metres on the longer side


def identifier(text: str) -> str:
    """A name that is valid as it stands in file names, XML, USD and every engine. Other scripts are transliterated."""
    name = "_".join(re.findall("[A-Za-z0-9]+", anyascii(text)))[:60]
    return name if name[:1].isalpha() else f"material_{name}".rstrip("_")


class Textures:
    """`bits` is the depth of every picture, in place of each target's own choice. `occlusion` is its strength."""

    def __init__(self, material: Material, name: str, bits: int | None = None, occlusion: float = 1) -> None:
        self.material, self.source, self.name = material.isotropic(), material, identifier(name)
        self.bits, self._strength = bits, occlusion
        self.size_cm: list[float] | None = material.record.get("size_cm")
        pixels = np.array(material.shape[::-1])
        self.metres: list[float] = (
            np.divide(self.size_cm, 100) if self.size_cm else pixels / pixels.max() * UNKNOWN_SIZE
        ).tolist()

    def _integers(self, values: Callable[[slice], np.ndarray], deep: bool = False) -> np.ndarray:
        dtype = np.uint16 if (self.bits == 16 if self.bits else deep) else np.uint8
        return in_strips(self.material.shape, lambda rows: {"": to_integers(values(rows), dtype)})[""]

    def packed(self, *channels: np.ndarray, deep: bool = False) -> np.ndarray:
        """Linear data in [0, 1] as one picture: of 8 bits, or 16 if the target can use a `deep` one."""
        return self._integers(lambda rows: np.dstack([channel[rows] for channel in channels]), deep)

    def png(self, *channels: np.ndarray, deep: bool = False) -> bytes:
        return encode_image(self.packed(*channels, deep=deep))

    def colours(self, linear: Callable[[Material], np.ndarray]) -> np.ndarray:
        """A picture in sRGB, from a function of some of the material's rows."""
        return self._integers(lambda rows: linear_to_srgb(linear(self.material.part(rows))))

    @cached_property
    def _metal_rough(self) -> dict[str, np.ndarray]:
        def work(rows: slice) -> dict[str, np.ndarray]:
            part = self.material.part(rows)
            base, metallic, dielectric = derived.metal_rough(part.diffuse, part.specular)
            return {"base": encode(base, "srgb", deep=self.bits == 16), "metallic": metallic, "dielectric": dielectric}

        return in_strips(self.material.shape, work)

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
        return self._metal_rough["metallic"]

    @property
    def specular_level(self) -> np.ndarray:
        """0.5 for a reflectance of 0.04, as Blender and Unreal have it."""
        return self._metal_rough["dielectric"] / derived.MAX_DIELECTRIC

    @property
    def ior(self) -> np.ndarray:
        root = np.sqrt(self._metal_rough["dielectric"])
        return (1 + root) / (1 - root)

    @cached_property
    def occlusion(self) -> np.ndarray:
        return occlusion(self._height * self._strength, self._wraps)

    @property
    def height_range_over_width(self) -> float:
        """From black to white in `height_png`, as a share of the sample's width."""
        return float(2 * np.abs(self._height).max()) / self.material.shape[1]

    def height_png(self, deep: bool = True) -> bytes:
        """Mid-grey is the mean surface."""
        return self.png(self._height / (2 * np.abs(self._height).max() + 1e-9) + 0.5, deep=deep)

    @property
    def base_colour(self) -> np.ndarray:
        return self._metal_rough["base"]

    def base_colour_png(self) -> bytes:
        return encode_image(self.base_colour)

    def normal(self, green: int = 1, deep: bool = False) -> np.ndarray:
        """Green is up for 1, and down for −1."""
        scale = np.array([0.5, 0.5 * green, 0.5], np.float32)
        return self._integers(lambda rows: self.material.part(rows).normal * scale + 0.5, deep)

    def normal_png(self, green: int = 1, deep: bool = True) -> bytes:
        return encode_image(self.normal(green, deep))

    def orm_png(self) -> bytes:
        return self.png(self.occlusion, self.material.roughness, self.metallic)

    def anisotropic(self, occlusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """glTF's form: ORM with the lower roughness, and the direction and strength by which it is raised."""
        along, across, tangent = (self.source.linear(name) for name in ("roughness", "roughness_2", "tangent"))
        direction = np.where(along >= across, tangent[..., :2], tangent[..., 1::-1] * [-1, 1])
        low, high = np.minimum(along, across), np.maximum(along, across)
        strength = np.sqrt((high**2 - low**2) / (1 - low**2 + 1e-6))
        return self.packed(occlusion, low, self.metallic), self.packed(direction / 2 + 0.5, strength)

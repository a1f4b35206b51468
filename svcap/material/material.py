"""The `Material` type."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from svcap.images.arrays import fit_within
from svcap.images.strips import assemble_image, parallel_map, planar
from svcap.material import encodings, folder


@dataclass(frozen=True, eq=False)
class Material:
    """Maps of one flat sample, all of one size, with row 0 on top.

    They are held as the integers that their files hold, which takes a third of the memory and makes saving and
    loading exact. The properties decode them on each use.
    """

    stored: Mapping[str, np.ndarray]  # by name, (H, W, C)
    encodings: Mapping[str, str] = field(default_factory=lambda: dict(encodings.REQUIRED))
    record: dict[str, Any] = field(default_factory=dict)  # where it came from; see docs/formats.md
    origin: str | None = None  # source ID of the folder that it was loaded from (see `svcap.outputs`); never saved
    warnings: tuple[str, ...] = ()  # what the user should know of how it was just made or read; never saved

    @classmethod
    def from_maps(cls, diffuse: np.ndarray, specular: np.ndarray, roughness: np.ndarray, normal: np.ndarray) -> Self:
        """Build a material from linear arrays, shaped as the properties of the same names."""
        arrays = zip(encodings.REQUIRED.items(), (diffuse, specular, roughness, normal), strict=True)
        return cls({name: encodings.encode(array, encoding) for (name, encoding), array in arrays})

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width in pixels."""
        height, width = self.stored["diffuse"].shape[:2]
        return height, width

    def linear(self, name: str) -> np.ndarray:
        """Decode the named map to linear float32, (H, W, C)."""
        return encodings.decode(self.stored[name], self.encodings[name])

    @property
    def diffuse(self) -> np.ndarray:
        """(H, W, 3) linear albedo in [0, 1]."""
        return self.linear("diffuse")

    @property
    def specular(self) -> np.ndarray:
        """(H, W, 3) linear reflectance at normal incidence, in [0, 1]."""
        return self.linear("specular")

    @property
    def roughness(self) -> np.ndarray:
        """(H, W, 1) in [0, 1]; GGX's α is its square."""
        return self.linear("roughness")

    @property
    def normal(self) -> np.ndarray:
        """(H, W, 3) unit vectors: x right, y up, z towards the camera."""
        return self.linear("normal")

    @property
    def anisotropic(self) -> bool:
        """Whether it has a `tangent` map. `roughness` is then along the tangent, and `roughness_2` across it."""
        return encodings.ANISOTROPIC.keys() <= self.stored.keys()

    def part(self, *index: slice | np.ndarray) -> Self:
        """Index every map by rows, or by rows and columns. `record` still describes the whole material."""
        return replace(self, stored={name: image[index] for name, image in self.stored.items()})

    def planar(self) -> Self:
        """A copy with each channel contiguous in memory, which speeds up arithmetic on the stored and decoded maps."""
        return replace(self, stored={name: planar(image) for name, image in self.stored.items()})

    def rows(self, name: str, rows: slice) -> np.ndarray:
        """Decode some rows of the named map to linear float32, with each channel contiguous in memory."""
        return encodings.decode(planar(self.stored[name][rows]), self.encodings[name])

    def with_maps(self, kinds: Mapping[str, str], **values: np.ndarray) -> Self:
        """A copy with these linear maps added or replaced; `kinds` gives their encodings."""
        added = {name: encodings.encode(array, kinds[name]) for name, array in values.items()}
        return replace(self, stored={**self.stored, **added}, encodings={**self.encodings, **kinds})

    def isotropic(self) -> Self:
        """The material without anisotropy. Its roughness is the geometric mean, which keeps the highlight's area."""
        if not self.anisotropic:
            return self

        def mean(rows: slice) -> np.ndarray:
            return encodings.encode(np.sqrt(self.rows("roughness", rows) * self.rows("roughness_2", rows)), "linear")

        four = {name: self.stored[name] for name in encodings.REQUIRED} | {
            "roughness": assemble_image(self.shape, mean)
        }
        return replace(self, stored=four, encodings=dict(encodings.REQUIRED))

    def resized(self, longest: int) -> Self:
        """A copy with `longest` pixels on the longer side. It averages encoded values, which suffices for previews."""
        return self.with_each(lambda image: fit_within(image, longest, True))

    def with_each(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """A copy with `change` applied to every stored map, in parallel."""
        return replace(self, stored=dict(zip(self.stored, parallel_map(change, self.stored.values()), strict=True)))

    def save(self, path: str | PathLike[str], *, previews: Mapping[str, bytes] = {}, force: bool = False) -> None:
        """Write a material folder, whole or not at all. `previews` are ready-made files, by name.

        Without `force`, nothing is replaced but untouched output from the same photo, or edits of the same material.
        """
        folder.write(Path(path), self.stored, self.encodings, self.record, previews, force)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a material folder: svcap's, or another tool's PBR set."""
        return cls(*folder.read(Path(path)))

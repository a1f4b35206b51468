"""A summary of an estimated material for the user: whether it is metal, its albedo and its roughness."""

from typing import NamedTuple

from svcap.material.derived import metal_rough
from svcap.material.material import Material

SUBSAMPLED_SIZE = 256  # texels along the longer side, from which the means are taken
ALL_METAL, SOME_METAL = 0.9, 0.005  # mean metallic above which the sample is called metal, and partly metal
MIN_GLOSS_WEIGHT = 0.5  # the least `gloss_weight` at which the albedo is said to come from the highlight
COULD_BE_METAL = "bare metal would look the same; if that is what it is, give --metal yes"


class Decisions(NamedTuple):
    kind: str  # "metal", "non-metal", or a percentage of metal
    albedo: float  # the mean base colour
    albedo_source: str
    roughness: float

    @classmethod
    def of(cls, material: Material) -> "Decisions":
        stride = slice(None, None, max(max(material.shape) // SUBSAMPLED_SIZE, 1))
        subsampled, exposure = material.part(stride, stride), material.record.get("exposure", {})
        base_colour, metallic, _ = metal_rough(subsampled.diffuse, subsampled.specular)
        metal_fraction = float(metallic.mean())
        partial_metal = f"{metal_fraction:.0%} metal" if metal_fraction > SOME_METAL else "non-metal"
        kind = "metal" if metal_fraction > ALL_METAL else partial_metal
        if exposure.get("source") == "sheet":
            source = "measured on the sheet"
        else:
            source = "judged by its gloss" if exposure.get("gloss_weight", 0) >= MIN_GLOSS_WEIGHT else "a guess"
        return cls(kind, float(base_colour.mean()), source, float(subsampled.roughness.mean()))

    def in_words(self) -> str:
        """The summary as one line, with the option that changes each value."""
        return (
            f"{self.kind} (--metal); albedo {self.albedo:.2f}, {self.albedo_source} (edit --brightness); "
            f"roughness {self.roughness:.2f} (edit --roughness)"
        )

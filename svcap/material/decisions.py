"""What svcap decided about a material, as numbers and in words."""

from typing import NamedTuple

from svcap.material.derived import metal_rough
from svcap.material.material import Material

SAMPLES = 256  # texels along the longer side, from which the means are taken
ALL_METAL, SOME_METAL = 0.9, 0.005  # shares of the sample
FROM_GLOSS = 0.5  # the least `gloss_weight` at which the albedo is said to come from the highlight
COULD_BE_METAL = "bare metal would look the same; if that is what it is, give --metal yes"


class Decisions(NamedTuple):
    kind: str  # metal or not
    albedo: float  # the mean base colour
    albedo_source: str
    roughness: float

    @classmethod
    def of(cls, material: Material) -> "Decisions":
        every = slice(None, None, max(max(material.shape) // SAMPLES, 1))
        sparse, exposure = material.part(every, every), material.record.get("exposure", {})
        base_colour, metallic, _ = metal_rough(sparse.diffuse, sparse.specular)
        share = float(metallic.mean())
        kind = "metal" if share > ALL_METAL else f"{share:.0%} metal" if share > SOME_METAL else "non-metal"
        if exposure.get("source") == "sheet":
            source = "measured on the sheet"
        else:
            source = "judged by its gloss" if exposure.get("gloss_weight", 0) >= FROM_GLOSS else "a guess"
        return cls(kind, float(base_colour.mean()), source, float(sparse.roughness.mean()))

    def in_words(self) -> str:
        """Each with the option that changes it."""
        return (
            f"{self.kind} (--metal); albedo {self.albedo:.2f}, {self.albedo_source} (edit --brightness); "
            f"roughness {self.roughness:.2f} (edit --roughness)"
        )

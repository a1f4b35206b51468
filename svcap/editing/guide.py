"""What the eye would notice of a material, as one image in which to look for matching places."""

import numpy as np

from svcap.material.images import fit_within, to_float
from svcap.material.material import Material


def guide(material: Material, longest: int) -> np.ndarray:
    """Brightness, roughness and the two slopes, (h, w, 4), with at most `longest` pixels a side."""
    diffuse, specular, roughness, normal = (
        to_float(fit_within(material.stored[name], longest)) for name in ("diffuse", "specular", "roughness", "normal")
    )
    return np.dstack([diffuse.mean(2) + specular.mean(2), roughness[..., 0] * 0.5, normal[..., :2]])

"""What the eye would notice of a material, as one image in which to look for matching places."""

import numpy as np

from svcap.material.derived import grey
from svcap.material.images import thumbnail, to_float
from svcap.material.material import Material


def guide(material: Material, longest: int) -> np.ndarray:
    """Brightness, roughness and the two slopes, (h, w, 4), with at most `longest` pixels a side."""
    diffuse, specular, roughness, normal = (
        to_float(thumbnail(material.stored[name], longest)) for name in ("diffuse", "specular", "roughness", "normal")
    )
    return np.dstack([_brightness(diffuse) + _brightness(specular), roughness[..., 0] * 0.5, normal[..., :2]])


def _brightness(colours: np.ndarray) -> np.ndarray:
    return grey(colours) if colours.shape[2] == 3 else colours

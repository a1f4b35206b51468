"""What the eye would notice of a material, as one image in which to look for matching places."""

import cv2
import numpy as np

from svcap.images.arrays import thumbnail, to_float
from svcap.material.material import Material

# From stored red, green and blue to brightness and two opponent colours.
OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [0.4, 0, -0.4], [-0.25, 0.5, -0.25]], np.float32).T
GRAIN = 0.3  # how far the directions of a grain's gradients agree, at least


def guide(material: Material, longest: int) -> np.ndarray:
    """Brightness, roughness, the two slopes and two colours, (h, w, 6), with at most `longest` pixels a side."""
    diffuse, specular, roughness, normal = (
        to_float(thumbnail(material.stored[name], longest)) for name in ("diffuse", "specular", "roughness", "normal")
    )
    colour = np.broadcast_to(diffuse + specular, normal.shape) @ OPPONENT
    return np.dstack([colour[..., 0], roughness[..., 0] * 0.5, normal[..., :2], colour[..., 1:]])


def doubled_gradients(image: np.ndarray) -> np.ndarray:
    """For each pixel of one channel, its gradient as a complex number, at twice its angle and its length squared."""
    down, across = np.gradient(cv2.GaussianBlur(image, (0, 0), 1.5))
    return (across + 1j * down) ** 2


def grain(image: np.ndarray) -> complex:
    """Of one channel: at twice the angle of its gradients, and as long as their directions agree, up to 1."""
    doubled = doubled_gradients(image)
    return complex(doubled.sum() / (np.abs(doubled).sum() + 1e-12))

"""Guide images, the low-resolution features of a material on which patches are matched, and their orientation."""

import cv2
import numpy as np

from svcap.images.arrays import thumbnail, to_float
from svcap.material.material import Material

# From stored red, green and blue to brightness and two opponent colours.
OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [0.4, 0, -0.4], [-0.25, 0.5, -0.25]], np.float32).T
MIN_COHERENCE = 0.3  # gradients whose orientations are this coherent indicate a grain, as of wood


def guide(material: Material, longest: int) -> np.ndarray:
    """A material's guide image, (h, w, 6), with at most `longest` pixels a side.

    Its channels are brightness, roughness, the normal's x and y, and two opponent colours.
    """
    diffuse, specular, roughness, normal = (
        to_float(thumbnail(material.stored[name], longest)) for name in ("diffuse", "specular", "roughness", "normal")
    )
    colour = np.broadcast_to(diffuse + specular, normal.shape) @ OPPONENT
    return np.dstack([colour[..., 0], roughness[..., 0] * 0.5, normal[..., :2], colour[..., 1:]])


def double_angle_gradients(image: np.ndarray) -> np.ndarray:
    """The gradients of an (h, w) image as squared complex numbers, so that opposite gradients add up."""
    down, across = np.gradient(cv2.GaussianBlur(image, (0, 0), 1.5))
    return (across + 1j * down) ** 2


def mean_orientation(image: np.ndarray) -> complex:
    """The dominant gradient orientation of an (h, w) image, from its structure tensor, as a complex number.

    The argument is twice the gradients' angle, and the modulus is their coherence, in [0, 1]. The real part, called
    verticality, is positive for a vertical grain and negative for a horizontal one.
    """
    doubled = double_angle_gradients(image)
    return complex(doubled.sum() / (np.abs(doubled).sum() + 1e-12))

"""Quantities derived from the four stored maps: base colour and metallic, slopes, and measures of seams."""

from typing import NamedTuple

import cv2
import numpy as np

from svcap.images.curves import smoothstep

MAX_DIELECTRIC_F0 = 0.08  # the F0 at which a renderer's "specular level" input reaches 1
METAL_RANGE = (0.1, 0.22)  # the F0 over which metallic may rise from 0 to 1, however dark the diffuse colour
MAX_SEAM_RATIO = 1.3  # the largest `seam_ratio` of an image that tiles without a seam


class MetalRough(NamedTuple):
    base_colour: np.ndarray  # (H, W, 3) linear
    metallic: np.ndarray  # (H, W, 1)
    dielectric: np.ndarray  # (H, W, 1): the non-metal's reflectance at normal incidence


def grey(colours: np.ndarray) -> np.ndarray:
    """The mean of three channels, (H, W, 1)."""
    return (colours[..., :1] + colours[..., 1:2] + colours[..., 2:]) / 3


def metal_rough(diffuse: np.ndarray, specular: np.ndarray) -> MetalRough:
    """Convert linear (H, W, 3) diffuse and specular maps to the metallic-roughness workflow.

    It inverts diffuse = base (1 − m) and specular = dielectric (1 − m) + base m, favouring a metallic m of 0 or 1.
    """
    specular_mean = grey(specular)
    if specular_mean.max() <= MAX_DIELECTRIC_F0:
        return MetalRough(diffuse, np.zeros_like(specular_mean), specular_mean)
    diffuse_mean = grey(diffuse)
    specular_share = specular_mean / (specular_mean + diffuse_mean + 1e-6)
    metallic = smoothstep(specular_mean, *METAL_RANGE) * smoothstep(specular_share, 0.15, 0.75)
    dielectric = np.minimum(specular_mean, MAX_DIELECTRIC_F0) * (1 - metallic) + 0.04 * metallic
    # Reflectance that a dielectric cannot hold goes to the base colour, so that no light is lost.
    surplus = (specular - dielectric * (1 - metallic)).clip(0, 1) * (specular_mean > MAX_DIELECTRIC_F0)
    # On a non-metal the surplus takes the diffuse hue, since adding it as it is would change the material's colour.
    tinted = grey(surplus) * (diffuse + 1e-4) / (diffuse_mean + 1e-4)
    surplus = tinted + (surplus - tinted) * smoothstep(metallic, 0, 0.25)
    return MetalRough((diffuse + surplus).clip(0, 1), metallic, dielectric)


def line_differences(image: np.ndarray, axis: int) -> np.ndarray:
    """The mean absolute difference of each row (column, for axis 1) from the one before, over the image's average.

    The first is compared with the last.
    """
    step = max(image.shape[1 - axis] // 512, 1)
    sample = np.ascontiguousarray(image[::step]) if axis else image.take(np.arange(0, image.shape[1], step), axis=1)
    differences = cv2.absdiff(*(each.reshape(len(sample), -1) for each in (sample, np.roll(sample, 1, axis))))
    sums = cv2.reduce(differences, 1 - axis, cv2.REDUCE_SUM, dtype=cv2.CV_32F)
    steps = sums.reshape(image.shape[axis], -1).sum(1)
    return steps / (steps.mean() + 1e-9)


def seam_ratio(image: np.ndarray) -> float:
    """The strength of the seam in a tiled image: the difference across its edges over that between adjacent pixels.

    The worse axis counts.
    """
    return max(float(line_differences(image, axis)[0]) for axis in (0, 1))


def slopes(normal: np.ndarray) -> np.ndarray:
    """The slopes (nx / nz, ny / nz) of (..., 3) normals. nz is clamped, as compressed maps have stray texels near 0."""
    return normal[..., :2] / normal[..., 2:].clip(0.3, np.inf)


def frequencies(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The x and y frequencies of `np.fft.rfft2` for that shape, in radians per pixel, with y up."""
    across, down = np.fft.rfftfreq(shape[1]) * 2 * np.pi, np.fft.fftfreq(shape[0])[:, None] * 2 * np.pi
    return across.astype(np.float32), -down.astype(np.float32)

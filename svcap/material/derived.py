"""Maps that follow from the four: base colour and metallic, and slopes."""

from typing import NamedTuple

import cv2
import numpy as np

MAX_DIELECTRIC = 0.08  # the most reflectance at normal incidence that a "specular level" input can say
METAL_RANGE = (0.1, 0.22)  # nothing below this reflectance is metal, however dark its diffuse colour
SEAMLESS = 1.3  # see `wrap_step`


class MetalRough(NamedTuple):
    base_colour: np.ndarray  # (H, W, 3) linear
    metallic: np.ndarray  # (H, W, 1)
    dielectric: np.ndarray  # (H, W, 1): the non-metal's reflectance at normal incidence


def smoothstep(values: np.ndarray, low: float, high: float) -> np.ndarray:
    t = np.clip((values - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)


def grey(colours: np.ndarray) -> np.ndarray:
    """The mean of three channels, (H, W, 1)."""
    return (colours[..., :1] + colours[..., 1:2] + colours[..., 2:]) / 3


def metal_rough(diffuse: np.ndarray, specular: np.ndarray) -> MetalRough:
    """Inverts diffuse = base (1 − m) and specular = dielectric (1 − m) + base m, leaning to pure metal or none."""
    gloss = grey(specular)
    if gloss.max() <= MAX_DIELECTRIC:
        return MetalRough(diffuse, np.zeros_like(gloss), gloss)
    matte = grey(diffuse)
    metallic = smoothstep(gloss, *METAL_RANGE) * smoothstep(gloss / (gloss + matte + 1e-6), 0.15, 0.75)
    dielectric = np.minimum(gloss, MAX_DIELECTRIC) * (1 - metallic) + 0.04 * metallic
    # Reflectance that a dielectric cannot hold goes to the base colour, so that no light is lost.
    surplus = (specular - dielectric * (1 - metallic)).clip(0, 1) * (gloss > MAX_DIELECTRIC)
    # A non-metal's takes the hue of its diffuse: grey or tinted gloss would make it another colour.
    in_hue = grey(surplus) * (diffuse + 1e-4) / (matte + 1e-4)
    surplus = in_hue + (surplus - in_hue) * smoothstep(metallic, 0, 0.25)
    return MetalRough((diffuse + surplus).clip(0, 1), metallic, dielectric)


def line_steps(image: np.ndarray, axis: int) -> np.ndarray:
    """For each row, or each column for axis 1, the mean step from the one before it over the usual step. It wraps."""
    step = max(image.shape[1 - axis] // 512, 1)
    sample = np.ascontiguousarray(image[::step]) if axis else image.take(np.arange(0, image.shape[1], step), axis=1)
    differences = cv2.absdiff(*(each.reshape(len(sample), -1) for each in (sample, np.roll(sample, 1, axis))))
    sums = cv2.reduce(differences, 1 - axis, cv2.REDUCE_SUM, dtype=cv2.CV_32F)
    steps = sums.reshape(image.shape[axis], -1).sum(1)
    return steps / (steps.mean() + 1e-9)


def wrap_step(image: np.ndarray) -> float:
    """The mean step across an image's wrap over that between neighbouring pixels, on the worse of its two axes."""
    return max(float(line_steps(image, axis)[0]) for axis in (0, 1))


def slopes(normal: np.ndarray) -> np.ndarray:
    """(nx / nz, ny / nz), with the stray texels of compressed maps kept finite."""
    return normal[..., :2] / normal[..., 2:].clip(0.3, np.inf)


def frequencies(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Radians a pixel along x and along y, which is up, for `np.fft.rfft2`."""
    across, down = np.fft.rfftfreq(shape[1]) * 2 * np.pi, np.fft.fftfreq(shape[0])[:, None] * 2 * np.pi
    return across.astype(np.float32), -down.astype(np.float32)

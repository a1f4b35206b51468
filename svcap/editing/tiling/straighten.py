"""Make a fine pattern regular. Perspective, the lens and a cloth's own slack all let its rows drift out of step.

The phase of each of its two strongest waves is followed outwards from the middle, and the image is bent so that those
phases are linear.
"""

from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.tiling.fields import along_rays, blurred, enlarged, pixel_grid, reduced, sampled
from svcap.editing.tiling.repeat import autocorrelation

FEWEST_WAVES = 9  # across the image; fewer cannot drift far, and are aligned at the seam instead
PROMINENCE = 5  # of a wave's power over the usual at its frequency
COHERENT = 0.75  # how well a smooth phase must explain a wave: 1 for perfectly
LOST = 0.45  # a wave that is explained less well than this on the way is given up
DEGREE = 4
WORTHWHILE = 1.25


class Wave(NamedTuple):
    frequency: np.ndarray  # radians a pixel, along x and y
    lag: np.ndarray  # (h, w), small: radians by which it is ahead of a plane wave


def straightening(detail: np.ndarray) -> np.ndarray:
    """For each pixel of the straightened image, how far from there to read it, (H, W, 2).

    Zero unless the pattern then repeats clearly better: a brick that is out of line should stay so.
    """
    grid, waves = pixel_grid(detail.shape), _waves(detail)
    best, regularity = np.zeros_like(grid), _regularity(detail) if waves else 0
    for some in (waves[: count + 1] for count in range(len(waves))):
        lags = np.dstack([enlarged(wave.lag, detail.shape) for wave in some])
        ahead = (lags @ np.linalg.pinv([wave.frequency for wave in some]).T).astype(np.float32)
        shift = -ahead
        for _ in range(4):  # the inverse of a small displacement
            shift = -sampled(ahead, grid + shift)
        if (now := _regularity(sampled(detail, grid + shift))) > WORTHWHILE * regularity:
            best, regularity = shift, now
    return best


def _regularity(detail: np.ndarray) -> float:
    """How well it matches itself a tile away, across and down."""
    match, (height, width) = autocorrelation(detail), detail.shape[:2]
    across = match[round(0.85 * height) : round(1.15 * height), round(1.55 * width) : round(1.8 * width)]
    down = match[round(1.55 * height) : round(1.8 * height), round(0.85 * width) : round(1.15 * width)]
    return float(across.max() + down.max())


def _waves(detail: np.ndarray) -> list[Wave]:
    """At most two, which cross."""
    height, width = detail.shape[:2]
    # The middle counts most, since drift would smear a peak of the whole.
    window = np.outer(np.hanning(height), np.hanning(width))[..., None] ** 2
    power = np.fft.fftshift(np.square(np.abs(np.fft.fft2(detail * window, axes=(0, 1)))).sum(2))
    power = cv2.GaussianBlur(power, (0, 0), 1)
    cycles = (pixel_grid(power.shape) - [width // 2, height // 2]) / [width, height]
    count = np.linalg.norm(cycles, axis=2) * min(height, width)
    # A grain is strong along a whole line of frequencies; a wave stands out along that line too.
    along = along_rays(power, (0.6, 0.75, 1.25, 1.4))
    peaks = (power == cv2.dilate(power, np.ones((7, 7)))) & (count >= FEWEST_WAVES) & (cycles[..., 1] >= 0)
    peaks &= (power > PROMINENCE * np.median(along, axis=0)) & (power > power.max() / 100)
    waves: list[Wave] = []
    for frequency in 2 * np.pi * cycles[peaks][np.argsort(-power[peaks])[:8]]:
        crosses = all(_sine(frequency, wave.frequency) > 0.5 for wave in waves)
        if len(waves) < 2 and crosses and (wave := _followed(detail, frequency)):
            waves.append(wave)
    return waves


def _sine(a: np.ndarray, b: np.ndarray) -> float:
    return float(abs(np.linalg.det([a, b])) / np.linalg.norm(a) / np.linalg.norm(b))


def _turned_back(phase: np.ndarray) -> np.ndarray:
    """exp(−i phase), several times faster."""
    return np.cos(single := phase.astype(np.float32)) - 1j * np.sin(single)


def _followed(detail: np.ndarray, frequency: np.ndarray) -> Wave | None:
    across, down = (np.exp(-1j * f * np.arange(n)) for f, n in zip(frequency, detail.shape[1::-1], strict=True))
    carrier = np.outer(down.astype(np.complex64), across.astype(np.complex64))
    parts = carrier.real.copy(), carrier.imag.copy()
    beats = np.dstack([reduced(plane, parts[0]) + 1j * reduced(plane, parts[1]) for plane in cv2.split(detail)])
    sigma = max(0.6 * 2 * np.pi / np.linalg.norm(frequency) / max(detail.shape), 0.012)

    def smooth(field: np.ndarray) -> np.ndarray:
        return blurred(field.real, sigma) + 1j * blurred(field.imag, sigma)

    x, y = np.meshgrid(*(np.linspace(-1, 1, side) for side in beats.shape[1::-1]))
    distance = np.hypot(x, y)
    # The channels show one wave at different phases. Their principal component shows it best.
    middle = np.dstack([smooth(beat) for beat in np.moveaxis(beats, 2, 0)])[distance < 0.5]
    beat = beats @ np.linalg.eigh(middle.conj().T @ middle)[1][:, -1]
    powers = [(i, n - i) for n in range(DEGREE + 1) for i in range(n + 1)]
    basis, order = np.dstack([x**i * y**j for i, j in powers]), np.sum(powers, 1)
    lag = np.full(x.shape, np.angle(smooth(beat)[len(x) // 2, x.shape[1] // 2]))
    for radius in (*np.arange(0.15, 1.5, 0.08), 1.5, 1.5):
        rest = smooth(beat * _turned_back(lag))
        inside, terms = np.flatnonzero(distance < radius), np.sum(order <= 1 + (DEGREE - 1) * min(radius + 0.1, 1))
        near, known = rest.ravel()[inside], basis.reshape(-1, len(powers))[inside, :terms]
        if radius > 0.6 and near.real.sum() < LOST * np.abs(near).sum():
            return None
        weighted = known * np.abs(near)[:, None]
        phase = lag.ravel()[inside] + np.angle(near)
        lag = basis[..., :terms] @ np.linalg.lstsq(weighted.T @ known, weighted.T @ phase)[0]
    rest = smooth(beat * _turned_back(lag))
    if rest.real.sum() <= COHERENT * np.abs(rest).sum():
        return None
    plane = np.linalg.lstsq(basis[..., :3].reshape(-1, 3), lag.ravel())[0]
    return Wave(frequency + plane[:0:-1] * 2 / detail.shape[1::-1], lag - basis[..., :3] @ plane)

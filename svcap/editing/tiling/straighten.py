"""Warping a fine periodic pattern to be regular, undoing perspective, lens distortion and the slack of a cloth.

The two strongest sinusoids are demodulated, their phases are unwrapped from the centre outwards by polynomial fits, and
the image is warped so that those phases become linear. `detail` is a high-passed guide image, (H, W, C).
"""

from typing import NamedTuple

import cv2
import numpy as np

from svcap.editing.tiling.fields import local_means, pixel_grid, sample_bicubic, sample_radially, upsample, wide_blur
from svcap.editing.tiling.periodicity import autocorrelation

MIN_CYCLES = 9  # across the image; fewer cannot drift far, and are aligned at the seam instead
PROMINENCE = 5  # least ratio of a peak's power to the median along its radial line in the spectrum
MIN_FINAL_COHERENCE = 0.75  # how well the fitted phase must explain a wave, where 1 is perfectly
MIN_TRACKING_COHERENCE = 0.45  # a wave is abandoned if the same measure falls below this during unwrapping
DEGREE = 4  # of the polynomial that models the phase
MIN_IMPROVEMENT = 1.25  # factor by which a warp must raise `_regularity` to be used


class Wave(NamedTuple):
    """One sinusoid of a pattern, with its smooth deviation from a plane wave."""

    frequency: np.ndarray  # radians per pixel, along x and y
    phase_offset: np.ndarray  # (h, w) at low resolution: radians by which it leads the plane wave


def straightening_warp(detail: np.ndarray) -> np.ndarray:
    """The backward warp that straightens a pattern, as pixel offsets (H, W, 2).

    It is zero unless the pattern then repeats clearly better: a single brick that is out of line should stay so.
    """
    grid, waves = pixel_grid(detail.shape), _dominant_waves(detail)
    best, regularity = np.zeros_like(grid), _regularity(detail) if waves else 0
    for subset in (waves[: count + 1] for count in range(len(waves))):
        phase_offsets = np.dstack([upsample(wave.phase_offset, detail.shape) for wave in subset])
        displacement = (phase_offsets @ np.linalg.pinv([wave.frequency for wave in subset]).T).astype(np.float32)
        shift = -displacement
        for _ in range(4):  # invert the displacement by fixed-point iteration
            shift = -sample_bicubic(displacement, grid + shift)
        if (candidate := _regularity(sample_bicubic(detail, grid + shift))) > MIN_IMPROVEMENT * regularity:
            best, regularity = shift, candidate
    return best


def _regularity(detail: np.ndarray) -> float:
    """The sum of the highest autocorrelations across and down, at lags of 55 to 80% of the side, as a tile has.

    The autocorrelation has twice the image's size, with zero lag at its centre.
    """
    correlation, (height, width) = autocorrelation(detail), detail.shape[:2]
    across = correlation[round(0.85 * height) : round(1.15 * height), round(1.55 * width) : round(1.8 * width)]
    down = correlation[round(1.55 * height) : round(1.8 * height), round(0.85 * width) : round(1.15 * width)]
    return float(across.max() + down.max())


def _dominant_waves(detail: np.ndarray) -> list[Wave]:
    """Finds up to two strong sinusoids, at over 30° to each other, whose phase can be tracked over the image."""
    height, width = detail.shape[:2]
    # The window favours the centre, since drift over the whole image would smear the spectral peaks.
    window = np.outer(np.hanning(height), np.hanning(width))[..., None] ** 2
    power = np.fft.fftshift(np.square(np.abs(np.fft.fft2(detail * window, axes=(0, 1)))).sum(2))
    power = cv2.GaussianBlur(power, (0, 0), 1)
    cycles = (pixel_grid(power.shape) - [width // 2, height // 2]) / [width, height]
    count = np.linalg.norm(cycles, axis=2) * min(height, width)
    # Wood grain has power all along a radial line of the spectrum, whereas a sinusoid stands out from that line.
    along = sample_radially(power, (0.6, 0.75, 1.25, 1.4))
    peaks = (power == cv2.dilate(power, np.ones((7, 7)))) & (count >= MIN_CYCLES) & (cycles[..., 1] >= 0)
    peaks &= (power > PROMINENCE * np.median(along, axis=0)) & (power > power.max() / 100)
    waves: list[Wave] = []
    for frequency in 2 * np.pi * cycles[peaks][np.argsort(-power[peaks])[:8]]:
        crosses = all(_sine(frequency, wave.frequency) > 0.5 for wave in waves)
        if len(waves) < 2 and crosses and (wave := _track_phase(detail, frequency)):
            waves.append(wave)
    return waves


def _sine(a: np.ndarray, b: np.ndarray) -> float:
    return float(abs(np.linalg.det([a, b])) / np.linalg.norm(a) / np.linalg.norm(b))


def _conjugate_phasor(phase: np.ndarray) -> np.ndarray:
    """exp(−i phase) in single precision, which is several times faster than `np.exp`."""
    return np.cos(single := phase.astype(np.float32)) - 1j * np.sin(single)


def _track_phase(detail: np.ndarray, frequency: np.ndarray) -> Wave | None:
    """Demodulates `detail` at `frequency` and fits the phase over a growing disc. Returns None if it is incoherent."""
    across, down = (np.exp(-1j * f * np.arange(n)) for f, n in zip(frequency, detail.shape[1::-1], strict=True))
    carrier = np.outer(down.astype(np.complex64), across.astype(np.complex64))
    parts = carrier.real.copy(), carrier.imag.copy()
    # The block means of each channel times the carrier, at a low resolution.
    channels = cv2.split(detail)
    demodulated = np.dstack([local_means(each, parts[0]) + 1j * local_means(each, parts[1]) for each in channels])
    # 0.6 wavelengths, as a fraction of the longer side.
    sigma = max(0.6 * 2 * np.pi / np.linalg.norm(frequency) / max(detail.shape), 0.012)

    def smooth(field: np.ndarray) -> np.ndarray:
        return wide_blur(field.real, sigma) + 1j * wide_blur(field.imag, sigma)

    x, y = np.meshgrid(*(np.linspace(-1, 1, side) for side in demodulated.shape[1::-1]))
    distance = np.hypot(x, y)
    # Each channel carries the wave at its own phase, so combine them by their first principal component.
    middle = np.dstack([smooth(baseband) for baseband in np.moveaxis(demodulated, 2, 0)])[distance < 0.5]
    baseband = demodulated @ np.linalg.eigh(middle.conj().T @ middle)[1][:, -1]
    powers = [(i, n - i) for n in range(DEGREE + 1) for i in range(n + 1)]
    basis, order = np.dstack([x**i * y**j for i, j in powers]), np.sum(powers, 1)
    phase_offset = np.full(x.shape, np.angle(smooth(baseband)[len(x) // 2, x.shape[1] // 2]))
    # The degree rises from 1 to DEGREE as the disc grows. A radius of 1.5 covers the corners, and repeats to converge.
    for radius in (*np.arange(0.15, 1.5, 0.08), 1.5, 1.5):
        residual = smooth(baseband * _conjugate_phasor(phase_offset))
        inside, terms = np.flatnonzero(distance < radius), np.sum(order <= 1 + (DEGREE - 1) * min(radius + 0.1, 1))
        local, design = residual.ravel()[inside], basis.reshape(-1, len(powers))[inside, :terms]
        if radius > 0.6 and local.real.sum() < MIN_TRACKING_COHERENCE * np.abs(local).sum():
            return None
        weighted = design * np.abs(local)[:, None]
        phase = phase_offset.ravel()[inside] + np.angle(local)
        phase_offset = basis[..., :terms] @ np.linalg.lstsq(weighted.T @ design, weighted.T @ phase)[0]
    residual = smooth(baseband * _conjugate_phasor(phase_offset))
    if residual.real.sum() <= MIN_FINAL_COHERENCE * np.abs(residual).sum():
        return None
    # Move the linear part of the phase into the frequency. Its coefficients are of (1, y, x), over [-1, 1].
    linear = np.linalg.lstsq(basis[..., :3].reshape(-1, 3), phase_offset.ravel())[0]
    return Wave(frequency + linear[:0:-1] * 2 / detail.shape[1::-1], phase_offset - basis[..., :3] @ linear)

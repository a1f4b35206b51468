"""Random parameters for a batch.

All random numbers are drawn on the host and uploaded at once, so synthesis is a pure function of its arguments.
"""

import math

import numpy as np
import torch
from torch import Tensor

from svcap.training import parallel

UNIFORMS_PER_SAMPLE = 320  # uniform random numbers; enough for any one `Sampler`


def upload(values: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device asynchronously. It is pinned first, as a copy from pageable memory would block."""
    tensor = torch.from_numpy(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def sample_uniforms(rng: np.random.Generator, batch: int, device: torch.device) -> Tensor:
    """Draw the uniform numbers for a `Sampler`, (B, UNIFORMS_PER_SAMPLE), keeping this process's share of the batch."""
    return upload(rng.random((batch, UNIFORMS_PER_SAMPLE), np.float32)[parallel.share(batch)], device)


def sample_noise(rng: np.random.Generator, channels: int, side: int, device: torch.device) -> Tensor:
    """Draw an image of standard normal noise, (channels, side, side), for a whole batch to share."""
    return upload(rng.standard_normal((channels, side, side), np.float32), device)


class Sampler:
    """Turns pre-drawn uniform numbers, (B, n), into samples of several distributions, consuming them in order.

    Each result is (B, count, 1, 1), so that it broadcasts over images.
    """

    def __init__(self, uniforms: Tensor) -> None:
        self._uniforms, self._used = uniforms[..., None, None], 0

    def uniform(self, count: int = 1) -> Tensor:
        self._used += count
        return self._uniforms.narrow(1, self._used - count, count)

    def between(self, low: float, high: float, count: int = 1) -> Tensor:
        return self.uniform(count) * (high - low) + low

    def log_uniform(self, low: float, high: float, count: int = 1) -> Tensor:
        return self.between(math.log(low), math.log(high), count).exp()

    def normal(self, deviation: float, count: int = 1) -> Tensor:
        """Zero-mean normal samples, truncated at 3.3 standard deviations."""
        return self.between(-0.999, 0.999, count).erfinv() * (deviation * math.sqrt(2))

    def chance(self, probability: float) -> Tensor:
        return self.uniform() < probability

    def sign(self) -> Tensor:
        return torch.where(self.chance(0.5), 1.0, -1.0)

    def sometimes(self, probability: float, value: Tensor | float, otherwise: Tensor | float = 0.0) -> Tensor:
        """`value` with the given probability, and else `otherwise`."""
        return torch.where(self.chance(probability), value, otherwise)

    def one_of(self, *probabilities: float) -> list[Tensor]:
        """A categorical sample, as one boolean mask per category. Any remaining probability selects none."""
        draw = self.uniform()
        bounds = [sum(probabilities[:n]) for n in range(len(probabilities) + 1)]
        return [(draw >= bounds[n]) & (draw < bounds[n + 1]) for n in range(len(probabilities))]

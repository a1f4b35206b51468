"""Random parameters for a batch. They are drawn on the host and uploaded at once, so synthesis is a pure function."""

import math

import numpy as np
import torch
from torch import Tensor

from svcap.training import parallel

DRAWS = 320  # for each sample


def upload(values: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, since a copy from any other waits for the GPU."""
    tensor = torch.from_numpy(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def throw(rng: np.random.Generator, batch: int, device: torch.device) -> Tensor:
    """What `Dice` hands out, for this process's share of a batch."""
    return upload(rng.random((batch, DRAWS), np.float32)[parallel.share(batch)], device)


class Dice:
    """Each draw is (B, count, 1, 1), so that it broadcasts over images."""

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
        return self.between(-0.999, 0.999, count).erfinv() * (deviation * math.sqrt(2))

    def chance(self, probability: float) -> Tensor:
        return self.uniform() < probability

    def sign(self) -> Tensor:
        return torch.where(self.chance(0.5), 1.0, -1.0)

    def sometimes(self, probability: float, value: Tensor | float, otherwise: Tensor | float = 0.0) -> Tensor:
        return torch.where(self.chance(probability), value, otherwise)

    def one_of(self, *shares: float) -> list[Tensor]:
        """Masks, of which at most one is true for each sample; exactly one if the shares add up to 1."""
        draw = self.uniform()
        return [(draw >= sum(shares[:n])) & (draw < sum(shares[: n + 1])) for n in range(len(shares))]

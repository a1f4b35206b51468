"""The textures and stencils that training samples from, and the worker processes that keep replacing them."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from svcap.errors import SvcapError
from svcap.training import parallel
from svcap.training.datasets import TEXTURE_SIZE, Source
from svcap.training.procedural import generate
from svcap.training.procedural.stencils import generate_stencil
from svcap.training.synthesis.texture_array import TextureArray, interleaved
from svcap.training.texture import STATS_CHANNELS

POOL = 192  # procedural textures on the device at one time; there are a third as many stencils
RESIDENT_SOURCES = 512  # dataset materials on the device, at 4.7 MB each; a larger dataset rotates through
SOURCES_PER_REFRESH = 4
FIRST_TRAINING_SEED = 1 << 32  # lower seeds of procedural materials are reserved for validation and tests


class _FunctionDataset(Dataset):
    """Wraps a function as a dataset indexed by its argument, so that a `DataLoader` can run it in workers."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __getitem__(self, job: Any) -> Any:
        try:
            return self.function(job)
        except SvcapError as error:  # if raised here, its message would be buried in a worker's traceback
            return error


def worker_count(device: torch.device) -> int:
    """The number of loader processes for each training process. Training on a CPU leaves no core for them."""
    return min(max((os.cpu_count() or 1) // parallel.WORLD - 2, 1), 12) if device.type == "cuda" else 0


def map_in_workers[Job](function: Callable[[Job], Any], jobs: Iterable[Job], device: torch.device) -> Iterator[Any]:
    """A lazy, ordered `map` that runs in worker processes when training is on a GPU."""
    dataset, workers, pinned = _FunctionDataset(function), worker_count(device), device.type == "cuda"
    generator = torch.Generator()  # so that the loader draws nothing from torch's global one
    loader = DataLoader(dataset, None, sampler=jobs, num_workers=workers, pin_memory=pinned, generator=generator)
    for result in loader:
        if isinstance(result, SvcapError):
            raise result
        yield result


class Assets(NamedTuple):
    """The device tensors that synthesis samples from."""

    textures: TextureArray
    stencils: TextureArray
    weights: Tensor  # (slots,): unnormalised probability of drawing each slot of `textures`


@dataclass(frozen=True)
class _ImageLoader:
    """Loads or generates the `number`th image of a kind, with its statistics. It is picklable, for workers."""

    sources: Sequence[Source]
    first_seed: int

    def __call__(self, job: tuple[str, int]) -> tuple[Tensor, Tensor]:
        kind, number = job
        if kind == "stencil":
            return interleaved(torch.from_numpy(generate_stencil(self.first_seed + number))), torch.zeros(0)
        source = self.sources[number % len(self.sources)] if kind == "source" else None
        texture = source.load() if source else generate(self.first_seed + number)
        return interleaved(texture.planes), texture.stats()


class Library:
    """A rolling pool of procedural textures, dataset materials and stencils on the device.

    Each refresh replaces the oldest few. The contents depend only on the seed and the number of refreshes, so a resumed
    run sees the same data as an uninterrupted one.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        procedural_share: float,
        seed: int,
        device: torch.device,
        pool: int | None = None,
    ) -> None:
        self.device, pool = device, pool or POOL
        self.sources = [sources[index] for index in np.random.default_rng(seed).permutation(len(sources)).tolist()]
        self._loader = _ImageLoader(self.sources, FIRST_TRAINING_SEED * (1 + seed))
        resident, share = min(len(sources), RESIDENT_SOURCES), procedural_share if sources else 1
        # For each kind of image: its first slot, its number of slots, and how many of them a refresh replaces.
        self._slot_ranges = {
            "procedural": (0, pool, 1),
            "source": (pool, resident, SOURCES_PER_REFRESH * (len(sources) > resident)),
            "stencil": (0, pool // 3 + 1, 1),
        }
        # Datasets are imbalanced, with forty ground materials to one leather. Weighting by a power of the category's
        # size corrects part of that.
        category_sizes = Counter(source.category for source in sources)
        balanced = np.array([category_sizes[source.category] ** -0.3 for source in self.sources])
        self._weights = {
            "procedural": [share / pool],
            "source": balanced * ((1 - share) * len(sources) / max(balanced.sum() * resident, 1e-9)),
        }
        self.assets = Assets(
            TextureArray.empty(pool + resident, TEXTURE_SIZE, 9, sum(STATS_CHANNELS), device),
            TextureArray.empty(pool // 3 + 1, TEXTURE_SIZE, 4, 0, device),
            torch.zeros(pool + resident, device=device),
        )
        self._refreshes = -2  # neither equal to nor just before any valid count, so the first call loads all
        self._items: Iterator[tuple[Tensor, Tensor]] = iter(())

    def _jobs(self, refreshes: int, reload: bool) -> list[tuple[str, int]]:
        """The (kind, number) of each image to load: all of them if `reload`, or else only this refresh's new ones."""
        return [
            (kind, number)
            for kind, (_, slots, new) in self._slot_ranges.items()
            for number in range(refreshes * new + (0 if reload else slots - new), refreshes * new + slots)
        ]

    def advance_to(self, refreshes: int) -> Assets:
        """Update `assets` in place to their state after that many refreshes, and return them.

        Repeating the last count is free, and the next count is cheap. Any other reloads every slot.
        """
        if refreshes == self._refreshes:
            return self.assets
        if reload := refreshes != self._refreshes + 1:
            jobs = (job for n in itertools.count(refreshes) for job in self._jobs(n, n == refreshes))
            self._items = map_in_workers(self._loader, jobs, self.device)
        for (kind, number), (planes, stats) in zip(self._jobs(refreshes, reload), self._items, strict=False):
            first, slots, _ = self._slot_ranges[kind]
            array = self.assets.stencils if kind == "stencil" else self.assets.textures
            array.put(first + number % slots, planes, stats)
            if (weights := self._weights.get(kind)) is not None:
                self.assets.weights[first + number % slots].fill_(weights[number % len(weights)])
        self._refreshes = refreshes
        return self.assets

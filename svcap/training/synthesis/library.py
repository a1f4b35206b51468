"""The banks that a run draws from, and the workers that keep renewing them."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from svcap.errors import SvcapError
from svcap.training import parallel
from svcap.training.datasets import TEXTURE_SIZE, Source
from svcap.training.procedural import generate
from svcap.training.procedural.stencils import generate_stencil
from svcap.training.synthesis.bank import Bank, interleaved
from svcap.training.texture import FACT_CHANNELS

POOL = 192  # procedural materials in use at one time, beside a third as many stencils
RESIDENT_SOURCES = 512  # at 4.7 MB each; a larger collection passes through these slots
SOURCES_PER_RENEWAL = 4
FIRST_TRAINING_SEED = 1 << 32  # of NumPy's generators; lower ones are never trained on
Job = TypeVar("Job")


class _Work(Dataset):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __getitem__(self, job: Any) -> Any:
        try:
            return self.function(job)
        except SvcapError as error:  # raised here, its one line would be buried in a worker's traceback
            return error


def spare_cores(device: torch.device) -> int:
    return min(max((os.cpu_count() or 1) // parallel.WORLD - 2, 1), 12) if device.type == "cuda" else 0


def in_background(function: Callable[[Job], Any], jobs: Iterable[Job], device: torch.device) -> Iterator[Any]:
    """`map`, in other processes where the cores are not needed for training."""
    workers, pinned = spare_cores(device), device.type == "cuda"
    loader = DataLoader(
        _Work(function), None, sampler=jobs, num_workers=workers, pin_memory=pinned, generator=torch.Generator()
    )
    for result in loader:
        if isinstance(result, SvcapError):
            raise result
        yield result


class Stock(NamedTuple):
    """All that synthesis reads."""

    textures: Bank
    stencils: Bank
    weights: Tensor  # how often each slot of `textures` is drawn, in proportion


@dataclass(frozen=True)
class _Supplier:
    """Makes the `number`th item of a kind."""

    sources: Sequence[Source]
    first_seed: int

    def __call__(self, job: tuple[str, int]) -> tuple[Tensor, Tensor]:
        kind, number = job
        if kind == "stencil":
            return interleaved(torch.from_numpy(generate_stencil(self.first_seed + number))), torch.zeros(0)
        texture = (
            self.sources[number % len(self.sources)].load() if kind == "source" else generate(self.first_seed + number)
        )
        return interleaved(texture.planes), texture.facts()


class Library:
    """What is in stock depends only on the seed and the number of renewals, so a resumed run sees the same."""

    def __init__(
        self,
        sources: Sequence[Source],
        procedural_share: float,
        seed: int,
        device: torch.device,
        pool: int | None = None,
    ) -> None:
        self.device, pool = device, pool or POOL
        self.sources = [sources[index] for index in np.random.default_rng(seed).permutation(len(sources))]
        self._supplier = _Supplier(self.sources, FIRST_TRAINING_SEED * (1 + seed))
        resident, share = min(len(sources), RESIDENT_SOURCES), procedural_share if sources else 1
        # For each kind: its first slot, how many it has, and how many of those each renewal replaces.
        self._shelves = {
            "procedural": (0, pool, 1),
            "source": (pool, resident, SOURCES_PER_RENEWAL * (len(sources) > resident)),
            "stencil": (0, pool // 3 + 1, 1),
        }
        # Collections are lopsided, with forty grounds to one leather; this evens them out part of the way.
        families = Counter(source.family for source in sources)
        evened = np.array([families[source.family] ** -0.3 for source in self.sources])
        self._weights = {
            "procedural": [share / pool],
            "source": evened * ((1 - share) * len(sources) / max(evened.sum() * resident, 1e-9)),
        }
        self.banks = Stock(
            Bank.empty(pool + resident, TEXTURE_SIZE, 9, sum(FACT_CHANNELS), device),
            Bank.empty(pool // 3 + 1, TEXTURE_SIZE, 4, 0, device),
            torch.zeros(pool + resident, device=device),
        )
        self._renewals = -2
        self._items: Iterator[tuple[Tensor, Tensor]] = iter(())

    def _jobs(self, renewals: int, afresh: bool) -> list[tuple[str, int]]:
        return [
            (kind, number)
            for kind, (_, slots, each) in self._shelves.items()
            for number in range(renewals * each + (0 if afresh else slots - each), renewals * each + slots)
        ]

    def stock(self, renewals: int) -> Stock:
        """`banks`, renewed in place so many times. It is quick for the number of the last call, and for the next."""
        if renewals == self._renewals:
            return self.banks
        if afresh := renewals != self._renewals + 1:
            jobs = (job for n in itertools.count(renewals) for job in self._jobs(n, n == renewals))
            self._items = in_background(self._supplier, jobs, self.device)
        for (kind, number), (planes, facts) in zip(self._jobs(renewals, afresh), self._items, strict=False):
            first, slots, _ = self._shelves[kind]
            bank = self.banks.stencils if kind == "stencil" else self.banks.textures
            bank.put(first + number % slots, planes, facts)
            if (weights := self._weights.get(kind)) is not None:
                self.banks.weights[first + number % slots].fill_(weights[number % len(weights)])
        self._renewals = renewals
        return self.banks

"""What the loop asks of each kind of training."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from svcap.training import parallel
from svcap.training.config import Settings
from svcap.training.optimiser import Optimiser

Gradients = tuple[dict[str, Tensor], dict[str, Tensor]]  # the terms, and each optimiser's gradient


class Task(ABC):
    """Its samples depend only on the seed and the step, so that a resumed run sees what an unbroken one would."""

    settings: Settings
    trained: nn.ModuleDict  # "model", and whatever else learns beside it
    optimisers: dict[str, Optimiser]  # by the name of the term that each minimises; one is "loss"
    inherited_samples = 0  # behind the weights that it started from

    @abstractmethod
    def learning_rate(self, step: int, progress: float) -> float: ...

    @abstractmethod
    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        """Scalars, for this process's share of the batch. An optimiser whose term is missing sits the step out."""

    @abstractmethod
    def save_weights(self, path: Path, samples: int) -> None: ...

    @abstractmethod
    def validate(self) -> tuple[dict[str, float], np.ndarray | None]:
        """Scores on unseen samples, and perhaps their picture."""

    def prepare(self, step: int) -> None:  # noqa: B027
        """Do whatever slow work the first step needs, before the clock starts."""

    def compile(self) -> None:  # noqa: B027
        """Use `torch.compile` from here on, where it applies."""

    def differentiated(self, terms: dict[str, Tensor]) -> Gradients:
        values = torch.stack([term.detach().float() for term in terms.values()])
        gradients = {name: each.gradient(terms[name]) for name, each in self.optimisers.items() if name in terms}
        return dict(zip(terms, values, strict=True)), gradients

    def own_gradients(self, step: int, progress: float) -> Gradients:
        return self.differentiated(self.losses(step, progress))

    def gradients(self, step: int, progress: float) -> Gradients:
        """Over all processes. Nothing that is saved changes here."""
        terms, gradients = self.own_gradients(step, progress)
        return terms, {name: parallel.average(gradient) for name, gradient in gradients.items()}

    def update(self, gradients: dict[str, Tensor], rate: float) -> None:
        for name, gradient in gradients.items():
            self.optimisers[name].step(gradient, rate)

    def skipped(self) -> int:
        return int(self.optimisers["loss"].skipped)

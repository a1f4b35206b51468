"""The interface between the training loop and each kind of training."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from svcap.training import parallel
from svcap.training.config import Settings
from svcap.training.optimiser import Optimiser

Gradients = tuple[dict[str, Tensor], dict[str, Tensor]]  # the loss terms, and each optimiser's flat gradient


class Task(ABC):
    """A model with its data, losses and optimisers.

    Its samples must depend only on the seed and the step, so that a resumed run sees what an uninterrupted one would.
    `progress` is the fraction of the schedule that is complete.
    """

    settings: Settings
    trained: nn.ModuleDict  # "model", and any auxiliary modules that are trained with it
    optimisers: dict[str, Optimiser]  # by the name of the term that each minimises; one is "loss"
    inherited_samples = 0  # samples that the initial weights were already trained on

    @abstractmethod
    def learning_rate(self, step: int, progress: float) -> float: ...

    @abstractmethod
    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        """Scalar loss terms for this process's share of the batch. An optimiser whose term is absent skips the step."""

    @abstractmethod
    def save_weights(self, path: Path, samples: int) -> None: ...

    @abstractmethod
    def validate(self) -> tuple[dict[str, float], np.ndarray | None]:
        """Scores on unseen samples, and optionally a picture of the results."""

    def prepare(self, step: int) -> None:  # noqa: B027
        """Do whatever slow work the first step needs, before the clock starts."""

    def compile(self) -> None:  # noqa: B027
        """Use `torch.compile` from here on, where it applies."""

    def differentiate(self, terms: dict[str, Tensor]) -> Gradients:
        """Differentiate each optimiser's term, and return the detached terms with those gradients."""
        values = torch.stack([term.detach().float() for term in terms.values()])
        gradients = {name: each.gradient(terms[name]) for name, each in self.optimisers.items() if name in terms}
        return dict(zip(terms, values, strict=True)), gradients

    def local_gradients(self, step: int, progress: float) -> Gradients:
        """The loss terms and gradients of this process's share of the batch."""
        return self.differentiate(self.losses(step, progress))

    def gradients(self, step: int, progress: float) -> Gradients:
        """This process's loss terms, and the gradients averaged over all processes. No checkpointed state changes."""
        terms, gradients = self.local_gradients(step, progress)
        return terms, {name: parallel.average(gradient) for name, gradient in gradients.items()}

    def update(self, gradients: dict[str, Tensor], rate: float) -> None:
        for name, gradient in gradients.items():
            self.optimisers[name].step(gradient, rate)

    def skipped(self) -> int:
        """The number of steps skipped for a non-finite gradient. Reading it synchronises with the device."""
        return int(self.optimisers["loss"].skipped)

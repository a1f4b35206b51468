"""The base of the tasks that train a model to turn one photo into maps."""

from pathlib import Path

import numpy as np
from torch import nn

from svcap.network.models import Model
from svcap.network.weights import save_weights
from svcap.training.config import Config
from svcap.training.datasets import Source
from svcap.training.evaluate import SIZE, evaluate, mean_scores
from svcap.training.procedural import RECIPES, generate
from svcap.training.synthesis.library import Library
from svcap.training.task import Task

MIN_SOURCES_TO_HOLD_OUT = 20  # a smaller dataset is all used for training
MAX_VALIDATION_SOURCES = 20


class PhotoTask(Task):
    """Holds the model, the split of the dataset into training and validation, and the texture library."""

    validation_size = SIZE

    def __init__(self, model: Model, config: Config, sources: list[Source], pool: int | None = None) -> None:
        self.model, self.device, self.precision = model, model.device, config.precision(model.device)
        self.settings = self.config = config
        self.trained = nn.ModuleDict({"model": model})
        model.compute_in(self.precision)
        hold_out = len(sources) >= MIN_SOURCES_TO_HOLD_OUT
        self.held_out = [source for source in sources if hold_out and source.held_out]
        self.sources = [source for source in sources if not (hold_out and source.held_out)]
        self.library = Library(self.sources, config.procedural_share, config.seed, self.device, pool)

    def save_weights(self, path: Path, samples: int) -> None:
        save_weights(path, self.model, samples)

    def validate(self) -> tuple[dict[str, float], np.ndarray]:
        """Score the model on held-out materials, and on one unseen procedural material of each kind."""
        textures = [source.load() for source in self.held_out[:: len(self.held_out) // MAX_VALIDATION_SOURCES + 1]]
        textures += [generate(seed, kind=kind) for seed, kind in enumerate(RECIPES)]
        results = [evaluate(self.model, texture, seed, self.validation_size) for seed, texture in enumerate(textures)]
        return mean_scores([result.scores for result in results]), np.vstack([result.picture for result in results])

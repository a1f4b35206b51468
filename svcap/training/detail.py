"""Training the detail network alone, on small windows of large photos. No other network runs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from svcap.estimation.planes import Coded, Linear, Observed
from svcap.estimation.stages.strength import texture, with_texture
from svcap.estimation.stages.upsample import TRAINED_OCTAVES, lift
from svcap.network.models import GuidedModel
from svcap.rendering.filters import blur, double, finest, halve
from svcap.training.batches import halve_truth
from svcap.training.config import Config
from svcap.training.datasets import TEXTURE_SIZE, Source
from svcap.training.guided import STRENGTH_SCALES, WEIGHT_DECAY, trapezoid
from svcap.training.losses import DETAIL_WEIGHTS, detail_losses, map_losses, random_views, strength_loss
from svcap.training.optimiser import Optimiser
from svcap.training.photo_task import PhotoTask
from svcap.training.synthesis.dice import Dice, throw, upload
from svcap.training.synthesis.window import Window, degrade, photograph_window

OCTAVE_WEIGHTS = (0.15, 0.3, 0.55)  # of the loss at each octave that is predicted, from coarse to fine
STEPS_PER_RENEWAL = 8  # of the library's procedural textures
BROAD_ERROR_SIGMA = 1.5  # pixels of the coarse maps
VIEWS = 2  # in the rendering loss
MAP_TERMS = ("diffuse", "specular", "roughness", "normal", "render", "flash")
# Of the true slopes' variance, about what the predicted slopes hold. Only that much may leave roughness at each octave.
RESOLVED_SHARE = 0.5


class Octave(NamedTuple):
    """One octave of B windows."""

    photo: Observed
    target: Linear
    points: Tensor


class DetailTraining(PhotoTask):
    """The network doubles degraded coarse maps three times, so that it also learns from its own output."""

    validation_size = TEXTURE_SIZE

    def __init__(self, model: GuidedModel, config: Config, sources: list[Source], pool: int | None = None) -> None:
        super().__init__(model, config, sources, pool)
        parameters = dict(model.detail.named_parameters("model.detail"))
        hidden = {name for name, parameter in parameters.items() if parameter.ndim > 1 and "head." not in name}
        self.optimisers = {
            "loss": Optimiser(parameters, hidden, weight_decay=WEIGHT_DECAY, longest=1, precision=self.precision)
        }
        self._photograph, self._map_losses = photograph_window, map_losses

    def compile(self) -> None:
        """Only the pointwise work: on a CPU, compiled convolutions and resampling are slower than eager ones."""
        self._photograph = torch.compile(photograph_window, fullgraph=True, dynamic=False)
        self._map_losses = torch.compile(map_losses, fullgraph=True, dynamic=False)

    def prepare(self, step: int) -> None:
        self.library.stock(step // STEPS_PER_RENEWAL)

    def learning_rate(self, step: int, progress: float) -> float:
        return self.config.learning_rate * trapezoid(step, progress)

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        config, rng = self.config, np.random.default_rng([self.config.seed, 0, step])
        noise = upload(rng.standard_normal((4, config.crop, config.crop), np.float32), self.device)
        stock = self.library.stock(step // STEPS_PER_RENEWAL)
        window = self._photograph(stock, throw(rng, config.batch, self.device), noise)
        dice, flash = Dice(throw(rng, config.batch, self.device)), window.flash
        maps, octaves = split_octaves(window, dice)
        views, missing = random_views(dice, VIEWS), torch.zeros_like(texture(maps))
        terms: dict[str, Tensor] = {}
        for (photo, target, points), weight in zip(octaves, OCTAVE_WEIGHTS, strict=True):
            maps, band = lift(self.model, maps, None, photo, flash, halve(points), TRAINED_OCTAVES)
            assert band is not None
            true, on_maps = target.coded(), self._map_losses(maps, target, flash.position, points, *views)
            losses = {name: on_maps[name] for name in MAP_TERMS}
            # The shape of the detail is scored as it is delivered, at the strength that the network predicts.
            missing = double(missing) + band._replace(log_gain=band.log_gain.detach()).missing_detail()
            losses |= detail_losses(with_texture(maps, missing), true)
            losses["strength"] = strength_loss(band, finest(texture(true)), STRENGTH_SCALES[0])
            terms = {name: terms.get(name, 0) + weight * loss.mean() for name, loss in losses.items()}
        return {"loss": torch.stack([DETAIL_WEIGHTS[name] * term for name, term in terms.items()]).sum()} | terms


def split_octaves(window: Window, dice: Dice) -> tuple[Coded, list[Octave]]:
    """Degraded coarse maps of the windows, and the octaves above them."""
    photo, truth, flash, points = window
    exact: list[Octave] = []
    for _ in OCTAVE_WEIGHTS:
        exact.insert(0, Octave(photo, truth, points))
        photo, truth, points = photo.map(halve), halve_truth(truth, RESOLVED_SHARE), halve(points)
    start = degrade(truth, photo, flash, points, dice)
    # A local network cannot correct the broad errors of its input, so the targets keep them.
    error, octaves = blur(start.tensor - truth.coded().tensor, BROAD_ERROR_SIGMA), []
    for octave in exact:
        error = double(error)
        octaves.append(octave._replace(target=Coded(octave.target.coded().tensor + error).linear()))
    return start, octaves

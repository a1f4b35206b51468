"""Training of the detail network alone, on small windows of large photos. No other network runs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from svcap.estimation.planes import LinearMaps, LogMaps, PhotoPlanes
from svcap.estimation.stages.strength import texture, with_texture
from svcap.estimation.stages.upsample import TRAINED_OCTAVES, upsample_maps
from svcap.network.models import GuidedModel
from svcap.rendering.filters import blur, double, finest, halve
from svcap.training.batches import halve_truth
from svcap.training.config import Config
from svcap.training.datasets import TEXTURE_SIZE, Source
from svcap.training.guided import STRENGTH_SCALES, make_optimiser, trapezoid
from svcap.training.losses import DETAIL_WEIGHTS, detail_losses, map_losses, random_views, strength_loss, weighted_sum
from svcap.training.photo_task import PhotoTask
from svcap.training.synthesis.sampler import Sampler, sample_noise, sample_uniforms
from svcap.training.synthesis.window import Window, degrade, render_window

OCTAVE_WEIGHTS = (0.15, 0.3, 0.55)  # of the loss at each octave that is predicted, from coarse to fine
STEPS_PER_REFRESH = 8  # steps between refreshes of the texture library
LOW_FREQUENCY_SIGMA = 1.5  # coarse pixels: errors of the input that survive this blur are not the network's to fix
VIEWS = 2  # random light and view pairs in the rendering loss
MAP_TERMS = ("diffuse", "specular", "roughness", "normal", "render", "flash")
# The fraction of the true slopes' variance that predicted slopes typically recover. Only that fraction moves between
# roughness and slopes at each octave.
RESOLVED_SHARE = 0.5


class Octave(NamedTuple):
    """The input and target at one resolution, for B windows."""

    photo: PhotoPlanes
    target: LinearMaps
    points: Tensor


class DetailTraining(PhotoTask):
    """Trains the detail network to upsample degraded coarse maps three times in a row, so also from its own output."""

    validation_size = TEXTURE_SIZE

    def __init__(self, model: GuidedModel, config: Config, sources: list[Source], pool: int | None = None) -> None:
        super().__init__(model, config, sources, pool)
        parameters = dict(model.detail.named_parameters("model.detail"))
        self.optimisers = {"loss": make_optimiser(parameters, self.precision)}
        self._render, self._map_losses = render_window, map_losses

    def compile(self) -> None:
        """Compile only pointwise work: on a CPU, compiled convolutions and resampling are slower than eager ones."""
        self._render = torch.compile(render_window, fullgraph=True, dynamic=False)
        self._map_losses = torch.compile(map_losses, fullgraph=True, dynamic=False)

    def prepare(self, step: int) -> None:
        self.library.advance_to(step // STEPS_PER_REFRESH)

    def learning_rate(self, step: int, progress: float) -> float:
        return self.config.learning_rate * trapezoid(step, progress)

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        config, rng = self.config, np.random.default_rng([self.config.seed, 0, step])
        noise = sample_noise(rng, 4, config.crop, self.device)
        assets = self.library.advance_to(step // STEPS_PER_REFRESH)
        window = self._render(assets, sample_uniforms(rng, config.batch, self.device), noise)
        sampler, flash = Sampler(sample_uniforms(rng, config.batch, self.device)), window.flash
        maps, octaves = split_octaves(window, sampler)
        views, missing = random_views(sampler, VIEWS), torch.zeros_like(texture(maps))
        terms: dict[str, Tensor] = {}
        for (photo, target, points), weight in zip(octaves, OCTAVE_WEIGHTS, strict=True):
            maps, band = upsample_maps(self.model, maps, None, photo, flash, halve(points), TRAINED_OCTAVES)
            assert band is not None
            true, map_terms = target.to_log(), self._map_losses(maps, target, flash.position, points, *views)
            losses = {name: map_terms[name] for name in MAP_TERMS}
            # Score the detail as inference outputs it, after the predicted gains. Only `strength_loss` trains those.
            missing = double(missing) + band._replace(log_gain=band.log_gain.detach()).missing_detail()
            losses |= detail_losses(with_texture(maps, missing), true)
            losses["strength"] = strength_loss(band, finest(texture(true)), STRENGTH_SCALES[0])
            terms = {name: terms.get(name, 0) + weight * loss.mean() for name, loss in losses.items()}
        return {"loss": weighted_sum(terms, DETAIL_WEIGHTS)} | terms


def split_octaves(window: Window, sampler: Sampler) -> tuple[LogMaps, list[Octave]]:
    """Build degraded maps at an eighth of the windows' size, and the three octaves above them, coarsest first."""
    photo, truth, flash, points = window
    exact: list[Octave] = []
    for _ in OCTAVE_WEIGHTS:
        exact.insert(0, Octave(photo, truth, points))
        photo, truth, points = photo.map(halve), halve_truth(truth, RESOLVED_SHARE), halve(points)
    start = degrade(truth, photo, flash, points, sampler)
    # A small receptive field cannot correct its input's low-frequency errors, so add them to the targets too.
    error, octaves = blur(start.tensor - truth.to_log().tensor, LOW_FREQUENCY_SIGMA), []
    for octave in exact:
        error = double(error)
        octaves.append(octave._replace(target=LogMaps(octave.target.to_log().tensor + error).linear()))
    return start, octaves

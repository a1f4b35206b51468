"""Training as Guo et al. 2021 describe it, in Sections 5.3 and 5.4."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.planes import LinearMaps
from svcap.images.colour import linear_to_srgb
from svcap.network.models import Model, highlight_mask
from svcap.network.precision import computing_in
from svcap.rendering.brdf import Maps, reflect
from svcap.rendering.grid import Grid
from svcap.training import parallel
from svcap.training.adversary import Discriminators, VggFeatures
from svcap.training.config import Config
from svcap.training.datasets import Source, read_strip
from svcap.training.losses import random_views, weighted_sum
from svcap.training.optimiser import Optimiser
from svcap.training.photo_task import PhotoTask
from svcap.training.synthesis.camera import PAPER_DISTANCE, Lighting
from svcap.training.synthesis.library import Assets, map_in_workers
from svcap.training.synthesis.processing import Processing
from svcap.training.synthesis.sampler import Sampler, sample_noise, sample_uniforms
from svcap.training.synthesis.swatch import diagonal_layer, place_texture

WEIGHTS = {"map": 100, "render": 10, "adversarial": 1}  # Eq. 9
VIEWS = 9
EPOCHS, PIXELWISE_EPOCHS = 90, 60
ADAM_BETAS = (0.9, 0.999)


def map_loss(ours: Maps, truth: Maps) -> Tensor:
    return torch.stack([F.l1_loss(a, b) for a, b in zip(ours, truth, strict=True)]).mean()


def render_loss(ours: Maps, truth: Maps, sampler: Sampler) -> Tensor:
    """L1 loss over random views, on log radiance as in Deschaintre et al. 2018, lest highlights dominate it."""
    wi, wo = random_views(sampler, VIEWS)
    return F.l1_loss(torch.log(reflect(ours, wi, wo) + 0.1), torch.log(reflect(truth, wi, wo) + 0.1))


def render_examples(assets: Assets, uniforms: Tensor, noise: Tensor) -> tuple[Tensor, LinearMaps]:
    """Render linear photos like the paper's data, at one distance and nearly one exposure, with their true maps."""
    sampler, points = Sampler(uniforms), Grid.whole(*noise.shape[1:]).points(noise.device)
    ones = noise.new_ones(len(uniforms), 9, 1, 1)
    placement, _ = place_texture(assets, sampler, len(noise[0]), magnified=0)
    truth = LinearMaps(diagonal_layer(placement, ones, 0 * ones).sample(points))
    camera = F.pad(sampler.between(-0.6, 0.6, 2).flatten(1), (0, 1), value=PAPER_DISTANCE)
    light = Lighting(camera, camera).radiance(truth.maps(), points) * sampler.log_uniform(0.8, 1.25)
    return Processing(noise=0.005).develop(light, noise).pixels, truth


def augmented_strip(job: tuple[Source, int, np.ndarray]) -> tuple[Tensor, Tensor]:
    """Load a strip's photo and maps, randomly cropped and flipped as in Section 5.4.

    A job is the source, the crop's size, and three uniform numbers that choose the row, the column and the flip.
    """
    source, size, (down, across, flip) = job
    photo, texture = read_strip(source.strip)
    if (margin := photo.shape[1] - size) < 0:
        raise SvcapError(f"{source.strip} is less than {size} pixels high")
    row, column = int(down * (margin + 1)), int(across * (margin + 1))
    photo, planes = (image[:, row : row + size, column : column + size] for image in (photo, texture.planes))
    if flip < 0.5:
        photo, planes = photo.flip(2), planes.flip(2)
        LinearMaps(planes).slope[0].neg_()
    return photo.half(), planes


class PaperTraining(PhotoTask):
    """Trains the paper's model. A shorter run compresses the paper's 90-epoch schedule in proportion.

    Given only strips, it trains on the photos in them, each once an epoch. Otherwise it renders its own photos.
    """

    def __init__(self, model: Model, config: Config, sources: list[Source], pool: int | None = None) -> None:
        super().__init__(model, config, sources, pool)
        scales = ["global"] * config.global_discriminator + ["local"] * config.local_discriminator
        self.discriminators, self.vgg_features = Discriminators(scales).to(self.device), VggFeatures().to(self.device)
        self.trained["discriminators"] = self.discriminators
        self.optimisers = {"loss": Optimiser(dict(model.named_parameters("model")), betas=ADAM_BETAS)}
        if scales:
            self.vgg_features.load(config.vgg)
            parameters = dict(self.discriminators.named_parameters("discriminators"))
            self.optimisers["discriminators"] = Optimiser(parameters, betas=ADAM_BETAS)
        self.from_strips = bool(sources) and all("strip" in dict(source.files) for source in sources)
        self._render, self._terms = render_examples, self.terms
        self._strips: Iterator[tuple[Tensor, Tensor]] = iter(())
        self._next_step = -1

    def compile(self) -> None:
        mode = "reduce-overhead" if self.device.type == "cuda" else None
        self._render = torch.compile(render_examples, fullgraph=True, dynamic=False)
        self._terms = torch.compile(self.terms, dynamic=False, mode=mode)

    def prepare(self, step: int) -> None:
        if not self.from_strips:
            self.library.advance_to(step)

    def learning_rate(self, step: int, progress: float) -> float:
        """The paper's schedule: multiplied by 0.9 every three epochs, down to a tenth."""
        return self.config.learning_rate * max(0.9 ** (progress * EPOCHS // 3), 0.1)

    def _strip_jobs(self, first_step: int) -> Iterator[tuple[Source, int, np.ndarray]]:
        """This process's endless jobs for `augmented_strip`, from `first_step` on, reshuffled every epoch."""
        seed, batch, count = self.config.seed, self.config.batch, len(self.sources)
        order = lru_cache(1)(lambda epoch: np.random.default_rng([seed, 2, epoch]).permutation(count))
        for step in itertools.count(first_step):
            for sample in range(step * batch, (step + 1) * batch)[parallel.share(batch)]:
                source = self.sources[order(sample // count)[sample % count]]
                yield source, self.config.architecture.size, np.random.default_rng([seed, 3, sample]).random(3)

    def batch(self, step: int) -> tuple[Tensor, LinearMaps]:
        """The linear photos, (B, 3, H, W), and the true maps for a step."""
        config, rng = self.config, np.random.default_rng([self.config.seed, 0, step])
        if not self.from_strips:
            noise = sample_noise(rng, 3, config.architecture.size, self.device)
            return self._render(self.library.advance_to(step), sample_uniforms(rng, config.batch, self.device), noise)
        if step != self._next_step:
            self._strips = map_in_workers(augmented_strip, self._strip_jobs(step), self.device)
        self._next_step, strips = step + 1, itertools.islice(self._strips, config.batch // parallel.WORLD)
        stacks = map(torch.stack, zip(*strips, strict=True))
        photo, planes = (stack.to(self.device, non_blocking=True).float() for stack in stacks)
        return photo, LinearMaps(planes)

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        uniforms = sample_uniforms(np.random.default_rng([self.config.seed, 1, step]), self.config.batch, self.device)
        photo, truth = self.batch(step)
        torch.compiler.cudagraph_mark_step_begin()
        adversarial = len(self.discriminators) > 0 and progress * EPOCHS >= PIXELWISE_EPOCHS
        terms, features = self._terms(linear_to_srgb(photo), truth.maps(), uniforms, adversarial)
        if not adversarial:
            return terms
        with computing_in(self.precision, self.device):
            return terms | {"discriminators": self.discriminators.discriminator_loss(*features)}

    def terms(
        self, photo: Tensor, truth: Maps, uniforms: Tensor, adversarial: bool
    ) -> tuple[dict[str, Tensor], list[dict[str, Tensor]]]:
        """The generator's loss terms and, if `adversarial`, the discriminators' inputs for true and predicted maps."""
        ours, discriminators, features = Maps(**self.model.run("paper", photo)), self.discriminators, []
        terms = {"map": map_loss(ours, truth), "render": render_loss(ours, truth, Sampler(uniforms))}
        if adversarial:
            with computing_in(self.precision, self.device):
                highlight = highlight_mask(photo)
                features = [discriminators.features(self.vgg_features, maps, highlight) for maps in (truth, ours)]
                terms["adversarial"] = discriminators.generator_loss(features[1]).float()
        return terms | {"loss": weighted_sum(terms, WEIGHTS)}, features

"""Training as Guo et al. 2021 describe it, in Sections 5.3 and 5.4."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.planes import Linear
from svcap.images.colour import linear_to_srgb
from svcap.network.models import Model, highlight_mask
from svcap.network.precision import computing_in
from svcap.rendering.brdf import Maps, reflect
from svcap.rendering.grid import Grid
from svcap.training import parallel
from svcap.training.adversary import Discriminators, Perception
from svcap.training.config import Config
from svcap.training.datasets import Source, read_strip
from svcap.training.losses import random_views
from svcap.training.optimiser import Optimiser
from svcap.training.photo_task import PhotoTask
from svcap.training.synthesis.camera import PAPER_DISTANCE, Lighting
from svcap.training.synthesis.dice import Dice, throw, upload
from svcap.training.synthesis.library import Stock, in_background
from svcap.training.synthesis.processing import Processing
from svcap.training.synthesis.swatch import place_texture, plain_layer

WEIGHTS = {"map": 100, "render": 10, "adversarial": 1}  # Eq. 9
VIEWS = 9
EPOCHS, PIXELWISE_EPOCHS = 90, 60
ADAM_BETAS = (0.9, 0.999)


def map_loss(ours: Maps, truth: Maps) -> Tensor:
    return torch.stack([F.l1_loss(a, b) for a, b in zip(ours, truth, strict=True)]).mean()


def render_loss(ours: Maps, truth: Maps, dice: Dice) -> Tensor:
    """L1 over new views, on log radiance as in Deschaintre et al. 2018: a highlight would otherwise be all of it."""
    wi, wo = random_views(dice, VIEWS)
    return F.l1_loss(torch.log(reflect(ours, wi, wo) + 0.1), torch.log(reflect(truth, wi, wo) + 0.1))


def render_examples(stock: Stock, uniforms: Tensor, noise: Tensor) -> tuple[Tensor, Linear]:
    """Linear photos like those of the paper's data, from one distance and near one exposure, and their maps."""
    dice, points = Dice(uniforms), Grid.whole(*noise.shape[1:]).points(noise.device)
    ones = noise.new_ones(len(uniforms), 9, 1, 1)
    truth = Linear(
        plain_layer(place_texture(stock, dice, len(noise[0]), magnified=0)[0], ones, 0 * ones).sample(points)
    )
    camera = F.pad(dice.between(-0.6, 0.6, 2).flatten(1), (0, 1), value=PAPER_DISTANCE)
    light = Lighting(camera, camera).radiance(truth.maps(), points) * dice.log_uniform(0.8, 1.25)
    return Processing(noise=0.005).develop(light, noise).pixels, truth


def augmented_strip(job: tuple[Source, int, np.ndarray]) -> tuple[Tensor, Tensor]:
    """Section 5.4: a random crop of that size, flipped or not, by three uniform numbers. A photo, and its maps."""
    source, size, (down, across, flip) = job
    photo, texture = read_strip(source.strip)
    if (spare := photo.shape[1] - size) < 0:
        raise SvcapError(f"{source.strip} is less than {size} pixels high")
    row, column = int(down * (spare + 1)), int(across * (spare + 1))
    photo, planes = (image[:, row : row + size, column : column + size] for image in (photo, texture.planes))
    if flip < 0.5:
        photo, planes = photo.flip(2), planes.flip(2)
        Linear(planes).slope[0].neg_()
    return photo.half(), planes


class PaperTraining(PhotoTask):
    """A shorter schedule than the paper's passes through the same 90 epochs' stages, faster.

    Given only the paper's strips, it learns from their own photos, each once an epoch. Otherwise it renders photos.
    """

    def __init__(self, model: Model, config: Config, sources: list[Source], pool: int | None = None) -> None:
        super().__init__(model, config, sources, pool)
        scales = ["global"] * config.global_discriminator + ["local"] * config.local_discriminator
        self.discriminators, self.perception = Discriminators(scales).to(self.device), Perception().to(self.device)
        self.trained["discriminators"] = self.discriminators
        self.optimisers = {"loss": Optimiser(dict(model.named_parameters("model")), betas=ADAM_BETAS)}
        if scales:
            self.perception.load(config.vgg)
            judges = dict(self.discriminators.named_parameters("discriminators"))
            self.optimisers["discriminators"] = Optimiser(judges, betas=ADAM_BETAS)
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
            self.library.stock(step)

    def learning_rate(self, step: int, progress: float) -> float:
        """Times 0.9 every three epochs, down to a tenth."""
        return self.config.learning_rate * max(0.9 ** (progress * EPOCHS // 3), 0.1)

    def _strip_jobs(self, first_step: int) -> Iterator[tuple[Source, int, np.ndarray]]:
        seed, batch, count = self.config.seed, self.config.batch, len(self.sources)
        order = lru_cache(1)(lambda epoch: np.random.default_rng([seed, 2, epoch]).permutation(count))
        for step in itertools.count(first_step):
            for sample in range(step * batch, (step + 1) * batch)[parallel.share(batch)]:
                source = self.sources[order(sample // count)[sample % count]]
                yield source, self.config.architecture.size, np.random.default_rng([seed, 3, sample]).random(3)

    def batch(self, step: int) -> tuple[Tensor, Linear]:
        """Linear photos, and their maps."""
        config, rng = self.config, np.random.default_rng([self.config.seed, 0, step])
        if not self.from_strips:
            noise = upload(rng.standard_normal((3, *[config.architecture.size] * 2), np.float32), self.device)
            return self._render(self.library.stock(step), throw(rng, config.batch, self.device), noise)
        if step != self._next_step:
            self._strips = in_background(augmented_strip, self._strip_jobs(step), self.device)
        self._next_step, strips = step + 1, itertools.islice(self._strips, config.batch // parallel.WORLD)
        photo, planes = (
            torch.stack(each).to(self.device, non_blocking=True).float() for each in zip(*strips, strict=True)
        )
        return photo, Linear(planes)

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        uniforms = throw(np.random.default_rng([self.config.seed, 1, step]), self.config.batch, self.device)
        photo, truth = self.batch(step)
        torch.compiler.cudagraph_mark_step_begin()
        adversarial = len(self.discriminators) > 0 and progress * EPOCHS >= PIXELWISE_EPOCHS
        terms, features = self._terms(linear_to_srgb(photo), truth.maps(), uniforms, adversarial)
        with computing_in(self.precision, self.device):
            return terms | ({"discriminators": self.discriminators.own_loss(*features)} if adversarial else {})

    def terms(
        self, photo: Tensor, truth: Maps, uniforms: Tensor, adversarial: bool
    ) -> tuple[dict[str, Tensor], list[dict[str, Tensor]]]:
        """The generator's terms; and if `adversarial`, what the discriminators see of the real and the fake."""
        ours, judges, features = Maps(**self.model.run("paper", photo)), self.discriminators, []
        terms = {"map": map_loss(ours, truth), "render": render_loss(ours, truth, Dice(uniforms))}
        if adversarial:
            with computing_in(self.precision, self.device):
                features = [judges.perceive(self.perception, maps, highlight_mask(photo)) for maps in (truth, ours)]
                terms["adversarial"] = judges.generator_loss(features[1]).float()
        return terms | {"loss": torch.stack([WEIGHTS[name] * term for name, term in terms.items()]).sum()}, features

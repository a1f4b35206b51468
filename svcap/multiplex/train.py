"""Learning patterns and decoders together, on lumitexels made as they are needed."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from svcap.errors import SvcapError
from svcap.multiplex.decoders import Design, Network, Perceptron
from svcap.multiplex.encoder import Encoder
from svcap.multiplex.evaluate import evaluate
from svcap.multiplex.lumitexel import Parts, choose_emitters, chunks, lumitexel, matte_lumitexel
from svcap.multiplex.rig import Rig
from svcap.multiplex.synthesis import as_lit, photograph, random_albedos, random_points
from svcap.multiplex.weights import differences, read_network, save_network
from svcap.network.device import tune_cpu
from svcap.training import parallel
from svcap.training.config import Settings
from svcap.training.optimiser import Optimiser
from svcap.training.task import Task

SCORED_EMITTERS = 128
PATTERN_SCALES = (0.12, 0.35, 1.0)  # of the rig's angular extent
TERMS = ("diffuse", "specular", "normal", "position")
VALIDATION_SAMPLES = 256
# Lower seeds are left for scoring. torch's generator on a CPU reads only a seed's lowest 32 bits.
TRAINING_SEEDS = (1 << 31, 1 << 32)


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    rig: dict[str, Any] = field(default_factory=dict)  # as in its file
    design: Design = field(default_factory=Design)
    batch: int = 1024
    echoes: int = 16  # each use has other albedos and noise
    learning_rate: float = 4e-3
    minutes: float = 10
    loss_weights: tuple[float, ...] = (0.1, 0.03, 3.0, 0.003)  # of `TERMS`
    loss_power: int = 1  # on the errors' lengths
    dropout_until: float = 0.3  # of the schedule: a small network cannot spare the precision at the end
    paper_ranges: bool = False
    fixed_patterns: bool = False
    init: str | None = None  # a hash of the weights that it starts from

    @property
    def source(self) -> str:
        """For `svcap.outputs`. The precision may change when a run is resumed."""
        return repr(json.loads(json.dumps(asdict(replace(self, bfloat16=None))), parse_int=float))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return replace(cls(**fields), design=Design(**fields["design"]), loss_weights=tuple(fields["loss_weights"]))


PRESETS = {
    "small": Recipe(),
    "tiny": Recipe(
        design=Design(width=64, trunk_blocks=1, normal_blocks=2), batch=512, echoes=1, learning_rate=0.01, minutes=1
    ),
    "paper": Recipe(
        design=Design(1, 1024, 4, 3, 0),
        batch=256,
        echoes=1,
        learning_rate=5e-4,
        loss_weights=(1, 0.01, 1, 0.001),
        loss_power=2,
        dropout_until=1,
        paper_ranges=True,
    ),
}


class Examples(NamedTuple):
    """Points without their albedos."""

    gathered: Tensor  # (B, 3, knots): the `Parts`, as the encoder sees them
    matte: Tensor  # (B, coarse emitters)
    chosen: Tensor  # (B, K): the emitters at which the specular lumitexel is scored
    counts: Tensor  # (B, K): how many emitters each stands for
    specular: Tensor  # (B, 2, K): gloss and rim there
    normal: Tensor
    position: Tensor


@torch.no_grad()
def make_examples(network: Network, count: int, paper_ranges: bool) -> Examples:
    rig, rows = network.rig, []
    points = random_points(rig, count, paper_ranges, network.encoder.signed.device)
    for chunk in chunks(points.position, len(rig.weights)):
        parts = torch.stack(lumitexel(rig, points.part(chunk), network.emitters()), 1)
        chosen, counts = choose_emitters(parts[:, 1], SCORED_EMITTERS, torch.rand_like(parts[:, 0, :1]))
        rows.append(
            (
                network.encoder.gathered(as_lit(rig, parts)),
                chosen,
                counts,
                parts[:, 1:].take_along_dim(chosen[:, None], 2),
            )
        )
    gathered, chosen, counts, specular = map(torch.cat, zip(*rows, strict=True))
    matte = matte_lumitexel(network.coarse_rig, points.position, points.normal, network.coarse_emitters())
    return Examples(gathered, matte, chosen, counts, specular, points.normal, points.position)


def errors(network: Network, examples: Examples, paper_ranges: bool) -> Tensor:
    """(4, B): the squared errors of the diffuse and specular lumitexels, the normal and the position."""
    diffuse, f0, scale = random_albedos(len(examples.normal), paper_ranges, examples.normal.device)
    matte, gloss, rim = (examples.gathered @ network.encoder.at_knots().T).unbind(1)
    decoded = network(photograph(network.rig, Parts(matte, gloss * scale, rim * scale).mixed(diffuse, f0)))
    true_specular = scale * (f0 * examples.specular[:, 0] + examples.specular[:, 1])
    specular = network.specular(decoded.specular_code, examples.chosen).log1p() - true_specular.log1p()
    squares = (
        (decoded.diffuse - diffuse * examples.matte).square(),
        specular.square() * examples.counts,
        (decoded.normal - examples.normal).square(),
        (decoded.position - examples.position).square(),
    )
    return torch.stack([square.sum(1) for square in squares])


def pattern_smoother(encoder: Encoder) -> Tensor:
    """A matrix that turns white noise on the knots into a field with all scales alike.

    Learned patterns and their updates go through it. Broad shapes, which matte surfaces need, then form quickly.
    """
    towards = F.normalize(encoder.knots.emitters.position, dim=0).T
    apart = torch.cdist(towards, towards) / towards.std(0).norm()
    blurs = (F.normalize((-(apart / scale).square().clamp(max=30)).exp(), dim=0) for scale in PATTERN_SCALES)
    return sum(blurs, torch.eye(len(apart)) * 0.3).to(encoder.signed)


def seed_torch(*entropy: int) -> None:
    """Lumitexels, noise and dropout all draw from torch's own generator."""
    torch.manual_seed(np.random.default_rng(entropy).integers(*TRAINING_SEEDS))


class PatternTraining(Task):
    def __init__(self, recipe: Recipe, device: torch.device, init: Path | None = None) -> None:
        self.settings = self.recipe = recipe
        self.device, rig = parallel.join(device), Rig.from_json(recipe.rig)
        tune_cpu()
        seed_torch(recipe.seed)
        self.network = network = Network(rig, recipe.design)
        if init:
            start, header = read_network(init)
            if differences(rig, start.rig) or start.design != recipe.design:
                raise SvcapError(f"{init} was trained for another rig or preset")
            network.load_state_dict(start.state_dict())
            self.inherited_samples = header["samples"]
        self.patterns = network.to(self.device).encoder.signed.requires_grad_(not recipe.fixed_patterns)
        smoothed = recipe.design.pattern_block > 1 and not recipe.fixed_patterns
        self.smoother = pattern_smoother(network.encoder) if smoothed else None
        if self.smoother is not None and not init:
            self._set_patterns(self.patterns @ self.smoother)
        for module in network.modules():
            if isinstance(module, Perceptron):
                module.precision = recipe.precision(self.device)
        self.trained = nn.ModuleDict({"model": network})
        learning = {name: p for name, p in self.trained.named_parameters() if p.requires_grad}
        hidden = {name for name, p in learning.items() if p.shape == (recipe.design.width,) * 2}
        precision = recipe.precision(self.device)
        self.optimisers = {"loss": Optimiser(learning, hidden, weight_decay=0.02, longest=1, precision=precision)}
        self._lifetime = 4 * recipe.echoes if recipe.echoes > 1 else 1  # the steps that a lumitexel stays in the pool

    def _set_patterns(self, signed: Tensor) -> None:
        self.patterns.data.copy_(F.normalize(signed.detach()) * signed.shape[1] ** 0.5)

    def fresh(self, number: int) -> Examples:
        """This process's `number`th set of new points."""
        seed_torch(self.recipe.seed, 0, number, parallel.RANK)
        count = -(-self.recipe.batch // (self.recipe.echoes * parallel.WORLD))
        return make_examples(self.network, count, self.recipe.paper_ranges)

    def prepare(self, step: int) -> None:
        numbers = sorted(range(step, step + self._lifetime), key=lambda number: number % self._lifetime)
        self._pool = Examples(*map(torch.stack, zip(*map(self.fresh, numbers), strict=True)))

    def learning_rate(self, step: int, progress: float) -> float:
        return self.recipe.learning_rate * min((step + 1) / 50, 1, (1 - progress) / 0.8)

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        recipe, newest = self.recipe, step + self._lifetime - 1
        for kept, new in zip(self._pool, self.fresh(newest), strict=True):
            kept[newest % self._lifetime] = new
        seed_torch(recipe.seed, 1, step, parallel.RANK)
        pool = [values.flatten(0, 1) for values in self._pool]
        picks = torch.randperm(len(pool[0]), device=self.device)[: recipe.batch // parallel.WORLD]
        self.network.train(progress < recipe.dropout_until)
        squares = errors(self.network, Examples(*(values[picks] for values in pool)), recipe.paper_ranges)
        terms = dict(zip(TERMS, ((squares + 1e-8) ** (recipe.loss_power / 2)).mean(1), strict=True))
        loss = torch.stack([weight * term for weight, term in zip(recipe.loss_weights, terms.values(), strict=True)])
        chord = squares[TERMS.index("normal")].detach().sqrt()
        return {"loss": loss.sum(), **terms, "normal_degrees": 2 * (chord / 2).clamp(max=1).asin().mean().rad2deg()}

    def update(self, gradients: dict[str, Tensor], rate: float) -> None:
        before = self.patterns.detach().clone()
        super().update(gradients, rate)
        change = self.patterns - before
        self._set_patterns(before + (change if self.smoother is None else change @ self.smoother))

    def save_weights(self, path: Path, samples: int) -> None:
        save_network(path, self.network, samples, self.recipe.paper_ranges, self.recipe.source)

    def validate(self) -> tuple[dict[str, float], None]:
        return evaluate(self.network.eval(), 0, VALIDATION_SAMPLES, self.recipe.paper_ranges), None

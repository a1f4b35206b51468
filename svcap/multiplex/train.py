"""Training the patterns and decoders together, on lumitexels that are generated on the fly."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from svcap.errors import SvcapError
from svcap.multiplex.decoders import Network, NetworkConfig, ResidualMLP
from svcap.multiplex.encoder import Encoder
from svcap.multiplex.evaluate import evaluate
from svcap.multiplex.lumitexel import ShadingTerms, chunks, diffuse_lumitexel, lumitexel, sample_emitters
from svcap.multiplex.rig import Rig
from svcap.multiplex.synthesis import add_capture_noise, random_albedos, random_points, vary_lamp_power
from svcap.multiplex.weights import read_network, rig_differences, save_network
from svcap.network.device import tune_cpu
from svcap.training import parallel
from svcap.training.config import Settings
from svcap.training.optimiser import Optimiser
from svcap.training.task import Task

SCORED_EMITTERS = 128  # sampled for each point's specular loss
PATTERN_SCALES = (0.12, 0.35, 1.0)  # the widths of `pattern_smoother`'s blurs, relative to the rig's angular extent
TERMS = ("diffuse", "specular", "normal", "position")
VALIDATION_SAMPLES = 256
# Lower seeds are reserved for evaluation. torch's CPU generator reads only a seed's lowest 32 bits.
TRAINING_SEEDS = (1 << 31, 1 << 32)


@dataclass(frozen=True, kw_only=True)
class PatternConfig(Settings):
    """The configuration of a pattern-training run."""

    rig: dict[str, Any] = field(default_factory=dict)  # as `Rig.to_json` gives it
    design: NetworkConfig = field(default_factory=NetworkConfig)
    batch: int = 1024
    echoes: int = 16  # data echoing: how often a lumitexel is used on average, each time with new albedos and noise
    learning_rate: float = 4e-3
    minutes: float = 10
    loss_weights: tuple[float, ...] = (0.1, 0.03, 3.0, 0.003)  # of `TERMS`
    loss_power: int = 1  # the exponent on each error's L2 norm
    dropout_until: float = 0.3  # the fraction of the run that has dropout, which costs a small network final precision
    paper_ranges: bool = False  # sample materials from the paper's ranges instead of svcap's
    fixed_patterns: bool = False
    init: str | None = None  # a hash of the weights that it starts from

    @property
    def source(self) -> str:
        """This run's identity for `svcap.outputs`. It omits the precision, which a resumed run may change."""
        return repr(json.loads(json.dumps(asdict(replace(self, bfloat16=None))), parse_int=float))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        design, loss_weights = NetworkConfig(**fields["design"]), tuple(fields["loss_weights"])
        return replace(cls(**fields), design=design, loss_weights=loss_weights)


PRESETS = {
    "small": PatternConfig(),
    "tiny": PatternConfig(
        design=NetworkConfig(width=64, trunk_blocks=1, normal_blocks=2),
        batch=512,
        echoes=1,
        learning_rate=0.01,
        minutes=1,
    ),
    "paper": PatternConfig(
        design=NetworkConfig(1, 1024, 4, 3, 0),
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
    """Rendered training points. Their albedos are not yet chosen, so that each use can draw new ones."""

    knot_terms: Tensor  # (B, 3, knots): the `ShadingTerms`, after `Encoder.project_to_knots`
    lambert: Tensor  # (B, coarse emitters): the diffuse lumitexel for an albedo of 1
    indices: Tensor  # (B, K): the emitters at which the specular lumitexel is scored
    counts: Tensor  # (B, K): how many emitters each of those represents
    specular: Tensor  # (B, 2, K): `f0_lobe` and `grazing_lobe` at those emitters
    normal: Tensor
    position: Tensor


@torch.no_grad()
def make_examples(network: Network, count: int, paper_ranges: bool) -> Examples:
    rig, rows = network.rig, []
    points = random_points(rig, count, paper_ranges, network.encoder.signed.device)
    for chunk in chunks(points.position, len(rig.weights)):
        terms = torch.stack(lumitexel(rig, points.select(chunk), network.emitters()), 1)
        indices, counts = sample_emitters(terms[:, 1], SCORED_EMITTERS, torch.rand_like(terms[:, 0, :1]))
        at_knots = network.encoder.project_to_knots(vary_lamp_power(rig, terms))
        rows.append((at_knots, indices, counts, terms[:, 1:].take_along_dim(indices[:, None], 2)))
    knot_terms, indices, counts, specular = map(torch.cat, zip(*rows, strict=True))
    lambert = diffuse_lumitexel(network.coarse_rig, points.position, points.normal, network.coarse_emitters())
    return Examples(knot_terms, lambert, indices, counts, specular, points.normal, points.position)


def squared_errors(network: Network, examples: Examples, paper_ranges: bool) -> Tensor:
    """The squared errors, (4, B), of the diffuse and specular lumitexels, the normal and the position."""
    diffuse, f0, scale = random_albedos(len(examples.normal), paper_ranges, examples.normal.device)
    lambert, f0_lobe, grazing_lobe = (examples.knot_terms @ network.encoder.knot_patterns().T).unbind(1)
    measurements = ShadingTerms(lambert, f0_lobe * scale, grazing_lobe * scale).combine(diffuse, f0)
    decoded = network(add_capture_noise(network.rig, measurements))
    true_specular = scale * (f0 * examples.specular[:, 0] + examples.specular[:, 1])
    specular = network.specular(decoded.specular_code, examples.indices).log1p() - true_specular.log1p()
    squares = (
        (decoded.diffuse - diffuse * examples.lambert).square(),
        specular.square() * examples.counts,
        (decoded.normal - examples.normal).square(),
        (decoded.position - examples.position).square(),
    )
    return torch.stack([square.sum(1) for square in squares])


def pattern_smoother(encoder: Encoder) -> Tensor:
    """A matrix, (knots, knots), that filters white noise into a field with detail at all scales alike.

    It preconditions the initial patterns and their updates, so that the broad shapes that matte surfaces need form
    quickly.
    """
    towards = F.normalize(encoder.knots.emitters.position, dim=0).T
    distances = torch.cdist(towards, towards) / towards.std(0).norm()
    blurs = (F.normalize((-(distances / scale).square().clamp(max=30)).exp(), dim=0) for scale in PATTERN_SCALES)
    return sum(blurs, torch.eye(len(distances)) * 0.3).to(encoder.signed)


def seed_torch(*entropy: int) -> None:
    """Seed torch's global generator, from which lumitexels, noise and dropout all draw."""
    torch.manual_seed(np.random.default_rng(entropy).integers(*TRAINING_SEEDS))


class PatternTraining(Task):
    """The task of training patterns and decoders. Batches come from a pool of examples that each step partly renews."""

    def __init__(self, recipe: PatternConfig, device: torch.device, init: Path | None = None) -> None:
        self.settings = self.recipe = recipe
        self.device, rig = parallel.join(device), Rig.from_json(recipe.rig)
        tune_cpu()
        seed_torch(recipe.seed)
        self.network = network = Network(rig, recipe.design)
        if init:
            start, header = read_network(init)
            if rig_differences(rig, start.rig) or start.design != recipe.design:
                raise SvcapError(f"{init} was trained for another rig or preset")
            network.load_state_dict(start.state_dict())
            self.inherited_samples = header["samples"]
        self.patterns = network.to(self.device).encoder.signed.requires_grad_(not recipe.fixed_patterns)
        smoothed = recipe.design.pattern_block > 1 and not recipe.fixed_patterns
        self.smoother = pattern_smoother(network.encoder) if smoothed else None
        if self.smoother is not None and not init:
            self._set_patterns(self.patterns @ self.smoother)
        for module in network.modules():
            if isinstance(module, ResidualMLP):
                module.precision = recipe.precision(self.device)
        self.trained = nn.ModuleDict({"model": network})
        trainable = {name: p for name, p in self.trained.named_parameters() if p.requires_grad}
        hidden = {name for name, p in trainable.items() if p.shape == (recipe.design.width,) * 2}
        precision = recipe.precision(self.device)
        self.optimisers = {
            "loss": Optimiser(trainable, hidden, weight_decay=0.02, max_grad_norm=1, precision=precision)
        }
        self._lifetime = 4 * recipe.echoes if recipe.echoes > 1 else 1  # the steps that a lumitexel stays in the pool

    def _set_patterns(self, signed: Tensor) -> None:
        self.patterns.data.copy_(F.normalize(signed.detach()) * signed.shape[1] ** 0.5)

    def new_examples(self, number: int) -> Examples:
        """Generate this process's `number`th set of examples, which depends only on that number and the seed."""
        seed_torch(self.recipe.seed, 0, number, parallel.RANK)
        count = -(-self.recipe.batch // (self.recipe.echoes * parallel.WORLD))
        return make_examples(self.network, count, self.recipe.paper_ranges)

    def prepare(self, step: int) -> None:
        numbers = sorted(range(step, step + self._lifetime), key=lambda number: number % self._lifetime)
        self._pool = Examples(*map(torch.stack, zip(*map(self.new_examples, numbers), strict=True)))

    def learning_rate(self, step: int, progress: float) -> float:
        return self.recipe.learning_rate * min((step + 1) / 50, 1, (1 - progress) / 0.8)

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        recipe, newest = self.recipe, step + self._lifetime - 1
        for pooled, new in zip(self._pool, self.new_examples(newest), strict=True):
            pooled[newest % self._lifetime] = new
        seed_torch(recipe.seed, 1, step, parallel.RANK)
        pool = [values.flatten(0, 1) for values in self._pool]
        batch = torch.randperm(len(pool[0]), device=self.device)[: recipe.batch // parallel.WORLD]
        self.network.train(progress < recipe.dropout_until)
        squares = squared_errors(self.network, Examples(*(values[batch] for values in pool)), recipe.paper_ranges)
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

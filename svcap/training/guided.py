"""End-to-end training of all the guided model's networks."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from svcap.estimation.planes import LinearMaps, LogMaps
from svcap.estimation.stages.coarse import Coarse
from svcap.estimation.stages.sequence import Region, run_stages
from svcap.estimation.stages.strength import Band, texture
from svcap.estimation.stages.structure import Structure, split_bands
from svcap.estimation.stages.upsample import upsample_maps
from svcap.images.colour import linear_to_srgb
from svcap.network.models import GuidedModel
from svcap.network.precision import computing_in
from svcap.rendering.filters import double, finest, halve
from svcap.rendering.grid import Grid
from svcap.training.batches import SYMMETRIES, Batch, Crop, Precomputed, is_metal, make_batch, precompute, render_photos
from svcap.training.config import Config
from svcap.training.cuda_graphs import graphed
from svcap.training.datasets import Source
from svcap.training.losses import WEIGHTS, consistency_loss, map_losses, random_views, strength_loss, weighted_sum
from svcap.training.optimiser import Optimiser
from svcap.training.photo_task import PhotoTask
from svcap.training.synthesis.sampler import UNIFORMS_PER_SAMPLE, Sampler, sample_noise, sample_uniforms, upload
from svcap.training.task import Gradients
from svcap.training.teacher import DistillationHeads, Teacher

PHOTO_SETS_IN_ROTATION = 16  # sets of photos in rotation, and so the steps between two uses of one set
VIEWS = 2  # random light and view pairs in each level's rendering loss
WARM_UP_STEPS = 60
WEIGHT_DECAY = 0.03
# The residual networks and the later heads learn best at a higher rate, which would turn the two-stream networks' plain
# convolution stacks into noise.
HIGH_LR_MULTIPLIER = 2.5
HIGH_LR_PARAMETERS = re.compile(r"model\.(relief|detail|structure.*head)|pupil")
DISTILLATION_WEIGHTS = (0.5, 0.1)  # early in a run, and later
EARLY_SAMPLES = 50_000  # for which the first weight applies
# Blur sigmas, in pixels, over which local RMS amplitude is measured: for one octave, and for all coarser ones.
STRENGTH_SCALES = (4.0, 8.0)
CALIBRATION_PHOTOS = 32  # on which the mean and deviation of the teacher's features are measured
# Inductor options to turn off. The first fails on this graph in torch 2.11, and older releases lack it. The others only
# make compiling slower.
INDUCTOR_OFF = {"triton.mix_order_reduction", "triton.autotune_pointwise", "pattern_matcher"}


def trapezoid(step: int, progress: float) -> float:
    """The learning rate as a fraction of its peak: linear warm-up, a plateau, and linear decay over the last 70%."""
    return min((step + 1) / WARM_UP_STEPS, 1, (1 - progress) / 0.7)


def make_optimiser(
    parameters: dict[str, nn.Parameter], precision: torch.dtype | None, lr_multipliers: Mapping[str, float] = {}
) -> Optimiser:
    """The guided model's optimiser: Muon for the hidden layers' weights, and Adam for heads and biases."""
    hidden = {name for name, parameter in parameters.items() if parameter.ndim > 1 and "head." not in name}
    return Optimiser(
        parameters, hidden, lr_multipliers, weight_decay=WEIGHT_DECAY, max_grad_norm=1, precision=precision
    )


class GuidedTraining(PhotoTask):
    """Trains the guided model on synthetic photos, optionally distilling a teacher into its structure network."""

    def __init__(
        self,
        model: GuidedModel,
        config: Config,
        sources: list[Source],
        teacher: Teacher | None = None,
        pool: int | None = None,
    ) -> None:
        super().__init__(model, config, sources, pool)
        self.teacher = teacher and teacher.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.distillation = teacher and DistillationHeads(model.structure.encoded_widths).to(self.device)
        if self.distillation:
            self.trained["pupil"] = self.distillation  # their name in checkpoints
        parameters = dict(self.trained.named_parameters())
        lr_multipliers = {name: HIGH_LR_MULTIPLIER for name in parameters if HIGH_LR_PARAMETERS.match(name)}
        self.optimisers = {"loss": make_optimiser(parameters, self.precision, lr_multipliers)}
        self._render, self._terms, self._map_losses = render_photos, self.terms, map_losses
        self._photo_cache: dict[int, tuple[Precomputed, np.ndarray, np.ndarray]] = {}
        self._wrap_in_graphs()

    def _wrap_in_graphs(self) -> None:
        """Wrap data synthesis and the gradient computation as CUDA graphs, discarding any earlier ones."""

        def make_photos(*random: Tensor) -> Precomputed:
            return precompute(self._render(self.library.assets, *random), self.config.architecture)

        self._make_photos = graphed(make_photos, self.device)
        self._compute_gradients = graphed(lambda *inputs: self.differentiate(self._terms(*inputs)), self.device)

    def compile(self) -> None:
        """Compile synthesis, and on a GPU the networks too. On a CPU, compiled networks are slower than eager ones."""
        self._render = torch.compile(render_photos, fullgraph=True, dynamic=False)
        if self.device.type == "cuda":
            from torch._inductor import list_options

            options: dict[str, Any] = dict.fromkeys(INDUCTOR_OFF & set(list_options()), False)
            self._terms = torch.compile(self.terms, fullgraph=True, dynamic=False, options=options)
        else:
            self._map_losses = torch.compile(map_losses, fullgraph=True, dynamic=False)
        self._wrap_in_graphs()

    def prepare(self, step: int) -> None:
        assets = self.library.advance_to(step // (PHOTO_SETS_IN_ROTATION * self.config.echoes) * PHOTO_SETS_IN_ROTATION)
        if self.teacher and self.distillation and step == 0:  # calibrate on the same photos in every process
            rng = np.random.default_rng(self.config.seed)
            uniforms = upload(rng.random((CALIBRATION_PHOTOS, UNIFORMS_PER_SAMPLE), np.float32), self.device)
            rendered = render_photos(assets, uniforms, self._noise(rng), Grid.whole(8, 8).points(self.device)[None])
            self.distillation.calibrate(self.teacher(linear_to_srgb(rendered.whole.photo.pixels)))

    def _noise(self, rng: np.random.Generator) -> Tensor:
        return sample_noise(rng, 3, 4 * self.config.architecture.size, self.device)

    def photos(self, index: int) -> tuple[Precomputed, np.ndarray, np.ndarray]:
        """Render the run's `index`th set of photos. Also returns a window corner and a symmetry index for each use."""
        config, rng = self.config, np.random.default_rng([self.config.seed, 0, index])
        fine = Grid.whole(*[8 * config.architecture.size] * 2)
        corners = rng.integers(0, (fine.width - config.crop) // 8 + 1, (config.echoes, 2)) * 8
        crops = (fine.crop(row, column, config.crop, config.crop) for row, column in corners.tolist())
        windows = torch.stack([crop.points(self.device) for crop in crops])
        symmetries = rng.permutation(len(SYMMETRIES))
        self.library.advance_to(index)
        uniforms = sample_uniforms(rng, config.batch, self.device)
        return self._make_photos(uniforms, self._noise(rng), windows), corners, symmetries

    def batch(self, step: int) -> Batch:
        """The batch for a step. Steps cycle `echoes` times through a rotation of photo sets, then take new sets."""
        cycle, offset = divmod(step, PHOTO_SETS_IN_ROTATION * self.config.echoes)
        echo, first = offset // PHOTO_SETS_IN_ROTATION, cycle * PHOTO_SETS_IN_ROTATION
        self._photo_cache = {index: photos for index, photos in self._photo_cache.items() if index >= first}
        for index in range(first, first + min(offset + 1, PHOTO_SETS_IN_ROTATION)):
            self._photo_cache[index] = self._photo_cache.get(index) or self.photos(index)
        photos, corners, symmetries = self._photo_cache[first + offset % PHOTO_SETS_IN_ROTATION]
        return make_batch(photos, echo, corners[echo], SYMMETRIES[symmetries[echo]])

    def learning_rate(self, step: int, progress: float) -> float:
        return self.config.learning_rate * trapezoid(step, progress)

    def _step_inputs(self, step: int) -> tuple[Batch, Tensor, Tensor]:
        """The arguments of `terms` for a step: the batch, uniform random numbers, and the distillation weight."""
        rng, batch = np.random.default_rng([self.config.seed, 1, step]), self.config.batch
        distillation_weight = torch.full((), DISTILLATION_WEIGHTS[step * batch > EARLY_SAMPLES], device=self.device)
        return self.batch(step), sample_uniforms(rng, batch, self.device), distillation_weight

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        return self._terms(*self._step_inputs(step))

    def local_gradients(self, step: int, progress: float) -> Gradients:
        return self._compute_gradients(*self._step_inputs(step))

    def terms(self, batch: Batch, uniforms: Tensor, distillation_weight: Tensor) -> dict[str, Tensor]:
        """Run the networks, and return each loss term averaged over the levels, with their weighted sum as "loss"."""
        model, sampler, (first, *finer) = self.model, Sampler(uniforms), batch.crops

        def crop_coarse(coarse: Coarse) -> tuple[LogMaps, Tensor]:
            return _under(first, coarse.maps, coarse.context)

        def level_losses(maps: LogMaps, truth: LinearMaps, points: Tensor) -> dict[str, Tensor]:
            return self._map_losses(maps, truth, batch.flash, points, *random_views(sampler, VIEWS))

        def band_losses(band: Band | None, crop: Crop) -> list[Tensor]:
            return [strength_loss(band, finest(texture(crop.truth.to_log())), STRENGTH_SCALES[0])] if band else []

        region = Region(0, first.photo, first.points, batch.fine_photo, batch.mixtures)
        coarse, maps, context, band, structure = run_stages(model, batch.inputs, batch.fit, region, crop_coarse)
        terms = {"exposure": (coarse.log_exposure - batch.log_exposure).abs().mean()}
        if structure is None:
            strengths = band_losses(band, first)
        else:
            found = structure.run(model)
            maps, context = found.maps, found.context
            bands = zip(found.bands, split_bands(first.truth.to_log()), STRENGTH_SCALES, strict=True)
            strengths = [strength_loss(*each) for each in bands]  # torch 2.11 cannot compile a `map` here
            corrected = (coarse.log_exposure + found.log_exposure - batch.log_exposure).abs().mean()
            terms = {"exposure": (terms["exposure"] + corrected) / 2} | self._structure_terms(found, batch)

        points = Grid.whole(*coarse.context.shape[2:]).points(context.device)
        levels = [level_losses(coarse.maps, batch.truth, points), level_losses(maps, first.truth, first.points)]
        for octave, crop in enumerate(finer, 1):
            maps, context = _under(crop, maps, context)
            maps, band = upsample_maps(model, maps, context, crop.photo, batch.fit.flash, halve(crop.points), octave)
            context, weight = double(context), batch.has_detail.flatten() if octave == len(finer) else 1
            strengths += [loss * weight for loss in band_losses(band, crop)]
            levels.append({name: term * weight for name, term in level_losses(maps, crop.truth, crop.points).items()})
        terms |= {name: torch.stack([level[name] for level in levels]).mean() for name in levels[0]}
        terms |= {"strength": torch.stack(strengths).mean()} if strengths else {}
        return {"loss": weighted_sum(terms, {**WEIGHTS, "teacher": distillation_weight})} | terms

    def _structure_terms(self, found: Structure, batch: Batch) -> dict[str, Tensor]:
        """The loss terms that only the structure network has."""
        truth = batch.crops[0].truth
        metal = is_metal(truth.specular / batch.log_exposure.exp())
        terms = {"consistency": consistency_loss(found.maps, truth.to_log())}
        terms["metal"] = F.binary_cross_entropy_with_logits(found.metal, metal)
        if self.teacher and self.distillation:
            with computing_in(self.precision, self.device):
                teacher_features = self.teacher(linear_to_srgb(batch.fine_photo.pixels))
                terms["teacher"] = self.distillation.loss(found.encoded, teacher_features)
        return terms


def _under(crop: Crop, maps: LogMaps, context: Tensor) -> tuple[LogMaps, Tensor]:
    """The part of the previous level that a crop covers. Unlike slices, its indices can vary in a CUDA graph."""
    rows, columns = crop.parent_indices
    planes, context = (image.index_select(2, rows).index_select(3, columns) for image in (maps.tensor, context))
    return LogMaps(planes), context

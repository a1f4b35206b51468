"""How the guided model learns: all its networks together, end to end."""

import re
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.stages.coarse import correct_fit
from svcap.estimation.stages.strength import texture
from svcap.estimation.stages.structure import find_structure, split_bands
from svcap.estimation.stages.upsample import lift
from svcap.images.colour import linear_to_srgb
from svcap.network.models import GuidedModel
from svcap.network.precision import computing_in
from svcap.rendering.filters import double, finest, halve
from svcap.rendering.grid import Grid
from svcap.training.batches import SYMMETRIES, Batch, PhotoSet, cut, is_metal, shoot, study
from svcap.training.config import Config
from svcap.training.datasets import Source
from svcap.training.losses import WEIGHTS, consistency_loss, map_losses, random_views, strength_loss
from svcap.training.optimiser import Optimiser
from svcap.training.photo_task import PhotoTask
from svcap.training.replay import replayed
from svcap.training.synthesis.dice import DRAWS, Dice, throw, upload
from svcap.training.task import Gradients
from svcap.training.teacher import Pupil, Teacher

ROUND = 16  # steps between two uses of the same photos
VIEWS = 2  # in each level's rendering loss
WARM_UP_STEPS = 60
WEIGHT_DECAY = 0.03
# The residual networks and the later heads learn best at this multiple of the rate. A two-stream network's plain
# stacks turn it into noise.
SPEED, FAST = 2.5, re.compile(r"model\.(relief|detail|structure.*head)|pupil")
TEACHER_WEIGHTS, TEACHER_UNTIL = (0.5, 0.1), 50_000  # the first holds for so many of a run's samples
STRENGTH_SCALES = (4.0, 8.0)  # pixels, over which the strength of an octave, and of all broader ones, is measured
CALIBRATION_PHOTOS = 32
# The first, which older releases lack, fails on this graph in torch 2.11. The others only lengthen the compiling.
INDUCTOR_OFF = {"triton.mix_order_reduction", "triton.autotune_pointwise", "pattern_matcher"}


def trapezoid(step: int, progress: float) -> float:
    """The learning rate over its peak: it warms up, holds, and falls to nothing over the last 70% of the schedule."""
    return min((step + 1) / WARM_UP_STEPS, 1, (1 - progress) / 0.7)


class GuidedTraining(PhotoTask):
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
        self.pupil = teacher and Pupil(model.structure.encoded_widths).to(self.device)
        if self.pupil:
            self.trained["pupil"] = self.pupil
        parameters = dict(self.trained.named_parameters())
        optimiser = Optimiser(
            parameters,
            {name for name, parameter in parameters.items() if parameter.ndim > 1 and "head." not in name},
            {name: SPEED for name in parameters if FAST.match(name)},
            weight_decay=WEIGHT_DECAY,
            longest=1,
            precision=self.precision,
        )
        self.optimisers = {"loss": optimiser}
        self._shoot, self._terms, self._map_losses = shoot, self.terms, map_losses
        self._round: dict[int, tuple[PhotoSet, np.ndarray, np.ndarray]] = {}
        self._record()

    def _record(self) -> None:
        def photograph(*random: Tensor) -> PhotoSet:
            return study(self._shoot(self.library.banks, *random), self.config.architecture)

        self._photograph = replayed(photograph, self.device)
        self._learn = replayed(lambda *lesson: self.differentiated(self._terms(*lesson)), self.device)

    def compile(self) -> None:
        """On a CPU, compiled networks are slower than eager ones."""
        self._shoot = torch.compile(shoot, fullgraph=True, dynamic=False)
        if self.device.type == "cuda":
            from torch._inductor import list_options

            options: dict[str, Any] = dict.fromkeys(INDUCTOR_OFF & set(list_options()), False)
            self._terms = torch.compile(self.terms, fullgraph=True, dynamic=False, options=options)
        else:
            self._map_losses = torch.compile(map_losses, fullgraph=True, dynamic=False)
        self._record()

    def prepare(self, step: int) -> None:
        stock = self.library.stock(step // (ROUND * self.config.echoes) * ROUND)
        if self.teacher and self.pupil and step == 0:  # on the same photos in every process
            rng = np.random.default_rng(self.config.seed)
            uniforms = upload(rng.random((CALIBRATION_PHOTOS, DRAWS), np.float32), self.device)
            shot = shoot(stock, uniforms, self._noise(rng), Grid.whole(8, 8).points(self.device)[None])
            self.pupil.calibrate(self.teacher(linear_to_srgb(shot.whole.photo.pixels)))

    def _noise(self, rng: np.random.Generator) -> Tensor:
        side = 4 * self.config.architecture.size
        return upload(rng.standard_normal((3, side, side), np.float32), self.device)

    def photos(self, index: int) -> tuple[PhotoSet, np.ndarray, np.ndarray]:
        """The run's `index`th set of photos; and for each use of it, a window's corner and a symmetry."""
        config, rng = self.config, np.random.default_rng([self.config.seed, 0, index])
        fine = Grid.whole(*[8 * config.architecture.size] * 2)
        corners = rng.integers(0, (fine.width - config.crop) // 8 + 1, (config.echoes, 2)) * 8
        windows = torch.stack([fine.crop(r, c, config.crop, config.crop).points(self.device) for r, c in corners])
        symmetries = rng.permutation(len(SYMMETRIES))
        self.library.stock(index)
        return self._photograph(throw(rng, config.batch, self.device), self._noise(rng), windows), corners, symmetries

    def batch(self, step: int) -> Batch:
        cycle, within = divmod(step, ROUND * self.config.echoes)
        use, first = within // ROUND, cycle * ROUND
        self._round = {index: photos for index, photos in self._round.items() if index >= first}
        for index in range(first, first + min(within + 1, ROUND)):
            self._round[index] = self._round.get(index) or self.photos(index)
        photos, corners, symmetries = self._round[first + within % ROUND]
        return cut(photos, use, corners[use], SYMMETRIES[symmetries[use]])

    def learning_rate(self, step: int, progress: float) -> float:
        return self.config.learning_rate * trapezoid(step, progress)

    def _lesson(self, step: int) -> tuple[Batch, Tensor, Tensor]:
        """The arguments of `terms`."""
        rng, batch = np.random.default_rng([self.config.seed, 1, step]), self.config.batch
        teaching = torch.full((), TEACHER_WEIGHTS[step * batch > TEACHER_UNTIL], device=self.device)
        return self.batch(step), throw(rng, batch, self.device), teaching

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        return self._terms(*self._lesson(step))

    def own_gradients(self, step: int, progress: float) -> Gradients:
        return self._learn(*self._lesson(step))

    def terms(self, batch: Batch, uniforms: Tensor, teaching: Tensor) -> dict[str, Tensor]:
        """Each term, averaged over the coarse network's maps and every crop; and their weighted sum, the "loss"."""
        model, dice, flash = self.model, Dice(uniforms), batch.fit.flash
        maps, context, log_exposure = correct_fit(model, batch.inputs, batch.fit)
        points = Grid.whole(*context.shape[2:]).points(context.device)
        levels = [self._map_losses(maps, batch.truth, batch.flash, points, *random_views(dice, VIEWS))]
        strengths: list[Tensor] = []
        terms = {"exposure": (log_exposure - batch.log_exposure).abs().mean()}
        for octave, crop in enumerate(batch.crops):
            part, truth = partial(_part, crop.within), crop.truth.coded()
            context = part(context)
            maps, band = lift(model, maps.map(part), context, crop.photo, flash, halve(crop.points), octave)
            context = double(context)
            weight = batch.resolved.flatten() if crop is batch.crops[-1] else 1
            if octave == 0 and model.architecture.structure:
                found = find_structure(model, maps, context, batch.surroundings, batch.fit, batch.mixtures, crop.points)
                maps, context = found.maps, found.context
                bands = zip(found.bands, split_bands(truth), STRENGTH_SCALES, strict=True)
                strengths += [strength_loss(*each) for each in bands]  # torch 2.11 cannot compile a `map` here
                terms["consistency"] = consistency_loss(maps, truth)
                metal = is_metal(crop.truth.specular / batch.log_exposure.exp())
                terms["metal"] = F.binary_cross_entropy_with_logits(found.metal, metal)
                corrected = (log_exposure + found.log_exposure - batch.log_exposure).abs().mean()
                terms["exposure"] = (terms["exposure"] + corrected) / 2
                if self.teacher and self.pupil:
                    with computing_in(self.precision, context.device):
                        taught = self.teacher(linear_to_srgb(batch.surroundings.pixels))
                        terms["teacher"] = self.pupil.loss(found.encoded, taught)
            elif band is not None:
                strengths.append(strength_loss(band, finest(texture(truth)), STRENGTH_SCALES[0]) * weight)
            level = self._map_losses(maps, crop.truth, batch.flash, crop.points, *random_views(dice, VIEWS))
            levels.append({name: term * weight for name, term in level.items()})
        terms |= {name: torch.stack([level[name] for level in levels]).mean() for name in levels[0]}
        terms |= {"strength": torch.stack(strengths).mean()} if strengths else {}
        weights: dict[str, Tensor | float] = {**WEIGHTS, "teacher": teaching}
        return {"loss": torch.stack([weights[name] * term for name, term in terms.items()]).sum()} | terms


def _part(within: Tensor, image: Tensor) -> Tensor:
    return image.index_select(2, within[0]).index_select(3, within[1])

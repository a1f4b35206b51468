"""Gloss as a function of how each pixel looks.

A pixel shows its gloss only where a highlight passes over it. A small multilayer perceptron (MLP), fitted to each
series, carries that over to all pixels of the same appearance. So foil and varnish keep the sharp edges of their print.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import LogMaps, offset_log
from svcap.estimation.series.adam import adam_steps
from svcap.estimation.series.per_pixel import Problem
from svcap.estimation.series.views import Observations, robust_error
from svcap.estimation.shading import Incidence, View
from svcap.rendering.filters import chroma, grey

STEPS, BATCH, LEARNING_RATE = 150, 4096, 0.02  # a batch is in pixels, of up to BATCH_PHOTOS photos
BATCH_PHOTOS = 8
HIDDEN = (24, 24)
OUTPUTS = (1, 3, 1, 1)  # corrections of log specular, its tint, roughness and log diffuse
TINT_GAIN, ROUGHNESS_GAIN = 0.5, 0.15
CHROMA_GAIN = 3  # in the inputs: pigments differ less in hue than in lightness
MIN_DEVIATION = 0.15  # added to the inputs' deviation, so that standardising a plain sample does not amplify its noise
SPREAD_PENALTY, TINT_PENALTY = 0.002, 0.01  # on the outputs' variance and the tint's square, beside the log error
ANCHOR_PENALTY = 0.2  # on the square of a change in gloss


def appearance(problem: Problem, log_maps: LogMaps) -> Tensor:
    """(9, H, W): each pixel's log colour in its darkest photos and in its median one, and its log diffuse.

    Under lamps the darkest photos are shadows, so the brighter quartile takes their place.
    """
    incidence, count = problem.incidence, len(problem.observed.pixels)
    levels = offset_log(problem.observed.pixels / (incidence.strength * incidence.wi[:, 2:].clamp(min=0.1)))
    ordered = levels.gather(0, grey(levels).argsort(0).expand_as(levels))
    extreme = ordered[: 1 + (count > 3)].mean(0) if incidence.view is None else ordered[3 * count // 4]
    colours = extreme, ordered[(count - 1) // 2 : count // 2 + 1].mean(0), log_maps.log_diffuse[0]
    return torch.cat([part for colour in colours for part in (grey(colour), CHROMA_GAIN * chroma(colour))])


class GlossModel(NamedTuple):
    """The MLP from a pixel's `appearance` to corrections of its maps."""

    mean: Tensor  # of the inputs
    spread: Tensor
    layers: list[tuple[Tensor, Tensor]]  # weights and biases

    @classmethod
    def untrained(cls, inputs: Tensor) -> "GlossModel":
        """A model whose outputs are zero. It is the same on every device and in every run."""
        generator, layers = torch.Generator().manual_seed(0), []
        for before, after in pairwise((len(inputs), *HIDDEN, sum(OUTPUTS))):
            weights = torch.randn(after, before + 1, generator=generator, device="cpu").to(inputs.device)
            layers.append((weights[:, 1:] * before**-0.5, weights[:, :1] * 0.5))
        layers[-1] = torch.zeros_like(layers[-1][0]), torch.zeros_like(layers[-1][1])
        return cls(inputs.mean((1, 2), keepdim=True), inputs.var((1, 2)).mean().sqrt() + MIN_DEVIATION, layers)

    def outputs(self, inputs: Tensor) -> Tensor:
        x = ((inputs - self.mean) / self.spread).flatten(1)
        for index, (weights, bias) in enumerate(self.layers):
            x = torch.addmm(bias, weights, F.silu(x) if index else x)
        return x.unflatten(1, inputs.shape[1:])[None]

    def __call__(self, inputs: Tensor) -> Tensor:
        """The change to log maps, (1, 9, H, W), for these `appearance` features."""
        return _as_change(self.outputs(inputs))


def _as_change(outputs: Tensor) -> Tensor:
    specular, tint, roughness, diffuse = outputs.split(OUTPUTS, 1)
    planes = diffuse.expand_as(tint), specular + TINT_GAIN * chroma(tint), ROUGHNESS_GAIN * roughness
    return F.pad(torch.cat(planes, 1), (0, 0, 0, 0, 0, 2))


def fit_gloss(problem: Problem, log_maps: LogMaps, inputs: Tensor, anchored: bool = False) -> GlossModel:
    """Fit the MLP by Adam, on batches of pixels. Slopes are fixed, since free ones would bias it towards more gloss.

    If `anchored`, the maps' mean gloss is trusted, and is changed only on strong evidence.
    """
    model, (wi, strength, view, stretch) = GlossModel.untrained(inputs), problem.incidence
    order = torch.randperm(inputs[0].numel(), generator=torch.Generator().manual_seed(0), device="cpu").to(wi.device)
    images = inputs, log_maps.tensor, wi, strength, *problem.observed, *(view or ())
    shuffled = [image.flatten(-2).index_select(-1, order)[..., None, :] for image in images]
    size = min(BATCH * BATCH_PHOTOS // max(len(wi), BATCH_PHOTOS), len(order))

    def loss(step: int) -> Tensor:
        start = step % (len(order) // size) * size
        features, maps, wi, strength, *rest = (image[..., start : start + size] for image in shuffled)
        incidence = Incidence(wi, strength, View(*rest[4:]) if view else None, stretch)
        outputs = model.outputs(features)
        radiance = incidence.shade(LogMaps(maps + _as_change(outputs)).maps()).radiance
        specular, tint, roughness, diffuse = outputs.split(OUTPUTS, 1)
        penalty = SPREAD_PENALTY * (specular.var() + roughness.var() + diffuse.var())
        penalty = penalty + TINT_PENALTY * tint.square().mean()
        if view:  # under lamps, shadows and stray light can mimic gloss
            penalty = penalty + ANCHOR_PENALTY * (specular.square() + roughness.square()).mean()
        elif anchored:
            penalty = penalty + ANCHOR_PENALTY * (specular.mean().square() + roughness.mean().square())
        return robust_error(*Observations(*rest[:4]).residual(radiance)).log() + penalty

    list(adam_steps([each.requires_grad_() for layer in model.layers for each in layer], loss, STEPS, LEARNING_RATE))
    return model

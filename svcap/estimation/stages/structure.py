"""The structure stage: a second two-stream network sees the sample at 256 pixels, where stones or studs show whole."""

from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.fitting.mixture import SIZES, STARTS, Mixtures
from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.flash import censored_residual
from svcap.estimation.planes import LogMaps, PhotoPlanes, offset_exp, offset_log
from svcap.estimation.shading import FlatSurface
from svcap.estimation.stages.inputs import fit_inputs, local_inputs, remainder, weighted_sum
from svcap.estimation.stages.strength import Band, texture
from svcap.network.models import Backend, run_network
from svcap.rendering.filters import blur, chroma, finest, gradient, grey
from svcap.rendering.tensors import constant

TEXTURE_SCALE = 4.0  # pixels
MAX_REMAINDER = 1.5  # in log diffuse: subtracting a bright highlight leaves mostly noise


class Structure(NamedTuple):
    maps: LogMaps
    context: Tensor
    bands: tuple[Band, ...]  # as `split_bands` gives them
    metal: Tensor  # (B, 1, H, W): the logarithm of the odds that a pixel is metal
    log_exposure: Tensor  # (B, 1, 1, 1), to add to the coarse network's
    encoded: list[Tensor]  # the encoder's features, where the back end gives them


class _MixtureMaps(NamedTuple):
    """The maps that one mixture predicts at each pixel, and how well it fits there."""

    log_diffuse: Tensor
    log_specular: Tensor
    roughness: Tensor
    radial: Tensor
    residual: Tensor


@torch.no_grad()
def _mixture_maps(
    mixtures: Mixtures, log_pixels: Tensor, clipped: Tensor, surface: FlatSurface
) -> dict[str, _MixtureMaps]:
    responsibility, residual = mixtures.assign(log_pixels, clipped, surface)
    each = offset_log(mixtures.diffuse), offset_log(mixtures.specular), mixtures.roughness, mixtures.radial
    groups = (values.split(SIZES, 1) for values in (torch.cat(each, 2), responsibility, responsibility * residual))
    images = {}
    for name, parameters, shares, residuals in zip(STARTS, *groups, strict=True):
        mixed = (parameters.flatten(2).mT @ shares.flatten(2)).unflatten(2, log_pixels.shape[-2:])
        diffuse, specular, roughness, radial = mixed.split([values.shape[2] for values in each], 1)
        brightness = grey(residual := residuals.sum(1))
        specular = specular.add(brightness, alpha=0.5)
        images[name] = _MixtureMaps(diffuse + residual, specular, roughness, radial, brightness)
    return images


def split_bands(maps: LogMaps) -> tuple[Tensor, Tensor]:
    """The finest octave of `texture`, and all the broader slopes."""
    whole = texture(maps)
    fine = finest(whole)
    broad = (whole - fine - whole.mean((2, 3), keepdim=True)) * constant((0, 1, 1, 0), whole).view(-1, 1, 1)
    return fine, broad


class StructureStage:
    """The structure network's inputs for `maps`, whose pixels are at `points`. `photo` has twice their size."""

    def __init__(
        self, maps: LogMaps, context: Tensor, photo: PhotoPlanes, fit: Fit, mixtures: Mixtures, points: Tensor
    ) -> None:
        inputs, shading, halved = local_inputs(maps, photo, fit.flash, points)
        inputs |= fit_inputs(fit)
        inputs |= {"maps": maps.tensor, "context": context, "vignette": fit.flash.log_vignette(points)}
        surface = shading.incidence.flat()
        inputs["ratio"] = censored_residual(inputs["photo"], fit.radiance(surface), 1 - halved.clipped)
        self._mixed = _mixture_maps(mixtures, inputs["photo"], halved.clipped, surface)
        of_fit = inputs["fit_diffuse"], inputs["fit_specular"], inputs["fit_roughness"]
        for name, mixed in self._mixed.items():
            departures = (value - uniform for value, uniform in zip(mixed[:3], of_fit, strict=True))
            inputs[f"{name}_materials"] = torch.cat([*departures, mixed.radial, mixed.residual], 1)
        self._maps, self._inputs, self._shading, self._halved = maps, inputs, shading, halved
        self._log_ratio = grey(inputs["ratio"])
        self._texture = self._log_ratio - blur(self._log_ratio, TEXTURE_SCALE)

    def _specular_change(self, outputs: dict[str, Tensor]) -> Tensor:
        return weighted_sum(
            outputs,
            "specular",
            error=grey(self._inputs["error"]),
            texture=self._texture,
            photo_tint=chroma(self._inputs["photo"]),
            own_tint=chroma(self._maps.log_specular),
            **{name: mixed.log_specular - self._maps.log_specular for name, mixed in self._mixed.items()},
        )

    def metal(self, model: Backend) -> tuple[Tensor, Tensor]:
        """Only the corrected log specular, and the log odds of metal. One of the four decoders gives both."""
        outputs = run_network(model, "structure", self._inputs, only="structure_specular")
        return self._maps.log_specular + self._specular_change(outputs), outputs["metal"]

    def run(self, model: Backend) -> Structure:
        maps, inputs, fine = self._maps, self._inputs, self._texture
        outputs, error = run_network(model, "structure", inputs), inputs["error"]
        unexplained = remainder(offset_exp(inputs["photo"]), self._shading) - maps.log_diffuse
        diffuse = weighted_sum(
            outputs,
            "diffuse",
            error=grey(error),
            error_colour=chroma(error),
            remainder=unexplained.clamp(-MAX_REMAINDER, MAX_REMAINDER) * (1 - grey(self._halved.clipped)),
            texture=fine,
            own_colour=chroma(maps.log_diffuse - inputs["fit_diffuse"]),
            **{name: mixed.log_diffuse - maps.log_diffuse for name, mixed in self._mixed.items()},
        )
        of_mixtures = {name: mixed.roughness - maps.roughness for name, mixed in self._mixed.items()}
        roughness = weighted_sum(outputs, "roughness", texture=fine, **of_mixtures)
        shading, edges = fine * inputs["sensitivity"], gradient(self._log_ratio)
        slope = weighted_sum(outputs, "slope", own=maps.slope, shading=shading, gradient=edges)
        maps = LogMaps(maps.tensor + LogMaps.of(diffuse, self._specular_change(outputs), roughness, slope).tensor)

        gains = zip(split_bands(maps), (outputs["log_gain"], outputs["broad_log_gain"]), strict=True)
        bands = tuple(Band(values, gain, inputs["light"]) for values, gain in gains)
        log_exposure = outputs["log_exposure"].mean((2, 3), keepdim=True)
        encoded = [value for name, value in outputs.items() if name.startswith("encoded")]
        return Structure(maps, inputs["context"] + outputs["context"], bands, outputs["metal"], log_exposure, encoded)

"""Step 3: a second two-stream network sees the sample at 256 pixels, where a stone, a stud or a bevel shows whole."""

from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.fitting.mixture import Mixture
from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.flash import censored_residual
from svcap.estimation.planes import Coded, Observed, offset_log
from svcap.estimation.stages.readings import examine, remainder, summary, weighed
from svcap.estimation.stages.strength import Band, texture
from svcap.network.models import Backend, evaluate
from svcap.rendering.filters import blur, chroma, finest, gradient, grey
from svcap.rendering.tensors import constant

TEXTURE_SCALE = 4.0  # pixels
BOLDEST_REMAINDER = 1.5  # in log diffuse: under a bright highlight, what subtracting it leaves is mostly noise


class Structure(NamedTuple):
    maps: Coded
    context: Tensor
    bands: tuple[Band, ...]  # as `split_bands` gives them
    metal: Tensor  # (B, 1, H, W): the logarithm of the odds that a pixel is metal
    log_exposure: Tensor  # (B, 1, 1, 1), to add to the coarse network's
    encoded: list[Tensor]  # the encoder's features, where the back end gives them


class _Reading(NamedTuple):
    """What a mixture makes of each pixel."""

    log_diffuse: Tensor
    log_specular: Tensor
    roughness: Tensor
    radial: Tensor
    residual: Tensor


@torch.no_grad()
def _read(mixture: Mixture, photo: Observed, fit: Fit, points: Tensor) -> _Reading:
    probability, residual = mixture.assign(photo, fit.flash, points)
    each = offset_log(mixture.diffuse), offset_log(mixture.specular), mixture.roughness, mixture.radial
    mixed = (torch.cat(each, 2).flatten(2).mT @ probability.flatten(2)).unflatten(2, points.shape[-2:])
    diffuse, specular, roughness, radial = mixed.split([values.shape[2] for values in each], 1)
    residual = (probability * residual).sum(1)
    return _Reading(diffuse + residual, specular + grey(residual) / 2, roughness, radial, grey(residual))


def split_bands(maps: Coded) -> tuple[Tensor, Tensor]:
    """The finest octave of `texture`, and all the broader slopes."""
    whole = texture(maps)
    fine = finest(whole)
    broad = (whole - fine - whole.mean((2, 3), keepdim=True)) * constant((0, 1, 1, 0), whole).view(-1, 1, 1)
    return fine, broad


def find_structure(
    model: Backend,
    maps: Coded,
    context: Tensor,
    photo: Observed,
    fit: Fit,
    mixtures: dict[str, Mixture],
    points: Tensor,
) -> Structure:
    """Correct `maps`, whose pixels are at `points`. `photo` has twice their size."""
    inputs, shading, halved = examine(maps, photo, fit.flash, points)
    inputs |= summary(fit) | {"maps": maps.tensor, "context": context, "vignette": fit.flash.log_vignette(points)}
    inputs["ratio"] = torch.mul(*censored_residual(inputs["photo"], fit.shading(points).radiance, 1 - halved.clipped))
    readings = {name: _read(mixture, halved, fit, points) for name, mixture in mixtures.items()}
    for name, (diffuse, specular, roughness, *fitness) in readings.items():
        departures = (
            diffuse - inputs["fit_diffuse"],
            specular - inputs["fit_specular"],
            roughness - inputs["fit_roughness"],
        )
        inputs[f"{name}_materials"] = torch.cat([*departures, *fitness], 1)
    outputs = evaluate(model, "structure", inputs)

    error, shade = inputs["error"], grey(inputs["ratio"])
    fine = shade - blur(shade, TEXTURE_SCALE)
    left = remainder(fit.flash.levelled(halved.pixels), shading) - maps.log_diffuse
    change = Coded.of(
        weighed(
            outputs,
            "diffuse",
            error=grey(error),
            error_colour=chroma(error),
            remainder=left.clamp(-BOLDEST_REMAINDER, BOLDEST_REMAINDER) * (1 - grey(halved.clipped)),
            texture=fine,
            own_colour=chroma(maps.log_diffuse - inputs["fit_diffuse"]),
            **{name: reading.log_diffuse - maps.log_diffuse for name, reading in readings.items()},
        ),
        weighed(
            outputs,
            "specular",
            error=grey(error),
            texture=fine,
            photo_tint=chroma(inputs["photo"]),
            own_tint=chroma(maps.log_specular),
            **{name: reading.log_specular - maps.log_specular for name, reading in readings.items()},
        ),
        weighed(
            outputs,
            "roughness",
            texture=fine,
            **{name: reading.roughness - maps.roughness for name, reading in readings.items()},
        ),
        weighed(outputs, "slope", own=maps.slope, shading=fine * inputs["sensitivity"], gradient=gradient(shade)),
    )
    maps, gains = Coded(maps.tensor + change.tensor), (outputs["log_gain"], outputs["broad_log_gain"])
    bands = tuple(Band(values, gain, inputs["light"]) for values, gain in zip(split_bands(maps), gains, strict=True))
    log_exposure = outputs["log_exposure"].mean((2, 3), keepdim=True)
    encoded = [value for name, value in outputs.items() if name.startswith("encoded")]
    return Structure(maps, context + outputs["context"], bands, outputs["metal"], log_exposure, encoded)

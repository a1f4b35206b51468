"""Images computed from the photo that several stages share, as network inputs and as basis images.

A network mostly predicts per-pixel weights for basis images, such as the photo's ratio to its re-rendering. So colour
and texture need not pass through its narrow layers.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.flash import Flash, censored_residual, shade, soft_normalise
from svcap.estimation.planes import LogMaps, PhotoPlanes, offset_log
from svcap.estimation.shading import Shading
from svcap.network.signals import compress
from svcap.rendering.filters import double, grey, halve

NOISE_VARIANCE = 1e-4  # a variance of log brightness that counts as no texture
SENSITIVITY_KNEE = 1.0
ERROR_KNEE = 0.1  # in log brightness, beyond which an error is compressed as evidence of a slope
DECISIVE_ODDS = 10  # the log odds of metal at which that input saturates


def weighted_sum(outputs: dict[str, Tensor], name: str, **images: Tensor) -> Tensor:
    """The output `name`, plus each basis image times the output `{name}_from_{image}`, if the model has that."""
    total = outputs[name]
    for key, image in images.items():
        if (weight := outputs.get(f"{name}_from_{key}")) is not None:
            total = torch.addcmul(total, image, weight)
    return total


def remainder(pixels: Tensor, shading: Shading) -> Tensor:
    """The log diffuse albedo that explains `pixels` once the modelled highlight is subtracted."""
    return offset_log((pixels - shading.highlight).clamp(min=0) / shading.irradiance)


def fit_inputs(fit: Fit) -> dict[str, Tensor]:
    """The inputs that describe the fit, each (B, C, 1, 1)."""
    values = {
        "fit_diffuse": offset_log(fit.diffuse),
        "fit_specular": offset_log(fit.specular),
        "fit_roughness": fit.roughness,
        "fit_error": fit.error.log(),
        "distance": fit.flash.position[:, 2:].log(),
        "brightness": fit.flash.brightness.clamp(min=0.1).log(),
        "metal_odds": (fit.metal_odds / DECISIVE_ODDS).tanh(),
        "metal_given": fit.metal_given,
    }
    return {name: value[..., None, None] for name, value in values.items()}


class LocalInputs(NamedTuple):
    """The comparison of maps with a photo of twice their size."""

    inputs: dict[str, Tensor]
    shading: Shading
    halved: PhotoPlanes


@torch.no_grad()
def local_inputs(maps: LogMaps, photo: PhotoPlanes, flash: Flash, points: Tensor) -> LocalInputs:
    """The inputs that the structure and upsampling networks share. `points` are the positions of the maps' pixels."""
    halved, shading = photo.map(halve), shade(maps.maps(), flash, points)
    log_photo = flash.log_pixels(halved)
    detail = flash.log_pixels(photo) - double(log_photo)
    error = censored_residual(log_photo, shading.radiance, 1 - halved.clipped)
    sensitivity = soft_normalise(shading.sensitivity, SENSITIVITY_KNEE)
    contrast = (F.avg_pool2d(halve(grey(detail).square()), 3, 1, 1, count_include_pad=False) + NOISE_VARIANCE).sqrt()
    pattern, fine_sensitivity = grey(detail) / double(contrast), double(sensitivity)
    inputs = {
        "detail": detail,
        "pattern": pattern,
        "fine_sensitivity": fine_sensitivity,
        "slope_evidence": pattern * fine_sensitivity,
        "clipped": grey(photo.clipped),
        "photo": log_photo,
        "error": error,
        "error_evidence": sensitivity * compress(grey(error) / ERROR_KNEE),
        "light": shading.direction[:, :2],
        "specular_share": shading.specular_share,
        "sensitivity": sensitivity,
        "contrast": contrast.log(),
    }
    return LocalInputs(inputs, shading, halved)

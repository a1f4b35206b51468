"""The coarse stage: a two-stream network sees the whole sample at 64 pixels, and corrects the uniform fit."""

from typing import NamedTuple

import torch
from torch import Tensor

from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.flash import censored_residual, soft_normalise
from svcap.estimation.planes import LogMaps, PhotoPlanes, offset_log
from svcap.estimation.radial import radial_trend
from svcap.estimation.stages.grain import grain
from svcap.estimation.stages.inputs import NOISE_VARIANCE, SENSITIVITY_KNEE, fit_inputs, remainder, weighted_sum
from svcap.network.models import Backend, run_network
from svcap.network.signals import TEXTURE_SHARE, compress
from svcap.rendering.filters import blur, chroma, double, grey, halve
from svcap.rendering.grid import Grid

TEXTURE_SCALE = 0.094  # in the sample's units: finer variation starts as albedo texture
TEXTURE_KNEE = 1 / 16  # in log brightness, beyond which texture is compressed as evidence of a slope


class Coarse(NamedTuple):
    maps: LogMaps
    context: Tensor
    log_exposure: Tensor  # (B, 1, 1, 1): log(albedo at the normalised exposure / true albedo)


@torch.no_grad()
def coarse_inputs(photo: PhotoPlanes, grid: Grid, fit: Fit) -> dict[str, Tensor]:
    """The network's inputs and basis images, at a quarter of the size of `photo`, which covers `grid`."""
    flash, grid = fit.flash, grid.scaled(0.25)
    points, half = grid.points(photo.tensor.device), photo.map(halve)
    quarter = half.map(halve)
    log_full, log_half, log_photo = (flash.log_pixels(image) for image in (photo, half, quarter))
    shading = fit.shading(points)
    ratio = censored_residual(log_photo, shading.radiance, 1 - quarter.clipped)
    unclipped = 1 - grey(quarter.clipped)
    high_pass = (ratio - blur(ratio.exp(), TEXTURE_SCALE / grid.dx).log()) * unclipped
    sensitivity = soft_normalise(shading.sensitivity, SENSITIVITY_KNEE)
    return fit_inputs(fit) | {
        "photo": log_photo,
        "ratio": ratio,
        "high_pass": high_pass,
        "halo": radial_trend(ratio, unclipped + 0.05, flash, points),
        "clipped": 1 - unclipped,
        "light": shading.direction,
        "vignette": flash.log_vignette(points),
        "specular_share": shading.specular_share,
        "sensitivity": sensitivity,
        "slope_evidence": sensitivity * compress(grey(high_pass) / TEXTURE_KNEE),
        "contrast": (halve((grey(log_half) - double(grey(log_photo))).square()) + NOISE_VARIANCE).log() / 2,
        "grain": grain(log_full, log_half, log_photo, shading.direction),
        "remainder": remainder(flash.normalised(quarter.pixels), shading),
    }


def correct_fit(model: Backend, inputs: dict[str, Tensor], fit: Fit) -> Coarse:
    """Run the coarse network. Untrained, it gives the fit times the photo's texture."""
    outputs = run_network(model, "coarse", inputs)
    high_pass, halo, texture = inputs["high_pass"], inputs["halo"], inputs["ratio"] - inputs["halo"]

    start = inputs["fit_diffuse"] + TEXTURE_SHARE * high_pass
    diffuse = (start + outputs["diffuse_level"]) + weighted_sum(
        outputs,
        "diffuse",
        shade=grey(texture - high_pass),
        colour=chroma(texture - high_pass),
        high_pass=high_pass,
        halo=halo,
        remainder=(inputs["remainder"] - start) * (1 - inputs["clipped"]),
    )
    start = offset_log(grey(fit.maps.specular)) + TEXTURE_SHARE * grey(high_pass)
    # Specular can take the photo's tint or the fit's, but cannot drift to a colour of its own.
    specular = (start + outputs["specular_level"]) + weighted_sum(
        outputs,
        "specular",
        high_pass=grey(high_pass),
        texture=grey(texture),
        photo_tint=chroma(inputs["photo"]),
        fit_tint=chroma(inputs["fit_specular"]),
    )
    roughness = inputs["fit_roughness"] + outputs["roughness_level"] + outputs["roughness"]
    maps = LogMaps.of(diffuse, specular, roughness, outputs["slope"])
    return Coarse(maps, outputs["context"], outputs["log_exposure"])

"""Colour and gloss that the highlight hides, taken from its surroundings.

Under the highlight, diffuse is a small difference between two large numbers, and near white a phone's colours clip
and roll off one by one. So there each map is shrunk towards its surroundings, as by a Wiener filter: a departure
from them is kept as far as it exceeds the error to be expected.
"""

import torch
from torch import Tensor

from svcap.estimation.finish.overview import TEXTURE_SCALE, Correction, Overview
from svcap.estimation.planes import OFFSET, LogMaps
from svcap.estimation.pyramid import GridImage
from svcap.estimation.shading import Shading
from svcap.images.curves import ramp, soft_cutoff
from svcap.rendering.filters import blur, grey
from svcap.rendering.grid import Grid

GLOSS_ERROR = 0.1  # of the highlight's modelled light
# Linear pixel values, between which the tone curve's shoulder makes the light more and more uncertain.
NEAR_WHITE = (0.65, 1.0)
WHITE_ERROR = 0.6  # in log albedo, at white
# A white pixel is taken for glare as the fit's prediction there rises over this range, and below it for a light colour.
GLARE_RANGE = (0.35, 0.6)
RELIABLE = 0.1  # the error in log albedo at which a pixel has half weight in the interpolation
# Blur sigmas, in the scene's units. The first three interpolate, each filling the gaps of the one before. Detail finer
# than the last is left to `svcap.estimation.finish.inpaint`.
INTERPOLATION_SIGMAS, DETAIL_SIGMA = (0.06, 0.15, 0.5), 0.02
ROUGHNESS_PER_LOG_ALBEDO = 0.25  # the usual ratio of an error in roughness to one in log albedo
MAX_GLINT_SIGMA = 0.1  # a standard deviation of log diffuse; texture of higher contrast is print


def _shrinkage(image: Tensor, error: Tensor, pixel: float) -> Tensor:
    """The offset that shrinks `image`, (1, C, H, W), towards an interpolation of its reliable pixels.

    `error` is each pixel's standard deviation, and `pixel` is their spacing.
    """
    trust = soft_cutoff(error, RELIABLE) + 1e-6
    weighted = torch.cat([image * trust, trust], 1)
    sums = torch.stack([blur(weighted, sigma / pixel) * 0.05**n for n, sigma in enumerate(INTERPOLATION_SIGMAS)]).sum(0)
    departure = blur(image - sums[:, :-1] / sums[:, -1:], DETAIL_SIGMA / pixel)
    # The signal's variance is the material's usual one, or more where a departure is bold enough to be print.
    squares = grey(departure.square())
    signal = (squares * trust).sum() / trust.sum() + squares + 1e-6
    noise = blur(error.square(), DETAIL_SIGMA / pixel)
    return -departure * noise / (noise + signal)


def _gloss_error(shading: Shading) -> Tensor:
    """The standard deviation of the error that subtracting the highlight leaves in log diffuse."""
    return GLOSS_ERROR * grey(shading.highlight / (shading.radiance - shading.highlight + OFFSET))


def attenuate_glints(overview: Overview) -> Correction:
    """Attenuate diffuse's texture under the highlight to the amount that it has elsewhere. The surplus is glints."""
    small, grid = LogMaps(overview.texture.values), overview.texture.grid
    broad, error = blur(small.log_diffuse, TEXTURE_SCALE), _gloss_error(overview.shading(grid))
    variance = blur(grey(small.log_diffuse - broad).square(), TEXTURE_SCALE) + 1e-8
    elsewhere = variance[error <= error.median()].quantile(0.9)
    surplus = (variance - elsewhere).relu().minimum((2 * error).clamp(max=MAX_GLINT_SIGMA).square())
    attenuation = GridImage((1 - surplus / variance).sqrt() - 1, grid)

    def correction(maps: LogMaps, tile: Grid) -> None:
        maps.log_diffuse.addcmul_(maps.log_diffuse - GridImage(broad, grid).at(tile), attenuation.at(tile))

    return correction


def interpolate_highlight(overview: Overview) -> Correction:
    """Shrink the albedos and roughness under the highlight towards their surroundings."""
    maps, photo, shading, pixel = overview.maps, overview.photo, overview.shading(overview.grid), overview.grid.dx
    lit = ramp((shading.radiance * overview.flash.brightness).amax(1, keepdim=True), *GLARE_RANGE)
    near_white = photo.clipped if overview.scene.capture.raw else ramp(photo.pixels, *NEAR_WHITE)
    white_error = WHITE_ERROR * near_white.amax(1, keepdim=True) * lit
    offsets = (
        _shrinkage(maps.log_diffuse, torch.hypot(white_error, _gloss_error(shading)), pixel),
        _shrinkage(maps.log_specular, white_error, pixel),
        _shrinkage(maps.roughness / ROUGHNESS_PER_LOG_ALBEDO, white_error, pixel) * ROUGHNESS_PER_LOG_ALBEDO,
    )
    return overview.add(torch.cat(offsets, 1))

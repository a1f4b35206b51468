"""Making the maps agree with the photo: detail that their re-rendering misses is put back, by one Kalman update."""

import torch
from torch import Tensor

from svcap.estimation.finish.overview import Overview
from svcap.estimation.flash import Flash, shade
from svcap.estimation.planes import OFFSET, LogMaps, PhotoPlanes, offset_log
from svcap.rendering.brdf import dot
from svcap.rendering.filters import blur, chroma, grey, resize
from svcap.rendering.grid import Grid

# Standard deviations: of the maps' log albedos, of a slope relative to the RMS slope nearby, and of the log photo.
ALBEDO_SIGMA, SLOPE_SIGMA, PHOTO_SIGMA = 0.07, 0.25, 0.02
DETAIL_SCALE = 0.02  # in the scene's units: broader error belongs to the light model, and stays out of the maps
RELIEF_SCALE = 2.0  # pixels, over which the slopes nearby are measured
LARGEST_ERROR = 0.7  # in log brightness; beyond it the linearisation fails


def kalman_update(log_maps: LogMaps, photo: PhotoPlanes, flash: Flash, grid: Grid, scale: float) -> Tensor:
    """The change to the maps that explains the photo's detail finer than `scale` pixels.

    Each map takes a share of the error by its variance and its effect on the pixel. So diffuse takes none inside the
    highlight, and slopes take none where the networks found the surface flat.
    """
    maps = log_maps.maps()
    shading = shade(maps, flash, grid.points(photo.tensor.device))
    error = (flash.log_pixels(photo) - offset_log(shading.radiance)) * (1 - photo.clipped)
    error = (error - blur(error, scale)).clamp(-LARGEST_ERROR, LARGEST_ERROR)

    by_diffuse = grey((maps.diffuse + OFFSET) * shading.irradiance / (shading.radiance + OFFSET))
    by_specular, by_slope = shading.specular_share, shading.sensitivity
    slope_variance = SLOPE_SIGMA**2 * blur(dot(log_maps.slope, log_maps.slope), RELIEF_SCALE)
    variance = ALBEDO_SIGMA**2 * (by_diffuse**2 + by_specular**2) + slope_variance * dot(by_slope, by_slope)
    innovation = grey(error) / (variance + PHOTO_SIGMA**2)
    diffuse = innovation * ALBEDO_SIGMA**2 * by_diffuse + chroma(error) * (1 - by_specular)
    specular = (innovation * ALBEDO_SIGMA**2 * by_specular).expand_as(diffuse)
    return torch.cat([diffuse, specular, torch.zeros_like(innovation), innovation * slope_variance * by_slope], 1)


def agree_with_photo(overview: Overview) -> None:
    """Apply `kalman_update` to the finest stored octave. Finer octaves inherit it, so tiles need no correction."""
    maps, photo, grid = overview.sample.stored()
    update = kalman_update(maps, photo, overview.flash, grid, max(DETAIL_SCALE / grid.dx, 1))
    overview.sample.add_to_stored(update)
    overview.texture.values.add_(resize(update, overview.texture.grid.shape))

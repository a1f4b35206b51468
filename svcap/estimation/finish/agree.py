"""Making the maps agree with the photo."""

import math

from svcap.estimation.flash import Flash, shade
from svcap.estimation.planes import OFFSET, Coded, Observed, offset_log
from svcap.network.architecture import Finish
from svcap.rendering.brdf import dot
from svcap.rendering.filters import blur, chroma, grey
from svcap.rendering.grid import Grid

RELIEF_SCALE = 2.0  # pixels


def _detail_scale(grid: Grid, finish: Finish) -> float:
    return max(finish.agreement_scale / grid.dx, 1)


def reach(grid: Grid, finish: Finish) -> int:
    """How many pixels, on each side, `agree` looks at."""
    return math.ceil(4 * max(_detail_scale(grid, finish), RELIEF_SCALE))


def agree(coded: Coded, photo: Observed, flash: Flash, grid: Grid, finish: Finish) -> None:
    """Put the detail that the re-rendering misses back into the maps, in place, by one Kalman update.

    Each map takes a share according to its variance and its effect on the pixel. So diffuse takes none inside the
    highlight, and slopes take none where the networks found the surface flat. See `Finish.agreement`.
    """
    if finish.agreement is None:
        return
    maps, (albedo_variance, slope_share, photo_variance) = coded.maps(), (value**2 for value in finish.agreement)
    shading = shade(maps, flash, grid.points(photo.tensor.device))
    error = (flash.log_pixels(photo) - offset_log(shading.radiance)) * (1 - photo.clipped)
    error = (error - blur(error, _detail_scale(grid, finish))).clamp(-0.7, 0.7)  # beyond that, the linearisation fails

    by_diffuse = grey((maps.diffuse + OFFSET) * shading.irradiance / (shading.radiance + OFFSET))
    by_specular, by_slope = shading.specular_share, shading.sensitivity
    slope_variance = slope_share * blur(dot(coded.slope, coded.slope), RELIEF_SCALE)
    variance = albedo_variance * (by_diffuse**2 + by_specular**2) + slope_variance * dot(by_slope, by_slope)
    innovation = grey(error) / (variance + photo_variance)
    coded.log_diffuse.add_(innovation * albedo_variance * by_diffuse + chroma(error) * (1 - by_specular))
    coded.log_specular.add_(innovation * albedo_variance * by_specular)
    coded.slope.add_(innovation * slope_variance * by_slope)

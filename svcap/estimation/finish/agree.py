"""Making the maps agree with the photo."""

from torch import Tensor

from svcap.estimation.flash import Flash, shade
from svcap.estimation.planes import OFFSET, Coded, Observed, offset_log
from svcap.rendering.brdf import dot
from svcap.rendering.filters import blur, chroma, grey

DETAIL_SCALE, RELIEF_SCALE = 1.0, 2.0  # pixels
REACH = 8  # pixels, on each side, that `agree` looks at


def agree(coded: Coded, photo: Observed, flash: Flash, points: Tensor, deviations: tuple[float, float, float]) -> None:
    """Put the fine detail that the re-rendering misses back into the maps, in place, by one Kalman update.

    Each map takes a share according to its variance and its effect on the pixel. So diffuse takes none inside the
    highlight, and slopes take none where the networks found the surface flat. See `Finish.agreement`.
    """
    maps, (albedo_variance, slope_share, photo_variance) = coded.maps(), (value**2 for value in deviations)
    shading = shade(maps, flash, points)
    error = (flash.log_pixels(photo) - offset_log(shading.radiance)) * (1 - photo.clipped)
    error = (error - blur(error, DETAIL_SCALE)).clamp(-0.7, 0.7)  # beyond that, the linearisation fails

    by_diffuse = grey((maps.diffuse + OFFSET) * shading.irradiance / (shading.radiance + OFFSET))
    by_specular, by_slope = shading.specular_share, shading.sensitivity
    slope_variance = slope_share * blur(dot(coded.slope, coded.slope), RELIEF_SCALE)
    variance = albedo_variance * (by_diffuse**2 + by_specular**2) + slope_variance * dot(by_slope, by_slope)
    innovation = grey(error) / (variance + photo_variance)
    coded.log_diffuse.add_(innovation * albedo_variance * by_diffuse + chroma(error) * (1 - by_specular))
    coded.log_specular.add_(innovation * albedo_variance * by_specular)
    coded.slope.add_(innovation * slope_variance * by_slope)

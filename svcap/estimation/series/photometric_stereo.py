"""Each pixel's normal and diffuse colour under lamps, by robust Lambertian photometric stereo.

The solver starts from this. From a flat start, it would explain the shading by gloss as readily as by slopes.
"""

import torch

from svcap.estimation.planes import LogMaps, offset_log
from svcap.estimation.series.per_pixel import RIGHT_SIDE, eliminate, without_curl
from svcap.estimation.series.views import Observations
from svcap.estimation.shading import MIN_COS, Incidence
from svcap.rendering.brdf import dot, unit
from svcap.rendering.filters import grey

# The Huber threshold in each iteration, as a fraction of the pixel's mean brightness.
TOLERANCES = (0.2, 0.05, 0.05, 0.05)
DAMPING = 0.003  # towards the start, for a pixel that the lamps light from only one side
# Iterations of curl removal. Gloss and ambient light bias the slopes by an amount that depends on albedo, which makes
# them non-integrable.
CURL_STEPS = 40
STEEPEST = 0.3  # the least z of a normal


def photometric_stereo(start: LogMaps, observed: Observations, incidence: Incidence) -> LogMaps:
    """Iteratively reweighted least squares, with shadows and glints as outliers. The gloss is that of `start`."""
    maps, wi = start.maps(), incidence.wi
    # Images are (photos, C, H, W). Clipped pixels keep 1% of their weight.
    diffuse_term = (observed.pixels - incidence.shade(maps).highlight).clamp_(min=0).div_(incidence.strength)
    grey_term, trust = grey(diffuse_term), observed.weight * (grey(observed.unclipped) + 0.01)
    start_normal = scaled_normal = maps.normal * grey(maps.diffuse)
    augmented, mean = torch.cat([wi, grey_term], 1), (grey_term * trust).sum(0) / (trust.sum(0) + 1e-6)
    for tolerance in TOLERANCES:
        weight = trust / ((grey_term - dot(wi, scaled_normal).relu_()).abs_() + tolerance * mean + 1e-4)
        system = torch.stack([(row * weight * augmented).sum(0) for row in wi.split(1, 1)])
        damping = DAMPING * weight.sum(0)[0] + 1e-6
        system[[0, 1, 2], [0, 1, 2]] += damping
        system[:, RIGHT_SIDE] += damping * start_normal[0]
        scaled_normal = eliminate(system, 3)[None, :, RIGHT_SIDE]
    normal = unit(scaled_normal)
    cos = dot(wi, normal).clamp_(min=MIN_COS)
    diffuse = (diffuse_term * weight * cos).sum(0, keepdim=True) / ((weight * cos.square()).sum(0) + 1e-6)
    slope = without_curl(normal[0, :2] / normal[0, 2:].clamp(min=STEEPEST), CURL_STEPS)[None]
    return LogMaps.of(offset_log(diffuse), start.log_specular, start.roughness, slope)

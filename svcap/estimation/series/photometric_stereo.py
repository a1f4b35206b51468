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

TOLERANCES = (0.2, 0.05, 0.05, 0.05)  # of a pixel's mean, in each iteration: larger residuals count linearly
DAMPING = 0.003  # towards the start, for a pixel that the lamps light from only one side
CURL_STEPS = 40  # gloss and ambient light give each pigment a slope of its own, which no height has
STEEPEST = 0.3  # the least z of a normal


def photometric_stereo(start: LogMaps, observed: Observations, incidence: Incidence) -> LogMaps:
    """Iteratively reweighted least squares, with shadows and glints as outliers. The gloss is that of `start`."""
    maps, wi = start.maps(), incidence.wi
    light = (observed.pixels - incidence.shade(maps).highlight).clamp_(min=0).div_(incidence.strength)
    level, trust = grey(light), observed.weight * (grey(observed.unclipped) + 0.01)
    first = scaled_normal = maps.normal * grey(maps.diffuse)
    columns, mean = torch.cat([wi, level], 1), (level * trust).sum(0) / (trust.sum(0) + 1e-6)
    for tolerance in TOLERANCES:
        weight = trust / ((level - dot(wi, scaled_normal).relu_()).abs_() + tolerance * mean + 1e-4)
        system = torch.stack([(row * weight * columns).sum(0) for row in wi.split(1, 1)])
        damping = DAMPING * weight.sum(0)[0] + 1e-6
        system[[0, 1, 2], [0, 1, 2]] += damping
        system[:, RIGHT_SIDE] += damping * first[0]
        scaled_normal = eliminate(system, 3)[None, :, RIGHT_SIDE]
    normal = unit(scaled_normal)
    cos = dot(wi, normal).clamp_(min=MIN_COS)
    diffuse = (light * weight * cos).sum(0, keepdim=True) / ((weight * cos.square()).sum(0) + 1e-6)
    slope = without_curl(normal[0, :2] / normal[0, 2:].clamp(min=STEEPEST), CURL_STEPS)[None]
    return LogMaps.of(offset_log(diffuse), start.log_specular, start.roughness, slope)

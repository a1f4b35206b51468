"""Removing rings around the flash from the maps. A real material is not correlated with the flash's position."""

import torch

from svcap.estimation.finish.overview import TEXTURE_SCALE, Correction, Overview
from svcap.estimation.planes import LogMaps
from svcap.estimation.pyramid import GridImage
from svcap.estimation.radial import radial_trend
from svcap.images.curves import soft_cutoff
from svcap.rendering.brdf import dot
from svcap.rendering.filters import blur, grey, resize, spatial_median
from svcap.rendering.grid import Grid

RINGS = 10
OUTLIER_SCALE = 0.15  # in log albedo and roughness: a larger deviation, even a round one, belongs to the material
RELIEF_GAINS = (0.4, 1.4)  # the least and the most gain on slopes; more would amplify noise
DRIFT_SCALE = 3.0  # pixels of the small maps, over which the detail network's broad changes are blurred
RESTORED_ROUGHNESS = 0.5  # the fraction of the detail network's broad change in roughness that is undone
FAINTEST_RELIEF = 0.003  # a root mean square of slopes below which their strength does not show


def remove_radial_trend(overview: Overview) -> Correction:
    """Subtracts whatever in the albedos and roughness depends only on distance from the flash."""
    maps, points, trends = overview.maps, overview.grid.points(overview.maps.tensor.device), []
    for image in (maps.log_diffuse, maps.log_specular, maps.roughness):
        image = image - spatial_median(image)
        weight = soft_cutoff(image.abs().amax(1, keepdim=True), OUTLIER_SCALE)
        trend = radial_trend(image, weight, overview.flash, points, RINGS)
        trends.append(trend.mean((2, 3), keepdim=True) - trend)
    return overview.add(torch.cat(trends, 1))


def equalise_relief(overview: Overview) -> Correction:
    """Gives the fine slopes one strength at all distances from the flash: that of where the photo shows them best.

    A flash shows a glossy sample's relief around the highlight, and a matte one's far from it. Elsewhere the networks
    can only guess, and would leave polished stone smooth in the middle and embossed further out.
    """
    (maps, photo, fine), grid = overview.sample.stored(), overview.texture.grid
    broad = GridImage(blur(LogMaps(overview.texture.values).slope, TEXTURE_SCALE), grid)
    detail, small = maps.slope - broad.at(fine), grid.scaled(0.25)
    strength = (resize(dot(detail, detail), small.shape) + FAINTEST_RELIEF**2).log() / 2
    unclipped, sensitivity = 1 - grey(resize(photo.clipped, small.shape)), overview.shading(small).sensitivity
    trend = radial_trend(strength, unclipped**4 + 1e-3, overview.flash, small.points(detail.device), RINGS)
    evidence = dot(sensitivity, sensitivity) * unclipped**4 + 1e-9
    best = (trend * evidence).sum() / evidence.sum()
    change = GridImage((best - trend).exp().clamp(*RELIEF_GAINS) - 1, small)
    # The detail network's broad changes add up over the octaves: ribs of a few pixels leave a mean slope, and
    # roughness falls by more than the slopes that it resolves make up for.
    added = resize(overview.texture.values, small.shape) - GridImage(overview.maps.tensor, overview.grid).at(small)
    drift = LogMaps(blur(added, DRIFT_SCALE))
    tilt, smoothing = GridImage(drift.slope, small), GridImage(drift.roughness * RESTORED_ROUGHNESS, small)

    def correction(maps: LogMaps, tile: Grid) -> None:
        maps.slope.addcmul_(maps.slope - broad.at(tile), change.at(tile)).sub_(tilt.at(tile))
        maps.roughness.sub_(smoothing.at(tile))

    return correction

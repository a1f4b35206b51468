"""The order of the stages that see a whole scene, for inference and training alike: coarse, upsampling, structure.

Finer octaves only repeat the upsampling stage.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from svcap.estimation.fitting.mixture import Mixtures
from svcap.estimation.fitting.uniform import Fit
from svcap.estimation.planes import LogMaps, PhotoPlanes
from svcap.estimation.stages.coarse import Coarse, correct_fit
from svcap.estimation.stages.strength import Band
from svcap.estimation.stages.structure import StructureStage
from svcap.estimation.stages.upsample import upsample_maps
from svcap.network.models import Backend
from svcap.rendering.filters import double, halve


class Region(NamedTuple):
    """What the stages after the coarse one work on: the whole scene in inference, and a crop of it in training."""

    octave: float  # how many octaves finer than the coarse network's input a half-size `photo` is
    photo: PhotoPlanes
    points: Tensor  # where the pixels of `photo` lie
    fine_photo: PhotoPlanes  # at twice the size of `photo`
    mixtures: Mixtures | None  # None for a model without a structure network


class Stages(NamedTuple):
    coarse: Coarse
    maps: LogMaps  # upsampled, to the size of `Region.photo`
    context: Tensor
    band: Band | None  # the detail that upsampling added
    structure: StructureStage | None  # not yet run, as a verdict on metal needs only one of its decoders


def run_stages(
    model: Backend,
    coarse_inputs: dict[str, Tensor],
    fit: Fit,
    region: Region,
    resample: Callable[[Coarse], tuple[LogMaps, Tensor]],
) -> Stages:
    """Correct the fit with the coarse network, upsample the result once, and prepare the structure network's inputs.

    `resample` brings the coarse maps and context onto the region, at half the size of its photo.
    """
    coarse = correct_fit(model, coarse_inputs, fit)
    maps, context = resample(coarse)
    maps, band = upsample_maps(model, maps, context, region.photo, fit.flash, halve(region.points), region.octave)
    context = double(context)
    if region.mixtures is None:
        return Stages(coarse, maps, context, band, None)
    structure = StructureStage(maps, context, region.fine_photo, fit, region.mixtures, region.points)
    return Stages(coarse, maps, context, band, structure)

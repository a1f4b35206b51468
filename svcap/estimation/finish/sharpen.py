"""The finest octaves of a large photo, where a network would be too slow.

Texture is much alike from one octave to the next. So each map's finest detail, as the network left it, is fitted
locally as a linear filter of the photo's, and the same filter then turns the photo's remaining detail into the maps'.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.flash import Flash
from svcap.estimation.planes import MAP_CHANNELS, Coded, Observed, offset_log
from svcap.network.signals import TEXTURE_SHARE
from svcap.rendering.filters import blur, enlarge, finest, gradient, grey
from svcap.rendering.grid import Grid

BLOCK, SPREAD = 4, 1.0  # a filter is fitted over a Gaussian of SPREAD blocks, each of BLOCK pixels a side
NOISE = 0.006  # in log brightness: detail fainter than this says nothing about relief
STRONGEST = 1.0  # in log brightness: a glint is not linear in any map
MARGIN = 2  # of the estimate's pixels


class Sharpener:
    def __init__(self, coded: Coded, grid: Grid, photo: Observed, flash: Flash) -> None:
        """`coded` and `photo` are both on `grid`."""
        self.grid, self.flash = grid, flash._replace(tone=None)  # the maps have the photo's look again
        log_photo = self.flash.log_pixels(photo)
        light = finest(grey(log_photo)).clamp(-STRONGEST, STRONGEST)
        maps = finest(torch.cat([grey(coded.log_diffuse), grey(coded.log_specular), coded.roughness, coded.slope], 1))
        steps = gradient(light)

        def local(products: Tensor) -> Tensor:
            return blur(F.avg_pool2d(products, BLOCK, ceil_mode=True), SPREAD)

        usual = light.new_tensor([TEXTURE_SHARE, TEXTURE_SHARE, 0, 0, 0]).view(5, 1, 1)
        gains = (local(maps * light) + usual * NOISE**2) / (local(light.square()) + NOISE**2)
        relief = local(grey(maps[:, -2:] * steps)) / (local(grey(steps.square())) + NOISE**2)
        self._filters = F.interpolate(torch.cat([gains, relief], 1), scale_factor=BLOCK, mode="bilinear")
        self._coded, self._log_photo = coded.tensor, log_photo

    def __call__(self, part: Grid, pixels: Tensor) -> Coded:
        """Maps on `part`, which is a whole factor finer than the estimate, from the photo's pixels there."""
        window, factor = self.grid.window(part), round(self.grid.dx / part.dx)
        planes, below = (enlarge(image[..., *window], factor) for image in (self._coded, self._log_photo))
        detail = offset_log(self.flash.levelled(pixels)).sub_(below)
        light = grey(detail)
        colour, light = detail.sub_(light), light.clamp_(-STRONGEST, STRONGEST)
        coded = Coded(planes)
        coded.log_diffuse.add_(colour, alpha=TEXTURE_SHARE)

        def by_rows(image: Tensor) -> Tensor:  # so that one row of the filters serves `factor` rows
            return image.unflatten(2, (-1, factor))

        filters = F.interpolate(self._filters[..., *window], scale_factor=(1, factor))[..., None, :]
        *gains, relief = filters.split((1, 1, 1, 2, 1), 1)
        for channels, gain in zip(planes.split(MAP_CHANNELS, 1), gains, strict=True):
            by_rows(channels).addcmul_(gain, by_rows(light))
        by_rows(coded.slope).addcmul_(relief, by_rows(gradient(light)))
        return coded

"""The finest octaves of a large photo, where a network would be too slow.

Texture is much alike from one octave to the next. So each map's finest detail, as the network left it, is fitted
locally as a multiple of the photo's, and the same gain then turns the photo's remaining detail into the maps'.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.flash import Flash
from svcap.estimation.planes import MAP_CHANNELS, Coded, Observed, offset_log
from svcap.network.signals import TEXTURE_SHARE
from svcap.rendering.filters import blur, double, enlarge, finest, grey
from svcap.rendering.grid import Grid

BLOCK, SPREAD, SLOPE_SPREAD = 4, 1.0, 2.5  # a gain is fitted over a Gaussian of so many blocks of BLOCK pixels a side
TRUSTED = 0.3  # the share of the slopes' variance that brightness must explain, for half of their gain to be used
NOISE = 0.006  # in log brightness: detail fainter than this says nothing about relief
STRONGEST = 1.0  # in log brightness: a glint is not linear in any map
MARGIN = 2  # of the estimate's pixels


def _local(products: Tensor, spread: float) -> Tensor:
    return blur(F.avg_pool2d(products, BLOCK, ceil_mode=True), spread)


def _slope_gains(slope: Tensor, light: Tensor) -> Tensor:
    """Where brightness is mostly pigment or occlusion, a gain would be fitted to noise, and would invent relief."""
    moments = _local(torch.cat([slope * light, light.square(), grey(slope.square())], 1), SLOPE_SPREAD)
    covariance, of_light, of_slope = moments.split((2, 1, 1), 1)
    gains = covariance / (of_light + NOISE**2)
    explained = (grey(gains * covariance) / (of_slope + 1e-8)).square()
    return gains * explained / (explained + TRUSTED**2)


def _smoothly_enlarged(image: Tensor, factor: int) -> Tensor:
    """In two steps, since one bilinear step leaves a grid of creases."""
    return enlarge(double(image), factor // 2) if factor > 2 else enlarge(image, factor)


class Sharpener:
    def __init__(self, coded: Coded, grid: Grid, photo: Observed, flash: Flash) -> None:
        """`coded` and `photo` are both on `grid`."""
        self.grid, self.flash = grid, flash._replace(tone=None)  # the maps have the photo's look again
        log_photo = self.flash.log_pixels(photo)
        light = finest(grey(log_photo)).clamp(-STRONGEST, STRONGEST)
        albedos = finest(torch.cat([grey(coded.log_diffuse), grey(coded.log_specular), coded.roughness], 1))
        usual = light.new_tensor([TEXTURE_SHARE, TEXTURE_SHARE, 0]).view(3, 1, 1)
        gains = (_local(albedos * light, SPREAD) + usual * NOISE**2) / (_local(light.square(), SPREAD) + NOISE**2)
        gains = torch.cat([gains, _slope_gains(finest(coded.slope), light)], 1)
        self._gains = F.interpolate(gains, scale_factor=BLOCK, mode="bilinear")
        self._coded, self._log_photo = coded.tensor, log_photo

    def __call__(self, part: Grid, pixels: Tensor) -> Coded:
        """Maps on `part`, which is a whole factor finer than the estimate, from the photo's pixels there."""
        window, factor = self.grid.window(part), round(self.grid.dx / part.dx)
        planes, below = (_smoothly_enlarged(image[..., *window], factor) for image in (self._coded, self._log_photo))
        detail = offset_log(self.flash.levelled(pixels)).sub_(below)
        light = grey(detail)
        colour, light = detail.sub_(light), light.clamp_(-STRONGEST, STRONGEST)
        coded = Coded(planes)
        coded.log_diffuse.add_(colour, alpha=TEXTURE_SHARE)

        def by_rows(image: Tensor) -> Tensor:  # so that one row of the gains serves `factor` rows
            return image.unflatten(2, (-1, factor))

        gains = F.interpolate(self._gains[..., *window], scale_factor=(1, factor))[..., None, :]
        for channels, gain in zip(planes.split(MAP_CHANNELS, 1), gains.split((1, 1, 1, 2), 1), strict=True):
            by_rows(channels).addcmul_(gain, by_rows(light))
        return coded

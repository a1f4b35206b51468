"""Small windows of large flash photos, at the sensor's resolution, and stand-ins for their coarse estimates."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.flash import Flash, shade
from svcap.estimation.planes import Coded, Linear, Observed, offset_log
from svcap.material.sets import DIELECTRIC
from svcap.network.signals import MEAN_LEVEL
from svcap.rendering.filters import blur, grey
from svcap.rendering.grid import Grid
from svcap.training.batches import is_metal
from svcap.training.datasets import TEXTURE_SIZE
from svcap.training.synthesis.camera import Lighting, Pose, meter
from svcap.training.synthesis.dice import Dice
from svcap.training.synthesis.library import Stock
from svcap.training.synthesis.processing import Processing, spread
from svcap.training.synthesis.swatch import USUAL_SIDE, Shares, Swatch

PHOTO_SIDES = (512, 5000)  # pixels
LINE_SIGMA = 9.0  # pixels: how tightly lines of pigment bend
METERING_SIDE = 16  # of the rendering of the whole frame that sets the exposure
# Few variations, since a local network lives on how real materials' colour and relief go together.
SHARES = Shares(magnified=0.2, shaped=0.2, steepened=0.15, flattened=0.1, blended=0.06, repainted=0.08, dark=0.06)


class Window(NamedTuple):
    """Parts of B photos."""

    photo: Observed
    truth: Linear  # at the normalised exposure
    flash: Flash  # with the errors of a fit
    points: Tensor  # (B, 3, H, W): where the pixels lie on the sample


def _peaks(dice: Dice, noise: Tensor) -> Tensor:
    """Sparse, random spots of a pixel or two: how far the noise, blurred a little, rises above a threshold."""
    field = spread(noise, dice.between(0, 0.6))
    return (field / field.std((-2, -1), keepdim=True) - dice.between(1.8, 3.2)).relu()


def _with_specks(maps: Linear, dice: Dice, noise: Tensor) -> Linear:
    """With pale specks and lines of pigment, which a photo hardly tells from glints, and with specks of metal as paint.

    In use, a sample is seldom allowed any metal, so a bright speck that is left out of diffuse is lost.
    """
    metal = is_metal(maps.specular)
    as_paint = metal * (metal.mean((2, 3), keepdim=True) < 0.08)
    surplus = (maps.specular - DIELECTRIC) * as_paint
    speck = (_peaks(dice, noise) * dice.sometimes(0.15, dice.log_uniform(1, 8))).clamp(max=1)
    # Stitches, scratches and veins: a contour of smooth noise.
    field = blur(noise, LINE_SIGMA)
    distance = (field / field.std() - dice.normal(0.7)).abs() * LINE_SIGMA  # in pixels, about
    line = (dice.between(0.6, 1.6) - distance).clamp(0, 1) * dice.sometimes(0.15, dice.between(0.2, 1))
    diffuse = torch.lerp(maps.diffuse + surplus, dice.between(0.3, 0.9), torch.maximum(speck, line))
    return Linear.of(diffuse, maps.specular - surplus, maps.roughness, maps.slope)


def _with_occlusion(maps: Linear, dice: Dice) -> Linear:
    """Pores and gaps between threads darken specular as they do diffuse, which scanned materials leave out."""
    brightness = grey(maps.diffuse) + 0.02
    darker = (brightness / blur(brightness, 3)).clamp(max=1.3) ** dice.sometimes(0.25, dice.uniform())
    return Linear.of(maps.diffuse, (maps.specular * darker).clamp(max=1), maps.roughness, maps.slope)


def photograph_window(stock: Stock, uniforms: Tensor, noise: Tensor) -> Window:
    """`noise` is standard normal, (4, S, S), for windows of that size."""
    dice, side, device = Dice(uniforms), noise.shape[-1], noise.device
    swatch, pose = Swatch.random(stock, dice, USUAL_SIDE, SHARES), Pose.random(dice)
    lighting, processing = Lighting.random(dice, pose, swatch.grain, swatch.matte), Processing.random(dice)
    # The swatch is sampled at about its own resolution, whatever the size of the photo that it is then placed in.
    corner = (TEXTURE_SIZE - side) // 2
    grid = Grid.whole(TEXTURE_SIZE, TEXTURE_SIZE).crop(corner, corner, side, side)
    truth = _with_specks(_with_occlusion(swatch.truth(grid.points(device), grid.dx), dice), dice, noise[3:])
    centre = F.pad(dice.between(-0.95, 0.95, 2), (0, 0, 0, 0, 0, 1))
    points = centre + grid.points(device) * (TEXTURE_SIZE / dice.log_uniform(*PHOTO_SIDES))

    mean = truth.map(lambda planes: planes.mean((2, 3), keepdim=True))
    frame = lighting.radiance(mean.maps(), Grid.whole(METERING_SIDE, METERING_SIDE).points(device))
    gain = meter(frame, dice.log_uniform(0.08, 0.42))
    brightness = (frame * gain).clamp(max=1).mean((1, 2, 3), keepdim=True).clamp(min=1e-3) / MEAN_LEVEL
    # Glints are facets, such as crystals and fibres, that happen to face the flash. No map holds them.
    maps, glints = truth.maps(), _peaks(dice, noise[3:].mT) * dice.sometimes(0.15, dice.log_uniform(5, 60))
    light = lighting.radiance(maps._replace(specular=maps.specular * (1 + glints)), points)

    residual = dice.between(0, 0.7)  # the part of the tone curve that the fit fails to undo
    processing = processing._replace(contrast=processing.contrast * residual, black=processing.black * residual)
    photo = processing.reduced(dice.chance(0.15)).develop(light * gain, noise[:3])

    position = (lighting.camera + lighting.light) / 2 + dice.normal(0.015, 3).flatten(1) * pose.camera[:, 2:]
    vignette = torch.as_tensor(lighting.vignette).flatten(1)
    flash = Flash(position, pose.aim, vignette, torch.zeros_like(vignette), brightness.flatten(1))
    scale = gain / brightness
    truth = Linear.of(truth.diffuse * (scale * lighting.tint), truth.specular * scale, truth.roughness, truth.slope)
    return Window(photo, truth, flash, points)


def degrade(truth: Linear, photo: Observed, flash: Flash, points: Tensor, dice: Dice) -> Coded:
    """The true maps with errors like those of the large networks, which regress towards the mean."""
    true = truth.coded()

    def shrunk(image: Tensor) -> Tensor:
        return torch.lerp(blur(image, 4), image, dice.uniform().square())

    specular = shrunk(true.log_specular) + dice.normal(0.35)
    roughness = (shrunk(true.roughness) + dice.normal(0.06)).clamp(0.1, 1)
    # Slopes from elsewhere in the window are noise with the right spectrum.
    correlation, decoy = dice.between(0.1, 0.8), true.slope.flip(-2, -1).roll(3, -1)
    slope = true.slope * correlation + decoy * (1 - correlation.square()).sqrt()
    maps = Coded.of(shrunk(true.log_diffuse), specular, roughness, slope * (correlation * dice.normal(0.5).exp()))
    # Diffuse takes up most of what the other maps then fail to explain.
    shading = shade(maps.maps(), flash, points)
    error = (flash.log_pixels(photo) - offset_log(shading.radiance)).clamp(-1, 1) * (1 - grey(photo.clipped))
    maps.log_diffuse.add_(error * dice.between(0.4, 1) * (1 - shading.specular_share))
    return maps

"""Training data for the detail network: small windows of large flash photos, and simulated coarse estimates."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.flash import Flash, shade
from svcap.estimation.planes import LinearMaps, LogMaps, PhotoPlanes, offset_log
from svcap.material.sets import DIELECTRIC
from svcap.network.signals import MEAN_LEVEL
from svcap.rendering.filters import blur, blur_3x3, grey
from svcap.rendering.grid import Grid
from svcap.training.batches import is_metal
from svcap.training.datasets import TEXTURE_SIZE
from svcap.training.synthesis.camera import Lighting, Pose, auto_exposure
from svcap.training.synthesis.library import Assets
from svcap.training.synthesis.processing import Processing
from svcap.training.synthesis.sampler import Sampler
from svcap.training.synthesis.swatch import REFERENCE_SIDE, Augmentation, Swatch

PHOTO_SIDES = (512, 5000)  # pixels: the range of the whole photos' sizes
LINE_SIGMA = 9.0  # pixels: of the blur whose contours become lines of pigment
METERING_SIDE = 16  # pixels: the size of the whole-frame rendering that sets the exposure
# Augment lightly: a network with a small receptive field relies on how colour and relief correlate in real materials.
AUGMENTATION = Augmentation(
    magnified=0.2, shaped=0.2, steepened=0.15, flattened=0.1, blended=0.06, repainted=0.08, dark=0.06
)


class Window(NamedTuple):
    """A window of each of B photos, at the sensor's resolution, with its ground truth."""

    photo: PhotoPlanes
    truth: LinearMaps  # at the normalised exposure
    flash: Flash  # perturbed, to mimic a fitted flash
    points: Tensor  # (B, 3, H, W): where the pixels lie on the sample


def _peaks(sampler: Sampler, noise: Tensor) -> Tensor:
    """Sparse random spots of a pixel or two: the excess of slightly blurred noise over a threshold."""
    field = blur_3x3(noise, sampler.between(0, 0.6))
    return (field / field.std((-2, -1), keepdim=True) - sampler.between(1.8, 3.2)).relu()


def _with_specks(maps: LinearMaps, sampler: Sampler, noise: Tensor) -> LinearMaps:
    """Add pale specks and lines of pigment, which look much like glints, and move sparse metal into diffuse.

    At inference most samples are constrained to be non-metal, so a bright speck that is not in diffuse is lost.
    """
    metal = is_metal(maps.specular)
    as_paint = metal * (metal.mean((2, 3), keepdim=True) < 0.08)
    surplus = (maps.specular - DIELECTRIC).relu() * as_paint  # a coloured metal can have a channel below that
    speck = (_peaks(sampler, noise) * sampler.sometimes(0.15, sampler.log_uniform(1, 8))).clamp(max=1)
    # Stitches, scratches and veins: a contour of smooth noise.
    field = blur(noise, LINE_SIGMA)
    distance = (field / field.std() - sampler.normal(0.7)).abs() * LINE_SIGMA  # in pixels, about
    line = (sampler.between(0.6, 1.6) - distance).clamp(0, 1) * sampler.sometimes(0.15, sampler.between(0.2, 1))
    diffuse = torch.lerp(maps.diffuse + surplus, sampler.between(0.3, 0.9), torch.maximum(speck, line))
    return LinearMaps.of(diffuse, maps.specular - surplus, maps.roughness, maps.slope)


def _with_occlusion(maps: LinearMaps, sampler: Sampler) -> LinearMaps:
    """Darken specular where diffuse is locally dark, as pores and gaps between threads do. Scans omit this."""
    brightness = grey(maps.diffuse) + 0.02
    darker = (brightness / blur(brightness, 3)).clamp(max=1.3) ** sampler.sometimes(0.25, sampler.uniform())
    return LinearMaps.of(maps.diffuse, (maps.specular * darker).clamp(max=1), maps.roughness, maps.slope)


def render_window(assets: Assets, uniforms: Tensor, noise: Tensor) -> Window:
    """Render a random window for each row of `uniforms`. `noise` is standard normal, (4, S, S), for S × S windows."""
    sampler, side, device = Sampler(uniforms), noise.shape[-1], noise.device
    swatch, pose = Swatch.random(assets, sampler, REFERENCE_SIDE, AUGMENTATION), Pose.random(sampler)
    lighting, processing = Lighting.random(sampler, pose, swatch.grain, swatch.matte), Processing.random(sampler)
    # Evaluate the swatch at about one texel per pixel, whatever the size of the photo that the window belongs to.
    corner = (TEXTURE_SIZE - side) // 2
    grid = Grid.whole(TEXTURE_SIZE, TEXTURE_SIZE).crop(corner, corner, side, side)
    truth = _with_specks(_with_occlusion(swatch.truth(grid.points(device), grid.dx), sampler), sampler, noise[3:])
    centre = F.pad(sampler.between(-0.95, 0.95, 2), (0, 0, 0, 0, 0, 1))
    points = centre + grid.points(device) * (TEXTURE_SIZE / sampler.log_uniform(*PHOTO_SIDES))

    mean = truth.map(lambda planes: planes.mean((2, 3), keepdim=True))
    frame = lighting.radiance(mean.maps(), Grid.whole(METERING_SIDE, METERING_SIDE).points(device))
    gain = auto_exposure(frame, sampler.log_uniform(0.08, 0.42))
    brightness = (frame * gain).clamp(max=1).mean((1, 2, 3), keepdim=True).clamp(min=1e-3) / MEAN_LEVEL
    # Glints come from facets, such as crystals and fibres, that happen to face the flash. They are in the photo but not
    # in the ground truth.
    maps, glints = truth.maps(), _peaks(sampler, noise[3:].mT) * sampler.sometimes(0.15, sampler.log_uniform(5, 60))
    light = lighting.radiance(maps._replace(specular=maps.specular * (1 + glints)), points)

    residual = sampler.between(0, 0.7)  # the part of the tone curve that the fit fails to undo
    processing = processing._replace(contrast=processing.contrast * residual, black=processing.black * residual)
    photo = processing.downscaled(sampler.chance(0.15)).develop(light * gain, noise[:3])

    position = (lighting.camera + lighting.light) / 2 + sampler.normal(0.015, 3).flatten(1) * pose.camera[:, 2:]
    vignette = torch.as_tensor(lighting.vignette).flatten(1)
    flash = Flash(position, pose.aim, vignette, torch.zeros_like(vignette), brightness.flatten(1))
    scale = gain / brightness
    truth = LinearMaps.of(truth.diffuse * (scale * lighting.tint), truth.specular * scale, truth.roughness, truth.slope)
    return Window(photo, truth, flash, points)


def degrade(truth: LinearMaps, photo: PhotoPlanes, flash: Flash, points: Tensor, sampler: Sampler) -> LogMaps:
    """Corrupt the true maps with errors like those of the coarser networks, which regress towards the mean."""
    true = truth.to_log()

    def smoothed(image: Tensor) -> Tensor:
        return torch.lerp(blur(image, 4), image, sampler.uniform().square())

    specular = smoothed(true.log_specular) + sampler.normal(0.35)
    roughness = (smoothed(true.roughness) + sampler.normal(0.06)).clamp(0.1, 1)
    # Slopes from elsewhere in the window are noise with the right spectrum.
    correlation, slope_noise = sampler.between(0.1, 0.8), true.slope.flip(-2, -1).roll(3, -1)
    slope = true.slope * correlation + slope_noise * (1 - correlation.square()).sqrt()
    diffuse = smoothed(true.log_diffuse)
    maps = LogMaps.of(diffuse, specular, roughness, slope * (correlation * sampler.normal(0.5).exp()))
    # As in a real estimate, diffuse absorbs most of the residual between the photo and the corrupted maps.
    shading = shade(maps.maps(), flash, points)
    error = (flash.log_pixels(photo) - offset_log(shading.radiance)).clamp(-1, 1) * (1 - grey(photo.clipped))
    maps.log_diffuse.add_(error * sampler.between(0.4, 1) * (1 - shading.specular_share))
    return maps

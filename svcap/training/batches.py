"""Batches for the guided model: the whole sample for the coarse network, and nested crops for the others.

Making and fitting a photo costs about as much as learning from it, so each set of photos gives several batches, with
other crops and another of the square's symmetries. All shapes are fixed.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.fitting.mixture import Mixture, fit_mixtures
from svcap.estimation.fitting.uniform import BARE_METAL, NO_METAL, SOME_METAL, UNKNOWN, Expectation, Fit, fit_uniform
from svcap.estimation.flash import Flash
from svcap.estimation.planes import Linear, Observed
from svcap.estimation.stages.coarse import coarse_inputs
from svcap.material.derived import METAL_RANGE
from svcap.network.architecture import Architecture
from svcap.rendering.brdf import dot
from svcap.rendering.filters import grey, halve, ramp
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import constant
from svcap.training.synthesis.camera import Lighting, Pose, local_tone, meter
from svcap.training.synthesis.dice import Dice
from svcap.training.synthesis.library import Stock
from svcap.training.synthesis.processing import Processing
from svcap.training.synthesis.swatch import Swatch

VECTOR_INPUTS = ("light", "sensitivity", "slope_evidence")  # of the coarse network; they start with x and y
FIT_ITERATIONS = 10  # near enough to learn from; more only make one photo's fit repeatable
TOLD_SHARE = 0.6  # of photos whose metal is known; in use, each is run a second time, and told the verdict
LEAST_TEXELS = 0.45  # to a pixel, for a texture to have anything to teach about that octave


class View(NamedTuple):
    photo: Observed
    truth: Linear  # reflectance, times the photo's exposure


class Shot(NamedTuple):
    """B swatches, photographed."""

    whole: View
    windows: View  # (N, B, C, H, W): parts of them at twice the resolution
    resolved: Tensor  # (B, 1, 1, 1): 1 where the texture has detail of its own in the windows
    gain: Tensor  # (B, 1, 1, 1)
    flash: Tensor  # (B, 3): where it really was
    expected: Expectation


def shoot(stock: Stock, uniforms: Tensor, noise: Tensor, windows: Tensor) -> Shot:
    """`noise` is standard normal, (3, S, S), for photos of that size. `windows` are points, (N, 3, H, W).

    Each even sample and the next are two photos of one swatch.
    """
    dice, grid = Dice(uniforms.flip(1)), Grid.whole(*noise.shape[1:])  # the swatch draws from the other end
    swatch = Swatch.random(stock, Dice(uniforms[::2].repeat_interleave(2, 0)[: len(uniforms)]), grid.width)
    pose, points = Pose.random(dice), grid.points(noise.device)
    lighting, processing = Lighting.random(dice, pose, swatch.grain, swatch.matte), Processing.random(dice)
    truth, fine_truth = swatch.truth(points, grid.dx), swatch.truth(windows, grid.dx / 2)
    light, fine_light = lighting.radiance(truth.maps(), points), lighting.radiance(fine_truth.maps(), windows[:, None])

    # Phones leave white things lighter than dark ones. They also spare a highlight, and expose for more of the frame
    # than the sample, so the photo's own level must say little.
    albedo = truth.diffuse.mean((1, 2, 3), keepdim=True) + 0.03
    level = dice.log_uniform(0.12, 0.36) * (albedo / 0.2) ** dice.between(0.1, 0.6)
    gain = meter(light, level.clamp(max=0.65)) * dice.sometimes(0.4, dice.log_uniform(0.22, 1.3), 1.0)
    tone = gain * local_tone(light * gain, dice.sometimes(0.5, dice.between(0, 0.25)) * (processing.shoulder > 0))
    at = torch.stack([windows[:, 0], -windows[:, 1]], -1).flatten(0, 1).expand(len(tone), -1, -1, -1)
    fine_tone = F.grid_sample(tone, at, padding_mode="border", align_corners=False).unflatten(2, (len(windows), -1))
    shrunk = processing.reduced(dice.chance(0.85))._replace(quality=None)
    photo = shrunk.develop(light * F.interpolate(tone, grid.shape, mode="bilinear"), noise)
    fine_noise = noise[:, : windows.shape[-2], : windows.shape[-1]]
    fine_photo = processing.reduced(dice.chance(0.3)).develop(fine_light * fine_tone.movedim(2, 0), fine_noise)

    def exposed(maps: Linear) -> Linear:  # nothing in a photo tells the flash's tint from the material's
        return Linear.of(maps.diffuse * (gain * lighting.tint), maps.specular * gain, maps.roughness, maps.slope)

    measured = (pose.camera[:, :2] + dice.normal(0.06, 2).flatten(1)) * pose.posed
    camera = torch.cat([measured, pose.camera[:, 2:] * dice.normal(0.025).exp().flatten(1)], 1)
    aim = (pose.aim + dice.normal(0.025, 2).flatten(1) * camera[:, 2:]) * pose.posed
    metal = is_metal(truth.specular).mean((2, 3))
    told = torch.where(metal < 0.01, NO_METAL, torch.where(metal > 0.03, SOME_METAL, UNKNOWN))
    told = torch.where((metal > 0.95) & dice.chance(0.4).flatten(1), BARE_METAL, told)
    told = torch.where(dice.chance(TOLD_SHARE).flatten(1), told, UNKNOWN)
    return Shot(
        View(photo, exposed(truth)),
        View(fine_photo, exposed(fine_truth)),
        (swatch.density * (grid.dx / 2) > LEAST_TEXELS).float(),
        gain,
        (lighting.camera + lighting.light) / 2,
        Expectation(camera, aim, pose.posed, told),
    )


def is_metal(specular: Tensor) -> Tensor:
    """In [0, 1], from absolute reflectance."""
    return ramp(grey(specular), *METAL_RANGE)


def halve_truth(truth: Linear, share: float = 1) -> Linear:
    """That `share` of the variance of the slopes that average away is added to α², which is a variance of slope."""
    mean = truth.map(halve)
    lost = halve(dot(truth.slope, truth.slope)) - dot(mean.slope, mean.slope)
    variance = halve(truth.roughness.square().square()) + lost * share
    return Linear.of(mean.diffuse, mean.specular, variance.clamp(1e-6, 1).sqrt().sqrt(), mean.slope)


class PhotoSet(NamedTuple):
    """A `Shot`, and all about it that no network changes."""

    shot: Shot
    half: View
    quarter: Linear
    fit: Fit
    mixtures: dict[str, Mixture]
    inputs: dict[str, Tensor]  # of the coarse network


@torch.no_grad()
def study(shot: Shot, architecture: Architecture) -> PhotoSet:
    photo, truth = shot.whole
    grid, half = Grid.whole(*photo.tensor.shape[2:]), View(photo.map(halve), halve_truth(truth))
    quarter = half.photo.map(halve)
    fit = fit_uniform(quarter, grid.scaled(0.25), shot.expected, architecture.fit, FIT_ITERATIONS)
    mixtures = fit_mixtures(quarter, grid.scaled(0.25), fit) if architecture.structure else {}
    return PhotoSet(shot, half, halve_truth(half.truth), fit, mixtures, coarse_inputs(photo, grid, fit))


class Symmetry(NamedTuple):
    """One of the square's eight."""

    flip_x: bool
    flip_y: bool
    transpose: bool  # rows for columns, after the flips

    def of_image(self, image: Tensor) -> Tensor:
        image = image.flip([-1] * self.flip_x + [-2] * self.flip_y)
        return (image.mT if self.transpose else image).contiguous()

    def of_vectors(self, vectors: Tensor) -> Tensor:
        """They are (B, 2 or 3, ...)."""
        x, y, *z = vectors.unbind(1)
        x, y = -x if self.flip_x else x, -y if self.flip_y else y
        return torch.stack([-y, -x, *z] if self.transpose else [x, y, *z], 1)

    def of_flash(self, flash: Flash) -> Flash:
        """Its stretch is at twice an angle, and so turns like (x² − y², 2xy)."""
        assert flash.stretch is not None
        signs = constant((-1 if self.transpose else 1, 1 if self.flip_x == self.flip_y else -1), flash.stretch)
        position, aim = self.of_vectors(flash.position), self.of_vectors(flash.aim)
        return flash._replace(position=position, aim=aim, stretch=flash.stretch * signs)

    def of_corner(self, corner: np.ndarray, spare: int) -> np.ndarray:
        """A crop's first row and column, in an image that is `spare` pixels larger."""
        corner = np.where([self.flip_y, self.flip_x], spare - corner, corner)
        return corner[::-1] if self.transpose else corner


SYMMETRIES = [Symmetry(*choice) for choice in product((False, True), repeat=3)]


class Crop(NamedTuple):
    """A part of the sample, an octave finer than the one before."""

    photo: Observed
    truth: Linear  # at the normalised exposure
    points: Tensor
    within: Tensor  # (2, H / 2): the rows and the columns that it covers in the one before


class Batch(NamedTuple):
    inputs: dict[str, Tensor]  # of the coarse network
    truth: Linear  # at that network's size
    crops: tuple[Crop, ...]
    surroundings: Observed  # the first crop's photo at twice the size
    fit: Fit
    mixtures: dict[str, Mixture]
    flash: Tensor  # as in `Shot`
    resolved: Tensor  # as in `Shot`
    log_exposure: Tensor  # (B, 1, 1, 1): the normalised exposure over reflectance


def nested_corners(corner: np.ndarray, crop: int, size: int) -> list[np.ndarray]:
    """The first rows and columns of crops at 2, 4 and 8 times `size`, each nearly centred on the next."""
    corners = [corner]
    for side in (4 * size, 2 * size):
        corners.insert(0, np.clip((corners[0] // 2 - crop // 4) // 2 * 2, 0, side - crop))
    return corners


def cut(photos: PhotoSet, window: int, corner: np.ndarray, symmetry: Symmetry) -> Batch:
    """The batch around one of the set's windows, whose first row and column are `corner`."""
    shot, (flash, *_) = photos.shot, photos.fit
    crop, size, device = shot.windows.photo.tensor.shape[-1], photos.quarter.tensor.shape[-1], shot.gain.device
    brightness = flash.brightness[..., None, None]

    def part(image: Tensor, at: np.ndarray, side: int) -> Tensor:
        return symmetry.of_image(image[..., at[0] : at[0] + side, at[1] : at[1] + side])

    def levelled(planes: Tensor) -> Linear:
        maps = Linear(planes)
        return Linear.of(
            maps.diffuse / brightness, maps.specular / brightness, maps.roughness, symmetry.of_vectors(maps.slope)
        )

    corners, crops, before = nested_corners(corner, crop, size), [], np.zeros(2, int)
    finest = View(Observed(shot.windows.photo.tensor[window]), Linear(shot.windows.truth.tensor[window]))
    for octave, (view, at) in enumerate(zip((photos.half, shot.whole, finest), corners, strict=True), 1):
        side = size << octave
        row, column = turned = symmetry.of_corner(at, side - crop)
        photo, truth = (part(image.tensor, at * (view is not finest), crop) for image in view)
        within = torch.stack([torch.arange(first, first + crop // 2, device=device) for first in turned // 2 - before])
        points = Grid.whole(side, side).crop(row, column, crop, crop).points(device)
        crops.append(Crop(Observed(photo), levelled(truth), points, within))
        before = turned
    inputs = {name: symmetry.of_image(image) for name, image in photos.inputs.items()}
    return Batch(
        inputs | {name: symmetry.of_vectors(inputs[name]) for name in VECTOR_INPUTS},
        levelled(symmetry.of_image(photos.quarter.tensor)),
        tuple(crops),
        Observed(part(shot.whole.photo.tensor, 2 * corners[0], 2 * crop)),
        photos.fit._replace(flash=symmetry.of_flash(flash)),
        photos.mixtures,
        symmetry.of_vectors(shot.flash),
        shot.resolved,
        (shot.gain / brightness).log(),
    )

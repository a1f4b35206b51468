"""Batches for the guided model: the whole sample for the coarse network, and nested crops for the finer ones.

Rendering and fitting a photo costs about as much as training on it, so each set of photos yields several batches (data
echoing), each with other crops and another flip or rotation. All tensor shapes are fixed.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.fitting.mixture import Mixtures, fit_mixtures
from svcap.estimation.fitting.uniform import BARE_METAL, NO_METAL, SOME_METAL, UNKNOWN, Fit, FitPriors, fit_uniform
from svcap.estimation.flash import Flash
from svcap.estimation.planes import LinearMaps, PhotoPlanes
from svcap.estimation.stages.coarse import coarse_inputs
from svcap.images.curves import ramp
from svcap.material.derived import METAL_RANGE
from svcap.network.architecture import Architecture
from svcap.rendering.brdf import dot
from svcap.rendering.filters import grey, halve
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import constant
from svcap.training.synthesis.camera import Lighting, Pose, auto_exposure, local_tone
from svcap.training.synthesis.library import Assets
from svcap.training.synthesis.processing import Processing
from svcap.training.synthesis.sampler import Sampler
from svcap.training.synthesis.swatch import Swatch

VECTOR_INPUTS = ("light", "sensitivity", "slope_evidence")  # coarse inputs whose first channels are x and y
FIT_ITERATIONS = 10  # accurate enough for training; more only make one photo's fit repeatable
METAL_HINT_SHARE = 0.6  # the fraction of photos that are told whether there is metal, as inference's second pass is
MIN_TEXELS = 0.45  # per pixel; a texture with fewer has no detail to teach at that resolution


class LabelledPhoto(NamedTuple):
    """A photo and its ground-truth maps."""

    photo: PhotoPlanes
    truth: LinearMaps  # the albedos are multiplied by the photo's exposure gain


class RenderedPhotos(NamedTuple):
    """Synthetic photos of B swatches."""

    whole: LabelledPhoto
    windows: LabelledPhoto  # (N, B, C, H, W): N crops of each photo, rendered at twice the resolution
    has_detail: Tensor  # (B, 1, 1, 1): 1 where the texture has enough texels for the windows' resolution
    gain: Tensor  # (B, 1, 1, 1): the exposure gain
    flash: Tensor  # (B, 3): the true position, midway between the flash and the lens
    expected: FitPriors  # what estimation is told: a noisy pose, and perhaps a metal hint


def render_photos(assets: Assets, uniforms: Tensor, noise: Tensor, windows: Tensor) -> RenderedPhotos:
    """Render a random swatch under a random camera for each row of `uniforms`.

    `noise` is standard normal, (3, S, S), for S × S photos. `windows` holds the points, (N, 3, H, W), of the crops to
    render at twice the resolution. Samples 2k and 2k + 1 are two photos of the same swatch.
    """
    # The swatch consumes the uniforms from the front, and the camera from the back.
    sampler, grid = Sampler(uniforms.flip(1)), Grid.whole(*noise.shape[1:])
    swatch = Swatch.random(assets, Sampler(uniforms[::2].repeat_interleave(2, 0)[: len(uniforms)]), grid.width)
    pose, points = Pose.random(sampler), grid.points(noise.device)
    lighting, processing = Lighting.random(sampler, pose, swatch.grain, swatch.matte), Processing.random(sampler)
    truth, fine_truth = swatch.truth(points, grid.dx), swatch.truth(windows, grid.dx / 2)
    light, fine_light = lighting.radiance(truth.maps(), points), lighting.radiance(fine_truth.maps(), windows[:, None])

    # Auto-exposure leaves pale samples lighter than dark ones. It also protects highlights and meters more of the frame
    # than the sample, so the gain is randomised to keep the photo's level a weak cue for albedo.
    albedo = truth.diffuse.mean((1, 2, 3), keepdim=True) + 0.03
    level = sampler.log_uniform(0.12, 0.36) * (albedo / 0.2) ** sampler.between(0.1, 0.6)
    gain = auto_exposure(light, level.clamp(max=0.65)) * sampler.sometimes(0.4, sampler.log_uniform(0.22, 1.3), 1.0)
    tone = gain * local_tone(light * gain, sampler.sometimes(0.5, sampler.between(0, 0.25)) * (processing.shoulder > 0))
    uv = torch.stack([windows[:, 0], -windows[:, 1]], -1).flatten(0, 1).expand(len(tone), -1, -1, -1)
    fine_tone = F.grid_sample(tone, uv, padding_mode="border", align_corners=False).unflatten(2, (len(windows), -1))
    downscaled = processing.downscaled(sampler.chance(0.85))._replace(quality=None)
    photo = downscaled.develop(light * F.interpolate(tone, grid.shape, mode="bilinear"), noise)
    fine_noise = noise[:, : windows.shape[-2], : windows.shape[-1]]
    fine_photo = processing.downscaled(sampler.chance(0.3)).develop(fine_light * fine_tone.movedim(2, 0), fine_noise)

    def exposed(maps: LinearMaps) -> LinearMaps:  # the flash's tint cannot be told from the material's colour
        return LinearMaps.of(maps.diffuse * (gain * lighting.tint), maps.specular * gain, maps.roughness, maps.slope)

    measured = (pose.camera[:, :2] + sampler.normal(0.06, 2).flatten(1)) * pose.known
    camera = torch.cat([measured, pose.camera[:, 2:] * sampler.normal(0.025).exp().flatten(1)], 1)
    aim = (pose.aim + sampler.normal(0.025, 2).flatten(1) * camera[:, 2:]) * pose.known
    metal = is_metal(truth.specular).mean((2, 3))
    metal_hint = torch.where(metal < 0.01, NO_METAL, torch.where(metal > 0.03, SOME_METAL, UNKNOWN))
    metal_hint = torch.where((metal > 0.95) & sampler.chance(0.4).flatten(1), BARE_METAL, metal_hint)
    metal_hint = torch.where(sampler.chance(METAL_HINT_SHARE).flatten(1), metal_hint, UNKNOWN)
    return RenderedPhotos(
        LabelledPhoto(photo, exposed(truth)),
        LabelledPhoto(fine_photo, exposed(fine_truth)),
        (swatch.density * (grid.dx / 2) > MIN_TEXELS).float(),
        gain,
        (lighting.camera + lighting.light) / 2,
        FitPriors(camera, aim, pose.known, metal_hint),
    )


def is_metal(specular: Tensor) -> Tensor:
    """A soft metal mask in [0, 1], from specular reflectance that is not scaled by exposure."""
    return ramp(grey(specular), *METAL_RANGE)


def halve_truth(truth: LinearMaps, fraction: float = 1) -> LinearMaps:
    """Downsample maps by two, moving the slope variance that is averaged away into roughness.

    α² is itself a variance of slope, so the given fraction of the lost variance is added to it.
    """
    mean = truth.map(halve)
    lost = halve(dot(truth.slope, truth.slope)) - dot(mean.slope, mean.slope)
    variance = halve(truth.roughness.square().square()) + lost * fraction
    return LinearMaps.of(mean.diffuse, mean.specular, variance.clamp(1e-6, 1).sqrt().sqrt(), mean.slope)


class Precomputed(NamedTuple):
    """Rendered photos, with everything derived from them that does not depend on the networks' weights."""

    rendered: RenderedPhotos
    half: LabelledPhoto  # at half the photos' size
    quarter: LinearMaps  # the ground truth at a quarter of their size, which is the coarse network's
    fit: Fit
    mixtures: Mixtures | None  # None without a structure network
    inputs: dict[str, Tensor]  # of the coarse network


@torch.no_grad()
def precompute(rendered: RenderedPhotos, architecture: Architecture) -> Precomputed:
    """Downsample the photos and their ground truth, run the analytic fits, and compute the coarse network's inputs."""
    photo, truth = rendered.whole
    grid, half = Grid.whole(*photo.tensor.shape[2:]), LabelledPhoto(photo.map(halve), halve_truth(truth))
    quarter = half.photo.map(halve)
    fit = fit_uniform(quarter, grid.scaled(0.25), rendered.expected, architecture.fit, FIT_ITERATIONS)
    mixtures = fit_mixtures(quarter, grid.scaled(0.25), fit) if architecture.structure else None
    return Precomputed(rendered, half, halve_truth(half.truth), fit, mixtures, coarse_inputs(photo, grid, fit))


class Symmetry(NamedTuple):
    """One of the eight flips and rotations of a square, for augmentation."""

    flip_x: bool
    flip_y: bool
    transpose: bool  # applied after the flips

    def transform_image(self, image: Tensor) -> Tensor:
        image = image.flip([-1] * self.flip_x + [-2] * self.flip_y)
        return (image.mT if self.transpose else image).contiguous()

    def transform_vectors(self, vectors: Tensor) -> Tensor:
        """Transform vectors, (B, 2 or 3, ...), whose y is up."""
        x, y, *z = vectors.unbind(1)
        x, y = -x if self.flip_x else x, -y if self.flip_y else y
        return torch.stack([-y, -x, *z] if self.transpose else [x, y, *z], 1)

    def transform_flash(self, flash: Flash) -> Flash:
        """Transform a flash. Its `stretch` is a double-angle vector, and so transforms like (x² − y², 2xy)."""
        assert flash.stretch is not None
        signs = constant((-1 if self.transpose else 1, 1 if self.flip_x == self.flip_y else -1), flash.stretch)
        position, aim = self.transform_vectors(flash.position), self.transform_vectors(flash.aim)
        return flash._replace(position=position, aim=aim, stretch=flash.stretch * signs)

    def transform_corner(self, corner: np.ndarray, margin: int) -> np.ndarray:
        """Transform a crop's first row and column, in an image that is `margin` pixels larger than the crop."""
        corner = np.where([self.flip_y, self.flip_x], margin - corner, corner)
        return corner[::-1] if self.transpose else corner


SYMMETRIES = [Symmetry(*choice) for choice in product((False, True), repeat=3)]


class Crop(NamedTuple):
    """A square part of the sample, at twice the resolution of the previous level."""

    photo: PhotoPlanes
    truth: LinearMaps  # at the normalised exposure
    points: Tensor  # (3, H, W): where the pixels lie on the sample
    parent_indices: Tensor  # (2, H / 2): the rows and the columns that it covers in the previous level


class Batch(NamedTuple):
    """The inputs and targets of one training step."""

    inputs: dict[str, Tensor]  # of the coarse network
    truth: LinearMaps  # at the coarse network's size and the normalised exposure
    crops: tuple[Crop, ...]  # at 2, 4 and 8 times that resolution
    fine_photo: PhotoPlanes  # the first crop's region of the photo, at twice that crop's resolution
    fit: Fit
    mixtures: Mixtures | None  # None without a structure network
    flash: Tensor  # as in `RenderedPhotos`
    has_detail: Tensor  # as in `RenderedPhotos`
    log_exposure: Tensor  # (B, 1, 1, 1): log of the factor from reflectance to the normalised exposure


def nested_corners(corner: np.ndarray, crop: int, size: int) -> list[np.ndarray]:
    """The first row and column of a crop in images of 2, 4 and 8 times `size` pixels, given the last as `corner`.

    Each crop is `crop` pixels wide, and nearly centred on the next finer one.
    """
    corners = [corner]
    for side in (4 * size, 2 * size):
        corners.insert(0, np.clip((corners[0] // 2 - crop // 4) // 2 * 2, 0, side - crop))
    return corners


def make_batch(photos: Precomputed, window: int, corner: np.ndarray, symmetry: Symmetry) -> Batch:
    """Assemble the batch whose finest crop is the window of that index, with its first row and column at `corner`."""
    rendered, (flash, *_) = photos.rendered, photos.fit
    crop, size, device = rendered.windows.photo.tensor.shape[-1], photos.quarter.tensor.shape[-1], rendered.gain.device
    brightness = flash.brightness[..., None, None]

    def cropped(image: Tensor, origin: np.ndarray, side: int) -> Tensor:
        return symmetry.transform_image(image[..., origin[0] : origin[0] + side, origin[1] : origin[1] + side])

    def normalised(planes: Tensor) -> LinearMaps:
        maps = LinearMaps(planes)
        slope = symmetry.transform_vectors(maps.slope)
        return LinearMaps.of(maps.diffuse / brightness, maps.specular / brightness, maps.roughness, slope)

    corners, crops, parent_corner = nested_corners(corner, crop, size), [], np.zeros(2, int)
    windows = rendered.windows
    finest = LabelledPhoto(PhotoPlanes(windows.photo.tensor[window]), LinearMaps(windows.truth.tensor[window]))
    for octave, (level, origin) in enumerate(zip((photos.half, rendered.whole, finest), corners, strict=True), 1):
        side = size << octave
        row, column = transformed = symmetry.transform_corner(origin, side - crop)
        photo, truth = (cropped(image.tensor, origin * (level is not finest), crop) for image in level)
        starts = transformed // 2 - parent_corner
        parent_indices = torch.stack([torch.arange(start, start + crop // 2, device=device) for start in starts])
        points = Grid.whole(side, side).crop(row, column, crop, crop).points(device)
        crops.append(Crop(PhotoPlanes(photo), normalised(truth), points, parent_indices))
        parent_corner = transformed
    inputs = {name: symmetry.transform_image(image) for name, image in photos.inputs.items()}
    return Batch(
        inputs | {name: symmetry.transform_vectors(inputs[name]) for name in VECTOR_INPUTS},
        normalised(symmetry.transform_image(photos.quarter.tensor)),
        tuple(crops),
        PhotoPlanes(cropped(rendered.whole.photo.tensor, 2 * corners[0], 2 * crop)),
        photos.fit._replace(flash=symmetry.transform_flash(flash)),
        photos.mixtures,
        symmetry.transform_vectors(rendered.flash),
        rendered.has_detail,
        (rendered.gain / brightness).log(),
    )

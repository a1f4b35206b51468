"""The lights and the camera's response, solved together with small maps by differentiable rendering."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.fitting.uniform import (
    AIM_FRACTION,
    AIM_SIGMAS,
    BOUNDS,
    MEASURED_VIGNETTE_SIGMA,
    SPILL_PRIOR,
    STRETCH_SIGMA,
    TONE,
    TONE_SIGMAS,
)
from svcap.estimation.flash import Flash
from svcap.estimation.planes import LogMaps
from svcap.estimation.series.adam import adam_steps
from svcap.estimation.series.ambient import ambient_prior
from svcap.estimation.series.lights import Lights
from svcap.estimation.series.views import INDEPENDENT_PHOTOS, Observations, Views, robust_error
from svcap.estimation.tone_curve import apply_tone, undo_tone
from svcap.network.signals import MEAN_LEVEL
from svcap.rendering.filters import blur

ITERATIONS, LEARNING_RATE = 100, 0.12
CELLS = (1, 4, 16, 64)  # along the longer side, in each of the grids of corrections
# The standard deviations of the corrections on each of those grids: in log diffuse, log specular, the tint of
# specular, roughness, and slope. Broad blotches are what a wrong light would leave, so they are trusted least.
CORRECTION_SIGMAS = (
    (1, 1, 0.2, 0.2, 0.01),
    (0.03, 0.03, 0.01, 0.005, 0.003),
    (0.2, 0.2, 0.03, 0.02, 0.005),
    (0.3, 0.3, 0.05, 0.04, 0.03),
)
CORRECTION_CHANNELS = (3, 1, 3, 1, 2)
SURROUND_SIGMA_FACTOR = 0.1  # on the deviations of overall gloss, for a crop whose surround the networks saw
DRIFT_SCALES = (0.15, 0.4)  # in the sample's units, of the blur that gives `Lights.drift`; the second is for a dome
PHOTOS_AT_ONCE = 16  # with more photos than this, each iteration renders only a subset of the rows
INDEPENDENT_PIXELS = 50  # the effective number in one photo, since the model's errors are correlated
USUAL_VIGNETTE, VIGNETTE_SIGMA = 0.2, 0.1
GAIN_SIGMA, BALANCE_SIGMA = 0.3, 0.05
# A factor on the tone curve's standard deviations in the fit to one photo. A freer curve would bend to explain
# highlights whose shape is not GGX's.
TONE_SIGMA_FACTOR = 0.3


class PositionPrior(NamedTuple):
    """The prior on the lights' positions."""

    # Gives the lights for three unknowns, in standard deviations: each light's own offset, (N, 3); the offset that all
    # share, (3,); and the camera's distance, ().
    place: Callable[[Tensor, Tensor, Tensor], Lights]
    # A negative log likelihood of the positions, from evidence other than the small maps.
    misfit: Callable[[Tensor], Tensor] = lambda position: position.new_zeros(())
    # The standard deviation of a log gain on the prior's slopes. Under flashes the gain may only steepen them, as the
    # networks err towards flatness. Under lamps it may also flatten them, as photometric stereo takes gloss for relief.
    relief_sigma: float = 0
    dome: bool = False  # see `with_drift`


class _Unknowns(NamedTuple):
    """The optimised variables, each in standard deviations of its prior."""

    own_offset: Tensor
    shared_offset: Tensor
    camera_distance: Tensor
    gain: Tensor
    balance: Tensor
    ambient: Tensor
    aim: Tensor
    vignette: Tensor
    spill: Tensor
    tone: Tensor
    stretch: Tensor
    relief: Tensor


def first_lights(views: Views, position: Tensor, flashes: int) -> Lights:
    """Initial lights at these positions, with each photo's mean as its exposure, and the prior's ambient light."""
    (photos, weight, ambient), share = views.read(views.joint_octave), ambient_prior(views)[0]
    pixels = (photos.pixels - share[..., None, None] * ambient).clamp(min=0)
    level = (pixels * weight).sum((2, 3)) / weight.sum((2, 3))
    brightness = (level.mean(1, keepdim=True) / MEAN_LEVEL).clamp(min=1e-4).expand(-1, 3)
    first, still = views.captures[0], flashes < len(position)
    camera = position.new_tensor([first.camera]) if still else position
    aim = position.new_tensor([capture.aim for capture in views.captures[: len(camera)]])
    vignette = position.new_tensor([[USUAL_VIGNETTE if first.vignette is None else first.vignette]])
    flash = Flash(camera, aim, vignette, torch.zeros_like(vignette), brightness)
    return Lights(flash, share, flashes, position if still else None)


class _Camera:
    """Maps `_Unknowns` to lights and a camera model. The priors are those of the fit to one photo."""

    def __init__(self, views: Views, start: Lights, position_prior: PositionPrior) -> None:
        self._first, self._start, self._position_prior = views.captures[0], start, position_prior
        self._aimed, self._ambient_sigmas = views.aimed or start.lamps is not None, ambient_prior(views)[1]
        # The value of that unknown at which no ambient light is left.
        self.no_ambient = (-start.ambient / (self._ambient_sigmas + 1e-9)).amax(1, keepdim=True)
        self._tone_sigmas = start.ambient.new_tensor([TONE_SIGMAS]) * TONE_SIGMA_FACTOR
        self._strongest_tone = start.ambient.new_tensor([BOUNDS[1][TONE]])

    def __call__(self, free: _Unknowns) -> Lights:
        start, flash = self._start, self._start.flash
        lights = self._position_prior.place(free.own_offset, free.shared_offset, free.camera_distance)
        # Only ratios between photos can be seen. They are relative to a measured exposure, or else to their mean.
        gain = free.gain * GAIN_SIGMA + free.balance * BALANCE_SIGMA
        gain = gain - (gain[:1] if self._first.exposure else gain.mean(0))
        aim = flash.aim if self._aimed else AIM_FRACTION * lights.flash.position[:, :2]
        tone = (free.tone * self._tone_sigmas).minimum(self._strongest_tone)
        vignette_sigma = VIGNETTE_SIGMA if self._first.vignette is None else MEASURED_VIGNETTE_SIGMA
        ambient = start.ambient + free.ambient * self._ambient_sigmas
        return lights._replace(ambient=ambient).with_flash(
            aim=aim + free.aim * AIM_SIGMAS[not self._aimed],
            vignette=(flash.vignette + free.vignette * vignette_sigma).abs(),
            spill=free.spill * SPILL_PRIOR[1],
            brightness=flash.brightness * gain.exp(),
            tone=None if self._first.linear else tone,
            stretch=free.stretch * STRETCH_SIGMA if start.lamps is None else None,
        )


def calibrate(
    views: Views,
    prior: LogMaps,
    start: Lights,
    position_prior: PositionPrior,
    tinted: bool = True,
    iteration_factor: float = 1,
) -> tuple[Lights, LogMaps]:
    """The most probable lights and maps on the octave `views.joint_octave`, by Adam.

    The maps are `prior` plus corrections on grids of several sizes. Unless `tinted`, specular keeps its colour.
    `iteration_factor` scales the number of iterations.
    """
    grid, count, camera = views.grids[views.joint_octave], len(views.captures), _Camera(views, start, position_prior)
    points, (photos, weight, ambient) = grid.points(views.device), views.read(views.joint_octave)
    shapes = [grid.within(cells).shape for cells in CELLS]

    def zeros(*size: int) -> Tensor:
        return torch.zeros(size, device=views.device, requires_grad=True)

    free = _Unknowns(
        own_offset=zeros(count, 3),
        shared_offset=zeros(3),
        camera_distance=zeros(),
        gain=zeros(count, 1),
        balance=zeros(count, 3),
        ambient=zeros(count, 1),
        aim=zeros(*start.flash.aim.shape),
        vignette=zeros(),
        spill=zeros(1, 1),
        tone=zeros(3),
        stretch=zeros(1, 2),
        relief=zeros(),
    )
    corrections = [zeros(1, sum(CORRECTION_CHANNELS), *shape) for shape in shapes]
    unknowns, channels = [*free, *corrections], weight.new_tensor(CORRECTION_CHANNELS).long()
    sigmas = weight.new_tensor(CORRECTION_SIGMAS).repeat_interleave(channels, 1)[..., None, None]
    if views.surrounded:  # the crop may hold no highlight, and the networks' overall gloss rests on the whole frame's
        for gloss in sigmas[0].split(CORRECTION_CHANNELS)[1:4]:
            gloss *= SURROUND_SIGMA_FACTOR

    def maps() -> LogMaps:
        change = torch.zeros_like(corrections[0])
        for correction, sigma in zip(corrections, sigmas, strict=True):
            change = F.interpolate(change, correction.shape[-2:], mode="bilinear") + correction * sigma
        change = F.interpolate(change, grid.shape, mode="bilinear")
        diffuse, specular, tint, roughness, slope = change.split(CORRECTION_CHANNELS, 1)
        slope = slope + prior.slope * (free.relief * position_prior.relief_sigma).expm1()
        return LogMaps(prior.tensor + torch.cat([diffuse, specular + tint * tinted, roughness, slope], 1))

    # The tone curve is applied to the rendering, and not undone on the photos, which would reward a curve that
    # compresses them.
    scale = 1 / start.flash.brightness[..., None, None]
    observed = Observations.of(photos.pixels * scale, photos.clipped, weight * start.weight)

    def residuals(lights: Lights, rows: slice) -> tuple[Tensor, Tensor]:
        tone, part = lights.flash.tone, LogMaps(maps().tensor[..., rows, :])
        light = lights.at(points[:, rows]).shade(part.maps()).radiance * lights.flash.brightness[..., None, None]
        if views.ambient:
            room = (ambient if tone is None else undo_tone(ambient, tone))[..., rows, :]
            light = light + lights.ambient[..., None, None] * room
        pixels = light if tone is None else apply_tone(light, tone)
        return Observations(*(image[..., rows, :] for image in observed)).residual(pixels * scale)

    stride = min(math.ceil(count / PHOTOS_AT_ONCE), grid.height)

    def negative_log_posterior(iteration: int) -> Tensor:
        error = robust_error(*residuals(lights := camera(free), slice(iteration % stride, None, stride)))
        misfit = error.log() * count * INDEPENDENT_PIXELS / 2  # for residuals of unknown scale
        of_lights, of_maps = (sum(each.square().sum() for each in group) / 2 for group in (free, corrections))
        priors = position_prior.misfit(lights.position) + of_lights + of_maps * max(count / INDEPENDENT_PHOTOS, 1)
        return misfit + priors

    for _ in adam_steps(unknowns, negative_log_posterior, round(ITERATIONS * iteration_factor), LEARNING_RATE):
        for one_sided in (free.spill, free.tone, *([free.relief] if start.lamps is None else [])):
            one_sided.clamp_(min=0)
        free.ambient.clamp_(min=camera.no_ambient)
    log_maps = maps()
    return with_drift(views, camera(free), log_maps, position_prior.dome), log_maps


def with_drift(views: Views, lights: Lights, log_maps: LogMaps, dome: bool = False) -> Lights:
    """The lights with their `drift`: the smooth part of the log residual that they and the maps leave.

    A `dome`'s lamps are even, so there the drift is smoother still and has no linear term, which keeps broad slopes in
    the maps.
    """
    grid, lights = views.grids[views.joint_octave], lights._replace(drift=None)
    radiance = lights.at(grid.points(views.device)).shade(log_maps.maps()).radiance
    residual, confidence = views.observe(views.joint_octave, lights).residual(radiance)
    ramp = torch.zeros_like(residual) if dome else _plane(residual, confidence, grid.points(views.device))
    images = (residual - ramp) * confidence, confidence
    total, weights = (blur(image, DRIFT_SCALES[dome] / grid.dx) for image in images)
    return lights._replace(drift=ramp + total / (weights + 0.01))


def _plane(images: Tensor, weight: Tensor, points: Tensor) -> Tensor:
    """The weighted least-squares plane through each of (N, C, H, W). A blur would flatten it towards the edges."""
    terms = torch.cat([points[:2], torch.ones_like(points[:1])]).flatten(1)
    weighted = weight.flatten(2)[:, :, None] * terms
    normal = weighted @ terms.T + torch.eye(3, device=images.device)
    return (torch.linalg.solve(normal, weighted @ images.flatten(2)[..., None]).mT @ terms).view_as(images)

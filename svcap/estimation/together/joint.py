"""Lights and small maps, solved together by differentiable rendering."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import Coded
from svcap.estimation.pyramid import without_room
from svcap.estimation.together.lights import Lights
from svcap.estimation.together.views import Seen, Views
from svcap.network.signals import MEAN_LEVEL
from svcap.rendering.filters import blur

ITERATIONS = 100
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
DRIFT_SCALE = 0.15  # on the sample
OUTLIER = 0.2  # in log brightness: larger residuals count linearly
INDEPENDENT_PIXELS = 50  # a photo's: what the model misses is much the same in neighbouring pixels
VIGNETTE_SIGMA, GAIN_SIGMA, BALANCE_SIGMA = 0.1, 0.3, 0.05


class Placing(NamedTuple):
    """Where the lights may be."""

    # From the unknowns of each light's place, (N, 3); of all lights' together, (3,); and of the camera's distance, ().
    place: Callable[[Tensor, Tensor, Tensor], Lights]
    misfit: Callable[[Tensor], Tensor] = lambda position: position.new_zeros(())  # by evidence besides the small maps
    # Of a log gain that may steepen the prior's slopes. Regression errs towards flatness, which puts lights too high.
    relief_sigma: float = 0


class Calibration(NamedTuple):
    lights: Lights
    coded: Coded
    cost: float  # their negative log probability


class _Unknowns(NamedTuple):
    """Each is in standard deviations of its prior."""

    own_place: Tensor
    shared_place: Tensor
    camera_distance: Tensor
    gain: Tensor
    balance: Tensor
    room: Tensor
    vignette: Tensor
    relief: Tensor


def _room_by_exif(views: Views) -> list[float] | None:
    """How much of the unlit photo each of the others contains, if all say how they were exposed."""
    dark = views.without_flash and views.without_flash.light_gathered
    shares = [capture.light_gathered / dark for capture in views.captures if dark and capture.light_gathered]
    return shares if len(shares) == len(views.captures) else None


def levelled(views: Views, position: Tensor, flashes: int) -> Lights:
    """Lights at these places, with a first guess at the room's share, and gains that bring each photo's mean level."""
    photos, weight, room = views.read(views.joint)
    pixels = photos.pixels
    share = torch.zeros_like(pixels[:, :, 0, 0])
    if views.without_flash:
        most = (pixels / (room + 1e-4)).flatten(2).quantile(0.05, 2)  # the room cannot outshine room and light
        by_exif = _room_by_exif(views)
        share = 0.4 * most if by_exif is None else torch.minimum(most.new_tensor(by_exif)[:, None], 0.9 * most)
        pixels = without_room(photos, room, share).pixels
    level = (pixels * weight).sum((2, 3)) / weight.sum((2, 3))
    log_gain = (level.mean(1, keepdim=True) / MEAN_LEVEL).clamp(min=1e-4).log().expand(-1, 3)
    still = None if flashes == len(position) else position.new_tensor([views.captures[0].camera])
    return Lights(position, pixels.new_tensor(0.2), log_gain, share, torch.zeros_like(pixels), flashes, still)


def calibrate(
    views: Views, prior: Coded, start: Lights, placing: Placing, tinted: bool = True, effort: float = 1
) -> Calibration:
    """The most probable lights and maps on `views.joint`. Unless `tinted`, specular keeps its colour."""
    grid, count = views.grids[views.joint], len(views.captures)
    points, (photos, weight, room) = grid.points(views.device), views.read(views.joint)
    shapes = [grid.scaled(min(cells / max(grid.shape), 1)).shape for cells in CELLS]

    def zeros(*size: int) -> Tensor:
        return torch.zeros(size, device=views.device, requires_grad=True)

    free = _Unknowns(
        zeros(count, 3), zeros(3), zeros(), zeros(count, 1), zeros(count, 3), zeros(count, 1), zeros(), zeros()
    )
    corrections = [zeros(1, sum(CORRECTION_CHANNELS), *shape) for shape in shapes]
    unknowns, channels = [*free, *corrections], weight.new_tensor(CORRECTION_CHANNELS).long()
    sigmas = weight.new_tensor(CORRECTION_SIGMAS).repeat_interleave(channels, 1)[..., None, None]
    room_sigma = 1 if _room_by_exif(views) is None else 0.1

    def solution() -> tuple[Lights, Coded]:
        # Only ratios between photos can be seen. They are relative to a measured exposure, or else to their mean.
        gain = free.gain * GAIN_SIGMA + free.balance * BALANCE_SIGMA
        gain = gain - (gain[:1] if views.captures[0].exposure else gain.mean(0))
        share = start.room * (free.room * room_sigma).exp()
        vignette = (start.vignette + free.vignette * VIGNETTE_SIGMA).abs()
        lights = placing.place(free.own_place, free.shared_place, free.camera_distance)
        lights = lights._replace(vignette=vignette, log_gain=start.log_gain + gain, room=share)
        change = torch.zeros_like(corrections[0])
        for correction, sigma in zip(corrections, sigmas, strict=True):
            change = F.interpolate(change, correction.shape[-2:], mode="bilinear") + correction * sigma
        change = F.interpolate(change, grid.shape, mode="bilinear")
        diffuse, specular, tint, roughness, slope = change.split(CORRECTION_CHANNELS, 1)
        slope = slope + prior.slope * (free.relief.clamp(min=0) * placing.relief_sigma).expm1()
        return lights, Coded(prior.tensor + torch.cat([diffuse, specular + tint * tinted, roughness, slope], 1))

    optimiser = torch.optim.Adam(unknowns, betas=(0.85, 0.98))
    iterations = round(ITERATIONS * effort)
    for iteration in range(iterations):
        optimiser.param_groups[0]["lr"] = 0.12 * min((iteration + 1) / 8, 1, 2 * (1 - iteration / iterations))
        with torch.enable_grad():
            lights, coded = solution()
            # Room light is added to the model: taking it from the photos would reward taking too little.
            scale = (-lights.log_gain).exp()[..., None, None]
            radiance = lights.at(points).shade(coded.maps()).radiance + lights.room[..., None, None] * room * scale
            residual, confidence = Seen.of(photos.pixels * scale, photos.clipped, weight).residual(radiance)
            error = (confidence * ((1 + (residual / OUTLIER).square()).sqrt() - 1)).mean()
            misfit = (error + 1e-3).log() * count * INDEPENDENT_PIXELS / 2  # for residuals of unknown scale
            optimiser.zero_grad()
            cost = misfit + placing.misfit(lights.position) + 0.5 * sum(each.square().sum() for each in unknowns)
            cost.backward()
        optimiser.step()
    lights, coded = solution()
    total, weights = (blur(image, DRIFT_SCALE / grid.dx) for image in (residual * confidence, confidence))
    return Calibration(lights._replace(drift=total / (weights + 0.01)), coded, float(cost))

"""Lights and small maps, solved together by differentiable rendering."""

import torch
import torch.nn.functional as F

from svcap.estimation.flash import shade
from svcap.estimation.planes import Coded, offset_log
from svcap.estimation.pyramid import without_room
from svcap.estimation.together.views import Lights, Seen, Views
from svcap.network.signals import MEAN_LEVEL
from svcap.rendering.filters import blur, grey

ITERATIONS = 100
CELLS = (1, 4, 16, 64)  # along the longer side, in each of the grids of corrections
# How far the fused estimate is thought to be off on each of those grids: in log diffuse, log specular, the tint of
# specular, roughness, and slope. Broad blotches are what a wrong light would leave, so they are trusted least.
DOUBTS = (
    (1, 1, 0.2, 0.2, 0.01),
    (0.03, 0.03, 0.01, 0.005, 0.003),
    (0.2, 0.2, 0.03, 0.02, 0.005),
    (0.3, 0.3, 0.05, 0.04, 0.03),
)
DRIFT_SCALE = 0.15  # on the sample
OUTLIER = 0.2  # in log brightness: larger residuals count linearly
INDEPENDENT_PIXELS = 50  # a photo's: what the model misses is much the same in neighbouring pixels
PLACE_DOUBTS = {True: 0.015, False: 0.4}  # of a flash's x and y, by whether it was measured
VIGNETTE_DOUBT, GAIN_DOUBT, BALANCE_DOUBT = 0.1, 0.3, 0.05


def _room_by_exif(views: Views) -> list[float] | None:
    """How much of the photo without flash each of the others contains, if all say how they were exposed."""
    dark = views.without_flash and views.without_flash.light_gathered
    shares = [capture.light_gathered / dark for capture in views.captures if dark and capture.light_gathered]
    return shares if len(shares) == len(views.captures) else None


def first_lights(views: Views, octave: int) -> Lights:
    """A flash that was not measured starts over the spot where its photo most outshines the others."""
    photos, weight, room = views.read(octave)
    pixels, grid = photos.pixels, views.grids[octave]
    share = torch.zeros_like(pixels[:, :, 0, 0])
    if views.without_flash:
        most = (pixels / (room + 1e-4)).flatten(2).quantile(0.05, 2)  # the room cannot outshine room and flash
        by_exif = _room_by_exif(views)
        share = 0.4 * most if by_exif is None else torch.minimum(most.new_tensor(by_exif)[:, None], 0.9 * most)
        pixels = without_room(photos, room, share).pixels
    level = (pixels * weight).sum((2, 3)) / weight.sum((2, 3))
    log_gain = (level.mean(1, keepdim=True) / MEAN_LEVEL).clamp(min=1e-4).log().expand(-1, 3)

    position = pixels.new_tensor([capture.camera for capture in views.captures])
    if not views.captures[0].posed:
        bright = blur(grey(offset_log(pixels / log_gain.exp()[..., None, None])), grid.width / 16)
        peak = (bright - 0.85 * bright.amin(0)).flatten(1)
        likely = torch.softmax(peak * 12 / (peak.amax(1) - peak.amin(1) + 1e-6)[:, None], 1)
        position[:, :2] = likely @ grid.points(views.device)[:2].flatten(1).T
    return Lights(position, pixels.new_tensor(0.2), log_gain, share, torch.zeros_like(pixels))


def calibrate(views: Views, octave: int, prior: Coded, start: Lights) -> tuple[Lights, Coded]:
    """The most probable lights and coded maps. Every unknown is in units of its doubt, so its prior is its square."""
    grid, count, posed = views.grids[octave], len(views.captures), views.captures[0].posed
    points, (photos, weight, room) = grid.points(views.device), views.read(octave)
    shapes = [grid.scaled(min(cells / max(grid.shape), 1)).shape for cells in CELLS]
    sizes = [(count, 3), (count, 4), (count,), (), *((1, 10, *shape) for shape in shapes)]
    unknowns = [torch.zeros(size, device=views.device, requires_grad=True) for size in sizes]
    doubts = [
        weight.new_tensor(row).repeat_interleave(weight.new_tensor([3, 1, 3, 1, 2]).long()).view(10, 1, 1)
        for row in DOUBTS
    ]
    room_doubt = 1 if _room_by_exif(views) is None else 0.1

    def solution() -> tuple[Lights, Coded]:
        place, gain, lamps, vignette, *corrections = unknowns
        height = place[:, 2:] * (0.003 if posed else 0.05)
        position = torch.cat(
            [start.position[:, :2] + place[:, :2] * PLACE_DOUBTS[posed], start.position[:, 2:] * height.exp()], 1
        )
        # Only ratios between photos can be seen. They are relative to a measured exposure, or else to their mean.
        gain = gain[:, :1] * GAIN_DOUBT + gain[:, 1:] * BALANCE_DOUBT
        gain = gain - (gain[:1] if views.captures[0].exposure else gain.mean(0))
        share = start.room * (lamps[:, None] * room_doubt).exp()
        lights = Lights(
            position, (start.vignette + vignette * VIGNETTE_DOUBT).abs(), start.log_gain + gain, share, start.drift
        )
        change = torch.zeros_like(corrections[0])
        for correction, doubt in zip(corrections, doubts, strict=True):
            change = F.interpolate(change, correction.shape[-2:], mode="bilinear") + correction * doubt
        diffuse, specular, tint, rest = F.interpolate(change, grid.shape, mode="bilinear").split((3, 1, 3, 3), 1)
        return lights, Coded(prior.tensor + torch.cat([diffuse, specular + tint, rest], 1))

    optimiser = torch.optim.Adam(unknowns, betas=(0.85, 0.98))
    for iteration in range(ITERATIONS):
        optimiser.param_groups[0]["lr"] = 0.12 * min((iteration + 1) / 8, 1, 2 * (1 - iteration / ITERATIONS))
        with torch.enable_grad():
            lights, coded = solution()
            # Room light is added to the model: taking it from the photos would reward taking too little.
            scale = (-lights.log_gain).exp()[..., None, None]
            radiance = shade(coded.maps(), lights.flash, points).radiance + lights.room[..., None, None] * room * scale
            residual, counts = Seen(photos.pixels * scale, photos.clipped, weight).misfit(radiance)
            error = (counts * ((1 + (residual / OUTLIER).square()).sqrt() - 1)).mean()
            misfit = (error + 1e-3).log() * count * INDEPENDENT_PIXELS / 2  # for residuals of unknown scale
            optimiser.zero_grad()
            (misfit + 0.5 * sum(unknown.square().sum() for unknown in unknowns)).backward()
        optimiser.step()
    lights, coded = solution()
    total, weights = (blur(image, DRIFT_SCALE / grid.dx) for image in (residual * counts, counts))
    return lights._replace(drift=total / (weights + 0.01)), coded

"""From a still camera's photos under a moving lamp: photometric stereo, with the lamps found from the photos."""

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.planes import LogMaps
from svcap.estimation.series.calibration import PositionPrior, calibrate, first_lights, with_drift
from svcap.estimation.series.directions import ShadingCovariance, check_directions, falloff
from svcap.estimation.series.lamp_gloss import fit_overall_gloss, flat_start, gloss_note
from svcap.estimation.series.lights import Lights
from svcap.estimation.series.per_pixel import Sigmas
from svcap.estimation.series.photometric_stereo import photometric_stereo
from svcap.estimation.series.prior import Prior, fuse
from svcap.estimation.series.reflectance import GlossOctave, solve_reflectance
from svcap.estimation.series.result import Result, material_of
from svcap.estimation.series.solver import Solver
from svcap.estimation.series.views import Views
from svcap.estimation.series.warp import find_warp
from svcap.network.models import Backend
from svcap.photo.series.handheld import Series
from svcap.progress import Progress, quiet
from svcap.rendering.filters import grey

# A non-metal's gloss is not free in each pixel: shadows and interreflections would become gloss.
SIGMAS = Sigmas(diffuse=1.0, slope=0.2, slope_share=0, gloss=None)
METAL_SIGMAS = SIGMAS._replace(diffuse=0.3, gloss=(0.6, 0.04))
# Standard deviations in azimuth, elevation and log distance: of each lamp, and of all together. The key is whether a
# file gives the directions.
POSITION_SIGMAS = {False: ((0.2, 0.12, 0.25), (0.2, 0.01, 0.3)), True: ((0.03, 0.02, 0.1), (0.02, 0.005, 0.5))}
FLASH_SIGMA, LENS_SIGMA = 0.05, 0.7  # in the flash's place; in the camera's log distance, if its lens is unknown
# A lamp's least elevation in radians, and the range of its first distance in half-widths of the sample.
LOWEST, NEAREST, FURTHEST = 0.05, 4, 30
# Shading also causes apparent shifts across the lamps' directions, up to this fraction of those along them.
SHADING_SHARE = 0.8
RELIEF_SIGMA = 0.2
MIN_DOME_LAMPS = 16
MAX_HANDHELD_PHOTOS = 64  # more come from a rig, whose camera does not move
SHIFT_NOISE = 0.1  # pixels: smaller shifts are measurement noise


@torch.no_grad()
def estimate_under_lamp(
    series: Series, model: Backend, progress: Progress = quiet, metal: bool | None = None
) -> Result:
    if model.architecture.kind != "guided":
        raise SvcapError("--lamp needs a guided model; the paper's takes one photo")
    assert series.lamps
    views = Views(series, model.architecture.size, model.device)
    flashes = len(series.captures) - len(series.lamps.names)
    progress("aligning", 0)
    falloffs = falloff(views, flashes)
    if len(views.captures) <= MAX_HANDHELD_PHOTOS:
        _stabilise(views, _first_lights(views, falloffs.new_tensor(series.lamps.directions), falloffs))
    progress("finding the lamps", 0)
    relief = ShadingCovariance.of(views, flashes, series.lamps)
    directions, notes, warnings = check_directions(series.lamps, falloffs, relief)
    lights = _first_lights(views, directions, falloffs)
    position_prior = _position_prior(views, lights, relief, series.lamps.measured and not warnings)

    prior = fuse(model, views, lights, metal, None, progress) if flashes else Prior([], None)
    for maps in prior.maps:
        maps.slope.zero_()
    start = prior.maps[0] if flashes else flat_start(views, lights, bool(metal))
    lights, log_maps = _calibrated(views, start, lights, position_prior, bool(metal))
    grain = torch.clone if metal else grey if flashes else torch.zeros_like
    solver = Solver(views, lights, METAL_SIGMAS if metal else SIGMAS, prior.maps, grain=grain)
    # Only once the slopes are known can gloss be told from relief that is too fine for the small maps.
    small = GlossOctave.of(solver, log_maps, progress)
    log_maps, sigma, margin = fit_overall_gloss(small)
    solved = solve_reflectance(solver, small._replace(log_maps=log_maps), metal, prior.metal, sigma, progress)
    material = material_of(series, solved)
    if not flashes:
        sparse = material.part(*[slice(None, None, max(max(material.shape) // 256, 1))] * 2)
        notes.append(gloss_note(float(sparse.roughness.mean()), margin, bool(metal)))
    return Result(material, notes, warnings)


def _first_lights(views: Views, directions: Tensor, falloffs: Tensor) -> Lights:
    """Initial lights, at the distance that their falloff implies.

    A point light's log brightness falls across the sample at 3 cos(elevation) / distance.
    """
    towards_lamp = (falloffs * F.normalize(directions[:, :2], dim=1)).sum(1).median().clamp(min=1e-6)
    distance = 3 * directions[:, :2].norm(dim=1).median() / towards_lamp
    raised = torch.cat([directions[:, :2], directions[:, 2:].clamp(min=LOWEST)], 1)
    flashes = len(views.captures) - len(directions)
    camera = directions.new_tensor([views.captures[0].camera])
    return first_lights(views, torch.cat([camera[:flashes], raised * distance.clamp(NEAREST, FURTHEST)]), flashes)


def _stabilise(views: Views, lights: Lights) -> None:
    """Undo small shifts of the camera.

    Shadows and glints make a photo seem to move along its lamp's direction. So that component of the shifts is trusted
    only up to the size of the other components, which only the camera can cause.
    """
    warp, pixel = find_warp(views, lights, flat_start(views, lights, metal=False), degree=1)
    moves = warp.coefficients - warp.coefficients.mean(0)
    pattern = F.normalize(lights.position, dim=1)[:, :2, None]
    pattern = pattern - pattern.mean(0)
    pattern = pattern / (pattern.norm() + 1e-12)
    apparent = (moves * pattern).sum((0, 1))
    rest = moves - apparent * pattern
    constant, linear = rest.split((1, 2), -1)
    moved = constant.norm() + linear.norm() / 2  # a turn or a zoom is less within the frame than at its edge
    if moved > SHADING_SHARE * apparent.norm() + SHIFT_NOISE * pixel * len(moves) ** 0.5:
        likely = 3 * rest.norm(dim=(0, 1)) / (2 * len(moves) - 3) ** 0.5
        moves = rest + apparent.clamp(-likely, likely) * pattern
        views.apply_warp(warp._replace(coefficients=moves - moves.quantile(0.5, 0)).at(views.grids[0]))


def _position_prior(views: Views, start: Lights, relief: ShadingCovariance, measured: bool) -> PositionPrior:
    flashes, lamps = start.position[: start.flash_count], start.position[start.flash_count :]
    (x, y, z), distance = lamps.T, lamps.norm(dim=1)
    polar = torch.stack([torch.atan2(x, y), torch.asin(z / distance), distance.log()], 1)
    own_sigmas, shared_sigmas = lamps.new_tensor(POSITION_SIGMAS[measured])
    only_elevation = lamps.new_tensor([0, 1, 0])
    lens_sigma = LENS_SIGMA * (views.captures[0].record["capture"]["fov_source"] == "assumed" and not start.flash_count)

    def place(own: Tensor, shared: Tensor, camera_distance: Tensor) -> Lights:
        # The photos hardly show the lamps' mean elevation, so their own freedom must not add up to a change in it.
        apart = own[start.flash_count :] - own[start.flash_count :].mean(0) * only_elevation
        azimuth, elevation, log_distance = (polar + apart * own_sigmas + shared * shared_sigmas).T
        across, up = elevation.cos(), elevation.clamp(min=LOWEST).sin()
        moved = torch.stack([azimuth.sin() * across, azimuth.cos() * across, up], 1) * log_distance.exp()[:, None]
        position = torch.cat([flashes + own[: start.flash_count] * FLASH_SIGMA, moved])
        camera = start.flash.position * (camera_distance * lens_sigma).exp()
        return start._replace(lamps=position).with_flash(position=camera)

    dome = measured and len(lamps) >= MIN_DOME_LAMPS
    return PositionPrior(place, lambda position: relief.misfit(position[start.flash_count :]), RELIEF_SIGMA, dome)


def _calibrated(
    views: Views, start: LogMaps, lights: Lights, position_prior: PositionPrior, metal: bool
) -> tuple[Lights, LogMaps]:
    """Run `calibrate`, starting from photometric stereo. Each lamp is first scaled to its photo's mean colour."""
    observed, lamps = views.observe(views.joint_octave, lights), slice(lights.flash_count, None)
    incidence = lights.at(views.grids[views.joint_octave].points(views.device))
    rendered = incidence.shade(start.maps()).radiance
    ours, theirs = ((image * observed.weight).sum((2, 3)) + 1e-3 for image in (rendered, observed.pixels))
    brightness = lights.flash.brightness.clone()
    brightness[lamps] *= (theirs / ours)[lamps]
    lights = lights.with_flash(brightness=brightness)
    if not metal:
        observed = views.observe(views.joint_octave, with_drift(views, lights, start, position_prior.dome))
        observed.weight[: lights.flash_count] = 0
        lambertian = photometric_stereo(start, observed, incidence)
        diffuse = start.log_diffuse if lights.flash_count else lambertian.log_diffuse
        start = LogMaps.of(diffuse, start.log_specular, start.roughness, lambertian.slope)
    tinted = metal or bool(lights.flash_count)
    lights, log_maps = calibrate(views, start, lights, position_prior, tinted, iteration_factor=0.5)
    assert lights.drift is not None
    # The part of the drift that all lamps share is albedo, and belongs in the maps.
    lights.drift[lamps] -= (lights.drift * lights.weight)[lamps].sum(0) / lights.weight[lamps].sum()
    return lights, log_maps

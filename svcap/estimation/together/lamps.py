"""From a still camera's photos under a moving lamp: photometric stereo, with the lamps found from the photos."""

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.finish.exposure import Exposure
from svcap.estimation.finish.steps import Finish
from svcap.estimation.planes import Coded
from svcap.estimation.together.directions import Relief, checked, falloff
from svcap.estimation.together.joint import Calibration, Placing, calibrate, levelled
from svcap.estimation.together.lights import Lights
from svcap.estimation.together.octaves import Solver
from svcap.estimation.together.per_pixel import Sigmas
from svcap.estimation.together.prior import PRIOR_PIXELS, fuse
from svcap.estimation.together.result import Result, record
from svcap.estimation.together.usual import gloss_note, lamp_exposure, plain
from svcap.estimation.together.views import Views
from svcap.estimation.together.warp import find_warp
from svcap.material.material import Material
from svcap.network.models import Backend
from svcap.photo.series import Series
from svcap.progress import Progress, quiet

SIGMAS = Sigmas(diffuse=1.0, slope=0.2, slope_share=0, gloss=(0.2, 0.025))
METAL_SIGMAS = SIGMAS._replace(diffuse=0.3, gloss=(0.6, 0.04))
# In azimuth, elevation and log distance: of each lamp, and of all together. By whether a file gives the directions.
PLACE_SIGMAS = {False: ((0.2, 0.12, 0.25), (0.2, 0.03, 0.3)), True: ((0.03, 0.02, 0.1), (0.02, 0.005, 0.5))}
FLASH_SIGMA, LENS_SIGMA = 0.05, 0.7  # in the flash's place; in the camera's log distance, if its lens is unknown
LOWEST, NEAREST, FURTHEST = 0.05, 4, 30  # a lamp at first: in radians; in half-widths of the sample
SHADING_SHARE = 0.8  # of the shifts along the lamps' directions, how much shading causes across them
STILL = 0.1  # pixels: shifts that are no larger are the error of finding them
METAL_FALLOFF = 0.9  # a `falloff` that is steeper than a lamp's own, as a metal's must be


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
    _steady(views, _first_lights(views, checked(series.lamps, falloffs, None)[0], falloffs))
    progress("finding the lamps", 0)
    relief = Relief.of(views, flashes)
    directions, warning = checked(series.lamps, falloffs, relief.tilts())
    lights = _first_lights(views, directions, falloffs)
    as_given = directions.equal(directions.new_tensor(series.lamps.directions))
    placing = _placing(views, lights, relief, series.lamps.measured and as_given)

    if flashes:
        solver, coded, exposure = _by_the_flash(model, views, lights, placing, metal, progress)
    else:
        steep = falloffs.norm(dim=1).median() > METAL_FALLOFF
        kinds = [metal] if metal is not None else [False, True] if steep else [False]
        solver, coded, metal = _by_the_lamps(views, lights, placing, kinds)
    # Only once the slopes are known can gloss be told from relief that is too fine for the small maps.
    octave, pooled = solver.pooled(coded, progress)
    notes = []
    if not flashes:
        exposure, notes = lamp_exposure(views, solver.lights, pooled, bool(metal)), [gloss_note(pooled, bool(metal))]
    maps = solver.finish(pooled.coded, octave, Finish(exposure, None if metal is None else float(metal)), progress)
    material = Material(maps, record=record(series, solver.lights, exposure))
    return Result(material, notes, [warning] if warning else [])


def _by_the_flash(
    model: Backend, views: Views, lights: Lights, placing: Placing, metal: bool | None, progress: Progress
) -> tuple[Solver, Coded, Exposure]:
    """Start from the networks' albedos and gloss; with their exposure."""
    priors, exposure = fuse(model, views, lights, views.pyramids[0].octave_within(PRIOR_PIXELS), metal, progress)
    for prior in priors:
        prior.slope.zero_()
    lights, coded, _ = _calibrated(views, priors[0], lights, placing, tinted=True)
    return Solver(views, lights, SIGMAS, priors), coded, exposure


def _by_the_lamps(views: Views, lights: Lights, placing: Placing, kinds: list[bool]) -> tuple[Solver, Coded, bool]:
    """Start from a plain metal or non-metal, whichever of `kinds` fits better; with whether it is the metal."""
    fits = {kind: _calibrated(views, plain(views, lights, kind), lights, placing, tinted=kind) for kind in kinds}
    metal = min(fits, key=lambda kind: fits[kind].cost)
    lights, coded, _ = fits[metal]
    sigmas, grain = (METAL_SIGMAS, torch.clone) if metal else (SIGMAS, torch.zeros_like)
    return Solver(views, lights, sigmas, grain=grain), coded, metal


def _first_lights(views: Views, directions: Tensor, falloffs: Tensor) -> Lights:
    """A bulb's log brightness falls across the sample at 3 cos(elevation) / distance."""
    distance = 3 * directions[:, :2].norm(dim=1).median() / (falloffs.norm(dim=1).median() + 1e-6)
    raised = torch.cat([directions[:, :2], directions[:, 2:].clamp(min=LOWEST)], 1)
    flashes = len(views.captures) - len(directions)
    camera = directions.new_tensor([views.captures[0].camera])
    return levelled(views, torch.cat([camera[:flashes], raised * distance.clamp(NEAREST, FURTHEST)]), flashes)


def _steady(views: Views, lights: Lights) -> None:
    """Undo small shifts of the camera.

    Shadows and glints make a photo seem to move along its lamp's direction. So that pattern of shifts counts only as
    far as the rest, which only the camera can cause, makes it likely.
    """
    warp, pixel = find_warp(views, lights, plain(views, lights, metal=False), degree=1)
    moves = warp.coefficients - warp.coefficients.mean(0)
    pattern = F.normalize(lights.position, dim=1)[:, :2, None]
    pattern = pattern - pattern.mean(0)
    pattern = pattern / (pattern.norm() + 1e-12)
    apparent = (moves * pattern).sum((0, 1))
    rest = moves - apparent * pattern
    constant, linear = rest.split((1, 2), -1)
    moved = constant.norm() + linear.norm() / 2  # a turn or a zoom is less within the frame than at its edge
    if moved > SHADING_SHARE * apparent.norm() + STILL * pixel * len(moves) ** 0.5:
        likely = 3 * rest.norm(dim=(0, 1)) / (2 * len(moves) - 3) ** 0.5
        moves = rest + apparent.clamp(-likely, likely) * pattern
        views.straighten(warp._replace(coefficients=moves - moves.quantile(0.5, 0)).at(views.grids[0]))


def _placing(views: Views, start: Lights, relief: Relief, measured: bool) -> Placing:
    flashes, lamps = start.position[: start.flashes], start.position[start.flashes :]
    (x, y, z), distance = lamps.T, lamps.norm(dim=1)
    polar = torch.stack([torch.atan2(x, y), torch.asin(z / distance), distance.log()], 1)
    own_sigmas, shared_sigmas = lamps.new_tensor(PLACE_SIGMAS[measured])
    lens_sigma = LENS_SIGMA * (views.captures[0].record["capture"]["fov_source"] == "assumed" and not start.flashes)

    def place(own: Tensor, shared: Tensor, camera_distance: Tensor) -> Lights:
        azimuth, elevation, log_distance = (polar + own[start.flashes :] * own_sigmas + shared * shared_sigmas).T
        across, up = elevation.cos(), elevation.clamp(min=LOWEST).sin()
        moved = torch.stack([azimuth.sin() * across, azimuth.cos() * across, up], 1) * log_distance.exp()[:, None]
        position = torch.cat([flashes + own[: start.flashes] * FLASH_SIGMA, moved])
        return start._replace(position=position, still_camera=start.camera * (camera_distance * lens_sigma).exp())

    return Placing(place, lambda position: relief.misfit(position[start.flashes :]))


def _calibrated(views: Views, prior: Coded, lights: Lights, placing: Placing, tinted: bool) -> Calibration:
    """As `calibrate`, from each lamp's power and colour such that the prior gives its photo's mean."""
    seen, lamps = views.observe(views.joint, lights), slice(lights.flashes, None)
    radiance = lights.at(views.grids[views.joint].points(views.device)).shade(prior.maps()).radiance
    ours, theirs = ((image * seen.weight).sum((2, 3)) + 1e-3 for image in (radiance, seen.pixels))
    gain = lights.log_gain.clone()
    gain[lamps] += (theirs / ours).log()[lamps]
    lights, coded, cost = calibrate(views, prior, lights._replace(log_gain=gain), placing, tinted)
    lights.drift[lamps] -= lights.drift[lamps].mean(0)  # what all photos share is albedo
    return Calibration(lights, coded, cost)

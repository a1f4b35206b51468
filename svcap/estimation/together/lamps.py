"""From a still camera's photos under a moving lamp: photometric stereo, with the lamps found from the photos."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.finish.reflectance import USUAL_ALBEDO, USUAL_GLOSS, least_exposure, settle_exposure
from svcap.estimation.planes import Coded, Linear
from svcap.estimation.together.gloss import Pooled
from svcap.estimation.together.joint import Placing, calibrate, levelled
from svcap.estimation.together.lights import Lights
from svcap.estimation.together.octaves import Solver
from svcap.estimation.together.per_pixel import Doubts
from svcap.estimation.together.placing import Relief, checked, falloff
from svcap.estimation.together.prior import PRIOR_PIXELS, fuse
from svcap.estimation.together.result import Result, record
from svcap.estimation.together.views import Views
from svcap.estimation.together.warp import find_warp
from svcap.material.material import Material
from svcap.network.models import Backend
from svcap.network.signals import MEAN_LEVEL
from svcap.photo.series import Series
from svcap.progress import Progress, quiet

DOUBTS = Doubts(diffuse=1.0, slope=0.2, slope_share=0, gloss=(0.2, 0.025))
METAL_DOUBTS = DOUBTS._replace(diffuse=0.3, gloss=(0.6, 0.04))
# In azimuth, elevation and log distance: of each lamp, and of all together. By whether a file gives the directions.
PLACE_DOUBTS = {False: ((0.2, 0.12, 0.25), (0.2, 0.03, 0.3)), True: ((0.03, 0.02, 0.1), (0.02, 0.005, 0.5))}
FLASH_DOUBT, LENS_DOUBT = 0.05, 0.7  # in the flash's place; in the camera's log distance, if its lens is unknown
LOWEST, NEAREST, FURTHEST = 0.05, 4, 30  # a lamp at first: in radians; in half-widths of the sample
SHADING_SHARE = 0.8  # of the shifts along the lamps' directions, how much shading causes across them
STILL = 0.1  # pixels: shifts that are no larger are the error of finding them
SHEEN = 0.9  # a `falloff` that is steeper than a lamp's own, as a metal's must be
USUAL_ROUGHNESS, USUAL_METAL = 0.55, 0.6
ALBEDO_DOUBT, GLOSS_DOUBT = 0.9, 0.6  # how far real non-metals are from the usual, in logarithms
ROUGHNESS_ERROR, SHEEN_ERROR, UNSURE = 0.03, 0.003, 0.15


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
    slopes = falloff(views, flashes)
    _steady(views, _first_lights(views, checked(series.lamps, slopes, None)[0], slopes))
    progress("finding the lamps", 0)
    relief = Relief.of(views, flashes)
    directions, warning = checked(series.lamps, slopes, relief.tilts())
    lights = _first_lights(views, directions, slopes)
    placing = _placing(views, lights, relief, series.lamps.measured and not warning)

    if flashes:
        solver, coded, exposure = _by_the_flash(model, views, lights, placing, metal, progress)
    else:
        kinds = [metal] if metal is not None else [False, True] if slopes.norm(dim=1).median() > SHEEN else [False]
        solver, coded, metal = _by_the_lamps(views, lights, placing, kinds)
    # Only once the slopes are known can gloss be told from relief that is too fine for the small maps.
    octave, pooled = solver.pooled(coded, progress)
    notes = []
    if not flashes:
        exposure, notes = _exposure(views, solver.lights, pooled, bool(metal)), [_how_sure(pooled, bool(metal))]
    maps = solver.finish(pooled.coded, octave, exposure, progress)
    return Result(Material(maps, record=record(series, solver.lights, exposure)), notes, [warning] if warning else [])


def _by_the_flash(
    model: Backend, views: Views, lights: Lights, placing: Placing, metal: bool | None, progress: Progress
) -> tuple[Solver, Coded, float]:
    """Start from the networks' albedos and gloss; with their exposure."""
    priors, exposure = fuse(model, views, lights, views.pyramids[0].octave_within(PRIOR_PIXELS), metal, progress)
    for prior in priors:
        prior.slope.zero_()
    lights, coded, _ = _calibrated(views, priors[0], lights, placing, tinted=True)
    return Solver(views, lights, DOUBTS, priors), coded, exposure


def _by_the_lamps(views: Views, lights: Lights, placing: Placing, kinds: list[bool]) -> tuple[Solver, Coded, bool]:
    """Start from a plain metal or non-metal, whichever of `kinds` fits better; with whether it is the metal."""
    fits = {kind: _calibrated(views, _plain(views, lights, kind), lights, placing, tinted=kind) for kind in kinds}
    metal = min(fits, key=lambda kind: fits[kind][2])
    lights, coded, _ = fits[metal]
    doubts, grain = (METAL_DOUBTS, torch.clone) if metal else (DOUBTS, torch.zeros_like)
    return Solver(views, lights, doubts, grain=grain), coded, metal


def _first_lights(views: Views, directions: Tensor, slopes: Tensor) -> Lights:
    """A bulb's log brightness falls across the sample at 3 cos(elevation) / distance."""
    distance = 3 * directions[:, :2].norm(dim=1).median() / (slopes.norm(dim=1).median() + 1e-6)
    raised = torch.cat([directions[:, :2], directions[:, 2:].clamp(min=LOWEST)], 1)
    flashes = len(views.captures) - len(directions)
    camera = directions.new_tensor([views.captures[0].camera])
    return levelled(views, torch.cat([camera[:flashes], raised * distance.clamp(NEAREST, FURTHEST)]), flashes)


def _steady(views: Views, lights: Lights) -> None:
    """Undo small shifts of the camera.

    Shadows and glints make a photo seem to move along its lamp's direction. So that pattern of shifts counts only as
    far as the rest, which only the camera can cause, makes it likely.
    """
    warp, pixel = find_warp(views, lights, _plain(views, lights, metal=False), degree=1)
    moves = warp.coefficients - warp.coefficients.mean(0)
    pattern = F.normalize(lights.position, dim=1)[:, :2, None]
    pattern = F.normalize(pattern - pattern.mean(0), dim=(0, 1))
    apparent = (moves * pattern).sum((0, 1))
    rest = moves - apparent * pattern
    if (
        rest[..., 0].norm() + rest[..., 1:].norm() / 2
        > SHADING_SHARE * apparent.norm() + STILL * pixel * len(moves) ** 0.5
    ):
        likely = 3 * rest.norm(dim=(0, 1)) / (2 * len(moves) - 3) ** 0.5
        moves = rest + apparent.clamp(-likely, likely) * pattern
        views.straighten(warp._replace(coefficients=moves - moves.quantile(0.5, 0)).at(views.grids[0]))


def _placing(views: Views, start: Lights, relief: Relief, measured: bool) -> Placing:
    flashes, lamps = start.position[: start.flashes], start.position[start.flashes :]
    (x, y, z), distance = lamps.T, lamps.norm(dim=1)
    polar = torch.stack([torch.atan2(x, y), torch.asin(z / distance), distance.log()], 1)
    own_doubts, shared_doubts = lamps.new_tensor(PLACE_DOUBTS[measured])
    lens_doubt = LENS_DOUBT * (views.captures[0].record["capture"]["fov_source"] == "assumed" and not start.flashes)

    def place(own: Tensor, shared: Tensor) -> Lights:
        azimuth, elevation, log_distance = (polar + own[start.flashes :] * own_doubts + shared[:3] * shared_doubts).T
        across, up = elevation.cos(), elevation.clamp(min=LOWEST).sin()
        moved = torch.stack([azimuth.sin() * across, azimuth.cos() * across, up], 1) * log_distance.exp()[:, None]
        position = torch.cat([flashes + own[: start.flashes] * FLASH_DOUBT, moved])
        return start._replace(position=position, still_camera=start.camera * (shared[3] * lens_doubt).exp())

    return Placing(place, lambda position: relief.misfit(position[start.flashes :]))


def _plain(views: Views, lights: Lights, metal: bool) -> Coded:
    """A flat sample of usual gloss, in the colours of the photos' mean."""
    seen, grid = views.observe(views.joint, lights), views.grids[views.joint]
    flat = Linear(torch.zeros(1, 9, *grid.shape, device=views.device))
    flat.roughness.fill_(USUAL_ROUGHNESS)
    main = (flat.specular if metal else flat.diffuse).fill_(1)
    unit = lights.at(grid.points(views.device)).shade(flat.maps()).radiance
    main.copy_((seen.pixels * seen.weight).sum(0) / ((unit * seen.weight).sum(0) + 1e-6))
    if not metal:
        flat.specular.fill_(MEAN_LEVEL * USUAL_GLOSS / USUAL_ALBEDO)
    return flat.coded()


def _calibrated(
    views: Views, prior: Coded, lights: Lights, placing: Placing, tinted: bool
) -> tuple[Lights, Coded, float]:
    """As `calibrate`, from each lamp's power and colour such that the prior gives its photo's mean."""
    seen, points, lamps = (
        views.observe(views.joint, lights),
        views.grids[views.joint].points(views.device),
        slice(lights.flashes, None),
    )
    ours, theirs = (
        (image * seen.weight).sum((2, 3)) + 1e-3
        for image in (lights.at(points).shade(prior.maps()).radiance, seen.pixels)
    )
    gain = lights.log_gain.clone()
    gain[lamps] += (theirs / ours).log()[lamps]
    lights, coded, cost = calibrate(views, prior, lights._replace(log_gain=gain), placing, tinted)
    lights.drift[lamps] -= lights.drift[lamps].mean(0)  # what all photos share is albedo
    return lights, coded, cost


def _exposure(views: Views, lights: Lights, pooled: Pooled, metal: bool) -> float:
    """The working level over reflectance: from the sheet, or else such that albedo and gloss are most nearly usual."""
    if measured := views.captures[0].exposure:
        return measured / float(lights.log_gain[0].mean().exp())
    maps = pooled.coded.maps()
    diffuse, specular = (math.log(float(albedo.mean()) + 1e-4) for albedo in (maps.diffuse, maps.specular))
    by_gloss = ALBEDO_DOUBT**2 / (ALBEDO_DOUBT**2 + GLOSS_DOUBT**2 + (3 * pooled.deviations[0]) ** 2)
    guess = (1 - by_gloss) * (diffuse - math.log(USUAL_ALBEDO)) + by_gloss * (specular - math.log(USUAL_GLOSS))
    guess = math.exp(specular) / USUAL_METAL if metal else math.exp(guess)
    settled = settle_exposure(pooled.coded, torch.full_like(maps.roughness, metal), guess, (0, 0))
    return max(settled, least_exposure(pooled.coded))


def _how_sure(pooled: Pooled, metal: bool) -> str:
    """The fit's own deviation leaves out shadows and the tone curve, which count for more the fainter the sheen is."""
    margin = min(2 * math.hypot(pooled.deviations[1], ROUGHNESS_ERROR, SHEEN_ERROR / (pooled.sheen + 1e-6)), 0.4)
    roughness = f"roughness {float(pooled.coded.roughness.mean()):.2f}"
    if metal:
        return f"a metal of {roughness}, whose gloss and relief a lamp shows poorly: add a photo with the flash"
    advice = ", which hardly show it: add a photo with the flash" if margin > UNSURE else ""
    return f"{roughness} ± {margin:.2f} by the lamps{advice}"

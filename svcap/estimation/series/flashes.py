"""From hand-held flash photos: the networks' estimates, fused, and refined by rendering against them all."""

from dataclasses import replace

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.pipeline import estimate
from svcap.estimation.planes import LogMaps
from svcap.estimation.series.ambient import without_ambient
from svcap.estimation.series.calibration import PositionPrior, calibrate, first_lights
from svcap.estimation.series.gloss import appearance, fit_gloss
from svcap.estimation.series.lights import Lights
from svcap.estimation.series.per_pixel import Sigmas
from svcap.estimation.series.prior import first_estimate, fuse
from svcap.estimation.series.reflectance import GlossOctave, solve_reflectance
from svcap.estimation.series.result import Result, material_of
from svcap.estimation.series.solver import Solver
from svcap.estimation.series.views import Views
from svcap.estimation.series.warp import find_warp
from svcap.network.models import Backend
from svcap.photo.series.handheld import Series
from svcap.progress import Progress, quiet
from svcap.rendering.filters import blur, grey

SIGMAS = Sigmas(diffuse=0.15, slope=0.01, slope_share=1.0, gloss=(0.2, 0.025), residual_factor=5)
METAL_SIGMAS = SIGMAS._replace(diffuse=0.01)
POSITION_SIGMAS = {True: (0.015, 0.003), False: (0.4, 0.05)}  # of x and y, and of log z; by whether they were measured
RELIEF_SIGMA = 0.25
WARP_DEGREE = 3  # a lens's distortion is cubic
ONE_SPOT = 0.04  # radians: flashes that are all closer together than this add little
FROM_ONE_SPOT = "all were taken from one spot; moving the phone, so that the highlight moves, is what helps"


@torch.no_grad()
def estimate_together(series: Series, model: Backend, progress: Progress = quiet, metal: bool | None = None) -> Result:
    if model.architecture.kind != "guided":
        raise SvcapError("--together needs a guided model; the paper's takes one photo")
    views = Views(series, model.architecture.size, model.device)

    # The networks do better once they are told where each flash was, and the room's light is out of the way.
    lights = _first_lights(views)
    rough, verdict, positions = first_estimate(model, views, lights, metal, progress)
    if views.surrounded:  # corners inside a material are seldom a true rectangle's, so they give the poses only roughly
        lights = lights.with_flash(position=positions)
    # Broad shadows in the first estimate are put down to ambient light until the photos show otherwise.
    if views.ambient:
        for albedo in (rough.log_diffuse, rough.log_specular):
            albedo += albedo.mean((2, 3), keepdim=True) - blur(albedo, max(albedo.shape[2:]) / 16)
    lights, rough = calibrate(views, rough, lights, _position_prior(views, lights), iteration_factor=0.5)
    if len(views.captures) == 1:
        return _from_one(series, lights, model, progress, metal)
    progress("aligning", 0)
    shifts = find_warp(views, lights, rough, WARP_DEGREE)[0].at(views.grids[0])
    views.apply_warp(shifts - shifts.mean(0) if series.rectified else shifts)
    prior = fuse(model, views, lights, metal, verdict, progress)
    progress("solving for gloss", 0)
    start = _with_gloss(views, lights, prior.maps[0])
    lights, log_maps = calibrate(views, start, lights, _position_prior(views, lights))

    solver = Solver(views, lights, METAL_SIGMAS if metal else SIGMAS, prior.maps, model)
    solved = solve_reflectance(solver, GlossOctave.of(solver, log_maps, progress), metal, prior.metal, 0, progress)
    return Result(material_of(series, solved), [], [FROM_ONE_SPOT] if _from_one_spot(lights.position) else [])


def _with_gloss(views: Views, lights: Lights, log_maps: LogMaps) -> LogMaps:
    """The small maps with a first fit of their gloss. Without it the lights would move to explain any foil."""
    solver = Solver(views, lights._replace(drift=None).with_flash(tone=None), SIGMAS)
    problem = solver.problem(views.joint_octave, log_maps)
    features = appearance(problem, log_maps)
    return LogMaps(log_maps.tensor + fit_gloss(problem, log_maps, features, views.surrounded)(features))


def _from_one(series: Series, lights: Lights, model: Backend, progress: Progress, metal: bool | None) -> Result:
    """Handle one flash photo with one unlit photo: subtract the ambient light, and estimate as from a single photo."""
    (capture,) = series.captures
    capture = without_ambient(capture, series.ambient, lights.ambient[0]) if series.ambient else capture
    material = estimate(capture, model, progress, metal)
    flash, gain = material.record["flash"], material.record["exposure"]["gain"]
    shot = {"position": flash["position"], "aim": flash["aim"], "gain": [gain] * 3}
    return Result(replace(material, record=material.record | {"together": [shot]}), [], [])


def _first_lights(views: Views) -> Lights:
    """Initial lights. A flash whose pose is unknown starts over the spot where its photo most outshines the others."""
    position = torch.tensor([capture.camera for capture in views.captures], device=views.device).float()
    lights, grid = first_lights(views, position, len(position)), views.grids[views.joint_octave]
    if not views.captures[0].posed:
        bright = blur(grey(views.observe(views.joint_octave, lights).log_pixels), grid.width / 16)
        peak = (bright - 0.85 * bright.amin(0)).flatten(1)
        likely = torch.softmax(peak * 12 / (peak.amax(1) - peak.amin(1) + 1e-6)[:, None], 1)
        lights.position[:, :2] = likely @ grid.points(views.device)[:2].flatten(1).T
    return lights


def _position_prior(views: Views, start: Lights) -> PositionPrior:
    across, up = POSITION_SIGMAS[views.captures[0].posed]
    xy, z = start.position.split((2, 1), 1)

    def place(own: Tensor, *_: Tensor) -> Lights:
        sideways, higher = own.split((2, 1), 1)
        return start.with_flash(position=torch.cat([xy + sideways * across, z * (higher * up).exp()], 1))

    return PositionPrior(place, relief_sigma=RELIEF_SIGMA)


def _from_one_spot(position: Tensor) -> bool:
    apart = (position[:, None, :2] - position[:, :2]).norm(dim=2)
    return bool(apart.max() < ONE_SPOT * position[:, 2].mean())

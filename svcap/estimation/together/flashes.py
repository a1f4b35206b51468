"""From hand-held flash photos: the networks' estimates, fused, and refined by rendering against them all."""

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.finish.steps import Finish
from svcap.estimation.together.joint import Placing, calibrate, levelled
from svcap.estimation.together.lights import Lights
from svcap.estimation.together.octaves import Solver
from svcap.estimation.together.per_pixel import Sigmas
from svcap.estimation.together.prior import PRIOR_PIXELS, fuse
from svcap.estimation.together.result import Result, record
from svcap.estimation.together.views import Views
from svcap.estimation.together.warp import find_warp
from svcap.material.material import Material
from svcap.network.models import Backend
from svcap.photo.series import Series
from svcap.progress import Progress, quiet
from svcap.rendering.filters import blur, grey

SIGMAS = Sigmas(diffuse=0.15, slope=0.005, slope_share=2.0, gloss=(0.2, 0.025))
PLACE_SIGMAS = {True: (0.015, 0.003), False: (0.4, 0.05)}  # of x and y, and of log z; by whether they were measured
RELIEF_SIGMA = 0.25
WARP_DEGREE = 3  # a lens's distortion is cubic
ONE_SPOT = 0.04  # radians between the two flashes that are furthest apart
FROM_ONE_SPOT = "all were taken from one spot; moving the phone, so that the highlight moves, is what helps"


@torch.no_grad()
def estimate_together(series: Series, model: Backend, progress: Progress = quiet, metal: bool | None = None) -> Result:
    if model.architecture.kind != "guided":
        raise SvcapError("--together needs a guided model; the paper's takes one photo")
    views = Views(series, model.architecture.size, model.device)
    joint, top = views.joint, views.pyramids[0].octave_within(PRIOR_PIXELS)

    # The networks do better once they are told where each flash was, and the room's light is out of the way.
    progress("finding the lights", 0)
    lights = _first_lights(views)
    rough = fuse(model, views, lights, joint, metal)[0][0]
    if views.room:  # broad shadows in the first estimate are the room's until the photos say otherwise
        for albedo in (rough.log_diffuse, rough.log_specular):
            albedo += albedo.mean((2, 3), keepdim=True) - blur(albedo, max(albedo.shape[2:]) / 16)
    lights, rough, _ = calibrate(views, rough, lights, _placing(views, lights), effort=0.5)
    progress("aligning", 0)
    shifts = find_warp(views, lights, rough, WARP_DEGREE)[0].at(views.grids[0])
    views.straighten(shifts - shifts.mean(0) if series.rectified else shifts)
    priors, exposure = fuse(model, views, lights, top, metal, progress)
    progress("solving for gloss", 0)
    lights, coded, _ = calibrate(views, priors[0], lights, _placing(views, lights))

    solver = Solver(views, lights, SIGMAS, priors)
    octave, pooled = solver.pooled(coded, progress)
    maps = solver.finish(pooled.coded, octave, Finish(exposure, None if metal is None else float(metal)), progress)
    material = Material(maps, record=record(series, lights, exposure))
    return Result(material, [], [FROM_ONE_SPOT] if _from_one_spot(lights.position) else [])


def _first_lights(views: Views) -> Lights:
    """A flash that was not measured starts over the spot where its photo most outshines the others."""
    position = torch.tensor([capture.camera for capture in views.captures], device=views.device).float()
    lights, grid = levelled(views, position, len(position)), views.grids[views.joint]
    if not views.captures[0].posed:
        bright = blur(grey(views.observe(views.joint, lights).log_pixels), grid.width / 16)
        peak = (bright - 0.85 * bright.amin(0)).flatten(1)
        likely = torch.softmax(peak * 12 / (peak.amax(1) - peak.amin(1) + 1e-6)[:, None], 1)
        lights.position[:, :2] = likely @ grid.points(views.device)[:2].flatten(1).T
    return lights


def _placing(views: Views, start: Lights) -> Placing:
    across, up = PLACE_SIGMAS[views.captures[0].posed]
    xy, z = start.position.split((2, 1), 1)

    def place(own: Tensor, *_: Tensor) -> Lights:
        sideways, higher = own.split((2, 1), 1)
        return start._replace(position=torch.cat([xy + sideways * across, z * (higher * up).exp()], 1))

    return Placing(place, relief_sigma=RELIEF_SIGMA)


def _from_one_spot(position: Tensor) -> bool:
    return len(position) > 1 and bool(torch.pdist(position[:, :2]).max() < ONE_SPOT * position[:, 2].mean())

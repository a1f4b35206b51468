"""One material from several photos: the networks' estimates, fused, and refined by rendering against them all."""

from typing import NamedTuple

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.finish.store import Store
from svcap.estimation.flash import Flash
from svcap.estimation.planes import Coded, offset_log
from svcap.estimation.pyramid import tiles
from svcap.estimation.together.joint import calibrate, first_lights
from svcap.estimation.together.per_pixel import photo_doubt, refine
from svcap.estimation.together.prior import fuse
from svcap.estimation.together.views import Lights, Seen, Views
from svcap.material.material import Material
from svcap.network.models import Backend
from svcap.network.signals import TEXTURE_SHARE
from svcap.photo.series import Series
from svcap.progress import Progress, quiet, tracked
from svcap.rendering.filters import blur, double, finest, grey
from svcap.rendering.grid import Grid

PRIOR_PIXELS = 1_500_000  # at most, in the octave where the networks stop
ONE_SPOT = 0.04  # radians between the two flashes that are furthest apart
MARGIN = 14
DOUBT_SIDE = 160  # of the middle part of an octave, from which the photos' doubt is found


class Result(NamedTuple):
    material: Material
    from_one_spot: bool


@torch.no_grad()
def estimate_together(series: Series, model: Backend, progress: Progress = quiet, metal: bool | None = None) -> Result:
    if model.architecture.kind != "guided":
        raise SvcapError("--together needs a guided model; the paper's takes one photo")
    views = Views(series, model.architecture.size, model.device)
    joint, top, last = views.joint, views.pyramids[0].octave_within(PRIOR_PIXELS), len(views.grids) - 1

    # The networks do better once they are told where each flash was, and the room's light is out of the way.
    progress("finding the lights", 0)
    lights = first_lights(views, joint)
    rough = fuse(model, views, lights, joint, metal)[0][0]
    if views.room:  # broad shadows in the first estimate are the room's until the photos say otherwise
        for albedo in (rough.log_diffuse, rough.log_specular):
            albedo += albedo.mean((2, 3), keepdim=True) - blur(albedo, max(albedo.shape[2:]) / 16)
    lights, _ = calibrate(views, joint, rough, lights)
    priors, exposure = fuse(model, views, lights, top, metal, progress)
    progress("solving for gloss", 0)
    lights, solved = calibrate(views, joint, priors[0], lights)
    coded = solved.tensor

    def problem(octave: int, below: Tensor, part: Grid) -> tuple[Coded, Seen, Flash, Grid]:
        grid, seen = views.grids[octave], views.observe(octave, lights, part)
        if octave == joint:
            return Coded(below[..., *grid.window(part)]), seen, lights.flash, part
        prior = double(below[..., *grid.scaled(0.5).window(part)])
        prior += finest(priors[octave - joint].tensor[..., *grid.window(part)]) if octave <= top else _texture(seen)
        return Coded(prior), seen, lights.flash, part

    store = Store(views.whole, exposure, views.device)
    for octave in range(joint, last + 1):
        grid, below = views.grids[octave], coded
        corner = (max(side - DOUBT_SIDE, 0) // 4 * 2 for side in grid.shape)
        doubt = photo_doubt(
            *problem(octave, below, grid.crop(*corner, *(min(side, DOUBT_SIDE) for side in grid.shape)))
        )
        coded = below.new_empty(1, 9, *grid.shape) if octave < last else below
        for tile, padded in tracked(
            tiles(grid, views.device, MARGIN, smaller=4), f"refining at {max(grid.shape)} px", progress
        ):
            refined = refine(*problem(octave, below, padded), doubt, views.whole.dx).tensor[..., *padded.window(tile)]
            if octave < last:
                coded[..., *grid.window(tile)] = refined
            else:
                store.put(Coded(refined), tile)
    return Result(Material(store.arrays(), record=_record(series, lights, exposure)), _from_one_spot(lights))


def _texture(seen: Seen) -> Tensor:
    """Where the networks stop, the albedos start with the detail that the photos have in common."""
    detail = TEXTURE_SHARE * (finest(offset_log(seen.pixels)) * seen.weight).sum(0) / (seen.weight.sum(0) + 1e-3)
    return Coded.of(detail, grey(detail).expand_as(detail), torch.zeros_like(detail)).tensor


def _from_one_spot(lights: Lights) -> bool:
    position = lights.position
    return len(position) > 1 and bool(torch.pdist(position[:, :2]).max() < ONE_SPOT * position[:, 2].mean())


def _record(series: Series, lights: Lights, exposure: float) -> dict:
    gains = lights.log_gain.exp() * exposure
    each = [
        {"position": [round(v, 4) for v in position], "gain": [round(v, 4) for v in gain]}
        for position, gain in zip(lights.position.tolist(), gains.tolist(), strict=True)
    ]
    return series.captures[0].record | {
        "flash": {"position": each[0]["position"], "vignette": round(float(lights.vignette), 4)},
        "exposure": {"gain": float(gains[0].mean()), "source": "sheet" if series.captures[0].exposure else "estimated"},
        "together": each,
    }

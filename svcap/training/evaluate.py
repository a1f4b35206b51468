"""Score a model on a known material: the columns of the paper's Table 1, and the correlation of slopes."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from svcap.estimation.pipeline import estimate
from svcap.estimation.planes import LinearMaps
from svcap.images.arrays import fit_within, to_integers
from svcap.images.colour import linear_to_srgb
from svcap.network.models import Backend
from svcap.photo.capture import Capture
from svcap.rendering.brdf import Maps
from svcap.rendering.filters import resize
from svcap.rendering.grid import Grid
from svcap.rendering.point import render_point
from svcap.rendering.tensors import material_to_maps, to_array
from svcap.training.losses import slope_correlation
from svcap.training.synthesis.camera import PAPER_DISTANCE, auto_exposure
from svcap.training.synthesis.processing import Processing
from svcap.training.texture import Texture

SIZE = 256  # pixels: the side of the test photo
VIEWS = 9  # random light and camera positions for the "render" score


class Result(NamedTuple):
    scores: dict[str, float]
    picture: np.ndarray  # the photo, then the estimate beside the truth for four maps and one novel view


def rmse(a: Tensor, b: Tensor) -> float:
    return float((a - b).square().mean().sqrt())


def slope_scores(ours: Tensor, true: Tensor) -> dict[str, float]:
    """Compare two normal maps, (2 or 3, H, W): the correlation of their slopes, and their amplitude ratio in stops."""
    amplitudes = [(xy[:2] - xy[:2].mean((1, 2), keepdim=True)).std() + 0.005 for xy in (ours, true)]
    stops = float((amplitudes[0] / amplitudes[1]).log2().abs())
    return {"normal_corr": float(slope_correlation(ours, true)), "normal_stops": stops}


def evaluate(model: Backend, texture: Texture, seed: int | tuple[int, int], size: int = SIZE) -> Result:
    """Photograph the texture's top-left square with an ideal camera, estimate its maps, and score them."""
    rng = np.random.default_rng(seed)
    side = min(texture.planes.shape[1:])
    truth = LinearMaps(resize(texture.planes[None, :, :side, :side].float(), (size, size))[0]).maps()
    grid = Grid.whole(size, size)
    paper_model = model.architecture.kind == "paper"  # that model is trained at one distance and exposure
    distance = PAPER_DISTANCE if paper_model else math.exp(rng.uniform(math.log(1.6), math.log(5)))
    camera = torch.tensor([*rng.normal(0, 0.18, 2), distance]).float()
    radiance = render_point(truth, grid.points(), camera, camera)
    gain = 1 if paper_model else float(auto_exposure(radiance, math.exp(rng.uniform(math.log(0.12), math.log(0.4)))))
    photo = Processing().develop(radiance * gain, torch.zeros(()))
    material = estimate(Capture(to_array(photo.pixels), to_integers(to_array(photo.clipped)), (0, 0, distance)), model)

    # Auto-exposure hides absolute albedo, so the error in exposure is scored apart from the maps.
    ours, error = material_to_maps(material), material.record["exposure"]["gain"] / gain
    ours = ours._replace(diffuse=(ours.diffuse * error).clamp(max=1), specular=(ours.specular * error).clamp(max=1))
    positions = np.dstack([rng.uniform(-1.5, 1.5, (2, VIEWS, 2)), np.full((2, VIEWS), distance)])
    lights, eyes = torch.tensor(positions).float()
    views = [linear_to_srgb(render_point(maps, grid.points(), lights, eyes)) for maps in (ours, truth)]
    scores = {
        "diffuse": rmse(ours.diffuse, truth.diffuse),
        "specular": rmse(ours.specular, truth.specular),
        "roughness": rmse(ours.roughness, truth.roughness),
        "normal": rmse(ours.normal / 2, truth.normal / 2),
        "render": rmse(*views),
        "blank_normal": rmse(torch.tensor([0, 0, 0.5]).view(3, 1, 1), truth.normal / 2),
        **slope_scores(ours.normal, truth.normal),
        "exposure": abs(float(np.log2(error))),
    }
    pairs = zip(_panels(ours, views[0][0]), _panels(truth, views[1][0]), strict=True)
    row = torch.cat([linear_to_srgb(photo.pixels), *(image for pair in pairs for image in pair)], 2)
    return Result(scores, to_integers(fit_within(to_array(row), row.shape[2] * 160 // size)))


def _panels(maps: Maps, view: Tensor) -> list[Tensor]:
    """Displayable RGB images of the four maps, followed by `view`."""
    albedos = [linear_to_srgb(maps.diffuse), linear_to_srgb(maps.specular)]
    return [*albedos, maps.roughness.expand(3, -1, -1), maps.normal / 2 + 0.5, view]


def mean_scores(scores: list[dict[str, float]]) -> dict[str, float]:
    """The mean of each score, over the samples that have it."""
    names = dict.fromkeys(name for sample in scores for name in sample)
    return {name: float(np.mean([sample[name] for sample in scores if name in sample])) for name in names}

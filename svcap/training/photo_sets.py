"""Score a model on real photographs: estimate from one photo of a sample, and compare renderings with the others.

docs/accuracy.md defines each score.
"""

import math
from collections.abc import Iterable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError, error_prefix
from svcap.estimation.pipeline import estimate
from svcap.images.arrays import read_stored, to_float
from svcap.images.colour import linear_to_srgb
from svcap.network.models import Backend
from svcap.photo.capture import Capture
from svcap.photo.decoding.read import read_photo
from svcap.photo.listing import list_photos
from svcap.photo.series.poses import Poses
from svcap.rendering.filters import blur, grey, resize
from svcap.rendering.grid import Grid
from svcap.rendering.point import render_point
from svcap.rendering.tensors import material_to_maps, to_tensor
from svcap.training.evaluate import rmse, slope_scores

POSES = "poses.json"
SIZE = 256  # pixels: the size at which published work scores such photographs
SPOT_RADIUS = 0.25  # half-widths of the sample, around the input photo's highlight


def find_photo_sets(folders: Iterable[Path]) -> list[Path]:
    """Find the folders, at or below these, that hold a poses file. There are none among known materials."""
    found = [sorted(folder.rglob(POSES)) for folder in folders]
    if any(found) and not all(found):
        raise SvcapError("photo sets and known materials have different figures; score them one at a time")
    return [poses.parent for each in found for poses in each]


def _read(folder: Path) -> tuple[list[Path], Tensor, Path | None]:
    """List a set's photos, their camera positions, (N, 3), and its normal map if it has one."""
    files, positions = list_photos([folder]), Poses.read(folder / POSES, "does not hold poses").camera
    photos = [path for path in files if path.stem.lower() != "normal"]
    if len(photos) != len(positions):
        raise SvcapError(f"{folder} has {len(photos)} photos and {len(positions)} poses")
    if len(photos) < 3:
        raise SvcapError(f"{folder} needs three photos or more: one to estimate from, and two to compare with")
    return photos, torch.tensor(positions), next((path for path in files if path not in photos), None)


def _resized(image: Tensor, grid: Grid) -> Tensor:
    return resize(image[None], grid.shape)


def _band_pass(images: Tensor, fine_sigma: float, coarse_sigma: float) -> Tensor:
    return blur(images, fine_sigma) - blur(images, coarse_sigma)


def _fitted_gain(radiance: Tensor, photo: Tensor) -> float:
    """The gain at which a rendering best matches the sRGB photo. Auto-exposure hides absolute albedo."""
    stops = 0.0
    for step in (0.5, 0.05, 0.005):
        candidates = [stops + step * n for n in range(-10, 11)]
        stops = min(candidates, key=lambda each: rmse(linear_to_srgb(radiance * 2**each), photo))
    return 2**stops


def _local_contrast(views: Tensor) -> Tensor:
    """The RMS of fine detail in each of 8×8 regions of each view."""
    fine = grey(views) - blur(grey(views), 2)
    return F.adaptive_avg_pool2d(fine.square(), 8).sqrt() + 0.004


def _view_dependent_detail(views: Tensor) -> Tensor:
    """The band-passed log brightness of each view, minus its mean over the views, flattened."""
    detail = _band_pass((grey(views) + 0.05).log(), 1, 4)
    return (detail - detail.mean(0)).flatten()


@torch.no_grad()
def evaluate_photo_set(model: Backend, folder: Path) -> dict[str, float]:
    """Score the model on one set. Of the pose it is told only the first photo's distance, as EXIF would give it."""
    paths, positions, normal = _read(folder)
    photos: list[Tensor] = []
    for path in paths:
        with error_prefix(path):
            photo = read_photo(path)
        if not photos:
            capture = Capture(photo.pixels, photo.clipped, (0, 0, float(positions[0, 2])))
            whole = Grid.whole(*photo.pixels.shape[:2])
            grid = whole.within(SIZE)
        photos.append(_resized(linear_to_srgb(to_tensor(photo.pixels)), grid))
    maps, points = material_to_maps(estimate(capture, model)), whole.points()

    def radiance(at: Tensor) -> Tensor:  # the flash has the same power in every photo
        return render_point(maps, points, at, at) * (positions[0, 2] / at[2]).square()

    gain = _fitted_gain(_resized(radiance(positions[0]), grid), photos[0])
    seen, *unseen = (_resized(linear_to_srgb(radiance(at) * gain), grid) for at in positions)
    ours, photographed = torch.cat(unseen), torch.cat(photos[1:])
    error = (ours - photographed).mean(0)
    near = (grid.points()[:2] - positions[0, :2, None, None]).norm(dim=0) < SPOT_RADIUS
    scores = {
        "input": rmse(seen, photos[0]),
        "relight": math.fsum(map(rmse, ours, photographed)) / len(ours),
        "contrast": float((_local_contrast(ours) / _local_contrast(photographed)).log2().abs().mean()),
        "relief": float(F.cosine_similarity(_view_dependent_detail(ours), _view_dependent_detail(photographed), 0)),
    }
    if near.any():
        scores["spot"] = rmse(error[:, near].mean(1), error[:, ~near].mean(1))
    if normal:  # such normals are fitted to the photos, and drift over long distances
        pair = maps.normal, to_tensor(to_float(read_stored(normal))) * 2 - 1
        scores |= slope_scores(*(_band_pass(_resized(each[:2], grid), 0.7, 8)[0] for each in pair))
    return scores

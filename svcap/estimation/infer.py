"""From a photo's file to a `Material`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Literal

from svcap.editing.sizing import at_size
from svcap.errors import SvcapError, error_prefix
from svcap.estimation.pipeline import estimate
from svcap.estimation.series.flashes import estimate_together
from svcap.estimation.series.lamps import estimate_under_lamp
from svcap.estimation.series.result import Result
from svcap.files import sha256
from svcap.material.material import Material
from svcap.material.size import parse_size
from svcap.network.backend import load_model
from svcap.network.weights import shipped
from svcap.photo.capture import Capture
from svcap.photo.decoding.read import read_photo
from svcap.photo.framing.prepare import Framing, prepare
from svcap.photo.listing import list_photos
from svcap.photo.series.fixed_camera import prepare_lamp_series
from svcap.photo.series.handheld import Series, prepare_series
from svcap.progress import Progress, quiet

METAL = {"auto": None, "yes": True, "no": False}  # what the user knows


class Estimator:
    """A model, loaded once for any number of photos."""

    def __init__(self, weights: str | PathLike[str] | None = None, device: str = "auto", backend: str = "auto") -> None:
        path = Path(weights) if weights else None
        self.model = load_model(path, backend, device)
        self.device = self.model.device
        self._weights = {"shipped": weights is None, "sha256": sha256((path or shipped()).read_bytes())}

    def __call__(self, capture: Capture, progress: Progress = quiet, metal: bool | None = None) -> Material:
        return self._signed(estimate(capture, self.model, progress, metal))

    def together(self, series: Series, progress: Progress = quiet, metal: bool | None = None) -> Result:
        """The material in a series. Its photos are aligned further, in place."""
        result = (estimate_under_lamp if series.lamps else estimate_together)(series, self.model, progress, metal)
        return result._replace(material=self._signed(result.material))

    def _signed(self, material: Material) -> Material:
        return replace(material, record=material.record | {"weights": dict(self._weights), "tileable": False})


@cache
def _shipped(device: str, backend: str) -> Estimator:
    """The shipped model, which a process loads only once."""
    return Estimator(None, device, backend)


def infer(
    photo: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    poses: str | PathLike[str] | None = None,
    lamp: bool = False,
    lights: str | PathLike[str] | None = None,
    crop: Literal["auto", "none"] = "auto",
    corners: Sequence[float] | Sequence[Sequence[float]] | None = None,
    fov: float | None = None,
    size: int | str | Sequence[int] | None = None,
    width_cm: float | None = None,
    metal: Literal["auto", "yes", "no"] = "auto",
    tileable: bool = False,
    weights: str | PathLike[str] | None = None,
    backend: str = "auto",
    device: str = "auto",
    progress: Progress = quiet,
) -> Material:
    """The material in one flash photo, or in a list of them as with `--together`, or in photos under a `lamp`.

    The arguments are the options of `svcap infer`. Raises `SvcapError` for bad input, and warns of
    a photo that is left out or out of order. `progress` is told what is being done, and how much of it is.
    """
    if metal not in METAL:
        raise SvcapError("metal must be auto, yes or no")
    framing = Framing(crop, corners, fov, None if size is None else parse_size(size), width_cm, tileable)
    if (lamp or lights) and poses:
        raise SvcapError("poses are for flash photos; under a lamp, give lights")
    estimator = Estimator(weights, device, backend) if weights else _shipped(device, backend)
    if lamp or lights:
        paths = list_photos([*map(Path, [photo] if isinstance(photo, str | PathLike) else photo)])
        series = prepare_lamp_series(paths, framing, Path(lights) if lights else None, progress)
        material = _of_series(estimator, series, METAL[metal], progress)
    elif isinstance(photo, str | PathLike):
        if poses:
            raise SvcapError("poses need a list of photos")
        with error_prefix(photo):
            material = estimator(prepare(read_photo(Path(photo)), framing).capture, progress, METAL[metal])
    else:
        series = prepare_series(list_photos([*map(Path, photo)]), framing, Path(poses) if poses else None, progress)
        material = _of_series(estimator, series, METAL[metal], progress)
    return at_size(material, framing.size, tileable)


def _of_series(estimator: Estimator, series: Series, metal: bool | None, progress: Progress) -> Material:
    """A series' material, with what is wrong with its photos raised as warnings."""
    result = estimator.together(series, progress, metal)
    for line in series.warnings + result.warnings:
        warnings.warn(line, stacklevel=3)
    return result.material

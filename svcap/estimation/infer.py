"""From a photo's file to a `Material`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal

from svcap.editing.sizing import at_size
from svcap.errors import SvcapError, naming
from svcap.estimation.pipeline import estimate
from svcap.estimation.together import Result, estimate_together
from svcap.files import sha256
from svcap.material.material import Material
from svcap.material.size import parse_size
from svcap.network.backend import load_model
from svcap.network.weights import shipped
from svcap.photo.capture import Capture
from svcap.photo.prepare import Framing, prepare
from svcap.photo.read import read_photo
from svcap.photo.series import Series, prepare_series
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
        material, from_one_spot = estimate_together(series, self.model, progress, metal)
        return Result(self._signed(material), from_one_spot)

    def _signed(self, material: Material) -> Material:
        return replace(material, record=material.record | {"weights": self._weights, "tileable": False})


def infer(
    photo: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    poses: str | PathLike[str] | None = None,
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
) -> Material:
    """The material in one flash photo, or in a list of them as with `--together`.

    The arguments are the options of `svcap infer`. Raises `SvcapError` for bad input, and warns of a photo left out.
    """
    if metal not in METAL:
        raise SvcapError("metal must be auto, yes or no")
    framing = Framing(crop, corners, fov, None if size is None else parse_size(size), width_cm, tileable)
    estimator = Estimator(weights, device, backend)
    if isinstance(photo, str | PathLike):
        if poses:
            raise SvcapError("poses need a list of photos")
        with naming(photo):
            material = estimator(prepare(read_photo(Path(photo)), framing).capture, metal=METAL[metal])
    else:
        series = prepare_series([*map(Path, photo)], framing, Path(poses) if poses else None)
        for line in series.warnings:
            warnings.warn(line, stacklevel=2)
        material = estimator.together(series, metal=METAL[metal]).material
    return at_size(material, framing.size, tileable)

"""The material that a series gives, with its record."""

from typing import Any, NamedTuple

from torch import Tensor

from svcap.estimation.series.reflectance import Solved
from svcap.material.material import Material
from svcap.photo.series.handheld import Series


class Result(NamedTuple):
    material: Material
    notes: list[str]  # messages for the user about the fit
    warnings: list[str]  # about how the photos were taken


def _listed(values: Tensor) -> Any:
    return values.cpu().double().round(decimals=4).tolist()


def material_of(series: Series, solved: Solved) -> Material:
    """The solved maps, with the first capture's record extended by the fitted lights and exposure.

    docs/formats.md describes the record. Its `together` has an entry for each photo, and its `flash` describes the
    first.
    """
    lights, flash = solved.solver.lights, solved.solver.lights.flash
    gains = flash.brightness * lights.power[:, None] * solved.exposure.scale
    places, aims = _listed(lights.position), _listed(flash.aim.expand(len(gains), -1))
    per_photo = [
        {"position" if index < lights.flash_count else "lamp": place, "aim": aim, "gain": gain}
        for index, (place, aim, gain) in enumerate(zip(places, aims, _listed(gains), strict=True))
    ]
    # If a lamp lit the first photo, "position" is the camera's.
    first_light = (
        {"position": places[0]} if lights.flash_count else {"position": _listed(flash.position[0]), "lamp": places[0]}
    )
    shared = {name: getattr(flash, name) for name in ("aim", "vignette", "spill", "tone", "stretch")}
    first_light |= {name: _listed(value[0].squeeze()) for name, value in shared.items() if value is not None}
    record = {"flash": first_light, "exposure": solved.exposure.record(float(gains[0].mean())), "together": per_photo}
    return Material(solved.maps, record=series.captures[0].record | record)

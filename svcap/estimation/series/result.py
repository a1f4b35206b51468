"""The material that a series gives, with its record."""

from typing import Any, NamedTuple

from torch import Tensor

from svcap.estimation.series.reflectance import Solved
from svcap.material.material import Material
from svcap.photo.series.handheld import Series


class Result(NamedTuple):
    material: Material
    notes: list[str]  # what was found
    warnings: list[str]  # about how the photos were taken


def _listed(values: Tensor) -> Any:
    return values.cpu().double().round(decimals=4).tolist()


def material_of(series: Series, solved: Solved) -> Material:
    """docs/formats.md describes the record."""
    lights, flash = solved.solver.lights, solved.solver.lights.flash
    gains = flash.brightness * lights.power[:, None] * solved.exposure.scale
    places, aims = _listed(lights.position), _listed(flash.aim.expand(len(gains), -1))
    each = [
        {"position" if index < lights.flashes else "lamp": place, "aim": aim, "gain": gain}
        for index, (place, aim, gain) in enumerate(zip(places, aims, _listed(gains), strict=True))
    ]
    first = {"position": places[0]} if lights.flashes else {"position": _listed(flash.position[0]), "lamp": places[0]}
    shared = {name: getattr(flash, name) for name in ("aim", "vignette", "spill", "tone", "stretch")}
    first |= {name: _listed(value[0].squeeze()) for name, value in shared.items() if value is not None}
    record = {"flash": first, "exposure": solved.exposure.record(float(gains[0].mean())), "together": each}
    return Material(solved.maps, record=series.captures[0].record | record)

"""The material that a series gives, with its record."""

from typing import NamedTuple

from svcap.estimation.flash import for_json
from svcap.estimation.series.reflectance import Solved
from svcap.material.material import Material
from svcap.photo.series.handheld import Series


class Result(NamedTuple):
    material: Material
    notes: list[str]  # messages for the user about the fit
    warnings: list[str]  # about how the photos were taken


def material_of(series: Series, solved: Solved) -> Material:
    """The solved maps, with the first capture's record extended by the fitted lights and exposure.

    docs/formats.md describes the record. Its `together` has an entry for each photo, and its `flash` describes the
    first.
    """
    lights, flash = solved.solver.lights, solved.solver.lights.flash
    gains = flash.brightness * lights.power[:, None] * solved.exposure.scale
    places, aims = for_json(lights.position), for_json(flash.aim.expand(len(gains), -1))
    per_photo = [
        {"position" if index < lights.flash_count else "lamp": place, "aim": aim, "gain": gain}
        for index, (place, aim, gain) in enumerate(zip(places, aims, for_json(gains), strict=True))
    ]
    first = {"position": places[0]}
    if not lights.flash_count:  # a lamp lit the first photo, so "position" is the camera's
        first = {"position": for_json(flash.position[0]), "lamp": places[0]}
    exposure = solved.exposure.record(float(gains[0].mean()))
    record = {"flash": first | flash.record(), "exposure": exposure, "together": per_photo}
    return Material(solved.maps, record=series.captures[0].record | record)

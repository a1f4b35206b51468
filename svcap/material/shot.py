"""How a material was photographed, as far as its record tells."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, ValidationError

from svcap.errors import SvcapError

Point = tuple[float, float]


class Shot(BaseModel):
    """The camera, light and exposure in a material's record; docs/formats.md explains each field.

    The defaults serve a material that comes from no single photo.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    position: tuple[float, float, PositiveFloat] = (0, 0, 2.5)
    lamp: tuple[float, float, PositiveFloat] | None = None
    aim: Point = (0, 0)
    vignette: float = 0
    spill: float = 0
    gain: PositiveFloat = 1
    corners: tuple[Point, Point, Point, Point] | None = None
    photo_pixels: tuple[PositiveInt, PositiveInt] | None = None

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        try:
            parts = (record.get(part) or {} for part in ("capture", "flash", "exposure"))
            return cls(**{key: value for part in parts for key, value in part.items()})
        except (ValidationError, AttributeError):
            raise SvcapError("material.json is damaged in its 'capture', 'flash' or 'exposure'") from None

"""The schema of a rig file, which docs/formats.md describes."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, StrictBool, model_validator

from svcap.documents import Document, Format1
from svcap.multiplex.rig import MAX_EMITTERS, MIN_EMITTERS, Rig, Vector


class _Panel(Document):
    centre: Vector
    across: Vector
    up: Vector
    columns: int
    rows: int


class _Camera(Document):
    position: Vector
    fov_degrees: float = Field(gt=0, lt=150)
    up: Vector = (0, 0, 1)


class _Rig(Document):
    format: Format1
    name: str
    panels: list[_Panel]
    camera: _Camera
    volume: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    max_tilt_degrees: float | None = Field(None, gt=0, le=90)
    screen: StrictBool = False

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        for number, panel in enumerate(self.panels, 1):
            if min(panel.columns, panel.rows) < 1:
                raise ValueError(f"panel {number} has no emitters")
            if np.cross(panel.across, panel.up) @ panel.centre >= 0:
                raise ValueError(f"panel {number} does not face the origin; reverse its 'across'")
        if not MIN_EMITTERS <= sum(panel.rows * panel.columns for panel in self.panels) <= MAX_EMITTERS:
            raise ValueError(f"it needs {MIN_EMITTERS} to {MAX_EMITTERS} emitters")
        if not np.cross(self.camera.position, self.camera.up).any():
            raise ValueError("the camera's 'up' lies along its line of sight")
        return self


def read_rig_file(path: Path) -> Rig:
    """Read and validate a rig file, ignoring any keys that the user has added."""
    rig = _Rig.read(path, "is not a rig")
    inner: dict[str, Any] = {"panels": {"__all__": set(_Panel.model_fields)}, "camera": set(_Camera.model_fields)}
    return Rig.from_json(rig.model_dump(include=dict.fromkeys(_Rig.model_fields, True) | inner))

"""What the solver hands back."""

from typing import Any, NamedTuple

from svcap.estimation.finish.exposure import Exposure
from svcap.estimation.together.lights import Lights
from svcap.material.material import Material
from svcap.photo.series import Series


class Result(NamedTuple):
    material: Material
    notes: list[str]  # what was found
    warnings: list[str]  # about how the photos were taken


def record(series: Series, lights: Lights, exposure: Exposure) -> dict[str, Any]:
    """For material.json; see docs/formats.md."""
    gains, first = lights.log_gain.exp() * lights.power[:, None] * exposure.scale, series.captures[0]
    places, camera = (
        [[round(v, 4) for v in row] for row in rows.tolist()] for rows in (lights.position, lights.camera)
    )
    each = [
        {"position" if index < lights.flashes else "lamp": place, "gain": [round(v, 4) for v in gain]}
        for index, (place, gain) in enumerate(zip(places, gains.tolist(), strict=True))
    ]
    flash = {"position": places[0]} if lights.flashes else {"position": camera[0], "lamp": places[0]}
    return first.record | {
        "flash": flash | {"vignette": round(float(lights.vignette), 4)},
        "exposure": exposure.record(float(gains[0].mean())),
        "together": each,
    }

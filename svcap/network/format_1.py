"""What format 1 of weights and runs left to the code, as the data that later formats record."""

from dataclasses import asdict
from typing import Any

from svcap.network.architecture import PAPER, Architecture, Streams
from svcap.network.signals import Signal

_LOG_QUARTER = -1.3862943611198906
_PHOTO, _CONTRAST = Signal("photo", 3, _LOG_QUARTER), Signal("contrast", 1, -3)
_GLOSS = Signal("specular_share", 1, 1 / 3, 3), Signal("sensitivity", 2, 0, 1.5)


def architecture(fields: dict[str, Any]) -> dict[str, Any]:
    """The `architecture` of a format-1 header, as format 2 holds it."""
    fields = dict(fields)
    stem, stream, fusion = fields.pop("stem"), tuple(fields.pop("stream")), tuple(fields.pop("fusion"))
    coarse = Streams(stem, stream, fusion, stem_kernel=fields.pop("stem_kernel"), stem_skip=fields.pop("stem_skip"))
    context = Signal("context", fields.pop("context"))
    tables = {
        "summary": (
            Signal("fit_diffuse", 3, _LOG_QUARTER, 0.7),
            Signal("fit_specular", 3, -2, 0.7),
            Signal("fit_roughness", 1, 0.45, 5),
            Signal("fit_error", 1, -2.3),
            Signal("distance", 1, 1.0986122886681098, 2),
            Signal("brightness", 1, 0, 2),
        ),
        "image": (
            _PHOTO,
            Signal("ratio", 3, 0, 4, True),
            Signal("high_pass", 3, 0, 8, True),
            Signal("halo", 3, 0, 4),
            Signal("clipped", 1, 0, 3),
            Signal("light", 3, (0, 0, 1), 3),
            Signal("vignette", 1, 0, 2),
            *_GLOSS,
            Signal("slope_evidence", 2),
            _CONTRAST,
            Signal("grain", 10, (-3, 0, -4.5, -2, 0) * 2, (1, 2, 1, 1, 2) * 2),
        ),
        "diffuse": (
            Signal("diffuse", 3, 0, 0.5),
            *(Signal(f"diffuse_from_{name}") for name in ("shade", "colour", "high_pass", "halo", "remainder")),
        ),
        "specular": (
            Signal("specular"),
            *(Signal(f"specular_from_{name}") for name in ("high_pass", "texture", "photo_tint", "fit_tint")),
        ),
        "roughness": (Signal("roughness", 1, 0, 0.2),),
        "normal": (Signal("slope", 2, 0, 0.1), context),
        "overall": (
            Signal("diffuse_level"),
            Signal("specular_level"),
            Signal("roughness_level", 1, 0, 0.2),
            Signal("log_exposure", 1, 0.7),
        ),
        "detail_fine": (
            Signal("detail", 3, 0, 10, True),
            Signal("pattern"),
            Signal("slope_evidence", 2, 0, 1.5),
            Signal("clipped", 1, 0, 2),
        ),
        "detail_coarse": (
            context,
            Signal("maps", 9, (*[_LOG_QUARTER] * 3, -2, -2, -2, 0.5, 0, 0), (*[0.7] * 6, 5, 10, 10)),
            _PHOTO,
            Signal("error", 3, 0, 6, True),
            Signal("error_evidence", 2),
            Signal("light", 2, 0, 3),
            *_GLOSS,
            _CONTRAST,
            Signal("octave", 1, 1),
        ),
        "detail": (
            Signal("diffuse", 1, 0, 0.1),
            Signal("diffuse_from_shade", 1, 0.8, 0.5),
            Signal("diffuse_from_colour", 1, 0.8, 0.5),
            Signal("diffuse_from_error", 1, 0, 0.25),
            Signal("specular", 1, 0, 0.1),
            Signal("specular_from_shade", 1, 0.8, 0.5),
            Signal("specular_from_colour", 1, 0, 0.5),
            Signal("roughness", 1, 0, 0.03),
            Signal("slope", 2, 0, 0.06),
        ),
    }
    tables = PAPER.tables if fields["kind"] == "paper" else tables
    migrated = Architecture(**fields, coarse=coarse, structure=None, tables=tables)
    return asdict(migrated)

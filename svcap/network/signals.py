"""Every network's inputs and outputs by name, with their centres and scales.

`svcap.estimation` computes the inputs and applies the outputs, in natural units. A weights file holds its own copy of
these tables and is run by that copy, so a change here cannot spoil it. `--init` matches channels by name: give a signal
a new name when its meaning changes.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.rendering.tensors import constant

MEAN_LEVEL = 0.25  # a photo is scaled to this mean, the normalised exposure
LOG_MEAN = math.log(MEAN_LEVEL)
TEXTURE_SHARE = 0.8  # the fraction of the photo's fine log detail that an untrained model puts in the albedos


class Signal(NamedTuple):
    """A network reads an input as (value − centre) × scale. An output's value is centre + scale × what it wrote."""

    name: str
    channels: int = 1
    centre: float | tuple[float, ...] = 0
    scale: float | tuple[float, ...] = 1
    compressed: bool = False  # whether an input then goes through `compress`


Table = tuple[Signal, ...]
CONTEXT = Signal("context", 16)  # what the two-stream networks tell the later ones; it has no fixed meaning
MAPS = Signal("maps", 9, (*[LOG_MEAN] * 3, -2, -2, -2, 0.5, 0, 0), (*[0.7] * 6, 5, 10, 10))
PHOTO = Signal("photo", 3, LOG_MEAN)
SPECULAR_SHARE, SENSITIVITY = Signal("specular_share", 1, 1 / 3, 3), Signal("sensitivity", 2, scale=1.5)
CONTRAST = Signal("contrast", centre=-3)

SUMMARY = (
    Signal("fit_diffuse", 3, LOG_MEAN, 0.7),
    Signal("fit_specular", 3, -2, 0.7),
    Signal("fit_roughness", 1, 0.45, 5),
    Signal("fit_error", centre=-2.3),
    Signal("distance", 1, math.log(3), 2),
    Signal("brightness", scale=2),
    Signal("metal_odds"),
    Signal("metal_given"),
)
FINE = (
    Signal("detail", 3, scale=10, compressed=True),
    Signal("pattern"),
    Signal("slope_evidence", 2, scale=1.5),
    Signal("clipped", scale=2),
)
LOCAL = (
    MAPS,
    PHOTO,
    Signal("error", 3, scale=6, compressed=True),
    Signal("error_evidence", 2),
    Signal("light", 2, scale=3),
    SPECULAR_SHARE,
    SENSITIVITY,
    CONTRAST,
)
MIXTURES = ("two", "four")


def _weights(of: str, *images: str, scale: float = 1) -> Table:
    """Outputs that each multiply a basis image; see `svcap.estimation.stages.inputs`."""
    return tuple(Signal(f"{of}_from_{image}", scale=scale) for image in images)


RESIDUALS = (
    Signal("diffuse", scale=0.1),
    *(Signal(f"diffuse_from_{name}", 1, TEXTURE_SHARE, 0.5) for name in ("shade", "colour")),
    *_weights("diffuse", "error", scale=0.25),
    Signal("specular", scale=0.1),
    Signal("specular_from_shade", 1, TEXTURE_SHARE, 0.5),
    *_weights("specular", "colour", scale=0.5),
    Signal("roughness", scale=0.03),
    Signal("slope", 2, scale=0.06),
    *_weights("roughness", "shade", scale=0.1),
    *_weights("slope", "shading", "gradient", scale=0.3),
)
TABLES: dict[str, Table] = {
    # The coarse network's inputs and outputs.
    "summary": SUMMARY,
    "image": (
        PHOTO,
        Signal("ratio", 3, scale=4, compressed=True),
        Signal("high_pass", 3, scale=8, compressed=True),
        Signal("halo", 3, scale=4),
        Signal("clipped", scale=3),
        Signal("light", 3, (0, 0, 1), 3),
        Signal("vignette", scale=2),
        SPECULAR_SHARE,
        SENSITIVITY,
        Signal("slope_evidence", 2),
        CONTRAST,
        Signal("grain", 10, (-3, 0, -4.5, -2, 0) * 2, (1, 2, 1, 1, 2) * 2),
    ),
    "diffuse": (
        Signal("diffuse", 3, scale=0.5),
        *_weights("diffuse", "shade", "colour", "high_pass", "halo", "remainder"),
    ),
    "specular": (Signal("specular"), *_weights("specular", "high_pass", "texture", "photo_tint", "fit_tint")),
    "roughness": (Signal("roughness", scale=0.2),),
    "normal": (Signal("slope", 2, scale=0.1), CONTEXT),
    "overall": (
        Signal("diffuse_level"),
        Signal("specular_level"),
        Signal("roughness_level", scale=0.2),
        Signal("log_exposure", centre=0.7),
    ),
    # The structure network's.
    "structure_fine": FINE,
    "structure_coarse": (
        CONTEXT,
        *LOCAL,
        *SUMMARY,
        Signal("ratio", 3, scale=4, compressed=True),
        Signal("vignette", scale=2),
        *(Signal(f"{name}_materials", 9, scale=(*[2] * 6, 5, 2, 4), compressed=True) for name in MIXTURES),
    ),
    "structure_diffuse": (
        Signal("diffuse", 3, scale=0.25),
        *_weights("diffuse", "error", "error_colour", "remainder", "texture", "own_colour", *MIXTURES, scale=0.5),
    ),
    "structure_specular": (
        Signal("specular", scale=0.5),
        *_weights("specular", "error", "texture", "photo_tint", "own_tint", *MIXTURES, scale=0.5),
        Signal("metal", centre=-2.5, scale=4),
        Signal("log_exposure", scale=0.5),
    ),
    "structure_roughness": (
        Signal("roughness", scale=0.1),
        *_weights("roughness", "texture", scale=0.1),
        *_weights("roughness", *MIXTURES, scale=0.5),
    ),
    "structure_normal": (
        Signal("slope", 2, scale=0.1),
        *_weights("slope", "own"),
        *_weights("slope", "shading", "gradient", scale=0.3),
        Signal("log_gain", 3),
        Signal("broad_log_gain", 3),
        CONTEXT,
    ),
    # The relief network's.
    "relief_fine": FINE,
    "relief_coarse": (CONTEXT, *LOCAL, Signal("octave", centre=1)),
    "relief": (*RESIDUALS, Signal("log_gain", 3)),
    # The detail network's. It treats all octaves alike, and has a fourth gain, for roughness.
    "detail_fine": FINE,
    "detail_coarse": LOCAL,
    "detail": (*RESIDUALS, Signal("log_gain", 4)),
}


def width(table: Table) -> int:
    return sum(signal.channels for signal in table)


def compress(x: Tensor) -> Tensor:
    """x near zero and ±√|x| far from it, so that a network sees faint and strong texture alike."""
    return x * torch.rsqrt(1 + x.abs())


def _per_channel(values: float | tuple[float, ...], channels: int) -> tuple[float, ...]:
    return values if isinstance(values, tuple) else (values,) * channels


def _affine(image: Tensor, scales: Iterable[float], offsets: Iterable[float]) -> Tensor:
    scale, offset = (constant(tuple(each), image).view(-1, 1, 1) for each in (scales, offsets))
    return torch.addcmul(offset, image, scale)


def pack(table: Table, values: Mapping[str, Tensor]) -> Tensor:
    """Named values, each (B, C, H, W) or (B, C, 1, 1), as one input."""
    channels = []
    for signal in table:
        value = values[signal.name]
        if signal.centre != 0 or signal.scale != 1:
            centres, scales = (_per_channel(each, signal.channels) for each in (signal.centre, signal.scale))
            value = _affine(value, scales, [-centre * scale for centre, scale in zip(centres, scales, strict=True)])
        channels.append(compress(value) if signal.compressed else value)
    return torch.cat([value.expand(-1, -1, *channels[0].shape[2:]) for value in channels], 1)


def unpack(table: Table, output: Tensor) -> dict[str, Tensor]:
    """One output, (B, C, H, W), as named values."""
    scales = [scale for signal in table for scale in _per_channel(signal.scale, signal.channels)]
    centres = [centre for signal in table for centre in _per_channel(signal.centre, signal.channels)]
    values = _affine(output, scales, centres).split([signal.channels for signal in table], 1)
    return {signal.name: value for signal, value in zip(table, values, strict=True)}

"""The upsampling stages: a local network doubles the resolution of the maps, guided by the photo."""

import torch
from torch import Tensor

from svcap.estimation.flash import Flash
from svcap.estimation.planes import LogMaps, PhotoPlanes
from svcap.estimation.stages.inputs import local_inputs, weighted_sum
from svcap.estimation.stages.strength import Band, texture
from svcap.network import detail as detail_network
from svcap.network.architecture import Architecture
from svcap.network.models import Backend, run_network
from svcap.rendering.filters import double, gradient, grey, halve
from svcap.rendering.tensors import constant

TRAINED_OCTAVES = 3  # above the coarse network's size; finer ones are treated like the last
RELIEF_OCTAVES = 2  # the first octaves, which the larger "relief" network upsamples


def _network(octave: float) -> str:
    return "relief" if octave < RELIEF_OCTAVES - 0.5 else "detail"


def needs_context(architecture: Architecture, octave: float) -> bool:
    """Whether the network that upsamples from that octave reads the two-stream networks' context."""
    return any(signal.name == "context" for signal in architecture.tables[f"{_network(octave)}_coarse"])


def receptive_radius(architecture: Architecture, octave: float) -> int:
    """The radius of the whole stage's receptive field, in pixels of its input."""
    blocks = {"relief": architecture.relief_blocks, "detail": architecture.detail_blocks}
    return detail_network.receptive_radius(blocks[_network(octave)]) + 3


def _without_checker(image: Tensor) -> Tensor:
    """Remove each 2×2 block's checkerboard, which the network could otherwise use to satisfy the loss on texture."""
    blocks, signs = image.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)), constant((((1, -1),), ((-1, 1),)), image)
    checker = halve((blocks * signs).view_as(image))[:, :, :, None, :, None]
    return (blocks - checker * signs).view_as(image)


def upsample_maps(
    model: Backend,
    maps: LogMaps,
    context: Tensor | None,
    photo: PhotoPlanes,
    flash: Flash,
    points: Tensor,
    octave: float,
) -> tuple[LogMaps, Band | None]:
    """Upsample `maps` to twice their size, that of `photo`. Also returns the new band, if the model predicts its gains.

    `points` are the positions of the pixels of `maps`, which are `octave` octaves finer than the coarse network's.
    """
    inputs, octave = local_inputs(maps, photo, flash, points).inputs, min(octave, TRAINED_OCTAVES - 1)
    inputs |= {"maps": maps.tensor, "octave": torch.full_like(inputs["contrast"], octave)}
    inputs |= {} if context is None else {"context": context}
    outputs = run_network(model, _network(octave), inputs)
    outputs |= {name: _without_checker(outputs[name]) for name in ("specular", "roughness")}

    shade = grey(inputs["detail"])
    colour = inputs["detail"] - shade
    change = LogMaps.of(
        weighted_sum(outputs, "diffuse", shade=shade, colour=colour, error=double(inputs["error"])),
        weighted_sum(outputs, "specular", shade=shade, colour=colour),
        weighted_sum(outputs, "roughness", shade=shade),
        weighted_sum(outputs, "slope", shading=shade * inputs["fine_sensitivity"], gradient=gradient(shade)),
    )
    band = Band(texture(change), outputs["log_gain"], double(inputs["light"])) if "log_gain" in outputs else None
    return LogMaps(double(maps.tensor) + change.tensor), band

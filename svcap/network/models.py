"""The two kinds of model in torch, and the protocol that they share with other back ends."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from svcap.network.architecture import MAP_NAMES, UPSAMPLERS, Architecture
from svcap.network.detail import DetailNetwork
from svcap.network.layers import space_to_depth, spatial_mean
from svcap.network.precision import computing_in
from svcap.network.signals import pack, unpack, width
from svcap.network.two_stream import TwoStream
from svcap.rendering.brdf import slope_to_normal
from svcap.rendering.filters import grey

HIGHLIGHT_THRESHOLD = 0.92  # Section 5.3


class Backend(Protocol):
    """What runs a model's networks."""

    architecture: Architecture

    @property
    def device(self) -> torch.device: ...

    def run(self, network: str, *inputs: Tensor, only: str | None = None) -> dict[str, Tensor]:
        """Inputs and outputs are those of the network's `Port`, in float32. Given `only`, others may be omitted."""


def run_network(
    model: Backend, network: str, values: Mapping[str, Tensor], only: str | None = None
) -> dict[str, Tensor]:
    """Run one of a guided model's networks, from named inputs to named outputs, both in their natural units."""
    port, tables = model.architecture.ports[network], model.architecture.tables
    outputs = model.run(network, *(pack(tables[table], values) for table, _ in port.inputs.values()), only=only)
    for name in [only] if only else port.outputs:
        outputs |= unpack(tables[port.outputs[name]], outputs.pop(name))
    return outputs


def blank_inputs(architecture: Architecture, network: str, rows: int, columns: int) -> dict[str, Tensor]:
    return {
        name: torch.zeros(1, width(architecture.tables[table]), side * rows or 1, side * columns or 1)
        for name, (table, side) in architecture.ports[network].inputs.items()
    }


def highlight_mask(encoded: Tensor) -> Tensor:
    """M in Eq. 10: 1 where the mean of a pixel's stored values is nearly saturated."""
    return (grey(encoded) > HIGHLIGHT_THRESHOLD).to(encoded.dtype)


class Model(nn.Module):
    """The torch back end."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.precisions: dict[str, torch.dtype | None] = {}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def compute_in(self, precision: torch.dtype | None, networks: Collection[str] | None = None) -> None:
        """Run some networks, or all, in a 16-bit type; or in 32 bits, for None."""
        self.precisions = dict.fromkeys(networks or self.architecture.ports, precision)

    def run(self, network: str, *inputs: Tensor, only: str | None = None) -> dict[str, Tensor]:
        with computing_in(self.precisions.get(network), inputs[0].device):
            return self(network, *inputs, only=only)


class GuidedModel(Model):
    """Networks that correct the highlight fit. Untrained, all outputs are zero, which leaves the fit as it is."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        widths = {name: width(table) for name, table in architecture.tables.items()}
        outputs = [widths[name] for name in MAP_NAMES]
        self.two_stream = TwoStream(widths["summary"] + widths["image"], outputs, architecture.coarse, architecture)
        self.overall = nn.Sequential(
            nn.Linear(self.two_stream.fused_width + widths["summary"], 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU()
        )
        self.head = nn.Linear(64, widths["overall"])
        relief, detail = ((widths[f"{name}_fine"], widths[f"{name}_coarse"], widths[name]) for name in UPSAMPLERS)
        self.relief = DetailNetwork(*relief, architecture.relief_width, architecture.relief_blocks)
        self.detail = DetailNetwork(*detail, architecture.detail_width, architecture.detail_blocks)
        if architecture.structure:
            inputs = 4 * widths["structure_fine"] + widths["structure_coarse"]
            outputs = [widths[f"structure_{name}"] for name in MAP_NAMES]
            self.structure = TwoStream(inputs, outputs, architecture.structure, architecture)
        for name, parameter in self.named_parameters():
            if "head." in name:
                nn.init.zeros_(parameter)

    def forward(self, network: str, first: Tensor, second: Tensor, only: str | None = None) -> dict[str, Tensor]:
        """The structure network also gives its encoder's features, `encoded_0` to `encoded_2`, for a teacher."""
        names = self.architecture.ports[network].outputs
        if network == "coarse":
            maps, fused, _ = self.two_stream(torch.cat([first.expand(-1, -1, *second.shape[-2:]), second], 1))
            overall = self.head(self.overall(torch.cat([spatial_mean(fused), first], 1).flatten(1)))
            return dict(zip(names, (*maps, overall.float()[..., None, None]), strict=True))
        if network == "structure" and only:
            return {only: self.structure(space_to_depth(first, second), list(names).index(only)).maps[0]}
        if network == "structure":
            maps, _, encoded = self.structure(space_to_depth(first, second))
            return dict(zip(names, maps, strict=True)) | {f"encoded_{n}": each for n, each in enumerate(encoded)}
        return {network: getattr(self, network)(first, second)}


class PaperModel(Model):
    """G in Eq. 1: the photo alone goes in, and absolute maps come out."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.two_stream = TwoStream(3 + architecture.gated, (3, 3, 1, 2), architecture.coarse, architecture)

    def forward(self, network: str, encoded: Tensor, only: str | None = None) -> dict[str, Tensor]:
        """`encoded` is the photo in sRGB, (B, 3, H, W) in [0, 1]."""
        x = encoded * 2 - 1
        if self.architecture.gated:  # it needs the mask that HA convolution learns for itself
            x = torch.cat([x, highlight_mask(encoded)], 1)
        *bounded, slope = self.two_stream(x).maps
        return dict(zip(MAP_NAMES, (*map(torch.sigmoid, bounded), slope_to_normal(slope)), strict=True))


KINDS: dict[str, type[Model]] = {"paper": PaperModel, "guided": GuidedModel}


def build(architecture: Architecture) -> Model:
    """A model with untrained weights."""
    return KINDS[architecture.kind](architecture).to(memory_format=torch.channels_last)


class _WithoutInitialisers(TorchFunctionMode):
    """Skips `nn.init`. On the meta device it runs in Python and imports SymPy, which takes half a second."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return function(*args, **kwargs or {})


def from_weights(architecture: Architecture, weights: Mapping[str, Tensor]) -> Model:
    """A model that takes these tensors as its parameters. Raises `RuntimeError` if they do not fit it."""
    with torch.device("meta"), _WithoutInitialisers():
        model = KINDS[architecture.kind](architecture)
    model.load_state_dict(weights, assign=True)
    return model

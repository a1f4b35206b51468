"""Everything that decides what a model computes, but for its weights. Weights files record it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from svcap.network.signals import TABLES, Signal, Table


@dataclass(frozen=True)
class Streams:
    """The widths of a two-stream network."""

    stem: int
    stream: tuple[int, ...]  # six blocks, the dilated one, two upsampling
    fusion: tuple[int, ...]  # an FU branch: one block at half size, then the rest at full size
    ha_stream: tuple[int, ...] | None = None  # if the HA branch differs from the ST branch
    depth: int = 0  # residual blocks at each of the ST branch's two smallest sizes
    self_attention: bool = False  # after each of the ST branch's blocks from a quarter of the size down
    stem_kernel: int = 1
    stem_skip: bool = True  # narrow streams cannot carry full-size detail, so FU branches also see the stem
    # Early in training the streams are mostly noise, and the paper's attention then shuts them out for good, as its
    # sigmoid saturates. This is added to each channel's weight.
    least_attention: float = 0


class Port(NamedTuple):
    """One network's inputs and outputs, by the names that they have in an ONNX file."""

    # By name: its table of signals, and its size relative to the network's grid, or 0 for a single pixel.
    inputs: dict[str, tuple[str, int]]
    outputs: dict[str, str]  # by name: its table of signals


MAP_NAMES = ("diffuse", "specular", "roughness", "normal")
UPSAMPLERS = ("relief", "detail")
STRUCTURE = Streams(
    stem=48,
    stream=(32, 64, 64, 96, 96, 128, 128, 80, 48),
    fusion=(48, 32),
    ha_stream=(16, 32, 32, 32, 32, 48, 48, 32, 16),
    depth=3,
    self_attention=True,
    least_attention=0.5,
)


@dataclass(frozen=True)
class Architecture:
    """The defaults are the shipped model."""

    kind: Literal["guided", "paper"] = "guided"  # corrects the highlight fit, or goes from photo to maps unaided
    size: int = 64  # the longer side of what the first two-stream network sees
    coarse: Streams = Streams(24, (16, 24, 24, 48, 48, 64, 64, 40, 24), (16, 16))
    structure: Streams | None = STRUCTURE  # a second two-stream network, which sees four times that size

    ha_branch: bool = True
    st_branch: bool = True
    attention: bool = True
    single_decoder: bool = False
    gated: bool = False  # gated convolution in place of HA convolution
    fit: bool = True  # if off, a guided model starts from the fit's prior, whatever the photo shows

    relief_width: int = 64  # of the network that upsamples the first two octaves, which hold most of the visible relief
    relief_blocks: int = 4
    detail_width: int = 32  # of the network that upsamples all finer octaves
    detail_blocks: int = 3

    tables: dict[str, Table] = field(default_factory=lambda: dict(TABLES))

    @property
    def ports(self) -> dict[str, Port]:
        if self.kind == "paper":
            return {"paper": Port({"photo": ("photo", 1)}, {name: name for name in MAP_NAMES})}
        inputs = {"summary": ("summary", 0), "image": ("image", 1)}
        ports = {"coarse": Port(inputs, {name: name for name in (*MAP_NAMES, "overall")})}
        for name in UPSAMPLERS:
            inputs = {f"{name}_fine": (f"{name}_fine", 2), f"{name}_coarse": (f"{name}_coarse", 1)}
            ports[name] = Port(inputs, {name: name})
        if self.structure:
            inputs = {"structure_fine": ("structure_fine", 2), "structure_coarse": ("structure_coarse", 1)}
            ports["structure"] = Port(inputs, {f"structure_{name}": f"structure_{name}" for name in MAP_NAMES})
        return ports

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """From `dataclasses.asdict`, after a trip through JSON."""
        fields = _with_tuples(fields)
        parts = {
            "coarse": Streams(**fields["coarse"]),
            "structure": fields["structure"] and Streams(**fields["structure"]),
            "tables": {name: tuple(Signal(*row) for row in table) for name, table in fields["tables"].items()},
        }
        return cls(**fields | parts)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value


PAPER = Architecture(
    kind="paper",
    size=256,
    coarse=Streams(64, (64, 64, 64, 128, 128, 128, 128, 128, 64), (128, 64, 64), stem_kernel=3, stem_skip=False),
    structure=None,
    tables={"photo": (Signal("srgb", 3),)},
)

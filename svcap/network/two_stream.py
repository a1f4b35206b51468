"""The two-stream network of Guo et al. 2021, Section 5: maps = FU(HA(I), ST(I))."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from svcap.network.architecture import Architecture, Streams
from svcap.network.layers import (
    FeatureSelection,
    GatedConv,
    HighlightAwareConv,
    Residual,
    SelfAttention,
    StandardConv,
    conv,
)
from svcap.rendering.filters import upsample

STRIDES = (1, 2, 1, 2, 1, 2, 1)
DILATIONS = (1, 1, 1, 1, 1, 1, 2)
SKIPS = (4, 2)  # the blocks that feed the two upsampling blocks; earlier ones may still hold saturated pixels
STAGES = (2, 4, 6)  # the last block at a half, a quarter and an eighth of the size


class Branch(nn.Module):
    """The HA or ST branch (Section 5.1), according to `block`. See `Streams` for the last two arguments."""

    def __init__(
        self,
        block: Callable[[int, int, int, int], nn.Module],
        inputs: int,
        widths: Sequence[int],
        depth: int = 0,
        self_attention: bool = False,
    ) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(block, (inputs, *widths), widths, STRIDES, DILATIONS))
        steps = pairwise(widths[len(STRIDES) - 1 :])
        self.up = nn.ModuleList(StandardConv(a + widths[skip], b) for (a, b), skip in zip(steps, SKIPS, strict=True))
        self.deep = nn.ModuleList(
            nn.Sequential(*(Residual(widths[index]) for _ in range(depth * (index in STAGES[1:]))))
            for index in range(len(STRIDES))
        )
        self.attend = nn.ModuleList(
            SelfAttention(widths[index]) if self_attention and index >= STAGES[1] else nn.Identity()
            for index in range(len(STRIDES))
        )

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Features at half the input's size, and the encoder's own at each of `STAGES`."""
        encoded = []
        for block, attend, deep in zip(self.down, self.attend, self.deep, strict=True):
            x = deep(attend(block(x)))
            encoded.append(x)
        for block, skip in zip(self.up, SKIPS, strict=True):
            x = block(torch.cat([upsample(x, encoded[skip].shape[2:]), encoded[skip]], 1))
        return x, [encoded[index] for index in STAGES]


class FusionBranch(nn.Module):
    """An FU branch (Section 5.2): selects from the streams' features and decodes them at full size."""

    def __init__(self, inputs: int, outputs: int, streams: Streams, attention: bool) -> None:
        super().__init__()
        widths = streams.fusion
        self.select = FeatureSelection(inputs, streams.least_attention) if attention else nn.Identity()
        self.half_size = StandardConv(inputs, widths[0])
        self.skip = conv(streams.stem, widths[0], kernel=1) if streams.stem_skip else None
        self.full_size = nn.Sequential(*(StandardConv(a, b) for a, b in pairwise(widths)))
        self.head = conv(widths[-1], outputs, kernel=streams.stem_kernel)

    def forward(self, fused: Tensor, stem: Tensor) -> Tensor:
        x = upsample(self.half_size(self.select(fused)), stem.shape[2:])
        return self.head(self.full_size(x if self.skip is None else x + self.skip(stem)))


class Decoded(NamedTuple):
    maps: tuple[Tensor, ...]  # (B, outputs[i], H, W)
    fused: Tensor  # both streams' features, (B, fused_width, H / 2, W / 2)
    encoded: list[Tensor]  # the ST branch's at each of `STAGES`; without that branch, the HA branch's


class TwoStream(nn.Module):
    """Fully convolutional. `outputs` gives the channels for diffuse, specular, roughness and normal."""

    def __init__(self, inputs: int, outputs: Sequence[int], streams: Streams, architecture: Architecture) -> None:
        super().__init__()
        self.outputs = list(outputs)
        self.stem = StandardConv(inputs, streams.stem, kernel=streams.stem_kernel)
        self.branches, self.fused_width = nn.ModuleDict(), 0
        if architecture.ha_branch:
            block, widths = GatedConv if architecture.gated else HighlightAwareConv, streams.ha_stream or streams.stream
            self.branches["ha"] = Branch(block, streams.stem, widths)
            self.fused_width += widths[-1]
        if architecture.st_branch:
            widths = streams.stream
            self.branches["st"] = Branch(StandardConv, streams.stem, widths, streams.depth, streams.self_attention)
            self.fused_width += widths[-1]
        self.encoded_widths = [widths[index] for index in STAGES]
        self.decoders = nn.ModuleList(
            FusionBranch(self.fused_width, count, streams, architecture.attention)
            for count in ([sum(outputs)] if architecture.single_decoder else outputs)
        )

    def forward(self, x: Tensor, only: int | None = None) -> Decoded:
        """`only` is the index of the one map that is wanted, which spares the other maps' decoders."""
        stem = self.stem(x.contiguous(memory_format=torch.channels_last))
        streams = [branch(stem) for branch in self.branches.values()]
        fused = torch.cat([features for features, _ in streams], 1)
        wanted = slice(None) if only is None else slice(only, only + 1)
        if len(self.decoders) == 1:
            maps = self.decoders[0](fused, stem).split(self.outputs, 1)[wanted]
        else:
            maps = [decoder(fused, stem) for decoder in list(self.decoders)[wanted]]
        return Decoded(tuple(each.to(x.dtype).contiguous() for each in maps), fused, streams[-1][1])

"""A small, purely local network that upsamples maps by an octave."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from svcap.network.layers import Residual, conv, leaky, space_to_depth


def dilations(blocks: int) -> list[int]:
    return [1 + index % 2 for index in range(blocks)]


def receptive_radius(blocks: int) -> int:
    """The radius of the network's receptive field, in coarse pixels."""
    return sum(dilations(blocks)) + blocks


class DetailNetwork(nn.Module):
    """Works at the coarser size, with each 2×2 block of fine pixels as channels: a quarter of the work."""

    def __init__(self, fine: int, coarse: int, outputs: int, width: int, blocks: int) -> None:
        super().__init__()
        self.stem = conv(4 * fine + coarse, width, kernel=1)
        self.blocks = nn.Sequential(*(Residual(width, dilation, gain=0.3) for dilation in dilations(blocks)))
        self.head = conv(width, 4 * outputs, kernel=1)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """(B, fine, 2H, 2W) and (B, coarse, H, W) to (B, outputs, 2H, 2W)."""
        x = space_to_depth(fine, coarse).contiguous(memory_format=torch.channels_last)
        x = self.head(leaky(self.blocks(self.stem(x))))
        # Shuffling is several times faster while the tensor is still channels-last.
        return F.pixel_shuffle(x, 2).to(fine.dtype, memory_format=torch.contiguous_format)

"""Textures stored on the device, and bilinear sampling of a different one for each sample of a batch."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class TextureArray(NamedTuple):
    """A fixed number of slots, each holding one image of up to `side` × `side` texels, addressed with wrapping."""

    texels: Tensor  # (slots, side × side, C) in float16; each image is row-major and packed at its own width
    size: Tensor  # (slots, 2): width and height in texels
    stats: Tensor  # (slots, F): statistics of each whole image, such as `TextureStats`

    @classmethod
    def empty(cls, slots: int, side: int, channels: int, stats: int, device: torch.device) -> "TextureArray":
        texels = torch.empty(slots, side * side, channels, dtype=torch.float16, device=device)
        return cls(texels, torch.ones(slots, 2, device=device), torch.zeros(slots, stats, device=device))

    def put(self, slot: int, planes: Tensor, stats: Tensor) -> None:
        """Upload an image, (C, H, W), and its statistics into a slot."""
        _, height, width = planes.shape
        self.texels[slot, : height * width].copy_(planes.flatten(1).T, non_blocking=True)
        self.size[slot, 0].fill_(width)
        self.size[slot, 1].fill_(height)
        self.stats[slot].copy_(stats, non_blocking=True)


def interleaved(planes: Tensor) -> Tensor:
    """A (C, H, W) image in channels-last memory order, which `TextureArray.put` uploads without reordering."""
    return planes.movedim(0, 2).contiguous().movedim(2, 0)


class Placement(NamedTuple):
    """For each of B material samples, one image of a `TextureArray` and an affine map onto its texels."""

    array: TextureArray
    slot: Tensor  # (B,)
    transform: Tensor  # (B, 2, 2), from the sample's axes to the image's: a rotation or reflection, perhaps stretched
    density: Tensor  # (B, 1, 1, 1): texels per half-width of the sample
    centre: Tensor  # (B, 2, 1, 1): the texel under the sample's centre, from the image's bottom left

    def sample(self, points: Tensor) -> Tensor:
        """Sample the images bilinearly at `points`, (..., 3, H, W), giving (..., B, C, H × W).

        Channels that hold vectors, such as slopes, are not rotated: they stay in the image's axes.
        """
        xy = points[..., None, :2, :, :].flatten(-2)
        texel = (self.transform * self.density[:, 0]) @ xy + (self.centre[..., 0] - 0.5)
        size, low = self.array.size[self.slot, :, None], texel.floor()
        right, up = (texel - low).unbind(-2)
        low = low - (low / size).floor() * size
        (x0, y0), (x1, y1) = low.unbind(-2), torch.where(low + 1 < size, low + 1, 0).unbind(-2)
        width, height = size.unbind(1)
        row0, row1 = ((height - 1 - y) * width for y in (y0, y1))
        corners = torch.stack([row0 + x0, row0 + x1, row1 + x0, row1 + x1], -1).int()
        corners = corners + (self.slot * self.array.texels.shape[1]).int()[:, None, None]
        both = right * up
        weights = torch.stack([1 - right - up + both, right - both, up - both, both], -1)
        texels = self.array.texels.flatten(0, 1)
        if texels.is_cuda:  # with so few channels, `embedding_bag`'s CUDA kernel leaves most threads idle
            return (texels[corners] * weights[..., None]).sum(-2).mT
        corners, weights = corners.flatten(0, -2), weights.flatten(0, -2).half()
        mixed = F.embedding_bag(corners, texels, per_sample_weights=weights, mode="sum")
        return mixed.view(*right.shape, -1).float().mT


def rotation_matrices(angle: Tensor, mirror: Tensor) -> Tensor:
    """Rotation matrices, (B, 2, 2), from B angles in radians. Where `mirror` is −1, x is flipped first."""
    cos, sin, mirror = angle.flatten().cos(), angle.flatten().sin(), mirror.flatten()
    return torch.stack([cos * mirror, -sin, sin * mirror, cos], 1).view(-1, 2, 2)

"""Textures on the device, and how a batch of samples is cut from them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Bank(NamedTuple):
    """Slots for wrapping images of up to `side` × `side` texels."""

    texels: Tensor  # (slots, side × side, C) in float16, each image's rows one after another
    size: Tensor  # (slots, 2): width and height
    facts: Tensor  # (slots, F): whatever is known of each image as a whole

    @classmethod
    def empty(cls, slots: int, side: int, channels: int, facts: int, device: torch.device) -> "Bank":
        texels = torch.empty(slots, side * side, channels, dtype=torch.float16, device=device)
        return cls(texels, torch.ones(slots, 2, device=device), torch.zeros(slots, facts, device=device))

    def put(self, slot: int, planes: Tensor, facts: Tensor) -> None:
        """`planes` is (C, H, W)."""
        _, height, width = planes.shape
        self.texels[slot, : height * width].copy_(planes.flatten(1).T, non_blocking=True)
        self.size[slot, 0].fill_(width)
        self.size[slot, 1].fill_(height)
        self.facts[slot].copy_(facts, non_blocking=True)


def interleaved(planes: Tensor) -> Tensor:
    """The same, in the memory order that `Bank.put` can upload as it is."""
    return planes.movedim(0, 2).contiguous().movedim(2, 0)


class Placement(NamedTuple):
    """One of a bank's images laid on each of B samples."""

    bank: Bank
    slot: Tensor  # (B,)
    turn: Tensor  # (B, 2, 2), orthogonal but for a stretch: from the sample's axes to the image's
    density: Tensor  # (B, 1, 1, 1): texels in a unit length of the sample
    centre: Tensor  # (B, 2, 1, 1): the texel under the sample's centre, from the image's bottom left

    def sample(self, points: Tensor) -> Tensor:
        """Bilinear, at `points` (..., 3, H, W): (..., B, C, H × W). Vectors are still in the image's axes."""
        at = (self.turn * self.density[:, 0]) @ points[..., None, :2, :, :].flatten(-2) + (self.centre[..., 0] - 0.5)
        size, low = self.bank.size[self.slot, :, None], at.floor()
        right, up = (at - low).unbind(-2)
        low = low - (low / size).floor() * size
        (x0, y0), (x1, y1) = low.unbind(-2), torch.where(low + 1 < size, low + 1, 0).unbind(-2)
        width, height = size.unbind(1)
        row0, row1 = ((height - 1 - y) * width for y in (y0, y1))
        corners = torch.stack([row0 + x0, row0 + x1, row1 + x0, row1 + x1], -1).int()
        corners = corners + (self.slot * self.bank.texels.shape[1]).int()[:, None, None]
        both = right * up
        weights = torch.stack([1 - right - up + both, right - both, up - both, both], -1)
        texels = self.bank.texels.flatten(0, 1)
        if texels.is_cuda:  # where a bag's kernel leaves most threads idle on so few channels
            return (texels[corners] * weights[..., None]).sum(-2).mT
        corners, weights = corners.flatten(0, -2), weights.flatten(0, -2).half()
        mixed = F.embedding_bag(corners, texels, per_sample_weights=weights, mode="sum")
        return mixed.view(*right.shape, -1).float().mT


def turning(angle: Tensor, mirror: Tensor) -> Tensor:
    """(B, 2, 2), from B angles and B signs."""
    cos, sin, mirror = angle.flatten().cos(), angle.flatten().sin(), mirror.flatten()
    return torch.stack([cos * mirror, -sin, sin * mirror, cos], 1).view(-1, 2, 2)

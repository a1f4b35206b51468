"""The building blocks of Guo et al. 2021. Equation numbers are the paper's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEAK = 0.2
HEAD_WIDTH, SHARPNESS = 32, 0.35  # of self-attention; their product bounds its logits


class _Conv(nn.Conv2d):
    def reset_parameters(self) -> None:
        """Weights that are about to be loaded from a file are on the meta device, and need no random values."""
        if not self.weight.is_meta:
            super().reset_parameters()


def conv(inputs: int, outputs: int, stride: int = 1, dilation: int = 1, kernel: int = 3, gain: float = 1) -> nn.Conv2d:
    """A convolution that keeps the size (before its stride), and at first scales its input's deviation by `gain`."""
    layer = _Conv(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation)
    if not layer.weight.is_meta:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="linear").data.mul_(gain)
        assert layer.bias is not None
        nn.init.zeros_(layer.bias)
    return layer


def space_to_depth(fine: Tensor, coarse: Tensor) -> Tensor:
    """(B, F, 2H, 2W) and (B, C, H, W) as one (B, 4F + C, H, W), with each 2×2 block of fine pixels as channels."""
    return torch.cat([F.pixel_unshuffle(fine, 2), coarse], 1)


def leaky(x: Tensor) -> Tensor:
    return F.leaky_relu(x, LEAK)


def spatial_mean(x: Tensor) -> Tensor:
    """(B, C, 1, 1). The gradient of `mean` is a whole image, and not channels-last, which slows all that it meets."""
    return x.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3])


def instance_norm(x: Tensor) -> Tensor:
    """Eq. 3. torch's own leaves channels-last, and its group norm is ten times as slow to differentiate on a CPU."""
    centred = x - spatial_mean(x)
    return centred * torch.rsqrt(spatial_mean(centred * centred) + 1e-3)


def rms_norm(x: Tensor, axis: int) -> Tensor:
    return x * torch.rsqrt((x * x).mean(axis, keepdim=True) + 1e-4).to(x.dtype)


class StandardConv(nn.Module):
    """ST convolution with its activation."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, dilation: int = 1, kernel: int = 3) -> None:
        super().__init__()
        self.conv = conv(inputs, outputs, stride, dilation, kernel, nn.init.calculate_gain("leaky_relu", LEAK))

    def forward(self, x: Tensor) -> Tensor:
        return leaky(self.conv(x))


class Residual(nn.Module):
    """Two convolutions around a skip. `gain` scales the second at first, so that a stack starts near the identity."""

    def __init__(self, width: int, dilation: int = 1, gain: float = 0) -> None:
        super().__init__()
        self.first, self.second = conv(width, width, dilation=dilation), conv(width, width, gain=gain)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(F.leaky_relu_(self.first(leaky(x)), LEAK))


class SelfAttention(nn.Module):
    """Lets each place borrow from those that look like it, and so see its material under another angle of the flash.

    It is not in the paper. It starts as the identity.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(width // HEAD_WIDTH, 1)
        self.first, self.second = conv(width, 3 * width, kernel=1), conv(width, width, kernel=1, gain=0)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.first(rms_norm(x, 1)).flatten(2).mT.unflatten(2, (3, self.heads, -1))
        query, key, value = tokens.permute(2, 0, 3, 1, 4).unbind()
        mixed = F.scaled_dot_product_attention(rms_norm(query, -1), rms_norm(key, -1), value, scale=SHARPNESS)
        return x + self.second(mixed.transpose(1, 2).flatten(2).mT.unflatten(2, x.shape[2:]))


class Inception(nn.Module):
    """p in Eq. 6: a 3×3 and a 5×5 track, each giving half the channels, that keep what instance norm removes."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.narrow = conv(inputs, half, stride, dilation)
        self.wide = nn.Sequential(StandardConv(inputs, half, stride, dilation), conv(half, half, 1, dilation))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.narrow(x), self.wide(x)], 1)


class GatedConv(nn.Module):
    """Gated convolution (Yu et al. 2019), which Section 4.1 compares with."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.gate = conv(inputs, outputs, stride, dilation)
        self.feature = conv(inputs, outputs, stride, dilation)

    def mask(self, x: Tensor) -> Tensor:
        """s(H), Eq. 4: near 0 where features are not to be trusted."""
        return torch.sigmoid(self.gate(x))

    def forward(self, x: Tensor) -> Tensor:
        return leaky(self.feature(x)) * self.mask(x)


class HighlightAwareConv(GatedConv):
    """HA convolution, Eqs. 3 to 6."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__(inputs, outputs, stride, dilation)
        self.inception = Inception(inputs, outputs, stride, dilation)

    def forward(self, x: Tensor) -> Tensor:
        return leaky(self.feature(instance_norm(x))) * self.mask(x) + self.inception(x)


class FeatureSelection(nn.Module):
    """Attention-based feature selection, Eqs. 7 and 8. `least` is added to each channel's weight."""

    def __init__(self, channels: int, least: float = 0) -> None:
        super().__init__()
        self.least = least
        hidden = max(channels // 2, 4)
        self.mlp = nn.Sequential(nn.Linear(channels, hidden), nn.LeakyReLU(LEAK), nn.Linear(hidden, channels))

    def forward(self, x: Tensor) -> Tensor:
        return x * (torch.sigmoid(self.mlp(spatial_mean(x).flatten(1))) + self.least)[..., None, None]

"""Image filters on (B, C, H, W) tensors."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def grey(image: Tensor) -> Tensor:
    return image.mean(-3, keepdim=True)


def chroma(log_colour: Tensor) -> Tensor:
    """Log colour minus its mean over the channels."""
    return log_colour - grey(log_colour)


def spatial_median(image: Tensor) -> Tensor:
    """Each channel's median, (B, C, 1, 1)."""
    return image.flatten(2).median(2).values[..., None, None]


def halve(image: Tensor) -> Tensor:
    """The mean of each 2×2 block."""
    rows = image[..., 0::2, :] + image[..., 1::2, :]
    return (rows[..., 0::2] + rows[..., 1::2]) * 0.25


class _BilinearDouble(torch.autograd.Function):
    """Bilinear 2× upsampling whose backward pass is a gather.

    The backward pass that `torch.compile` derives is a scatter, which takes a quarter of a training step on a GPU.
    """

    @staticmethod
    def forward(context: object, image: Tensor) -> Tensor:
        return F.interpolate(image, scale_factor=2.0, mode="bilinear")

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        return _double_transpose(_double_transpose(gradient, -1), -2)


def _double_transpose(fine: Tensor, axis: int) -> Tensor:
    """The transpose of bilinear doubling, along one of the last two axes."""
    size, after = fine.shape[axis], (slice(None),) * (-1 - axis)
    at = torch.arange(size, device=fine.device).view(-1, *[1] * len(after))
    weighted = fine * torch.where((at == 0) | (at == size - 1), 4 / 3, 1)  # an edge pixel has only one source
    padded = F.pad(weighted, (0, 0) * len(after) + (1, 1))
    a, b, c, d = (padded[..., first : first + size : 2, *after] for first in range(4))  # type: ignore[index]
    return (a + d) * 0.25 + (b + c) * 0.75


def upsample(image: Tensor, shape: Sequence[int]) -> Tensor:
    """Bilinear upsampling to `shape`, with a faster gradient for exact doubling under `torch.compile`."""
    if image.requires_grad and torch.compiler.is_compiling() and tuple(shape) == _doubled_shape(image):
        return _BilinearDouble.apply(image)
    return F.interpolate(image, shape, mode="bilinear")


def _doubled_shape(image: Tensor) -> tuple[int, int]:
    return 2 * image.shape[-2], 2 * image.shape[-1]


def double(image: Tensor) -> Tensor:
    return upsample(image, _doubled_shape(image))


def finest(image: Tensor) -> Tensor:
    """The finest Laplacian band: the detail that is lost by halving the image."""
    return image - upsample(F.avg_pool2d(image, 2, ceil_mode=True), image.shape[-2:])


def gradient(image: Tensor) -> Tensor:
    """Central differences of (B, 1, H, W), to the right and upwards, (B, 2, H, W). They are not divided by 2."""
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    right, up = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., :-2, 1:-1] - padded[..., 2:, 1:-1]
    return torch.cat([right, up], 1)


def resize(image: Tensor, shape: tuple[int, int]) -> Tensor:
    """Resamples to `shape`, with a box filter when shrinking by whole factors and a tent filter otherwise."""
    height, width = image.shape[-2:]
    if height % shape[0] == 0 and width % shape[1] == 0:
        return F.avg_pool2d(image, (height // shape[0], width // shape[1]))
    return F.interpolate(image, shape, mode="bilinear", antialias=True)


def blur_3x3(image: Tensor, variance: Tensor | float) -> Tensor:
    """A separable 3×3 blur with the given variance, at most 2/3 of a square pixel. Edges are replicated."""
    for axis in (-1, -2):
        size = image.shape[axis]
        padded = torch.cat([image.narrow(axis, 0, 1), image, image.narrow(axis, size - 1, 1)], axis)
        image = torch.lerp(image, (padded.narrow(axis, 0, size) + padded.narrow(axis, 2, size)) / 2, variance)
    return image


def blur_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    """The (size, size) matrix of a 1-D Gaussian blur of `sigma` pixels, with rows that sum to 1."""
    at = torch.arange(size, device=device)
    logits = (at[:, None] - at).square() * (-0.5 / sigma**2)
    # Cut the tails: they would be subnormal numbers, which are slow.
    return F.threshold(logits, -8, -torch.inf).softmax(1)


def blur(image: Tensor, sigma: float) -> Tensor:
    """Gaussian blur, renormalised at the edges. Two matrix products: the fastest way up to a few hundred pixels."""
    height, width = image.shape[-2:]
    down = blur_matrix(height, sigma, image.device)
    return down @ image @ (down if width == height else blur_matrix(width, sigma, image.device)).T

"""The four decoders: from one point's grey measurements to its lumitexels, normal and position."""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from svcap.multiplex.encoder import Encoder
from svcap.multiplex.lumitexel import project_to_tangent
from svcap.multiplex.rig import EmitterTable, Rig
from svcap.network.precision import computing_in
from svcap.rendering.tensors import constant

DIFFUSE_BLOCK = 8  # a diffuse lumitexel has one value for each block of this many emitters a side
DROPOUT = 0.1


@dataclass(frozen=True)
class NetworkConfig:
    """The hyperparameters that, with the rig, decide a network's shape. The defaults are the shipped weights'."""

    pattern_block: int = 4  # the spacing of the patterns' knots, in emitters
    width: int = 256
    trunk_blocks: int = 2
    normal_blocks: int = 3
    lobes: int = 2  # in `FactorisedOutput`; 0 selects `FullOutput`
    measurements: int = 16  # signed patterns, of two photos each


class ResidualMLP(nn.Module):
    """A linear layer, followed by residual blocks of two fully connected layers each."""

    def __init__(self, inputs: int, width: int, blocks: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Dropout(DROPOUT), nn.Linear(width, width))
            for _ in range(blocks)
        )
        self.precision: torch.dtype | None = None  # the blocks' 16-bit autocast type, if any

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        with computing_in(self.precision, x.device):
            for block in self.blocks:
                x = x + block(x)
        return x


def _head(*widths: int) -> nn.Sequential:
    layers = [nn.Linear(a, b) for a, b in pairwise(widths)]
    layers[-1].weight.data *= 0.1
    return nn.Sequential(*(part for layer in layers for part in (nn.SiLU(), layer)))


class FullOutput(nn.Module):
    """The paper's specular decoder, with one output for each emitter."""

    def __init__(self, rig: Rig, width: int) -> None:
        super().__init__()
        self.head = _head(width, width, len(rig.weights))

    def code(self, features: Tensor, normal: Tensor) -> Tensor:
        return self.head[:-1](features)

    def forward(self, code: Tensor, indices: Tensor | None = None) -> Tensor:
        """The specular lumitexel, (B, N), or its values at the emitters `indices`, (B, K)."""
        values = F.softplus(self.head[-1](code), beta=5).expm1()
        return values if indices is None else values.take_along_dim(indices, 1)


class FactorisedOutput(nn.Module):
    """A compact specular decoder: a sum of elliptical lobes over the emitters' half vectors, times a smooth gain.

    `FullOutput` has a row of weights for each emitter, and needs far more training to make a sharp highlight.
    """

    def __init__(self, rig: Rig, width: int, lobes: int) -> None:
        super().__init__()
        self.head = _head(width, width, 7 * lobes + 3)
        source, facing = rig.emitters
        towards = F.normalize(source, dim=0)
        falloff = (-(towards * facing).sum(0) * (rig.distance / source.norm(dim=0)).square()).log2()
        half = F.normalize(towards + rig.camera.axes[2, :, None], dim=0)
        self.table = nn.Buffer(torch.stack([*half, *towards, falloff, torch.ones_like(falloff)], 1), persistent=False)
        self.axes = nn.Buffer(rig.camera.axes, persistent=False)

    def code(self, features: Tensor, normal: Tensor) -> Tensor:
        """The lobes' coefficients, (B, 3 lobes + 1, 8), which `forward` multiplies by each emitter's row of `table`.

        The products are each lobe's x, each lobe's y, each lobe's log₂ gain, and a soft mask for the horizon.
        """
        outputs, normal = self.head(features), normal.detach()[:, None]
        log_gain, sharpness, stretch, offset = outputs[:, 3:].unflatten(1, (-1, 7)).split((1, 1, 2, 3), 2)
        centre = F.normalize(normal + 0.1 * offset, dim=2)
        right, _, back = self.axes
        # A basis for each lobe: the camera's right, under the shortest rotation from its axis to the lobe's centre.
        e1 = project_to_tangent(centre, right - (centre @ right)[..., None] * back / (1.001 + centre @ back)[..., None])
        e2 = torch.linalg.cross(centre, e1)
        p, q = stretch.split(1, 2)
        w = (1 + p * p + q * q).sqrt()
        sharpness = (sharpness + 1.5 - torch.arange(log_gain.shape[1], device=log_gain.device)[:, None]).clamp(-2, 6)
        x, y = (F.pad(row * sharpness.exp(), (0, 5)) for row in ((w + p) * e1 + q * e2, q * e1 + (w - p) * e2))
        gain_gradient = outputs[:, None, :3].expand_as(centre)
        mirrored = 2 * (centre @ back)[..., None] * centre - back
        log_gain = (1.5 * log_gain + 3 * sharpness - 6).clamp(max=17) - (gain_gradient * mirrored).sum(2, keepdim=True)
        gain = torch.cat([torch.zeros_like(gain_gradient), gain_gradient, torch.ones_like(log_gain), log_gain], 2)
        horizon = torch.cat([torch.zeros_like(normal), normal * 6, constant((0, 0.5), normal).expand(len(x), 1, 2)], 2)
        return torch.cat([x, y, gain, horizon], 1)

    def forward(self, code: Tensor, indices: Tensor | None = None) -> Tensor:
        """The specular lumitexel, (B, N), or its values at the emitters `indices`, (B, K) or (1, K)."""
        values = code @ (self.table if indices is None else F.embedding(indices, self.table).squeeze(0)).mT
        x, y, gain = values[:, :-1].chunk(3, 1)
        bumps = gain.clamp(max=20).exp2_() / (x * x).addcmul_(y, y).add_(1).square_()
        return reduce(torch.add, bumps.unbind(1)) * values[:, -1].clamp(0, 1)


class Decoded(NamedTuple):
    """The network's predictions for B points, in the rig's frame."""

    diffuse: Tensor  # (B, coarse emitters): the diffuse lumitexel
    specular_code: Tensor  # `Network.specular` expands this to the specular lumitexel
    normal: Tensor  # (B, 3)
    position: Tensor  # (B, 3)


class Network(nn.Module):
    """The autoencoder of Kang et al.: a rig's light patterns, and the decoders of photos taken under them."""

    def __init__(self, rig: Rig, design: NetworkConfig) -> None:
        super().__init__()
        self.rig, self.design, self.coarse_rig, width = rig, design, rig.coarsened(DIFFUSE_BLOCK), design.width
        self.emitters, self.coarse_emitters = EmitterTable(rig.emitters), EmitterTable(self.coarse_rig.emitters)
        self.encoder = Encoder(rig, design.pattern_block, design.measurements)
        self.trunk = ResidualMLP(design.measurements + 1, width, design.trunk_blocks)
        self.diffuse_head = _head(width, width // 4, len(self.coarse_rig.weights))
        self.specular = FactorisedOutput(rig, width, design.lobes) if design.lobes else FullOutput(rig, width)
        self.position_head = _head(width, width // 4, 3)
        self.normal = ResidualMLP(design.measurements, width, design.normal_blocks)
        self._to_camera = tuple(rig.camera.axes[2].tolist())
        self.normal_head = _head(width, 3)

    def forward(self, photos: Tensor) -> Decoded:
        """Decode `photos`, (B, photos): grey radiance, relative to that of an emitter at full power."""
        measurements = self.encoder(photos)
        rms = (measurements.square().mean(1, keepdim=True) + 1e-10).sqrt()
        normalised = measurements / rms
        features = self.trunk(torch.cat([normalised, rms.clamp(min=1e-4).log() + 3], 1))
        mean_normal = (0, 0, 1) if self.rig.max_tilt_degrees else self._to_camera
        normal = F.normalize(self.normal_head(self.normal(normalised)) + constant(mean_normal, normalised), dim=1)
        position = self.position_head(features) * constant(self.rig.volume, normalised)
        return Decoded(self.diffuse_head(features) * 0.3, self.specular.code(features, normal), normal, position)

"""From tiles of reflectance to the integers of a material's files, so that full-size maps never exist as floats."""

import numpy as np
import torch
from torch import Tensor

from svcap.estimation.planes import LinearMaps
from svcap.material.encodings import linear16_to_srgb8
from svcap.rendering.brdf import MIN_ROUGHNESS
from svcap.rendering.grid import Grid

# Of a map's 16 bits, the lowest would hold only noise, and take a third of its file. These steps leave 10 bits of
# roughness, and 12 of a normal, which is 0.03°.
ROUGHNESS_STEP, NORMAL_STEP = 64, 16


class QuantisedMaps:
    """A material's maps as integer images, filled a tile at a time."""

    def __init__(self, whole: Grid, device: torch.device) -> None:
        self.whole = whole
        kinds = {"diffuse": (3, torch.uint8), "specular": (3, torch.uint8), "roughness": (1, torch.uint16)}
        kinds["normal"] = 3, torch.uint16
        self._maps = {
            name: torch.empty(*whole.shape, c, dtype=kind, device=device) for name, (c, kind) in kinds.items()
        }
        self._srgb = torch.from_numpy(linear16_to_srgb8()).to(device)

    def put(self, maps: LinearMaps, tile: Grid) -> None:
        """Quantise and store one tile. `maps` are overwritten, and may run past the right and bottom edges."""
        targets = {name: image[self.whole.window(tile)] for name, image in self._maps.items()}
        height, width, _ = targets["normal"].shape
        maps = maps.map(lambda planes: planes[0, :, :height, :width])
        for name, albedo in (("diffuse", maps.diffuse), ("specular", maps.specular)):
            index = albedo.mul_(65535).add_(0.5).int().clamp_(0, 65535)
            _interleave(self._srgb.index_select(0, index.flatten()).view_as(index), targets[name])
        roughness = _rounded(maps.roughness.mul_(65535), ROUGHNESS_STEP)
        _interleave(roughness.clamp_(min=round(MIN_ROUGHNESS * 65535)), targets["roughness"])
        x, y = maps.slope
        z = (x * x).addcmul_(y, y).add_(1).rsqrt_().mul_(32767.5)
        _interleave(_rounded(torch.stack([x * z, y * z, z]).add_(32767.5), NORMAL_STEP), targets["normal"])

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: image.cpu().numpy() for name, image in self._maps.items()}


def _rounded(levels: Tensor, step: int) -> Tensor:
    return levels.div_(step).round_().mul_(step).clamp_(max=65535)


def _interleave(planes: Tensor, target: Tensor) -> None:
    """Copy (C, H, W) into (H, W, C) a plane at a time, which is several times faster than one permuted copy."""
    for channel, plane in enumerate(planes.to(target.dtype)):
        target[..., channel] = plane

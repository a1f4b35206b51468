"""Rendering points under the patterns at a small fraction of the cost of a whole lumitexel, as in lightcuts.

Emitters are clustered in a quadtree. Each point is lit by a cut through the tree: single emitters in its highlight, and
larger blocks away from it.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from svcap.multiplex.lumitexel import LightGeometry, Points, ShadingTerms, light_geometry
from svcap.multiplex.rig import Emitters, EmitterTable, Rig
from svcap.multiplex.shading import Shading
from svcap.rendering.tensors import constant

MAX_ROOTS = 400
SPLITS, LEAF_SPLITS = 48, 32  # blocks that a cut splits in four: at each level, and at the last


class LightCut(NamedTuple):
    """The K blocks of emitters that approximate the rig for each of B points."""

    geometry: LightGeometry  # its irradiance includes each block's sum of `Rig.weights`
    patterns: Tensor  # (B, K, P), or (K, P) if all points share a cut: each pattern's mean over each block
    emitter_alpha2: float

    def select(self, index: Tensor) -> "LightCut":
        patterns = self.patterns.index_select(0, index) if self.patterns.ndim == 3 else self.patterns
        return LightCut(self.geometry.select(index), patterns, self.emitter_alpha2)

    def shade(self, points: Points) -> Shading:
        """Shade `points`, whose highlights must be near those that the cut was chosen for."""
        return Shading(self.geometry, points, self.emitter_alpha2)

    def radiance(self, shading: Shading) -> ShadingTerms:
        """The shaded points' radiance under each pattern. Each term is (B, P)."""
        return ShadingTerms(*(torch.stack(shading.terms(), 1) @ self.patterns).unbind(1))


class LightTree(nn.Module):
    """A quadtree over each panel's emitters, stored level by level from the leaves to the roots.

    Block 0 emits nothing. It pads cuts, and replaces the missing children of blocks at the edge of an odd-sized level.
    """

    def __init__(self, rig: Rig, patterns: Tensor) -> None:
        """Build the tree for `patterns`, (P, N)."""
        super().__init__()
        images = rig.panel_images(torch.cat([torch.ones_like(patterns[:1]), *rig.emitters, patterns]) * rig.weights)
        levels = [torch.cat([image.flatten(1) for image in images], 1)]
        children, first = [torch.zeros(1 + len(rig.weights), 4, dtype=torch.long)], 1
        while (count := levels[-1].shape[1]) > max(MAX_ROOTS, len(images)):
            indices = torch.arange(first, first := first + count).split([image[0].numel() for image in images])
            quads = [_split_2x2(index.view_as(image[:1])) for index, image in zip(indices, images, strict=True)]
            children.append(torch.cat([quad.flatten(1) for quad in quads], 1).T)
            images = [_split_2x2(image).unflatten(0, (-1, 4)).sum(1) for image in images]
            levels.append(torch.cat([image.flatten(1) for image in images], 1))
        sums = torch.cat(levels, 1)
        position, normal, means = (sums[1:] / sums[0]).split((3, 3, len(patterns)))
        self.rig, self.depth, self.first_root = rig, len(levels) - 1, first
        padded = Emitters(F.pad(position, (1, 0), value=rig.distance), F.pad(normal * sums[0], (1, 0)))
        self.blocks = EmitterTable(padded)
        self.patterns = nn.Buffer(F.pad(means, (1, 0)).T.contiguous(), persistent=False)
        self.child_indices = nn.Buffer(torch.cat(children), persistent=False)
        self.roots = position.T[-count:]  # (R, 3): their positions, kept on the CPU for shadow rays
        towards = F.normalize(self.roots)
        # The most roots that can be above one point's horizon.
        self.max_visible_roots = int((towards @ self.roots.T > -max(rig.volume)).sum(1).max())

    def cut(self, points: Points, visible: Tensor | None = None) -> LightCut:
        """Choose each point's cut. `visible`, (B, R), is the unshadowed fraction of each of the `roots`."""
        nodes = torch.arange(self.first_root, len(self.patterns), device=self.patterns.device)
        nodes = nodes.expand(len(points.alpha), -1)
        emitters = Emitters(*(values[:, self.first_root :] for values in self.blocks()))
        patterns, kept, visibilities = self.patterns[self.first_root :], [], []
        for height in range(self.depth, 0, -1):
            # The lobe is widened by the blocks' size, so that a narrow highlight cannot fall between their centres.
            block_alpha2 = self.rig.emitter_alpha2 * (1 + 2 * 4**height)
            priority = _split_priority(self.rig, points, emitters.position, block_alpha2).mul_(nodes > 0)
            split = priority.topk(min(SPLITS if height > 1 else LEAF_SPLITS, nodes.shape[1]), sorted=False).indices
            unsplit = (priority > 0).scatter_(1, split, False)
            count = (self.max_visible_roots if height == self.depth else nodes.shape[1]) - split.shape[1]
            kept.append(_compact(nodes, unsplit, count))
            if visible is not None:
                visibilities.append(_compact(visible, unsplit, count))
                visible = visible.gather(1, split).repeat_interleave(4, 1)
            nodes = F.embedding(nodes.gather(1, split), self.child_indices).flatten(1)
            if height == 1:
                nodes = torch.cat([*kept, nodes], 1)
                patterns = F.embedding(nodes, self.patterns)
            emitters = self.blocks(nodes)
        geometry = light_geometry(self.rig, points.position, emitters)
        if visible is not None:
            geometry.irradiance.mul_(torch.cat([*visibilities, visible], 1))
        return LightCut(geometry, patterns, self.rig.emitter_alpha2)


def _split_priority(rig: Rig, points: Points, positions: Tensor, block_alpha2: float) -> Tensor:
    """GGX's √D up to a factor, (B, K), for light from `positions`, (3, K) or (B, 3, K); 0 below the horizon."""
    frame = points.frame
    wo = F.normalize(frame @ (constant(rig.camera.position, frame) - points.position)[..., None], dim=1)
    x, y, z = (frame @ positions).sub_(frame @ points.position[..., None]).unbind(1)
    distance = (x * x).addcmul_(y, y).addcmul_(z, z).sqrt_()
    # The squared components of the half vector, scaled by the distance to spare a division.
    xx, yy, zz = (torch.addcmul(a, b, distance).square_() for a, b in zip((x, y, z), wo.unbind(1), strict=True))
    inverse_x, inverse_y = (points.alpha.square() + block_alpha2).reciprocal().split(1, 1)
    stretched = torch.addcmul(zz, xx, inverse_x).addcmul_(yy, inverse_y)
    return xx.add_(yy).add_(zz).div_(stretched).mul_(z.clamp_(0, 1e-3))


def _compact(values: Tensor, mask: Tensor, count: int) -> Tensor:
    """The first `count` values of each row where `mask` is true, padded with zeros."""
    destinations = mask.cumsum(1).mul_(mask)
    packed = values.new_zeros(len(values), values.shape[1] + 1).scatter_(1, destinations, values)
    return packed[:, 1 : max(count, 0) + 1]  # column 0 took the masked-out values


def _split_2x2(image: Tensor) -> Tensor:
    """Move each 2×2 block into the channels: (C, H, W) to (4 C, H / 2, W / 2). Odd sides are padded with zeros."""
    return F.pixel_unshuffle(F.pad(image, (0, image.shape[2] % 2, 0, image.shape[1] % 2)), 2)

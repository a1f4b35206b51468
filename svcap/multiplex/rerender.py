"""Re-rendering points under the patterns, at a small part of the cost of a whole lumitexel.

Emitters are merged in a quadtree. A point takes single emitters in its highlight, and larger blocks away from it.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from svcap.multiplex.lumitexel import Incidence, Parts, Points, incidence
from svcap.multiplex.rig import Emitters, EmitterTable, Rig
from svcap.multiplex.shading import Shading
from svcap.rendering.tensors import constant

MOST_ROOTS = 400
SPLITS, LEAF_SPLITS = 48, 32  # blocks that are split in four at each level, and at the finest


class Lighting(NamedTuple):
    """The K blocks that stand for a rig at each of B points."""

    incidence: Incidence  # whose irradiance has the blocks' `Rig.weights` in it
    patterns: Tensor  # (B, K, P), or (K, P) if all points have the same blocks: the mean over each
    blur: float

    def select(self, index: Tensor) -> "Lighting":
        patterns = self.patterns.index_select(0, index) if self.patterns.ndim == 3 else self.patterns
        return Lighting(self.incidence.select(index), patterns, self.blur)

    def shade(self, points: Points) -> Shading:
        """For points like those that the blocks were chosen for."""
        return Shading(self.incidence, points, self.blur)

    def radiance(self, shading: Shading) -> Parts:
        """Under each pattern, (B, P)."""
        return Parts(*(torch.stack(shading.parts(), 1) @ self.patterns).unbind(1))


class EmitterTree(nn.Module):
    """Block 0 is empty, and stands for the children that a block at a panel's odd edge lacks. The roots come last."""

    def __init__(self, rig: Rig, patterns: Tensor) -> None:
        """`patterns` is (P, N)."""
        super().__init__()
        images = rig.by_panel(torch.cat([torch.ones_like(patterns[:1]), *rig.emitters, patterns]) * rig.weights)
        levels = [torch.cat([image.flatten(1) for image in images], 1)]
        children, first = [torch.zeros(1 + len(rig.weights), 4, dtype=torch.long)], 1
        while (count := levels[-1].shape[1]) > max(MOST_ROOTS, len(images)):
            indices = torch.arange(first, first := first + count).split([image[0].numel() for image in images])
            quads = [_quads(index.view_as(image[:1])) for index, image in zip(indices, images, strict=True)]
            children.append(torch.cat([quad.flatten(1) for quad in quads], 1).T)
            images = [_quads(image).unflatten(0, (-1, 4)).sum(1) for image in images]
            levels.append(torch.cat([image.flatten(1) for image in images], 1))
        sums = torch.cat(levels, 1)
        position, normal, means = (sums[1:] / sums[0]).split((3, 3, len(patterns)))
        self.rig, self.depth, self.first_root = rig, len(levels) - 1, first
        self.blocks = EmitterTable(
            Emitters(F.pad(position, (1, 0), value=rig.distance), F.pad(normal * sums[0], (1, 0)))
        )
        self.patterns = nn.Buffer(F.pad(means, (1, 0)).T.contiguous(), persistent=False)
        self.quarters = nn.Buffer(torch.cat(children), persistent=False)
        self.roots = position.T[-count:]  # their positions, which stay on the host for casting shadows
        towards = F.normalize(self.roots)
        self.most_lit = int((towards @ self.roots.T > -max(rig.volume)).sum(1).max())  # above any one horizon

    def lighting(self, points: Points, visible: Tensor | None = None) -> Lighting:
        """`visible`, (B, R), is the share of each of the `roots` that lights a point."""
        nodes = torch.arange(self.first_root, len(self.patterns), device=self.patterns.device)
        nodes = nodes.expand(len(points.alpha), -1)
        emitters = Emitters(*(values[:, self.first_root :] for values in self.blocks()))
        patterns, kept, shares = self.patterns[self.first_root :], [], []
        for height in range(self.depth, 0, -1):
            priority = _split_priority(self.rig, points, emitters.position, self.rig.blur * (1 + 2 * 4**height))
            priority *= nodes > 0
            split = priority.topk(min(SPLITS if height > 1 else LEAF_SPLITS, nodes.shape[1]), sorted=False).indices
            whole = (priority > 0).scatter_(1, split, False)
            count = (self.most_lit if height == self.depth else nodes.shape[1]) - split.shape[1]
            kept.append(_packed(nodes, whole, count))
            if visible is not None:
                shares.append(_packed(visible, whole, count))
                visible = visible.gather(1, split).repeat_interleave(4, 1)
            nodes = F.embedding(nodes.gather(1, split), self.quarters).flatten(1)
            if height == 1:
                nodes = torch.cat([*kept, nodes], 1)
                patterns = F.embedding(nodes, self.patterns)
            emitters = self.blocks(nodes)
        falling = incidence(self.rig, points.position, emitters)
        if visible is not None:
            falling.irradiance.mul_(torch.cat([*shares, visible], 1))
        return Lighting(falling, patterns, self.rig.blur)


def _split_priority(rig: Rig, points: Points, positions: Tensor, blur: float) -> Tensor:
    """(B, K): √D, unnormalised, for light from `positions`, (3, K) or (B, 3, K); 0 where they are below the horizon."""
    frame = points.frame
    wo = F.normalize(frame @ (constant(rig.camera.position, frame) - points.position)[..., None], dim=1)
    x, y, z = (frame @ positions).sub_(frame @ points.position[..., None]).unbind(1)
    distance = (x * x).addcmul_(y, y).addcmul_(z, z).sqrt_()
    xx, yy, zz = (torch.addcmul(a, b, distance).square_() for a, b in zip((x, y, z), wo.unbind(1), strict=True))
    inverse_x, inverse_y = (points.alpha.square() + blur).reciprocal().split(1, 1)
    stretched = torch.addcmul(zz, xx, inverse_x).addcmul_(yy, inverse_y)
    return xx.add_(yy).add_(zz).div_(stretched).mul_(z.clamp_(0, 1e-3))


def _packed(values: Tensor, wanted: Tensor, count: int) -> Tensor:
    """The first `count` wanted values of each row, and zeros after them."""
    places = wanted.cumsum(1).mul_(wanted)
    return values.new_zeros(len(values), values.shape[1] + 1).scatter_(1, places, values)[:, 1 : max(count, 0) + 1]


def _quads(image: Tensor) -> Tensor:
    """(C, H, W) to (4 C, H / 2, W / 2), rounding up with zeros."""
    return F.pixel_unshuffle(F.pad(image, (0, image.shape[2] % 2, 0, image.shape[1] % 2)), 2)

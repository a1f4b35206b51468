"""Carrying texture on through the highlight, where glare and clipping leave the photo too little of it.

No regression can bring that texture back, so what is missing is quilted from the best-matching parts of the sample.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from svcap.estimation.finish.overview import TEXTURE_SCALE, Correction, Overview
from svcap.estimation.planes import MAP_CHANNELS, Coded
from svcap.estimation.pyramid import Field
from svcap.rendering.filters import blur, grey
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import constant

Box = tuple[slice, slice]
# Lengths are in pixels of `Overview.texture`.
BLOCK, OVERLAP = 20, 6  # the side of a patch, and how far around it must match
GRAIN_SCALE, SPREAD = 1.5, 4.0  # the amount of texture is that of the detail finer than the first, over the second
SHARES = (0.3, 0.6)  # of a pixel's light: gloss starts to hide diffuse at the first, and does at the second
GLARE = 0.3  # of white: a clipped pixel is a light colour, and no hole, unless the fitted highlight is this bright
MEAN_OVER_MEDIAN = 3  # of a texture's squares, at most; 2.2 for a Gaussian one
REUSE = 0.05  # what a donor loses, as a correlation, each time that it is taken
UNLIKE = 0.65  # in log diffuse: a donor that is so much lighter or darker is another material, or print
BOLDEST = 8.0  # times the usual detail: a bolder detail is a mark, and is not copied whole


class _Patch(NamedTuple):
    """Its windows are of the full-size maps."""

    target: Grid
    offset: tuple[int, int]  # rows and columns from the target to its donor
    weight: Field  # for each of the maps' channels


def _hidden(overview: Overview, grid: Grid) -> tuple[Tensor, Tensor]:
    """In [0, 1]: where the highlight hides diffuse, and where it has clipped and so hides all."""
    clipped = overview.scene.sample.resampled(grid).clipped.median(1, keepdim=True).values
    shading = overview.shading(grid)
    glare = grey(shading.highlight) * overview.flash.brightness > GLARE
    hole, share = (blur(clipped * glare, SPREAD) * 4 - 0.3).clamp(0, 1), shading.specular_share
    low = share.quantile(0.4).clamp(min=SHARES[0])  # a dark material is all glare, but some of it must be the donor
    veil = ((share - low) / ((1.001 - low) / 2).clamp(max=SHARES[1] - SHARES[0])).clamp(0, 1)
    return torch.maximum(veil, hole), hole


def _per_map(squares: Tensor) -> Tensor:
    """Each of the maps' channels replaced by the mean of its own map's."""
    return torch.cat([grey(part).expand_as(part) for part in squares.split(MAP_CHANNELS, 1)], 1)


def _quilt(texture: np.ndarray, hidden: np.ndarray, wanted: np.ndarray) -> list[tuple[Box, Box]]:
    """Targets and donors, from the rim inwards. Each matches what is there so far, so that lines and grain run on."""
    (height, width), patches = hidden.shape, []
    canvas, side = texture.copy(), BLOCK + 2 * OVERLAP
    if min(height, width) <= side:
        return []
    # The share of each place that is hidden, by its top left corner.
    spoiled = cv2.blur(hidden, (side, side), anchor=(0, 0)).astype(np.float32)[: height - side + 1, : width - side + 1]
    if not (usable := spoiled < 0.2).any():
        return []
    blocks = [
        np.s_[r : min(r + BLOCK, height), c : min(c + BLOCK, width)]
        for r in range(0, height, BLOCK)
        for c in range(0, width, BLOCK)
    ]
    for rows, columns in sorted(
        (block for block in blocks if wanted[block].max() > 0.2), key=lambda b: wanted[b].mean()
    ):
        top, left = (min(max(at.start - OVERLAP, 0), size - side) for at, size in ((rows, height), (columns, width)))
        cost = -cv2.matchTemplate(texture, canvas[top : top + side, left : left + side], cv2.TM_CCOEFF_NORMED)
        row, column = np.unravel_index(np.where(usable, cost + spoiled, np.inf).argmin(), cost.shape)
        down, across = int(row) - top, int(column) - left
        donor = np.s_[rows.start + down : rows.stop + down, columns.start + across : columns.stop + across]
        canvas[rows, columns] += texture[donor] * wanted[rows, columns]
        near = (slice(max(int(at) - BLOCK // 2, 0), int(at) + BLOCK // 2) for at in (row, column))
        spoiled[*near] += REUSE
        patches.append(((rows, columns), donor))
    return patches


def inpaint_texture(overview: Overview) -> Correction | None:
    """Adds to each map as much of a donor's detail as it lacks, compared with the parts that are free of glare."""
    (small, grid), full = overview.texture, overview.sample.grid
    veil, hole = _hidden(overview, grid)
    if not veil.any() or not (clear := veil[0, 0] < 0.1).any():
        return None
    broad, squares = blur(small, TEXTURE_SCALE), _per_map((small - blur(small, GRAIN_SCALE)).square()) + 1e-12
    amount = blur(squares, SPREAD)
    # The second median is the lower for print, whose edges are no texture to spread all over.
    medians = [image[0][:, clear].median(1).values.view(-1, 1, 1) for image in (amount, squares)]
    usual = torch.minimum(medians[0], MEAN_OVER_MEDIAN * medians[1])
    # Glare hides diffuse, but shows gloss and relief best. So a hole gets as much of those as its rim has.
    rim = blur(hole, 2 * SPREAD) * (hole == 0) + 1e-9
    is_diffuse = constant((1, 1, 1, 0, 0, 0, 0, 0, 0), veil).view(-1, 1, 1)
    usual = torch.lerp(usual.minimum((amount * rim).sum((2, 3), keepdim=True)[0] / rim.sum()), usual, is_diffuse)
    hidden = torch.lerp(hole, veil, is_diffuse)
    missing, level = hidden * (1 - amount / usual).clamp(min=0).sqrt(), grey(Coded(broad).log_diffuse)

    texture, wanted = grey(Coded(small - broad).log_diffuse), torch.maximum(missing[:, :1], missing[:, -1:])
    patches, bound = (
        [],
        BOLDEST * _per_map((small - broad).square())[0][:, clear].median(1).values.sqrt().view(-1, 1, 1),
    )
    for target, donor in _quilt(*torch.cat([texture, veil, wanted], 1)[0].cpu().numpy()):
        likeness = 1 / (1 + ((level[..., *donor] - level[..., *target]) / UNLIKE) ** 4)
        gain = ((usual / amount[..., *donor].mean((2, 3), keepdim=True)).sqrt() * 1.25).clamp(max=1.5)
        here, there = (full.nearest(grid.crop_to(box)) for box in (target, donor))
        offset = tuple(b.start - a.start for a, b in zip(full.window(here), full.window(there), strict=True))
        patches.append(_Patch(here, offset, Field(missing[..., *target] * likeness * gain, grid.crop_to(target))))

    def correction(maps: Coded, tile: Grid) -> None:
        for target, offset, weight in patches:
            if donor := full.overlap(target.shifted(*offset), tile.shifted(*offset)):
                part = donor.shifted(-offset[0], -offset[1])
                detail = overview.sample(donor).tensor - Field(broad, grid).at(donor)
                maps.tensor[..., *tile.window(part)].addcmul_(detail.clamp(-bound, bound), weight.at(part))

    return correction

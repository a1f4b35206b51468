"""Inpainting the texture that glare and clipping hide under the highlight.

No regression can recover that texture, so it is copied in patches from the best-matching other parts of the sample, the
donors.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from svcap.editing.synthesis.plan import Canvas, Donors, plan
from svcap.editing.synthesis.windows import Window, split_window
from svcap.estimation.finish.overview import TEXTURE_SCALE, Correction, Overview
from svcap.estimation.planes import MAP_CHANNELS, LogMaps
from svcap.estimation.pyramid import GridImage
from svcap.images.curves import soft_cutoff
from svcap.rendering.filters import blur, grey
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import constant, to_array

Box = tuple[slice, slice]
# Lengths are in pixels of `Overview.texture`.
BLOCK, OVERLAP = 24, 8  # the spacing of the patches, and how far each reaches beyond that
MIN_MISSING = 0.2  # of the usual texture: where less is missing, no patch is needed
LEVEL_WEIGHT = 0.15  # of a difference in broad log diffuse, beside one in texture, when donors are chosen
# The amount of texture is the energy of detail finer than the first, averaged over the second.
GRAIN_SCALE, WINDOW = 1.5, 4.0
GLARE_SHARES = (0.3, 0.6)  # the specular fractions of a pixel's light between which glare comes to hide diffuse
GLARE = 0.3  # of white: a clipped pixel is a light colour, and no hole, unless the fitted highlight is this bright
MEAN_OVER_MEDIAN = 3  # the most that a texture's mean square may be over its median square; it is 2.2 for a Gaussian
MAX_GAIN = 1.3  # on a donor that has less texture than is usual
MAX_LEVEL_DIFFERENCE = 0.65  # in log diffuse: a donor that is so much lighter or darker is another material, or print
OUTLIER_RATIO = 8.0  # times the median detail: stronger detail is a mark, and is clipped when copied


class _Patch(NamedTuple):
    """One copy of detail, in pixels of the full-size maps."""

    target: Grid
    offset: tuple[int, int]  # rows and columns from the target to its donor
    weight: GridImage  # for each of the maps' channels


def _hidden(overview: Overview, grid: Grid) -> tuple[Tensor, Tensor]:
    """Two masks in [0, 1]: `veil`, where veiling glare hides diffuse; and `hole`, where clipping hides every map."""
    clipped = overview.scene.sample.resampled(grid).clipped.median(1, keepdim=True).values
    shading = overview.shading(grid)
    glare = grey(shading.highlight) * overview.flash.brightness > GLARE
    hole, share = (blur(clipped * glare, WINDOW) * 4 - 0.3).clamp(0, 1), shading.specular_share
    # A dark material is all glare, but part of it must serve as donor.
    low = share.quantile(0.4).clamp(min=GLARE_SHARES[0])
    veil = ((share - low) / ((1.001 - low) / 2).clamp(max=GLARE_SHARES[1] - GLARE_SHARES[0])).clamp(0, 1)
    return torch.maximum(veil, hole), hole


def _per_map(squares: Tensor) -> Tensor:
    """Each of the maps' channels replaced by the mean of its own map's."""
    return torch.cat([grey(part).expand_as(part) for part in squares.split(MAP_CHANNELS, 1)], 1)


def _quilt(guide: Tensor, veil: Tensor, hole: Tensor, wanted: Tensor) -> Iterator[tuple[Box, Box, np.ndarray]]:
    """Plan patches by graph-cut synthesis. Yields each target, its donor, and the mask of the pixels that it supplies.

    Patches cover the pixels where `wanted` is above `MIN_MISSING`. `veil` and `hole` are as `_hidden` gives them, and
    all four images are (1, C, H, W).
    """
    planes = to_array(torch.cat([veil, hole, wanted, guide], 1)[0])
    flaws, known, pending = planes[..., 0], planes[..., 1] < 0.5, planes[..., 2] > MIN_MISSING
    if min(flaws.shape) <= BLOCK + 2 * OVERLAP:
        return
    cores = split_window(Window(0, 0, *flaws.shape), (BLOCK, BLOCK))
    cores.sort(key=lambda core: core.read(flaws).mean())  # from the rim inwards
    canvas = Canvas(planes[..., 3:].copy(), known, pending, np.ones_like(known))
    patches = plan(canvas, Donors([planes[..., 3:]], flaws=flaws * 0.99), cores, OVERLAP)
    labels = np.full(flaws.shape, -1)
    for label, patch in enumerate(patches):
        labels[patch.target.box][patch.mask] = label
    for label, patch in enumerate(patches):
        if len(kept := np.argwhere(labels == label)):
            first, last = kept.min(0), kept.max(0) + 1
            # With a pixel's margin for the fade, and no more, since the networks run again on each donor.
            inner = Window(*(first - patch.target.corner), *(last - first)).padded(1).clipped(patch.target.shape)
            target, donor = (inner.moved_to(inner.corner + each.corner).box for each in (patch.target, patch.source))
            yield target, donor, labels[target] == label


def inpaint_texture(overview: Overview) -> Correction | None:
    """Adds to each map as much of a donor's detail as it lacks, compared with the parts that are free of glare."""
    (small, grid), full = overview.texture, overview.sample.grid
    veil, hole = _hidden(overview, grid)
    if not veil.any() or not (clear := veil[0, 0] < 0.1).any():
        return None
    broad, squares = blur(small, TEXTURE_SCALE), _per_map((small - blur(small, GRAIN_SCALE)).square()) + 1e-12
    amount = blur(squares, WINDOW)
    # The usual amount of texture. For print, the median of the unblurred squares is the lower of the two, which keeps
    # its edges from being spread all over as texture.
    medians = [image[0][:, clear].median(1).values.view(-1, 1, 1) for image in (amount, squares)]
    usual = torch.minimum(medians[0], MEAN_OVER_MEDIAN * medians[1])
    # Glare hides diffuse, but shows gloss and relief best, so only the hole hides those. Each map gets no more texture
    # than it has at the rim of its hidden area.
    hidden = torch.lerp(hole, veil, constant((1, 1, 1, 0, 0, 0, 0, 0, 0), veil).view(-1, 1, 1))
    rim = blur(hidden, 2 * WINDOW) * (hidden < 0.1) + 1e-9
    usual = usual.minimum(((amount * rim).sum((2, 3)) / rim.sum((2, 3))).view(-1, 1, 1))
    missing, level = hidden * (1 - amount / usual).clamp(min=0).sqrt(), grey(LogMaps(broad).log_diffuse)

    # Glare weakens texture, so the guide image for matching is normalised to one amplitude all over.
    detail = LogMaps((small - broad) * torch.rsqrt(amount + usual) * usual.sqrt())
    guide = torch.cat([grey(detail.log_diffuse), detail.slope, LEVEL_WEIGHT * level], 1)
    bound = OUTLIER_RATIO * _per_map((small - broad).square())[0][:, clear].median(1).values.sqrt().view(-1, 1, 1)
    patches, lower = [], -bound
    levels, wanted, donor_amount = (image.cpu().numpy() for image in (level, missing, amount / usual))
    for target, donor, kept in _quilt(guide, veil, hole, torch.maximum(missing[:, :1], missing[:, -1:])):
        similarity = soft_cutoff(levels[..., *donor] - levels[..., *target], MAX_LEVEL_DIFFERENCE)
        gain = np.minimum(donor_amount[..., *donor].mean((2, 3), keepdims=True) ** -0.5, MAX_GAIN)
        weight = torch.from_numpy(wanted[..., *target] * similarity * gain * kept).to(small.device)
        here, there = (full.nearest(grid.crop_to(box)) for box in (target, donor))
        offset = tuple(b.start - a.start for a, b in zip(full.window(here), full.window(there), strict=True))
        patches.append(_Patch(here, offset, GridImage(weight, grid.crop_to(target))))

    def correction(maps: LogMaps, tile: Grid) -> None:
        for target, offset, weight in patches:
            if donor := full.overlap(target.shifted(*offset), tile.shifted(*offset)):
                part = donor.shifted(-offset[0], -offset[1])
                detail = overview.sample(donor).tensor - GridImage(broad, grid).at(donor)
                maps.tensor[..., *tile.window(part)].addcmul_(detail.clamp(lower, bound), weight.at(part))

    return correction

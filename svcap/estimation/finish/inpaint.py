"""Carry texture on through the highlight, where glare and clipping leave the photo too little of it.

No regression can bring that texture back, so what is missing is quilted from the best-matching parts of the sample.
"""

from typing import NamedTuple

import cv2
import numpy as np

from svcap.estimation.fitting.uniform import Fit
from svcap.material.images import fit_within, to_float
from svcap.material.material import Material
from svcap.photo.capture import Capture
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array

Box = tuple[slice, slice]
SIZE = 256  # at which the glare is outlined and donors are chosen; the lengths below are in these pixels
BLOCK, OVERLAP = 20, 6  # the side of a piece, and how far around it must match
TEXTURE_SCALE = 4.0  # only finer detail than this is copied
GRAIN_SCALE, SPREAD = 1.5, 4.0  # the amount of texture is that of the detail finer than the first, over the second
SHARES = (0.3, 0.6)  # of a pixel's light: gloss starts to hide diffuse at the first, and does at the second
MEAN_OVER_MEDIAN = 3  # of a texture's squares, at most; 2.2 for a Gaussian one
REUSE = 0.05  # what a donor loses, as a correlation, each time that it is taken
UNLIKE = 0.3  # in log sRGB: a donor that is so much lighter or darker is another material, or print
BOLDEST = 3.0  # times a piece's usual detail: a bolder detail is a mark, and is not copied whole


class Piece(NamedTuple):
    target: Box
    donor: Box


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma).reshape(image.shape)


def _hidden(capture: Capture, fit: Fit, grid: Grid, least_glare: float) -> tuple[np.ndarray, np.ndarray]:
    """In [0, 1]: where the highlight hides diffuse, and where it has clipped and so hides all."""
    clipped = to_float(fit_within(capture.clipped, SIZE))
    shading = fit.shading(grid.resized(*clipped.shape[:2]).points(fit.diffuse.device))
    glare = to_array(shading.highlight[0] * fit.flash.brightness).mean(2)
    hole = np.clip(_blur(np.median(clipped, axis=2) * (glare > least_glare), SPREAD) * 4 - 0.3, 0, 1)
    share = to_array(shading.specular_share[0])[..., 0]
    low = max(SHARES[0], float(np.quantile(share, 0.4)))  # a dark material is all glare, but some must give
    veil = np.clip((share - low) / min(SHARES[1] - SHARES[0], (1.001 - low) / 2), 0, 1)
    return np.maximum(veil, hole), hole


def _amount(image: np.ndarray, clear: np.ndarray) -> tuple[np.ndarray, float]:
    """The local variance of the finest detail, and how much of it the `clear` part has all over, unlike print."""
    squares = np.square(image - _blur(image, GRAIN_SCALE)).mean(2) + 1e-12
    local = _blur(squares, SPREAD)
    return local, float(min(np.median(local[clear]), MEAN_OVER_MEDIAN * np.median(squares[clear])))


def _quilt(texture: np.ndarray, hidden: np.ndarray, wanted: np.ndarray) -> list[Piece]:
    """From the rim inwards, each block's best match to what is there so far, so that lines and grain run on."""
    (height, width), pieces = hidden.shape, []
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
        pieces.append(Piece((rows, columns), donor))
    return pieces


def fill_highlight(material: Material, capture: Capture, fit: Fit, grid: Grid, least_glare: float) -> None:
    """Add the texture that is missing under the highlight, in place. `grid` is the material's.

    Where the fitted highlight is fainter than `least_glare`, what clipped was a light colour, and is left alone.
    """
    veil, hole = _hidden(capture, fit, grid, least_glare)
    if not veil.any() or not (clear := veil < 0.1).any():
        return
    small = {name: np.atleast_3d(fit_within(image, SIZE)).astype(np.float32) for name, image in material.stored.items()}
    low = {name: _blur(image, TEXTURE_SCALE) for name, image in small.items()}
    amounts, usual = {}, {}
    for name, image in small.items():
        amounts[name], usual[name] = _amount(image, clear)
    missing = {
        name: (veil if name == "diffuse" else hole) * np.sqrt(np.clip(1 - amount / usual[name], 0, 1))
        for name, amount in amounts.items()
    }
    texture, level = (small["diffuse"] - low["diffuse"]).mean(2), np.log(low["diffuse"].mean(2) + 1)
    scale = np.divide(material.shape, veil.shape)
    for target, donor in _quilt(texture, veil, np.maximum(missing["diffuse"], missing["normal"])):
        starts, stops = (
            np.rint(np.multiply([getattr(at, end) for at in target], scale)).astype(int) for end in ("start", "stop")
        )
        size = stops - starts
        origin = np.minimum(np.rint(np.multiply([at.start for at in donor], scale)).astype(int), material.shape - size)
        likeness = 1 / (1 + ((level[donor] - level[target]) / UNLIKE) ** 4)
        for name, stored in material.stored.items():
            if (weight := missing[name][target] * likeness).max() < 0.05:
                continue
            here, there = (stored[r : r + size[0], c : c + size[1]] for r, c in (starts, origin))
            weight = weight * min(np.sqrt(usual[name] / amounts[name][donor].mean()) * 1.25, 1.5)
            weight, base = (np.atleast_3d(cv2.resize(each, size[::-1].tolist())) for each in (weight, low[name][donor]))
            detail = there - base
            bound = BOLDEST * 1.5 * np.median(np.abs(detail[::3, ::3]))
            patched = here + detail.clip(-bound, bound) * weight
            if name == "normal":  # keep unit length
                x, y = np.moveaxis(patched[..., :2] / 32767.5 - 1, -1, 0)
                patched[..., 2] = (np.sqrt(np.maximum(1 - x**2 - y**2, 0)) + 1) * 32767.5
            here[:] = np.rint(patched).clip(0, np.iinfo(stored.dtype).max)

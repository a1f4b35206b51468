"""Carry texture on through a clipped highlight, where the photo shows none."""

from itertools import product

import cv2
import numpy as np

from svcap.estimation.fitting.uniform import Fit
from svcap.material.images import fit_within, to_float
from svcap.material.material import Material
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array

Box = tuple[slice, slice]
SIZE = 256  # at which the hole is outlined and its donor is chosen
TEXTURE_SCALE = 4.0  # in those pixels; around the hole, only finer detail than this is added
SMALLEST, LARGEST = 12 / SIZE**2, 0.1  # of the sample: less is only a glint, and more is too much to invent


def fill_highlight(material: Material, clipped: np.ndarray, fit: Fit, grid: Grid, least_glare: float) -> None:
    """Patch the hole, in place, from the part of the sample that best matches its surroundings.

    Where the fitted highlight is fainter than `least_glare`, what clipped was a light colour, and is kept.
    """
    clipped = fit_within(clipped, SIZE)
    glare = fit.shading(grid.resized(*clipped.shape[:2]).points(fit.diffuse.device)).highlight * fit.flash.brightness
    hole = _hole(clipped * (to_array(glare[0]) > least_glare))
    if hole is None:
        return
    diffuse = to_float(fit_within(material.stored["diffuse"], SIZE)).mean(2)
    texture = diffuse - cv2.GaussianBlur(diffuse, (0, 0), TEXTURE_SCALE)
    # Texture fades before it clips, so the patch reaches well past the hole, weighted by how much is missing.
    radius = np.sqrt(hole.sum() / np.pi)
    distance = cv2.distanceTransform(1 - hole, cv2.DIST_L2, 5)
    reach = np.clip(1.5 - 1.5 * distance / (0.7 * radius + 3), 0, 1).astype(np.float32)
    left, top, width, height = cv2.boundingRect((reach > 0).astype(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    if not (pieces := _pieces(texture, reach, box)):
        return
    energy = cv2.GaussianBlur(texture**2, (0, 0), TEXTURE_SCALE)
    usual = np.median(energy[reach == 0]) + 1e-12
    weight = (reach * np.sqrt(np.clip(1 - energy / usual, 0, 1)))[box]

    scale = max(material.shape) / max(hole.shape)
    row, column = int(top * scale), int(left * scale)
    rows, columns = (
        min(int(height * scale), material.shape[0] - row),
        min(int(width * scale), material.shape[1] - column),
    )
    lost = np.clip(1.2 - distance / (0.3 * radius + 2), 0, 1)[box].astype(np.float32)[..., None]

    def enlarged(image: np.ndarray) -> np.ndarray:
        return np.atleast_3d(cv2.resize(image, (columns, rows)))

    def smoothed(image: np.ndarray, sigma: float, known: np.ndarray) -> np.ndarray:
        """A blur, at the box's small size, that reads only the `known` pixels."""
        small = np.atleast_3d(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))
        total, count = (np.atleast_3d(cv2.GaussianBlur(part, (0, 0), sigma)) for part in (small * known, known))
        return enlarged(total / count)

    for name, image in material.stored.items():
        target = image[row : row + rows, column : column + columns]
        donor = np.zeros(target.shape, np.float32)
        for share, shift in pieces:
            down, across = np.rint(np.multiply(shift, scale)).astype(int)
            moved = image.take(np.arange(rows) + row + down, 0, mode="clip").take(
                np.arange(columns) + column + across, 1, mode="clip"
            )
            weights = enlarged(share)
            donor += weights * (moved - (moved * weights).sum((0, 1), np.float64) / weights.sum())
        around = target + enlarged(weight) * (donor - smoothed(donor, TEXTURE_SCALE, np.ones_like(lost)))
        within = donor + smoothed(target - donor, 0.6 * radius + 2, 1.001 - lost)  # in the colour of its new place
        patched = around + enlarged(lost) * (within - around)
        if name == "normal":  # keep unit length
            x, y = np.moveaxis(patched[..., :2] / 32767.5 - 1, -1, 0)
            patched[..., 2] = (np.sqrt(np.maximum(1 - x**2 - y**2, 0)) + 1) * 32767.5
        target[:] = np.rint(patched).clip(0, np.iinfo(image.dtype).max)


def _hole(clipped: np.ndarray) -> np.ndarray | None:
    """The largest patch that is clipped in at least two colours."""
    mask = cv2.GaussianBlur(np.median(clipped, axis=2), (0, 0), 1.5) > 127
    count, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    if count < 2:
        return None
    hole = labels == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()
    return hole.astype(np.uint8) if SMALLEST < hole.mean() < LARGEST else None


def _pieces(texture: np.ndarray, reach: np.ndarray, box: Box) -> list[tuple[np.ndarray, tuple[int, int]]]:
    """Each piece's share of the box and the shift to its donor: one piece if there is room for it, or else quarters."""
    shape = texture[box].shape
    if whole := _donor(texture, reach, box):
        return [(np.ones(shape, np.float32), whole)]
    pieces = []
    for quarter in product(*((slice(0, side // 2), slice(side // 2, side)) for side in shape)):
        rows, columns = (
            slice(outer.start + part.start, outer.start + part.stop) for outer, part in zip(box, quarter, strict=True)
        )
        if not (shift := _donor(texture, reach, (rows, columns))):
            return []
        share = np.zeros(shape, np.float32)
        share[quarter] = 1
        pieces.append((cv2.GaussianBlur(share, (0, 0), 1), shift))
    return pieces


def _donor(texture: np.ndarray, reach: np.ndarray, box: Box) -> tuple[int, int] | None:
    """The shift to the best match for what texture is left in `box`, so that lines and grain run on."""
    own, weight = texture[box], reach[box]
    # Squared difference favours a quiet donor over one with a mark that the hole's rim does not show.
    cost = cv2.matchTemplate(texture, own, cv2.TM_SQDIFF)
    cost[cv2.matchTemplate(reach, weight, cv2.TM_CCORR) > 0.03 * (weight**2).sum()] = np.inf
    row, column = np.unravel_index(cost.argmin(), cost.shape)
    return (int(row) - box[0].start, int(column) - box[1].start) if np.isfinite(cost[row, column]) else None

"""Find a rectangular sample that lies on a background.

A wrong crop is worse than none, so a candidate must pass every check in `_is_sample`.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from svcap.images.arrays import fit_within

SIZE = 640
BORDER = 0.035  # the share of each side that is taken to be background
FAINTEST_GRAIN = 0.002
SMALLEST, LARGEST = 0.1, 0.9  # of the frame


def find_outline(pixels: np.ndarray) -> np.ndarray | None:
    """The sample's corners in the photo, (4, 2), or None."""
    small = fit_within(pixels, SIZE)
    if min(small.shape[:2]) < 128:
        return None
    colour, texture = _features(small)
    features = np.dstack([cv2.GaussianBlur(colour, (0, 0), 2.5), texture])
    for mask in _candidate_masks(features):
        corners = _central_quadrilateral(mask)
        for reach in (20, 10, 4):
            corners = None if corners is None else _snapped(corners, colour, reach)
        if corners is not None and _is_sample(corners, features) and not _same_grain(corners, small):
            return corners * np.divide(pixels.shape[1::-1], small.shape[1::-1])
    return None


def _features(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log brightness and two log colour ratios, and the log of the fine texture's strength."""
    red, green, blue = np.log(image + 0.02 * image.mean() + 1e-6).transpose(2, 0, 1)
    level = (red + green + blue) / 3
    # A median ignores the lone edge that a mean would take for texture.
    fine = np.abs(level - cv2.medianBlur(level, 5))
    texture = np.log(cv2.GaussianBlur(cv2.medianBlur(cv2.blur(fine, (3, 3)), 5), (0, 0), 2) + 0.002)
    return np.dstack([level, red - green, blue - green]), texture


def _candidate_masks(features: np.ndarray) -> Iterator[np.ndarray]:
    """Pixels that are like the middle of the frame, and then pixels that are unlike its border."""
    height, width = features.shape[:2]
    y, x = (np.mgrid[:height, :width] + 0.5 - np.reshape([height, width], (2, 1, 1)) / 2) / max(height, width)
    border = np.ones((height, width), bool)
    border[round(BORDER * height) : -round(BORDER * height), round(BORDER * width) : -round(BORDER * width)] = False
    falloff = np.log1p(2 * (x**2 + y**2))
    power = np.polyfit(falloff[border], features[border][:, 0], 1)[0].clip(-3.5, -1)  # within what a flash does
    residual = features - np.multiply.outer(falloff * power, [1, 0, 0, 0])
    residual -= np.median(residual[border], axis=0)
    noise = np.diag([0.08, 0.025, 0.025, 0.15]) ** 2
    middle = residual[(np.hypot(x, y) > 0.07) & (np.hypot(x, y) < 0.15)]  # a ring, to miss the highlight
    like = residual @ np.linalg.solve(np.cov(residual[border].T) + np.cov(middle.T) + noise, np.median(middle, axis=0))
    like = cv2.medianBlur(like.astype(np.float32), 5)
    for share in (0.5, 0.3):
        yield like > share * np.median(like[np.hypot(x, y) < 0.15])
    unlike = ((residual @ np.linalg.inv(np.cov(residual[border].T) + noise)) * residual).sum(-1)
    for deviations in (3, 5, 9):
        yield unlike > deviations**2


def _central_quadrilateral(mask: np.ndarray) -> np.ndarray | None:
    cleaned = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    cleaned = cv2.morphologyEx(cleaned, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    cleaned = cv2.morphologyEx(cleaned, cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    contours, _ = cv2.findContours(cleaned, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    contour = max(contours, key=cv2.contourArea)
    hull, area = cv2.convexHull(contour), cv2.contourArea(contour)
    if not SMALLEST < area / mask.size < LARGEST or len(hull) < 4:
        return None
    corners = cv2.approxPolyN(hull, 4).reshape(-1, 2).astype(np.float32) + 0.5
    centred = cv2.pointPolygonTest(corners, (mask.shape[1] / 2, mask.shape[0] / 2), False) > 0
    return corners if len(corners) == 4 and centred and area > 0.87 * cv2.contourArea(corners) else None


def _strip(image: np.ndarray, start: np.ndarray, end: np.ndarray, offsets: np.ndarray, count: int = 96) -> np.ndarray:
    """Values beside a line, (offsets, count, C)."""
    along = start + np.linspace(0, 1, count)[:, None] * (end - start)
    x, y = np.moveaxis(along + offsets[:, None, None] * _normal(start, end) - 0.5, -1, 0).astype(np.float32)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _normal(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    x, y = (end - start) / np.linalg.norm(end - start)
    return np.array([y, -x])


def _sides(corners: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each side without its ends, ordered so that its normal points outwards."""
    corners = corners if cv2.contourArea(corners.astype(np.float32), oriented=True) > 0 else corners[::-1]
    return [(a + 0.06 * (b - a), b - 0.06 * (b - a)) for a, b in zip(corners, np.roll(corners, -1, 0), strict=True)]


def _snapped(corners: np.ndarray, image: np.ndarray, reach: int) -> np.ndarray | None:
    """Move each side onto the straight line near it across which the image steps the most."""
    count, lines = 96, []
    shifts = np.arange(-2 * reach, 2 * reach + 1)  # in half pixels
    tries = np.stack(np.meshgrid(shifts, shifts), -1).reshape(-1, 2)
    rows = np.rint(tries[:, :1] + np.linspace(0, 1, count) * (tries[:, 1:] - tries[:, :1])).astype(int) + 2 * reach
    for start, end in _sides(corners):
        strip = _strip(image, start, end, np.arange(-2 * reach - 4, 2 * reach + 5) / 2, count)
        steps = sum(strip[4 + n : len(strip) - 4 + n] - strip[4 - n : len(strip) - 4 - n] for n in (1, 2, 4))
        # Only a step of the kind that leads from the sample to the background counts, not a line in either.
        inner, outer = (
            _strip(image, start, end, sign * np.arange(reach + 2, reach + 12)).reshape(-1, 3) for sign in (-1, 1)
        )
        scatter = np.cov(inner.T) + np.cov(outer.T) + np.eye(3) * 0.05**2
        outwards = np.linalg.solve(scatter, np.median(outer, axis=0) - np.median(inner, axis=0))
        first, last = tries[(steps @ outwards)[rows, np.arange(count)].sum(1).argmax()] / 2
        normal = _normal(start, end)
        lines.append(np.cross([*(start + first * normal), 1], [*(end + last * normal), 1]))
    meetings = np.cross(lines, np.roll(lines, 1, 0))
    snapped = meetings[:, :2] / (meetings[:, 2:] + 1e-12)
    inside = (np.abs(snapped / image.shape[1::-1] - 0.5) < 0.5 - BORDER).all()  # a mere rim is one tile's joint
    return snapped if inside and cv2.isContourConvex(snapped.astype(np.float32)) else None


def _is_sample(corners: np.ndarray, features: np.ndarray) -> bool:
    weights = np.array([1, 2, 2, 0.3])

    def step(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Inside less outside, at places along a line, (8, C)."""
        strip = _strip(features, start, end, np.array([-13, -10, -7, 7, 10, 13]))
        return (strip[:3].mean(0) - strip[3:].mean(0)).reshape(8, -1, 4).mean(1) * weights

    sides = _sides(corners)
    steps = np.array([step(*side) for side in sides])
    typical = steps.mean((0, 1))
    size = np.linalg.norm(typical)
    # The same step runs all the way round, which a highlight's edge or a patch of pattern does not do.
    if size < 0.2 or np.quantile(steps @ typical / size**2, 0.1) < 0.3:
        return False

    # The background holds nothing else like it, as a floor holds other tiles.
    mask = np.zeros(features.shape[:2], np.uint8)
    cv2.fillConvexPoly(mask, np.rint(corners).astype(np.int32), 1)
    inner, outer = (cv2.erode(m, np.ones((15, 15), np.uint8)) > 0 for m in (mask, 1 - mask))
    if not outer.any() or not inner.any():
        return False
    within, around = np.median(features[inner], axis=0), np.median(features[outer], axis=0)
    to_inside, to_outside = (np.linalg.norm((features - centre) * weights, axis=-1) for centre in (within, around))
    if (to_inside < 0.5 * to_outside)[outer].mean() > 0.15:
        return False

    # Its sides stop at its corners, where joints between tiles or planks run on.
    beyond = [(a + 1.14 * (b - a), a + 1.4 * (b - a)) for side in sides for a, b in (side, side[::-1])]
    return sum(_is_line(features[..., :3], *stretch) for stretch in beyond) <= 3


def _is_line(colour: np.ndarray, start: np.ndarray, end: np.ndarray) -> bool:
    """Whether an edge or a line lies here, stronger than those of the texture to either side."""
    offsets = np.arange(-36, 37, 2)
    change = np.linalg.norm(np.diff(_strip(colour, start, end, offsets), axis=0).mean(1), axis=1)
    near = np.abs(offsets[1:] - 1) < 9
    return bool(change[near].max() > 0.012 + 1.5 * np.quantile(change[~near], 0.8))


def _same_grain(corners: np.ndarray, image: np.ndarray) -> bool:
    """Whether the texture inside is that outside: ink changes paper's colour, but its grain carries on underneath."""
    level = np.log(image.mean(2) + 0.01)
    bands = []
    for sigma in (1.2, 2.4):  # coarse enough that the sensor's noise, which is stronger in the dark, counts for little
        smooth = cv2.GaussianBlur(level, (0, 0), sigma)
        xx, xy, yy = (cv2.Sobel(smooth, -1, 2 - n, n) * (sigma**2 / 4) for n in range(3))
        bands += [xx, yy, (xx + yy) / 2 + xy, (xx + yy) / 2 - xy]

    def inside_and_out(field: np.ndarray) -> list[float]:
        strips = ([_strip(field, *side, sign * np.arange(10, 30, 3)) for side in _sides(corners)] for sign in (-1, 1))
        return [float(np.median(strip)) for strip in strips]

    levels, grain = np.array(inside_and_out(level)), np.array([inside_and_out(np.abs(band)) for band in bands])
    darker, lighter = np.log(grain[:, levels.argsort()].T + FAINTEST_GRAIN)
    # Glints do not darken with the ink, so on it the same grain stands out more, equally at all scales and angles.
    # With no grain to be seen on the lighter side, only noise can do that.
    allowed = np.ptp(levels) * (1 if np.median(lighter) > np.log(2 * FAINTEST_GRAIN) else 0.3)
    excess = np.clip(np.median(darker - lighter), 0, allowed)
    return bool(np.abs(darker - lighter - excess).max() < 0.22)

"""Find a rectangular sample that lies on a background.

A wrong crop is worse than none, so a candidate must pass every check in `_is_sample`.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from svcap.images.arrays import fit_within

SEARCH_SIZE = 640
BORDER = 0.035  # the fraction of each side of the frame that is assumed to be background
TEXTURE_FLOOR = 0.002  # band-pass amplitude, in log brightness, below which there is no visible texture
MIN_AREA, MAX_AREA = 0.1, 0.9  # of the sample, as fractions of the frame


def find_outline(pixels: np.ndarray) -> np.ndarray | None:
    """The sample's corners in the photo, (4, 2), or None."""
    small = fit_within(pixels, SEARCH_SIZE)
    if min(small.shape[:2]) < 128:
        return None
    colour, texture = _features(small)
    features = np.dstack([cv2.GaussianBlur(colour, (0, 0), 2.5), texture])
    for mask in _candidate_masks(features):
        corners = _central_quadrilateral(mask)
        for radius in (20, 10, 4):
            corners = None if corners is None else _snap_to_edges(corners, colour, radius)
        if corners is not None and _is_sample(corners, features) and not _same_texture(corners, small):
            return corners * np.divide(pixels.shape[1::-1], small.shape[1::-1])
    return None


def _features(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per-pixel features: (H, W, 3) log brightness and log chroma, and (H, W) log amplitude of fine texture."""
    red, green, blue = np.log(image + 0.02 * image.mean() + 1e-6).transpose(2, 0, 1)
    log_brightness = (red + green + blue) / 3
    # A median ignores the lone edge that a mean would take for texture.
    fine = np.abs(log_brightness - cv2.medianBlur(log_brightness, 5))
    texture = np.log(cv2.GaussianBlur(cv2.medianBlur(cv2.blur(fine, (3, 3)), 5), (0, 0), 2) + 0.002)
    return np.dstack([log_brightness, red - green, blue - green]), texture


def _candidate_masks(features: np.ndarray) -> Iterator[np.ndarray]:
    """Candidate (H, W) segmentations of the sample from (H, W, 4) features, the most likely first.

    The flash's falloff is removed. Then come thresholds on Fisher's linear discriminant between the frame's middle and
    its border, and thresholds on the Mahalanobis distance from the border.
    """
    height, width = features.shape[:2]
    y, x = (np.mgrid[:height, :width] + 0.5 - np.reshape([height, width], (2, 1, 1)) / 2) / max(height, width)
    border = np.ones((height, width), bool)
    border[round(BORDER * height) : -round(BORDER * height), round(BORDER * width) : -round(BORDER * width)] = False
    falloff = np.log1p(2 * (x**2 + y**2))
    power = np.polyfit(falloff[border], features[border][:, 0], 1)[0].clip(-3.5, -1)  # plausible for a flash
    residual = features - np.multiply.outer(falloff * power, [1, 0, 0, 0])
    residual -= np.median(residual[border], axis=0)
    noise = np.diag([0.08, 0.025, 0.025, 0.15]) ** 2
    middle = residual[(np.hypot(x, y) > 0.07) & (np.hypot(x, y) < 0.15)]  # a ring, to miss the highlight
    within_class_scatter = np.cov(residual[border].T) + np.cov(middle.T) + noise
    discriminant = residual @ np.linalg.solve(within_class_scatter, np.median(middle, axis=0))
    discriminant = cv2.medianBlur(discriminant.astype(np.float32), 5)
    for fraction in (0.5, 0.3):
        yield discriminant > fraction * np.median(discriminant[np.hypot(x, y) < 0.15])
    mahalanobis2 = ((residual @ np.linalg.inv(np.cov(residual[border].T) + noise)) * residual).sum(-1)
    for deviations in (3, 5, 9):
        yield mahalanobis2 > deviations**2


def _central_quadrilateral(mask: np.ndarray) -> np.ndarray | None:
    """The (4, 2) corners of a mask's largest blob, if it is nearly a quadrilateral and covers the frame's centre."""
    cleaned = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    cleaned = cv2.morphologyEx(cleaned, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    cleaned = cv2.morphologyEx(cleaned, cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    contours, _ = cv2.findContours(cleaned, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    contour = max(contours, key=cv2.contourArea)
    hull, area = cv2.convexHull(contour), cv2.contourArea(contour)
    if not MIN_AREA < area / mask.size < MAX_AREA or len(hull) < 4:
        return None
    corners = cv2.approxPolyN(hull, 4).reshape(-1, 2).astype(np.float32) + 0.5
    centred = cv2.pointPolygonTest(corners, (mask.shape[1] / 2, mask.shape[0] / 2), False) > 0
    return corners if len(corners) == 4 and centred and area > 0.87 * cv2.contourArea(corners) else None


def _sample_strip(
    image: np.ndarray, start: np.ndarray, end: np.ndarray, offsets: np.ndarray, count: int = 96
) -> np.ndarray:
    """Sample an image along parallels to a segment, at `offsets` pixels along its normal: (offsets, count, C)."""
    along = start + np.linspace(0, 1, count)[:, None] * (end - start)
    x, y = np.moveaxis(along + offsets[:, None, None] * _normal(start, end) - 0.5, -1, 0).astype(np.float32)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _normal(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    x, y = (end - start) / np.linalg.norm(end - start)
    return np.array([y, -x])


def _sides(corners: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """A quadrilateral's sides as (start, end), trimmed at the corners and directed so that `_normal` points out."""
    corners = corners if cv2.contourArea(corners.astype(np.float32), oriented=True) > 0 else corners[::-1]
    return [(a + 0.06 * (b - a), b - 0.06 * (b - a)) for a, b in zip(corners, np.roll(corners, -1, 0), strict=True)]


def _snap_to_edges(corners: np.ndarray, image: np.ndarray, radius: int) -> np.ndarray | None:
    """Move each side onto the strongest straight edge within `radius` pixels. None if the result is implausible."""
    count, lines = 96, []
    shifts = np.arange(-2 * radius, 2 * radius + 1)  # in half pixels
    candidates = np.stack(np.meshgrid(shifts, shifts), -1).reshape(-1, 2)
    line_offsets = candidates[:, :1] + np.linspace(0, 1, count) * (candidates[:, 1:] - candidates[:, :1])
    rows = np.rint(line_offsets).astype(int) + 2 * radius
    for start, end in _sides(corners):
        strip = _sample_strip(image, start, end, np.arange(-2 * radius - 4, 2 * radius + 5) / 2, count)
        steps = sum(strip[4 + n : len(strip) - 4 + n] - strip[4 - n : len(strip) - 4 - n] for n in (1, 2, 4))
        # Project onto the discriminant between sample and background, so that lines within either do not count.
        beside = np.arange(radius + 2, radius + 12)
        inner, outer = (_sample_strip(image, start, end, sign * beside).reshape(-1, 3) for sign in (-1, 1))
        scatter = np.cov(inner.T) + np.cov(outer.T) + np.eye(3) * 0.05**2
        outwards = np.linalg.solve(scatter, np.median(outer, axis=0) - np.median(inner, axis=0))
        first, last = candidates[np.dot(steps, outwards)[rows, np.arange(count)].sum(1).argmax()] / 2
        normal = _normal(start, end)
        lines.append(np.cross([*(start + first * normal), 1], [*(end + last * normal), 1]))
    intersections = np.cross(lines, np.roll(lines, 1, 0))
    snapped = intersections[:, :2] / (intersections[:, 2:] + 1e-12)
    inside = (np.abs(snapped / image.shape[1::-1] - 0.5) < 0.5 - BORDER).all()  # a thin rim is likely a tile's grout
    return snapped if inside and cv2.isContourConvex(snapped.astype(np.float32)) else None


def _is_sample(corners: np.ndarray, features: np.ndarray) -> bool:
    """Whether a quadrilateral is a separate object on a background, and not part of a pattern."""
    weights = np.array([1, 2, 2, 0.3])

    def step(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The weighted features inside a side minus those outside it, at 8 places along it: (8, C)."""
        strip = _sample_strip(features, start, end, np.array([-13, -10, -7, 7, 10, 13]))
        return (strip[:3].mean(0) - strip[3:].mean(0)).reshape(8, -1, 4).mean(1) * weights

    sides = _sides(corners)
    steps = np.array([step(*side) for side in sides])
    typical = steps.mean((0, 1))
    magnitude = np.linalg.norm(typical)
    # The same step runs all the way round, which a highlight's edge or a patch of pattern does not do.
    if magnitude < 0.2 or np.quantile(steps @ typical / magnitude**2, 0.1) < 0.3:
        return False

    # Little of the background may resemble the inside, as the other tiles of a floor would.
    mask = np.zeros(features.shape[:2], np.uint8)
    cv2.fillConvexPoly(mask, np.rint(corners).astype(np.int32), 1)
    inner, outer = (cv2.erode(m, np.ones((15, 15), np.uint8)) > 0 for m in (mask, 1 - mask))
    if not outer.any() or not inner.any():
        return False
    within, around = np.median(features[inner], axis=0), np.median(features[outer], axis=0)
    to_inside, to_outside = (np.linalg.norm((features - centre) * weights, axis=-1) for centre in (within, around))
    if (to_inside < 0.5 * to_outside)[outer].mean() > 0.15:
        return False

    # A sample's edges end at its corners, whereas joints between tiles or planks continue past them.
    extensions = [(a + 1.14 * (b - a), a + 1.4 * (b - a)) for side in sides for a, b in (side, side[::-1])]
    return sum(_has_edge(features[..., :3], *segment) for segment in extensions) <= 3


def _has_edge(colour: np.ndarray, start: np.ndarray, end: np.ndarray) -> bool:
    """Whether an edge or a line runs along a segment, stronger than those of the texture to either side."""
    offsets = np.arange(-36, 37, 2)
    change = np.linalg.norm(np.diff(_sample_strip(colour, start, end, offsets), axis=0).mean(1), axis=1)
    near = np.abs(offsets[1:] - 1) < 9
    return bool(change[near].max() > 0.012 + 1.5 * np.quantile(change[~near], 0.8))


def _same_texture(corners: np.ndarray, image: np.ndarray) -> bool:
    """Whether fine texture is the same inside and outside a quadrilateral, as it is for a shape printed on paper."""
    log_brightness = np.log(image.mean(2) + 0.01)
    bands = []
    for sigma in (1.2, 2.4):  # coarse enough that the sensor's noise, which is stronger in the dark, counts for little
        smooth = cv2.GaussianBlur(log_brightness, (0, 0), sigma)
        xx, xy, yy = (cv2.Sobel(smooth, -1, 2 - n, n) * (sigma**2 / 4) for n in range(3))
        bands += [xx, yy, (xx + yy) / 2 + xy, (xx + yy) / 2 - xy]

    def inside_and_out(field: np.ndarray) -> list[float]:
        distances = np.arange(10, 30, 3)
        strips = ([_sample_strip(field, *side, sign * distances) for side in _sides(corners)] for sign in (-1, 1))
        return [float(np.median(strip)) for strip in strips]

    levels = np.array(inside_and_out(log_brightness))
    contrast = np.array([inside_and_out(np.abs(band)) for band in bands])
    darker, lighter = np.log(contrast[:, levels.argsort()].T + TEXTURE_FLOOR)
    # Ink does not darken specular glints, so the darker side may have more contrast, by one factor in all bands.
    # If the lighter side has no visible texture, only noise can cause such an excess, so less is allowed.
    allowed = np.ptp(levels) * (1 if np.median(lighter) > np.log(2 * TEXTURE_FLOOR) else 0.3)
    excess = np.clip(np.median(darker - lighter), 0, allowed)
    return bool(np.abs(darker - lighter - excess).max() < 0.22)

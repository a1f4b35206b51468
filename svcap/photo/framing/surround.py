"""The part of the frame around a crop that shows the same material.

The flash's cone and highlight belong to the frame, and a crop may hold little of either.
"""

import cv2
import numpy as np

from svcap.images.arrays import fit_within
from svcap.photo.capture import Surround
from svcap.photo.decoding.read import Photo
from svcap.photo.framing.rectify import SQUARE, Pose, project, warp

SEARCH_SIZE, SIZE = 256, 768  # pixels, at which it is outlined and kept
FARTHEST = 12  # half-widths of the crop, from its centre
EDGE_SCALES = (1.2, 5.0)  # pixels
FAINTEST_EDGE = 0.18  # in log brightness
EDGE_MARGIN = 2  # over the strongest edges of the crop's own pattern
SHORTEST_BORDER = 0.18  # of the search's size: a shorter edge is a mark on the material
HIGHLIGHT = 0.3  # the tangent of the angle from the flash within which an edge may be the highlight's
LEAST_GAIN = 1.1  # in area
Box = np.ndarray  # left, top, right, bottom


def _corners(box: Box) -> np.ndarray:
    return box[[[0, 1], [2, 1], [2, 3], [0, 3]]]


def _view(image: np.ndarray, photo: Photo, pose: Pose, box: Box, size: int) -> np.ndarray:
    """`image` is the photo at any size, and `box` is on the sample's plane."""
    sides = np.array([box[1] - box[3], box[2] - box[0]])
    shape = np.maximum(np.rint(sides * size / sides.max()), 1).astype(int).tolist()
    corners = project(pose.to_photo, _corners(box)) * image.shape[1] / photo.pixels.shape[1]
    return warp(image, corners, shape, cv2.INTER_LINEAR, round(max(image.shape) / size))


def _edges(pixels: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """About the height of each step in log colour, beyond the smooth falloff around it.

    A step is as high at every scale, unlike a line or a pattern.
    """
    weight = np.broadcast_to(seen[..., None], pixels.shape).astype(np.float32)

    def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(image * weight, (0, 0), sigma) / (cv2.GaussianBlur(weight, (0, 0), sigma) + 1e-6)

    level = np.log(blurred(pixels, 0.7) + 0.1 * pixels[seen].mean() + 1e-6)
    heights = []
    for scale in EDGE_SCALES:
        smooth = blurred(level, scale)
        heights.append(np.hypot(*np.gradient(smooth - blurred(level, 3 * scale), axis=(0, 1))).max(2) * (3.8 * scale))
        heights.append(np.hypot(*np.gradient(smooth, axis=(0, 1))).max(2) * (2.5 * scale))  # it has no side lobes
    return np.min(heights, 0) * seen


def _borders(pixels: np.ndarray, seen: np.ndarray, own: tuple[slice, slice], glaring: np.ndarray) -> np.ndarray:
    """Long edges that are stronger than those in the crop, `own`, and that are not the highlight's."""
    edges = _edges(pixels, seen)
    inner = edges[own][tuple(slice(side // 6, side - side // 6) for side in edges[own].shape)]
    strong = edges > max(FAINTEST_EDGE, EDGE_MARGIN * float(np.quantile(inner, 0.9)))
    count, labels, statistics, _ = cv2.connectedComponentsWithStats(strong.astype(np.uint8))
    long = statistics[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1) > SHORTEST_BORDER * SEARCH_SIZE
    dim = np.bincount(labels[~glaring], minlength=count) > 0.25 * statistics[:, cv2.CC_STAT_AREA]
    return strong & (long & dim)[labels]


def _grown(rectangle: list[int], blocked: np.ndarray) -> list[int]:
    """Left, top, right and bottom, each moved out in turn until it would take in a blocked pixel."""
    blocked, (left, top, right, bottom), before = np.pad(blocked, 1, constant_values=True), np.add(rectangle, 1), None
    while before != (before := (left, top, right, bottom)):
        left -= not blocked[top:bottom, left - 1].any()
        right += not blocked[top:bottom, right].any()
        top -= not blocked[top - 1, left:right].any()
        bottom += not blocked[bottom, left:right].any()
    return [left - 1, top - 1, right - 1, bottom - 1]


def find_surround(photo: Photo, pose: Pose) -> Surround | None:
    """The rectangle that grows from the crop until it meets the frame's edge or another material, if it does grow."""
    (x, y, distance), crop = pose.camera, (SQUARE * pose.half_size)[[0, 2]].ravel()
    outward = np.array([-1, 1, 1, -1])
    reach = np.clip(np.array([x, y, x, y]) * outward + distance, crop * outward, FARTHEST)  # 45° from the flash
    search, small = reach * outward, fit_within(photo.pixels, SIZE)
    if not (np.column_stack([_corners(search), np.ones(4)]) @ pose.to_photo[2] > 0).all():  # it passes the horizon
        return None
    pixels = _view(small, photo, pose, search, SEARCH_SIZE)
    height, width = pixels.shape[:2]
    origin, step = np.tile(search[:2], 2), np.tile((search[2:] - search[:2]) / (width, height), 2)
    points = search[:2] + (np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5) * step[:2]
    in_photo = project(pose.to_photo, points)
    unseen = np.asarray(((in_photo < 0) | (in_photo > photo.pixels.shape[1::-1])).any(2))

    left, top, right, bottom = own = np.rint((crop - origin) / step).astype(int).tolist()
    if min(right - left, bottom - top) < 1:
        return None
    glaring = np.linalg.norm(points - (x, y), axis=2) < HIGHLIGHT * distance
    # An edge spreads, so one that the crop's side only touches lies in the first line beyond it too.
    grown = _grown(own, unseen | _borders(pixels, ~unseen, (slice(top, bottom), slice(left, right)), glaring))
    box = np.where(np.equal(grown, own), crop, origin + grown * step)
    if np.prod(box[2:] - box[:2]) / np.prod(crop[2:] - crop[:2]) < LEAST_GAIN:
        return None
    images = (_view(image, photo, pose, box, SIZE) for image in (small, fit_within(photo.clipped, SIZE)))
    return Surround(next(images), next(images), tuple(box.tolist()))

"""The part of the frame around a crop that shows the same material.

The light is fitted from the flash's falloff and highlight, which span the frame; a crop may show little of either.
"""

import cv2
import numpy as np

from svcap.images.arrays import fit_within
from svcap.photo.capture import Surround
from svcap.photo.decoding.read import Photo
from svcap.photo.framing.rectify import SQUARE, Pose, project, warp

SEARCH_SIZE, OUTPUT_SIZE = 256, 768  # pixels on the longer side, for finding the surround and for storing it
MAX_EXTENT = 12  # half-widths of the crop, from its centre
EDGE_SCALES = (1.2, 5.0)  # pixels
MIN_EDGE_STEP = 0.18  # in log brightness
EDGE_MARGIN = 2  # the factor by which a border must exceed the strong edges inside the crop
MIN_BORDER_LENGTH = 0.18  # as a fraction of `SEARCH_SIZE`; a shorter edge is a mark on the material
HIGHLIGHT_RADIUS = 0.3  # the tangent of the angle from the flash within which an edge may be the highlight's
MIN_AREA_RATIO = 1.1  # to the crop, below which a surround is not worth having
Box = np.ndarray  # left, top, right, bottom


def _corners(box: Box) -> np.ndarray:
    return box[[[0, 1], [2, 1], [2, 3], [0, 3]]]


def _rectify_box(image: np.ndarray, photo: Photo, pose: Pose, box: Box, size: int) -> np.ndarray:
    """Rectify a box on the sample's plane to `size` pixels on its longer side. `image` is the photo at any scale."""
    sides = np.array([box[1] - box[3], box[2] - box[0]])
    shape = np.maximum(np.rint(sides * size / sides.max()), 1).astype(int).tolist()
    corners = project(pose.to_photo, _corners(box)) * image.shape[1] / photo.pixels.shape[1]
    return warp(image, corners, shape, cv2.INTER_LINEAR, round(max(image.shape) / size))


def _edge_steps(pixels: np.ndarray, in_frame: np.ndarray) -> np.ndarray:
    """The approximate (H, W) height of step edges in log colour, with smooth falloff removed.

    It is the minimum over scales, since a step has the same height at every scale and a line or a pattern does not.
    """
    weight = np.broadcast_to(in_frame[..., None], pixels.shape).astype(np.float32)

    def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(image * weight, (0, 0), sigma) / (cv2.GaussianBlur(weight, (0, 0), sigma) + 1e-6)

    log_colour = np.log(blurred(pixels, 0.7) + 0.1 * pixels[in_frame].mean() + 1e-6)
    heights = []
    for scale in EDGE_SCALES:
        smooth = blurred(log_colour, scale)
        band = smooth - blurred(log_colour, 3 * scale)
        heights.append(np.hypot(*np.gradient(band, axis=(0, 1))).max(2) * (3.8 * scale))
        # No side lobes, unlike the DoG.
        heights.append(np.hypot(*np.gradient(smooth, axis=(0, 1))).max(2) * (2.5 * scale))
    return np.min(heights, 0) * in_frame


def _material_borders(
    pixels: np.ndarray, in_frame: np.ndarray, crop_pixels: tuple[slice, slice], in_highlight: np.ndarray
) -> np.ndarray:
    """A mask of likely borders with other materials: long edges, stronger than the crop's, not in the highlight."""
    edges = _edge_steps(pixels, in_frame)
    inner = edges[crop_pixels][tuple(slice(side // 6, side - side // 6) for side in edges[crop_pixels].shape)]
    strong = edges > max(MIN_EDGE_STEP, EDGE_MARGIN * float(np.quantile(inner, 0.9)))
    count, labels, statistics, _ = cv2.connectedComponentsWithStats(strong.astype(np.uint8))
    long = statistics[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1) > MIN_BORDER_LENGTH * SEARCH_SIZE
    outside_highlight = np.bincount(labels[~in_highlight], minlength=count) > 0.25 * statistics[:, cv2.CC_STAT_AREA]
    return strong & (long & outside_highlight).take(labels.astype(np.intp))


def _grow(rectangle: list[int], blocked: np.ndarray) -> list[int]:
    """Move a rectangle's left, top, right and bottom outwards in turn, until each would take in a blocked pixel."""
    blocked, (left, top, right, bottom), before = np.pad(blocked, 1, constant_values=True), np.add(rectangle, 1), None
    while before != (before := (left, top, right, bottom)):
        left -= not blocked[top:bottom, left - 1].any()
        right += not blocked[top:bottom, right].any()
        top -= not blocked[top - 1, left:right].any()
        bottom += not blocked[bottom, left:right].any()
    return [left - 1, top - 1, right - 1, bottom - 1]


def find_surround(photo: Photo, pose: Pose) -> Surround | None:
    """Grow the crop until it meets the frame's edge or another material, and rectify that. None if it barely grows."""
    (x, y, distance), crop = pose.camera, (SQUARE * pose.half_size)[[0, 2]].ravel()
    outward = np.array([-1, 1, 1, -1])
    extent = np.clip(np.array([x, y, x, y]) * outward + distance, crop * outward, MAX_EXTENT)  # 45° from the flash
    search, small = extent * outward, fit_within(photo.pixels, OUTPUT_SIZE)
    if not (np.column_stack([_corners(search), np.ones(4)]) @ pose.to_photo[2] > 0).all():  # it passes the horizon
        return None
    pixels = _rectify_box(small, photo, pose, search, SEARCH_SIZE)
    height, width = pixels.shape[:2]
    origin, step = np.tile(search[:2], 2), np.tile((search[2:] - search[:2]) / (width, height), 2)
    points = search[:2] + (np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5) * step[:2]
    in_photo = project(pose.to_photo, points)
    out_of_frame = np.asarray(((in_photo < 0) | (in_photo > photo.pixels.shape[1::-1])).any(2))

    left, top, right, bottom = crop_pixels = np.rint((crop - origin) / step).astype(int).tolist()
    if min(right - left, bottom - top) < 1:
        return None
    in_highlight = np.linalg.norm(points - (x, y), axis=2) < HIGHLIGHT_RADIUS * distance
    # Edge responses are several pixels wide, so a border that lies on the crop's side also blocks growth past it.
    borders = _material_borders(pixels, ~out_of_frame, (slice(top, bottom), slice(left, right)), in_highlight)
    grown = _grow(crop_pixels, out_of_frame | borders)
    box = np.where(np.equal(grown, crop_pixels), crop, origin + grown * step)
    box_size, crop_size = box[2:] - box[:2], crop[2:] - crop[:2]
    if box_size.prod() / crop_size.prod() < MIN_AREA_RATIO:
        return None
    small_clipped = fit_within(photo.clipped, OUTPUT_SIZE)
    images = (_rectify_box(image, photo, pose, box, OUTPUT_SIZE) for image in (small, small_clipped))
    return Surround(next(images), next(images), tuple(box.tolist()))

"""From four corners and a focal length to the sample's shape, the camera's pose, and a fronto-parallel image.

Photo coordinates are continuous: (0, 0) is the top left corner of the top left pixel, and y runs down.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from svcap.errors import SvcapError
from svcap.material.size import MIN_SIDE

MIN_ANGLE = 15  # degrees: the least by which the outline must turn at each corner


class Pose(NamedTuple):
    corners: np.ndarray  # (4, 2) in the photo, clockwise from the top left
    half_size: tuple[float, float]  # the sample's half width and half height; the larger is 1
    camera: np.ndarray  # (3,) position in the sample's frame, in the units of `half_size`
    tilt: float  # degrees between the camera's axis and the sample's normal

    @property
    def to_photo(self) -> np.ndarray:
        """The homography from the sample's (x, y) to the photo."""
        return homography(SQUARE * self.half_size, self.corners)

    def aim(self, shape: tuple[int, ...]) -> np.ndarray:
        """Where the axis of the lens meets the sample's plane, for a photo of that shape."""
        return project(np.linalg.inv(self.to_photo), np.array([shape[1] / 2, shape[0] / 2]))

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width of a rectified image with as many pixels as the sample covers in the photo."""
        x, y = self.half_size
        scale = math.sqrt(cv2.contourArea(self.corners.astype(np.float32)) / (x * y))
        return max(round(y * scale), 1), max(round(x * scale), 1)


SQUARE = np.array([[-1.0, 1], [1, 1], [1, -1], [-1, -1]])


def homography(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    return cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))


def project(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A homography applied to (..., 2) points."""
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


def order_corners(corners: np.ndarray, shape: tuple[int, ...], min_side: int = MIN_SIDE) -> np.ndarray:
    """Validate (4, 2) corners and sort them clockwise, starting so that the sample is rotated the least."""
    height, width = shape[:2]
    if corners.shape != (4, 2) or not np.isfinite(corners).all():
        raise SvcapError("corners must be four pairs of numbers")
    if (corners < -1).any() or (corners > [width + 1, height + 1]).any():
        raise SvcapError(f"a corner lies outside the photo, which is {width}×{height} when upright")
    x, y = (corners - corners.mean(0)).T
    corners = corners[np.argsort(np.arctan2(y, x))]
    edges = np.roll(corners, -1, 0) - corners
    lengths = np.hypot(*edges.T)
    if lengths.min() < min_side:
        raise SvcapError(f"two corners are less than {min_side} pixels apart")
    (x, y), (next_x, next_y) = edges.T / lengths, np.roll(edges.T / lengths, -1, 1)
    if (x * next_y - y * next_x).min() < math.sin(math.radians(MIN_ANGLE)):
        raise SvcapError("the corners are not those of a rectangle: three are nearly in line, or one lies inside")
    return np.roll(corners, -np.argmax(x - np.roll(x, 2)), 0)


def recover_pose(corners: np.ndarray, shape: tuple[int, ...], focal: float) -> Pose:
    """The sample's aspect ratio and the camera's pose, by decomposing the homography of the ordered corners.

    `shape` is the photo's, and `focal` is in pixels. The principal point is taken to be the photo's centre.
    """
    rays = (corners - [shape[1] / 2, shape[0] / 2]) / focal
    # Up to one scale, the columns are the sample's half-width and half-height vectors and its centre.
    across, up, centre = homography(SQUARE, rays).T
    half = np.array([np.linalg.norm(across), np.linalg.norm(up)])
    normal = np.cross(across, up) / np.linalg.norm(np.cross(across, up))
    u, _, vt = np.linalg.svd(np.stack([across / half[0], up / half[1], normal], 1))
    camera = -(u @ vt).T @ centre / half.max()  # the nearest rotation: measured axes are not quite orthogonal
    x, y = half / half.max()
    return Pose(corners, (float(x), float(y)), camera, math.degrees(math.acos(min(abs(normal[2]), 1))))


def rectify(
    image: np.ndarray, pose: Pose, interpolation: int = cv2.INTER_CUBIC, shape: tuple[int, ...] | None = None
) -> np.ndarray:
    """Warp a photo to a fronto-parallel view of the sample, of `pose.shape` unless `shape` is given."""
    shape = shape or pose.shape
    return warp(image, pose.corners, shape, interpolation, round(max(pose.shape) / max(shape)))


def warp(
    image: np.ndarray, corners: np.ndarray, shape: Sequence[int], interpolation: int, supersampling: int
) -> np.ndarray:
    """Warp the quadrilateral within (4, 2) corners to `shape`, averaging `supersampling`² samples per pixel."""
    height, width = (side * max(supersampling, 1) for side in shape[:2])
    frame = np.array([[0, 0], [width, 0], [width, height], [0, height]])
    to_photo = homography(frame - 0.5, corners - 0.5)  # OpenCV puts whole numbers at pixel centres
    flags = interpolation | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(image, to_photo, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(warped, (shape[1], shape[0]), interpolation=cv2.INTER_AREA) if supersampling > 1 else warped

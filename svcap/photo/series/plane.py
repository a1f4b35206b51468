"""The tilt of a sample that fills the frame, from the homographies between its photos."""

import math

import numpy as np

from svcap.photo.framing.rectify import SQUARE, project

MIN_TILT = 2.5  # degrees: below this, the first photo's own pixels are kept


def intrinsics(shape: tuple[int, ...], focal: float) -> np.ndarray:
    return np.array([[focal, 0, shape[1] / 2], [0, focal, shape[0] / 2], [0, 0, 1]])


def _plane_axes(slopes: np.ndarray) -> np.ndarray:
    """(..., 3, 2): the right and up directions, in the camera's frame, of planes whose depth has these slopes."""
    x, y = np.moveaxis(slopes, -1, 0)
    right = np.stack([np.ones_like(x), np.zeros_like(x), x], -1)
    up = np.cross(right, np.stack([-x, -y, np.ones_like(x)], -1))
    return np.stack([axis / np.linalg.norm(axis, axis=-1, keepdims=True) for axis in (right, up)], -1)


def _fit_plane(homographies: np.ndarray) -> np.ndarray:
    """The plane's (2,) depth slopes, by grid search, from (N, 3, 3) homographies in normalised camera coordinates.

    On the true plane, each homography preserves the angles and relative lengths of the plane's axes. Of the two
    solutions, the less tilted is preferred.
    """
    best = np.zeros(2)
    for radius in (1.2, 0.05, 0.002):
        candidates = best + np.stack(np.meshgrid(*[np.linspace(-radius, radius, 81)] * 2), -1).reshape(-1, 2)
        singular_values = np.linalg.svd(homographies[:, None] @ _plane_axes(candidates), compute_uv=False)
        anisotropy = np.sqrt((np.log(singular_values[..., 0] / singular_values[..., 1]) ** 2).mean(0))
        best = candidates[(anisotropy + 0.01 * np.linalg.norm(candidates, axis=1)).argmin()]
    return best


def largest_rectangle(
    shape: tuple[int, ...], camera_matrix: np.ndarray, others: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray | None:
    """The (4, 2) corners of the largest rectangle on the sample's plane that fits in a photo; None if it is untilted.

    `camera_matrix` is the photo's `intrinsics`. `others` holds each other photo's homography from it, and intrinsics.
    """
    calibrated = [np.linalg.inv(other_camera) @ matrix @ camera_matrix for matrix, other_camera in others]
    slopes = _fit_plane(np.stack(calibrated))
    if math.degrees(math.atan(np.linalg.norm(slopes))) < MIN_TILT:
        return None
    to_photo = camera_matrix @ np.column_stack([_plane_axes(slopes), [0, 0, 1]])
    # Each edge of the photo is a line on the plane, which limits a rectangle's size linearly.
    edges = np.array([[1, 0, 0], [-1, 0, shape[1]], [0, 1, 0], [0, -1, shape[0]]]) @ to_photo
    radius = max(shape[:2]) / camera_matrix[0, 0] * 0.3
    span = np.linspace(-radius, radius, 41)
    x, y, aspect = (axis.ravel() for axis in np.meshgrid(span, span, np.geomspace(0.7, 1.43, 15)))
    clearance = np.stack([x, y, np.ones_like(x)], 1) @ edges.T
    sizes = (clearance / (np.stack([aspect, 1 / aspect], 1) @ np.abs(edges[:, :2]).T)).min(1)
    best = sizes.argmax()
    return project(to_photo, [x[best], y[best]] + SQUARE * sizes[best] * [aspect[best], 1 / aspect[best]])

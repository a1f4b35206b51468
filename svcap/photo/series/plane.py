"""The tilt of a sample that fills the frame, from how its photos map onto each other."""

import math

import numpy as np

from svcap.photo.framing.rectify import SQUARE, project

LEAST_TILT = 2.5  # degrees: below this, the first photo's own pixels are kept


def intrinsics(shape: tuple[int, ...], focal: float) -> np.ndarray:
    return np.array([[focal, 0, shape[1] / 2], [0, focal, shape[0] / 2], [0, 0, 1]])


def _axes(slopes: np.ndarray) -> np.ndarray:
    """(..., 3, 2): the right and up directions, in the camera's frame, of planes whose depth has these slopes."""
    x, y = np.moveaxis(slopes, -1, 0)
    right = np.stack([np.ones_like(x), np.zeros_like(x), x], -1)
    up = np.cross(right, np.stack([-x, -y, np.ones_like(x)], -1))
    return np.stack([axis / np.linalg.norm(axis, axis=-1, keepdims=True) for axis in (right, up)], -1)


def _slopes(between_rays: np.ndarray) -> np.ndarray:
    """The plane whose squares stay square in every other view; of two such, the less tilted."""
    best = np.zeros(2)
    for reach in (1.2, 0.05, 0.002):
        tries = best + np.stack(np.meshgrid(*[np.linspace(-reach, reach, 81)] * 2), -1).reshape(-1, 2)
        stretches = np.linalg.svd(between_rays[:, None] @ _axes(tries), compute_uv=False)
        skew = np.sqrt((np.log(stretches[..., 0] / stretches[..., 1]) ** 2).mean(0))
        best = tries[(skew + 0.01 * np.linalg.norm(tries, axis=1)).argmin()]
    return best


def head_on_corners(
    shape: tuple[int, ...], lens: np.ndarray, others: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray | None:
    """The corners of the largest true rectangle in a photo, or None if it is head-on already.

    `lens` is its `intrinsics`, and `others` holds the homography to each other photo and that one's `intrinsics`.
    """
    slopes = _slopes(np.stack([np.linalg.inv(their) @ matrix @ lens for matrix, their in others]))
    if math.degrees(math.atan(np.linalg.norm(slopes))) < LEAST_TILT:
        return None
    to_photo = lens @ np.column_stack([_axes(slopes), [0, 0, 1]])
    # Each edge of the photo is a line on the plane, which limits a rectangle's size linearly.
    edges = np.array([[1, 0, 0], [-1, 0, shape[1]], [0, 1, 0], [0, -1, shape[0]]]) @ to_photo
    reach = max(shape[:2]) / lens[0, 0] * 0.3
    x, y, aspect = (a.ravel() for a in np.meshgrid(*[np.linspace(-reach, reach, 41)] * 2, np.geomspace(0.7, 1.43, 15)))
    room = np.stack([x, y, np.ones_like(x)], 1) @ edges.T
    sizes = (room / (np.stack([aspect, 1 / aspect], 1) @ np.abs(edges[:, :2]).T)).min(1)
    at = sizes.argmax()
    return project(to_photo, [x[at], y[at]] + SQUARE * sizes[at] * [aspect[at], 1 / aspect[at]])

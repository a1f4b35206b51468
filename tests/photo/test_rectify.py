import cv2
import numpy as np
import pytest

from svcap.errors import SvcapError
from svcap.photo.framing.rectify import SQUARE, order_corners, project, recover_pose, rectify

SHAPE = (600, 800)


def max_error(image, expected):
    """The largest absolute difference. `pytest.approx` would take seconds, comparing pixel by pixel in Python."""
    assert image.shape == expected.shape
    return np.abs(image - expected).max()


def random_view(rng):
    """A rectangle's half size, a camera up to 45° off its normal, and the homography between them."""
    half = np.array([1, rng.uniform(0.4, 1)])[:: rng.choice([1, -1])]
    turn = rng.uniform(0, 2 * np.pi)
    lean = cv2.Rodrigues(np.array([np.cos(turn), np.sin(turn), 0]) * rng.uniform(0, np.pi / 4))[0]
    rotation = np.diag([1, -1, -1]) @ cv2.Rodrigues(np.array([0, 0, rng.uniform(-0.4, 0.4)]))[0] @ lean
    focal = rng.uniform(500, 1500)
    shift = np.array([*rng.uniform(-0.1, 0.1, 2), focal / 130])
    intrinsics = np.array([[focal, 0, 400], [0, focal, 300], [0, 0, 1]])
    return half, -rotation.T @ shift, focal, intrinsics @ np.c_[rotation[:, :2], shift]


@pytest.mark.parametrize("seed", range(40))
def test_any_view_in_any_order_gives_back_the_shape_and_camera(seed):
    rng = np.random.default_rng(seed)
    half, camera, focal, matrix = random_view(rng)
    corners = project(matrix, SQUARE * half)
    pose = recover_pose(order_corners(rng.permutation(corners), SHAPE), SHAPE, focal)
    assert pose.corners == pytest.approx(corners)
    assert pose.half_size == pytest.approx(half, abs=1e-3)
    assert pose.camera == pytest.approx(camera, abs=1e-2)


@pytest.mark.parametrize("seed", range(5))
def test_each_rectified_pixel_shows_its_own_point(seed):
    half, _, focal, matrix = random_view(np.random.default_rng(seed))
    centres = np.stack(np.meshgrid(np.arange(800), np.arange(600)), -1) + 0.5
    positions = project(np.linalg.inv(matrix), centres).astype(np.float32)
    image = rectify(positions, recover_pose(project(matrix, SQUARE * half), SHAPE, focal), cv2.INTER_LINEAR)
    x, y = ((np.arange(n) + 0.5) / n * 2 - 1 for n in image.shape[1::-1])
    assert max_error(image, np.stack(np.meshgrid(x, -y), -1) * half) <= 1e-3


def test_an_upright_rectangle_is_a_plain_crop():
    image = np.random.default_rng(0).random((*SHAPE, 3), np.float32)
    corners = order_corners(np.array([[700.0, 500], [100, 50], [100, 500], [700, 50]]), SHAPE)
    assert max_error(rectify(image, recover_pose(corners, SHAPE, 700)), image[50:500, 100:700]) <= 1e-3


@pytest.mark.parametrize(
    ("corners", "cause"),
    [
        ([0, 0, 100, 100, 200, 200, 300, 300], "in line"),
        ([0, 0, 400, 0, 150, 100, 0, 400], "inside"),
        ([0, 0, 0, 0, 300, 300, 0, 300], "apart"),
        ([0, 0, 900, 0, 900, 300, 0, 300], "outside the photo"),
        ([0, 0, np.nan, 0, 300, 300, 0, 300], "numbers"),
    ],
)
def test_degenerate_corners_are_refused(corners, cause):
    with pytest.raises(SvcapError, match=cause):
        order_corners(np.array(corners, float).reshape(4, 2), SHAPE)

import cv2
import numpy as np
import pytest

from svcap.material.occlusion import occlusion

SIDE = 192


def ray_traced(surface, rows, columns, rays=256):
    """The share of cosine-weighted rays from each point that leave a wrapping height field, marched in small steps."""
    down, across = (cv2.Sobel(np.pad(surface, 1, "wrap"), -1, *d, ksize=1)[1:-1, 1:-1] / 2 for d in ((0, 1), (1, 0)))
    normal = np.stack([-across[rows, columns], -down[rows, columns], np.ones(len(rows))], 1)
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    z, angle = 1 - (2 * np.arange(rays) + 1) / rays, np.arange(rays) * np.pi * (3 - 5**0.5)
    ray = normal[:, None] + np.stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z], 1)
    ray /= np.linalg.norm(ray[..., :2], axis=2, keepdims=True)
    free = ray[..., 2] > 0
    for distance in np.arange(1, len(surface) / 2, 0.5):
        x, y = (np.float32(start[:, None] + distance * ray[..., axis]) for axis, start in enumerate((columns, rows)))
        ground = cv2.remap(surface, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        free &= surface[rows, columns][:, None] + distance * ray[..., 2] > ground
    return free.mean(1)


def basket():
    y, x = np.mgrid[:SIDE, :SIDE] * np.pi / 24
    over = np.sin(x) * np.sign(np.sin(y)), -np.sin(y) * np.sign(np.sin(x))
    return np.maximum(*((8 + 4 * lift) * np.abs(np.sin(t)) ** 0.7 for lift, t in zip(over, (y, x), strict=True)))


def gravel():
    return cv2.GaussianBlur(np.random.default_rng(0).normal(size=(SIDE, SIDE)), (0, 0), 4) * 70


@pytest.mark.parametrize("shape", [basket, gravel])
def test_occlusion_is_what_rays_find(shape):
    surface, (rows, columns) = np.float32(shape()), np.random.default_rng(0).integers(SIDE, size=(2, 400))
    ours, reference = occlusion(surface, wraps=True)[rows, columns, 0] / 65535, ray_traced(surface, rows, columns)
    print(f"\n{shape.__name__}: mean error {np.abs(ours - reference).mean():.4f}, darkest {reference.min():.2f}")
    assert reference.min() < 0.6
    assert np.abs(ours - reference).mean() < 0.025


@pytest.mark.parametrize("wraps", [False, True])
def test_far_horizons_can_be_found_on_a_small_copy(wraps, monkeypatch):
    surface = cv2.resize(np.float32(basket()) * 3, (580, 575), interpolation=cv2.INTER_CUBIC)
    exact = occlusion(surface, wraps) / 65535
    monkeypatch.setattr("svcap.material.occlusion.FAR_SIZE", SIDE)
    assert np.abs(occlusion(surface, wraps) / 65535 - exact).mean() < 0.004

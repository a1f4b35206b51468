import numpy as np
import pytest

from svcap.images.strips import row_strips
from svcap.material.derived import metal_rough
from svcap.material.encodings import encode
from svcap.material.height import height
from svcap.material.material import Material
from svcap.material.occlusion import occlusion


def convert(diffuse, specular):
    return [m[0, 0] for m in metal_rough(*(np.full((1, 1, 3), v, np.float32) for v in (diffuse, specular)))]


def normals(surface):
    down, across = np.gradient(surface)
    vectors = np.dstack([-across, down, np.ones_like(down)]).astype(np.float32)
    stored = encode(vectors / np.linalg.norm(vectors, axis=2, keepdims=True), "normal_gl")
    return Material({"diffuse": stored, "normal": stored})


@pytest.mark.parametrize(("diffuse", "specular"), [((0.4, 0.2, 0.1), 0.04), (0.005, 0.07), (0.9, 0.02)])
def test_a_dielectric_keeps_its_colour_and_level_however_dark(diffuse, specular):
    base, metallic, dielectric = convert(diffuse, specular)
    assert base == pytest.approx(np.broadcast_to(diffuse, 3))
    assert (metallic, dielectric) == (0, pytest.approx(specular))


@pytest.mark.parametrize("colour", [(0.56, 0.57, 0.58), (0.9, 0.7, 0.3), (0.25, 0.25, 0.25)])
def test_a_metal_takes_its_specular_colour(colour):
    base, metallic, _ = convert(0.02, colour)
    assert metallic > 0.97
    assert base == pytest.approx(colour, abs=0.025)


@pytest.mark.parametrize("wraps", [False, True])
def test_height_keeps_the_relief_and_drops_bowl_and_ramp(wraps):
    y, x = np.mgrid[:150, :200]
    relief = 2 * np.sin(x * np.pi / 10) * np.cos(y * np.pi / 15) + np.sin(y * np.pi / 7.5)
    warp = 0.1 * x + (0 if wraps else 0.0008 * ((x - 100) ** 2 + (y - 75) ** 2))
    assert np.abs(height(normals(relief), wraps) - relief)[5:-5, 5:-5].mean() < 0.08
    assert np.abs(height(normals(warp), wraps)).mean() < 0.08 * np.abs(warp - warp.mean()).mean()


@pytest.mark.parametrize("wraps", [False, True])
def test_height_does_not_depend_on_the_strips(wraps, monkeypatch):
    material = normals(np.random.default_rng(0).normal(size=(41, 53)) / 5)
    whole = height(material, wraps)
    monkeypatch.setattr("svcap.material.height.row_strips", lambda shape: row_strips(shape, 200))
    assert height(material, wraps) == pytest.approx(whole, abs=1e-5)


def test_occlusion_darkens_a_groove_and_nothing_else():
    surface = np.zeros((200, 200), np.float32)
    surface[:, 98:102] = -5
    open_sky = occlusion(surface, wraps=False)[..., 0] / 65535
    assert open_sky[100, 100] < 0.55
    assert open_sky[100, 50] == open_sky[100, 97] == 1

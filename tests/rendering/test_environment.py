import math

import numpy as np
import OpenEXR
import pytest
import torch
from support import uniform

from svcap.errors import SvcapError
from svcap.images.arrays import encode_image
from svcap.images.colour import linear_to_srgb
from svcap.rendering.brdf import Anisotropy, reflect, slope_to_normal
from svcap.rendering.environment import render_environment
from svcap.rendering.panorama import HEIGHT, Environment, coordinates, directions, read_panorama, rotated, studio

TOWARDS_EYE = torch.tensor([0.0, 0, 1]).view(3, 1, 1)


def sunny():
    sky = (0.3 + 0.2 * directions(HEIGHT)[0][1]).repeat(3, 1, 1)
    sky[:, 90, 220] = 20_000
    return sky


@pytest.mark.parametrize("panorama", [studio, sunny])
def test_shading_is_the_sum_over_every_pixel_of_the_panorama(panorama):
    panorama, (wi, area) = panorama(), directions(HEIGHT)
    environment, normals = Environment(panorama), slope_to_normal(torch.randn(2, 1, 12) * 0.4)
    for roughness in (0.2, 0.5, 0.9):
        maps = uniform((1, 12), specular=0.3, roughness=roughness)._replace(normal=normals)
        ours = render_environment(maps, TOWARDS_EYE.expand(3, 1, 12), environment)[:, 0]
        pixels = [type(maps)(*(image[..., i : i + 1] for image in maps)) for i in range(12)]
        exact = torch.stack([(reflect(p, wi, TOWARDS_EYE) * panorama * area).sum((1, 2)) / math.pi for p in pixels], 1)
        assert (linear_to_srgb(ours) - linear_to_srgb(exact)).square().mean().sqrt() < 0.015


@pytest.mark.parametrize("panorama", [studio, sunny])
def test_so_is_anisotropic_shading(panorama):
    panorama, (wi, area) = panorama(), directions(HEIGHT)
    environment = Environment(panorama)
    brushed = Anisotropy(torch.full((1, 1, 1), 0.25), torch.tensor([0.6, 0.8, 0]).view(3, 1, 1))
    for normal in slope_to_normal(torch.randn(6, 2, 1, 1) * 0.3):
        maps = uniform((1, 1), 0, 0.5, 0.6)._replace(normal=normal)
        ours = render_environment(maps, TOWARDS_EYE, environment, anisotropy=brushed).flatten()
        exact = (reflect(maps, wi, TOWARDS_EYE, brushed) * panorama * area).sum((1, 2)) / math.pi
        assert (linear_to_srgb(ours) - linear_to_srgb(exact)).abs().max() < 0.025


def test_white_furnace():
    maps = uniform((1, 20), 1, 0, 1)._replace(normal=slope_to_normal(torch.randn(2, 1, 20) * 0.3))
    image = render_environment(maps, TOWARDS_EYE.expand(3, 1, 20), Environment(torch.ones(3, HEIGHT, 2 * HEIGHT)))
    assert torch.allclose(image, torch.ones(1), atol=0.005)


def test_coordinates_invert_directions_and_the_centre_faces_the_sample():
    across, down = coordinates(directions(8)[0])
    assert torch.allclose(across[3], (torch.arange(16) + 0.5) / 8 - 1, atol=1e-5)
    assert torch.allclose(down[:, 3], (torch.arange(8) + 0.5) / 4 - 1, atol=1e-5)
    assert [float(c) for c in coordinates(TOWARDS_EYE)] == [0, 0]
    assert torch.equal(rotated(rotated(studio(), 90), 270), studio())


def test_exr_and_hdr_of_any_size_keep_their_range(tmp_path):
    image = np.full((50, 100, 3), (40, 2, 0.5), np.float32)
    (tmp_path / "a.HDR").write_bytes(encode_image(image, ".hdr"))
    image[0, :3] = [[-0.01], [np.nan], [np.inf]]
    OpenEXR.File({}, {"RGB": image}).write(str(tmp_path / "a.exr"))
    for name in ("a.HDR", "a.exr"):
        panorama = read_panorama(tmp_path / name)
        assert panorama[:, 100, 100].tolist() == pytest.approx([40, 2, 0.5])
        assert panorama.isfinite().all()
        assert panorama.min() >= 0


@pytest.mark.parametrize("name", ["a.exr", "a.hdr", "a.jpg"])
def test_a_bad_panorama_is_named_and_nothing_else_is_printed(tmp_path, name, capfd):
    (tmp_path / name).write_bytes(b"not a panorama")
    with pytest.raises(SvcapError, match=name):
        read_panorama(tmp_path / name)
    assert capfd.readouterr() == ("", "")

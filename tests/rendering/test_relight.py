"""Whole pictures against Mitsuba's, with direct light only."""

import math
import time

import mitsuba as mi
import numpy as np
import pytest
import torch
from support import SHARED, as_material, bumpy, needs_shared, uniform

from svcap.images.colour import linear_to_srgb
from svcap.rendering import shapes
from svcap.rendering.panorama import HEIGHT, directions, read_panorama, studio
from svcap.rendering.relight import BACKGROUND, Renderer, panorama_light, white_level
from svcap.rendering.tensors import to_array

mi.set_variant("scalar_rgb")
Transform = mi.ScalarTransform4f
PANORAMAS = ["alps_field_1k.hdr", "photo_studio_loft_hall_1k.exr", "potsdamer_platz_1k.hdr", "studio_small_03_1k.hdr"]
DIFFUSE, SPECULAR = (0.3, 0.15, 0.05), 0.08


def cloth_mesh(bsdf, count=400):
    x, y = torch.meshgrid(*[torch.linspace(-2, 2, count)] * 2, indexing="xy")
    corner = np.arange(count * count).reshape(count, count)[:-1, :-1].ravel()
    faces = (corner[:, None] + [0, 1, count + 1, 0, count + 1, count]).reshape(-1, 3)
    positions = torch.stack([x, y, shapes.cloth_depth(x, y)], -1).view(-1, 3).numpy()
    mesh = mi.Mesh("cloth", faces.astype(np.uint32), positions)
    mesh.set_bsdf(mi.load_dict(bsdf))
    return mesh


def mitsuba_scene(panorama, shape, roughness, size):
    """Half of our BRDF: a principled metal is GGX with separable Smith masking and Schlick's Fresnel term."""
    matte = {"type": "diffuse", "reflectance": {"type": "rgb", "value": DIFFUSE}}
    gloss = {
        "type": "principled",
        "metallic": 1.0,
        "roughness": roughness,
        "base_color": {"type": "rgb", "value": SPECULAR},
    }
    bsdf = {"type": "blendbsdf", "weight": 0.5, "matte": matte, "gloss": gloss}
    body = {"type": "sphere", "radius": shapes.SPHERE_RADIUS} if shape == "sphere" else {"type": "rectangle"}
    film = {"type": "hdrfilm", "width": size, "height": size, "rfilter": {"type": "box"}}
    view = Transform().look_at(shapes.EYE, [0, 0, 0], [0, 1, 0])
    lit = panorama if shape == "sphere" else panorama * (directions(HEIGHT)[0][2] > 0)
    return mi.load_dict(
        {
            "type": "scene",
            "integrator": {"type": "direct"},
            "sensor": {
                "type": "perspective",
                "fov": math.degrees(2 * math.atan(1 / 3)),
                "to_world": view,
                "film": film,
                "sampler": {"type": "multijitter"},
            },
            "sky": {"type": "envmap", "bitmap": mi.Bitmap(to_array(lit)), "visibility": "secondary"},
            "body": cloth_mesh(bsdf) if shape == "cloth" else body | {"bsdf": bsdf},
        }
    )


def ours(panorama, shape, roughness, size):
    """Radiance, exposed as `svcap relight` does, that gain, and the pixels that the shape covers wholly."""
    stage, light = (
        Renderer(as_material(uniform((8, 8), DIFFUSE, SPECULAR, roughness)), size, shape),
        panorama_light(panorama, shape),
    )
    gain, coverage = 1 / white_level(light), stage.surface.coverage
    return (
        to_array(light(stage.surface)) * gain,
        gain,
        np.ones((size, size, 1)) if coverage is None else to_array(coverage),
    )


def error(panorama, shape, roughness, size, samples):
    """RMSE in sRGB. Mitsuba averages over each pixel, so ours is rendered larger and reduced."""
    large, gain, coverage = ours(panorama, shape, roughness, 4 * size)
    image, coverage = (a.reshape(size, 4, size, 4, -1).mean((1, 3)) for a in (large, coverage))
    theirs = np.array(mi.render(mitsuba_scene(panorama, shape, roughness, size), spp=samples)) * 2 * gain
    return float(np.sqrt(np.mean((linear_to_srgb(image) - linear_to_srgb(theirs))[coverage[..., 0] == 1] ** 2)))


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_each_shape_matches_mitsuba_in_the_studio(shape):
    assert error(studio(), shape, 0.3, 32, 256) < 0.02


def test_bumps_bend_with_the_shape_and_a_sphere_has_a_background():
    material, flat = as_material(bumpy((128, 128))), as_material(uniform((128, 128)))
    bent, base = (Renderer(m, 128, "sphere").surface.maps.normal for m in (material, flat))
    assert float((bent * base).sum(0).min()) == pytest.approx(material.normal[..., 2].min(), abs=0.01)
    assert bent[:2, 60, 68].tolist() == pytest.approx(
        (base[:2, 60, 68] + torch.tensor(material.normal[61, 67, :2])).tolist(), abs=0.06
    )
    assert Renderer(flat, 64, "sphere").picture(panorama_light(studio(), "sphere"))[0, 0, 0] == round(
        255 * linear_to_srgb(np.float32(BACKGROUND))
    )


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_real_panoramas_match_converged_mitsuba(shape):
    errors = [
        [error(read_panorama(SHARED / "environments" / name), shape, r, 64, 400) for r in (0.1, 0.17, 0.4, 0.9)]
        for name in PANORAMAS
    ]
    print(f"\n{shape}, by panorama and roughness:\n{np.round(errors, 4)}")
    assert np.max(errors) < 0.02


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("name", PANORAMAS)
def test_benchmark_against_mitsuba_at_equal_error(name):
    """Prints times for a 1024² sphere. Mitsuba's samples are chosen at 64², since noise does not depend on size."""
    panorama = read_panorama(SHARED / "environments" / name)
    start = time.perf_counter()
    _, gain, _ = ours(panorama, "sphere", 0.3, 1024)
    our_time, our_error = time.perf_counter() - start, error(panorama, "sphere", 0.3, 64, 2500)
    small = mitsuba_scene(panorama, "sphere", 0.3, 64)
    truth, *noisy = (
        linear_to_srgb(np.array(mi.render(small, spp=n, seed=n)) * 2 * gain) for n in (2500, 16, 64, 256, 1024)
    )
    noise = [np.sqrt(np.mean((image - truth)[truth.sum(2) > 0] ** 2)) for image in noisy]
    samples = np.exp(np.interp(-math.log(our_error), -np.log(noise), np.log([16, 64, 256, 1024])))
    large, start = mitsuba_scene(panorama, "sphere", 0.3, 1024), time.perf_counter()
    mi.render(large, spp=16)
    their_time = (time.perf_counter() - start) * samples / 16
    print(
        f"\n{name}: error {our_error:.4f} in {our_time:.1f} s; Mitsuba needs {samples:.0f} samples, {their_time:.0f} s"
    )
    assert our_error < 0.02

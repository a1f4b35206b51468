"""Under default settings one photo brings no surprises: no false metal, no greyed paper, and no mark of the flash."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from support import frame, metallic, photograph, procedural, stops, uniform

from svcap.estimation import prediction
from svcap.estimation.finish.exposure import DIELECTRIC_SPECULAR, Gloss, estimate_exposure
from svcap.estimation.finish.steps import Finish
from svcap.estimation.planes import LinearMaps
from svcap.material.derived import METAL_RANGE
from svcap.photo.framing.prepare import Framing, prepare
from svcap.rendering.brdf import slope_to_normal
from svcap.rendering.filters import blur
from svcap.rendering.grid import Grid

SHAPE = 192, 256
MIDDLE, RIM = np.s_[84:108, 116:140], np.s_[30:60, 40:216]


def infer(estimator, photo, size=None, metal=None):
    return estimator(prepare(photo, Framing("none", size=size)).capture, metal=metal)


def grainy(colour, roughness, specular=0.04, shape=SHAPE):
    maps = uniform(shape, colour, specular, roughness)
    maps.diffuse[:] *= 1 + 0.1 * torch.randn(shape)
    return maps


def glowing(photo, colour):
    """With the coloured halo that light scattered under a varnish leaves around a clipped highlight."""
    halo = cv2.GaussianBlur(photo.clipped.min(2) / np.float32(255), (0, 0), 14)[..., None] * np.float32(colour)
    return replace(photo, pixels=(photo.pixels + halo).clip(0, 1))


def test_black_gloss_and_steel_are_both_non_metals_that_could_be_metal(estimator):
    for maps in (grainy(0.002, 0.35), grainy(0, 0.35, specular=0.6)):
        material = infer(estimator, frame(maps, vignette=1.5, level=0.1))
        assert metallic(material).max() == 0
        assert material.record["exposure"]["could_be_metal"]


@pytest.mark.parametrize(
    "photo",
    [
        lambda: frame(grainy((0.08, 0.12, 0.25), 0.9), vignette=6),
        lambda: glowing(frame(grainy((0.05, 0.004, 0.003), 0.25), vignette=2), (1.2, 0.35, 0.15)),
        lambda: frame(grainy((0.004, 0.001, 0.05), 0.4), vignette=3, tone=(0.3, 0.03, 0.5)),
    ],
    ids=["blue cloth", "red varnish", "violet paint"],
)
def test_a_coloured_non_metal_is_no_coloured_metal(estimator, photo):
    assert metallic(infer(estimator, photo())).max() == 0


def test_the_verdict_on_metal_is_reached_on_the_same_numbers_at_any_size(estimator, monkeypatch):
    seen, decide = [], prediction.decide
    monkeypatch.setattr(prediction, "decide", lambda *arguments: seen.append(arguments[1]) or decide(*arguments))
    photo = frame(grainy(0.01, 0.35, (0.5, 0.4, 0.3), (450, 600)))
    for size in (None, 100, 380):
        infer(estimator, photo, size)
    assert all(torch.equal(seen[0].values, odds.values) for odds in seen[1:])


@pytest.mark.parametrize("level", [0.1, 0.5])
def test_a_matte_sample_is_as_light_as_its_photo(estimator, level):
    photo = frame(grainy(0.7, 0.9), vignette=2, level=level)
    material = infer(estimator, photo)
    assert stops(material.diffuse, photo.pixels) < 0.25
    assert material.record["exposure"]["gloss_weight"] < 0.5
    assert not material.record["exposure"]["could_be_metal"]


@pytest.mark.parametrize("albedo", [0.05, 0.6])
def test_a_glossy_samples_albedo_follows_from_its_highlight(estimator, albedo):
    assert stops(infer(estimator, frame(grainy(albedo, 0.3), vignette=1)).diffuse, np.float32(albedo)) < 0.6


def test_the_flashs_cone_on_cloth_is_not_taken_for_gloss(estimator):
    colour = np.float32([0.4, 0.08, 0.11])
    material = infer(estimator, frame(grainy(colour.tolist(), 0.95, specular=0.02), vignette=5))
    assert material.specular.mean() < 0.055
    ours = material.diffuse.mean((0, 1))
    assert ours / ours[0] == pytest.approx(colour / colour[0], abs=0.06)


def test_a_clipped_highlight_takes_the_colour_of_its_surroundings(estimator):
    photo = frame(
        grainy((0.006, 0.015, 0.04), 0.36),
        vignette=3,
        tone=(0.2, 0.02, 0.4),
        tint=torch.tensor([1.1, 1, 0.8]).view(3, 1, 1),
    )
    assert photo.clipped[MIDDLE].any()
    colour = np.log(infer(estimator, photo).diffuse + 0.004)
    assert colour[MIDDLE].mean((0, 1)) == pytest.approx(colour[RIM].mean((0, 1)), abs=0.1)


def test_a_small_highlight_on_a_broad_sheen_is_where_the_flash_was(estimator):
    maps, (x, y, _) = grainy(0.25, 0.13, specular=0.002), Grid.whole(*SHAPE).points()
    maps.diffuse[:] *= 1 + 0.5 * torch.exp(-(x**2 + (y - 0.35) ** 2) / 0.4)
    material = infer(estimator, frame(maps, vignette=1.2, level=0.12))
    assert material.record["flash"]["position"][:2] == pytest.approx([0, 0], abs=0.04)


def test_glints_in_the_highlight_stay_out_of_diffuse(estimator):
    maps = uniform(SHAPE, (0.2, 0.16, 0.08), roughness=0.5)
    maps.specular[:] *= (2.5 * blur(torch.randn(1, *SHAPE), 1.5)).exp()
    shade = np.log(infer(estimator, frame(maps, vignette=2)).diffuse.mean(2))
    detail = shade - cv2.GaussianBlur(shade, (0, 0), 4)
    assert detail[MIDDLE].std() < 1.5 * detail[RIM].std() + 0.005


def test_fine_ribs_leave_a_flat_sample_level(estimator):
    maps, x = uniform((576, 768), 0.2, roughness=0.8), torch.arange(768.0)
    ribs = (x * (1.1 + x / 3000)).sin()
    maps.diffuse[:] *= 1 + 0.3 * ribs.roll(1)
    maps = maps._replace(normal=slope_to_normal(torch.stack([0.5 * ribs, 0 * ribs])[:, None].expand(2, 576, 768)))
    slopes = infer(estimator, frame(maps, vignette=2)).normal[..., :2]
    assert np.abs(cv2.resize(slopes, (4, 3), interpolation=cv2.INTER_AREA)).max() < 0.02


def test_no_later_step_gives_a_bare_metal_diffuse(estimator):
    capture = photograph(procedural("wood", 1), (0, 0, 3), gain=4)
    assert capture.clipped.any()
    assert not estimator(capture, metal=True).diffuse.any()


@pytest.mark.parametrize(("metal", "keep_tint"), [(0.0, True), (0.0, False), (1.0, False)])
def test_any_maps_are_finished_as_physical_ones(metal, keep_tint):
    maps = LinearMaps(torch.rand(1, 9, 16, 16) * 3)
    exposure = estimate_exposure(maps, metal, 0.2, Gloss(0.5))._replace(scale=1)
    finished = Finish(exposure, metal, (), keep_tint)(maps.to_log(), Grid.whole(16, 16))
    assert finished.diffuse.min() >= 0 and (finished.diffuse + finished.specular).max() <= 1 + 1e-6
    assert metal != 0 or (finished.specular.mean(1) if keep_tint else finished.specular).max() < METAL_RANGE[0]
    assert metal != 1 or not finished.diffuse.any()


def test_exposure_goes_from_the_gloss_to_the_photos_level_as_the_gloss_grows_unsure():
    maps = LinearMaps(torch.tensor([0.2] * 3 + [0.2] * 3 + [0.5, 0, 0]).view(1, 9, 1, 1))
    sure, unsure = (estimate_exposure(maps, 0.0, 0.4, Gloss(sigma)) for sigma in (0, 100))
    assert 0.2 / sure.scale == pytest.approx(DIELECTRIC_SPECULAR, rel=0.35)
    assert 0.2 / unsure.scale == pytest.approx(0.4, rel=0.01)
    assert 0.2 * unsure.specular_factor / unsure.scale == pytest.approx(DIELECTRIC_SPECULAR, rel=0.01)

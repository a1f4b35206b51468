import math

import pytest
import torch
from support import develop, photograph, procedural, uniform

from svcap.estimation import least_squares
from svcap.estimation.fitting.mixture import fit_mixtures
from svcap.estimation.fitting.uniform import FitPriors, fit_uniform
from svcap.estimation.flash import Flash, shade
from svcap.estimation.planes import PhotoPlanes
from svcap.estimation.radial import radial_trend
from svcap.estimation.tone_curve import apply_tone, undo_tone
from svcap.rendering.brdf import Maps, slope_to_normal
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_tensor
from svcap.training.synthesis.camera import Lighting


def fit(capture, expected=None):
    photo = torch.cat([to_tensor(capture.pixels), to_tensor(capture.clipped) / 255])[None]
    position, known = torch.tensor([expected or capture.camera]).float(), torch.tensor([[expected is not None]])
    return fit_uniform(
        PhotoPlanes(photo),
        Grid.whole(*photo.shape[2:]),
        FitPriors(position, torch.zeros(1, 2), known, torch.zeros(1, 1)),
    )


@pytest.mark.parametrize("roughness", [0.15, 0.3, 0.5])
@pytest.mark.parametrize("camera", [(0.3, -0.2, 1.6), (-0.5, 0.1, 3.0)])
def test_a_uniform_material_is_recovered_through_a_clipped_highlight(roughness, camera):
    result = fit(photograph(uniform((96, 128), roughness=roughness), camera, gain=2))
    scale = float(result.flash.brightness) / 2
    assert result.flash.position[0].tolist() == pytest.approx(camera, abs=0.03)
    assert float(result.roughness) == pytest.approx(roughness, abs=0.035)
    assert (result.diffuse[0] * scale).tolist() == pytest.approx([0.3, 0.2, 0.1], abs=0.015)
    assert (result.specular[0] * scale).tolist() == pytest.approx([0.04] * 3, rel=0.45)


def test_a_second_colour_is_not_taken_for_a_highlight():
    maps = uniform((128, 128), (0.08, 0.1, 0.15), roughness=0.3)
    maps.diffuse[:, :50] = 0.6
    result = fit(photograph(maps, (0.2, -0.3, 3)))
    assert result.flash.position[0].tolist() == pytest.approx((0.2, -0.3, 3), abs=0.1)


def test_a_measured_position_holds_when_the_highlight_misses_the_sample():
    result = fit(photograph(procedural("stone", 1, 128), (2, 0.5, 2.5)), expected=(2, 0.5, 2.5))
    assert result.flash.position[0].tolist() == pytest.approx((2, 0.5, 2.5), abs=0.15)


def test_the_cone_is_found_around_the_cameras_axis():
    camera, aim = torch.tensor([0.7, -0.4, 2.0]), torch.tensor([0.7, -0.4])
    light = Lighting(camera, camera, aim, 3.0).radiance(
        uniform((96, 96), 0.6, roughness=0.5), Grid.whole(96, 96).points()
    )
    known = FitPriors(camera[None], aim[None], torch.tensor([[True]]), torch.zeros(1, 1))
    result = fit_uniform(develop(light[None]), Grid.whole(96, 96), known)
    assert float(result.flash.vignette) == pytest.approx(3, abs=0.3)
    assert (result.diffuse[0] * result.flash.brightness[0]).tolist() == pytest.approx([0.6] * 3, rel=0.1)
    assert result.metal_odds < 0


def test_the_fit_stops_early_with_the_answer_of_all_its_iterations(monkeypatch):
    capture, steps = photograph(procedural("wood", 1, 128), gain=2), []
    step = least_squares.damped_step
    monkeypatch.setattr(least_squares, "damped_step", lambda *arguments: steps.append(1) or step(*arguments))
    early, taken = fit(capture), len(steps)
    monkeypatch.setattr("svcap.estimation.fitting.uniform.TOLERANCE", None)
    full = fit(capture)
    assert taken < (len(steps) - taken) * 0.6
    for name in ("diffuse", "specular", "roughness"):
        assert torch.allclose(getattr(early, name), getattr(full, name), rtol=0.05)


PHONE_TONE = torch.tensor([0.3, 0.03, 0.5])


def dark_wood(tone=PHONE_TONE, linear=False, **lighting):
    """The fit to a glossy, dark material, which is the kind that a tone curve distorts most."""
    camera, grid = torch.tensor([0.1, 0.0, 3.5]), Grid.whole(96, 96)
    maps = uniform((96, 96), (0.09, 0.04, 0.02), roughness=0.33)
    light = Lighting(camera, camera, vignette=2.0, **lighting).radiance(maps, grid.points()) * 1.1
    known = FitPriors(camera[None], torch.zeros(1, 2), torch.tensor([[True]]), torch.zeros(1, 1), linear=linear)
    return fit_uniform(develop(apply_tone(light, tone)[None], noise=0.004), grid, known)


def test_a_tone_curve_can_be_undone():
    light = torch.linspace(0, 1.1, 111).view(1, 1, -1)
    pixels = apply_tone(light, PHONE_TONE)
    undone, unclipped = undo_tone(pixels, PHONE_TONE), pixels <= 1
    # A photo holds nothing above white, which this curve reaches at 0.89. Beyond, the inverse need only keep rising.
    assert light[unclipped].max() >= 0.88
    assert torch.allclose(undone[unclipped], light[unclipped], atol=1e-5)
    assert (undone.diff() > 0).all()
    assert torch.allclose(apply_tone(light, torch.zeros(3)), light, atol=1e-6)


def test_a_tone_curve_does_not_pass_for_a_darker_albedo():
    def albedo(fit):
        return (fit.diffuse[0] / fit.specular.mean() * 0.04).tolist()

    naive = dark_wood(linear=True)
    assert albedo(dark_wood()) == pytest.approx([0.09, 0.04, 0.02], rel=0.3)
    assert albedo(naive)[1] < 0.02
    assert not naive.flash.tone.any()
    assert (dark_wood(torch.zeros(3)).flash.tone < PHONE_TONE / 5).all()


@pytest.mark.parametrize("degrees", [0, 60])
def test_a_drawn_out_highlight_is_measured(degrees):
    angle = math.radians(degrees)
    result = dark_wood(
        torch.zeros(3), stretch=2.0, along=torch.tensor([math.cos(angle), math.sin(angle), 0]).view(3, 1, 1)
    )
    expected = [math.sinh(math.log(2)) * part(2 * angle) for part in (math.cos, math.sin)]
    assert result.flash.stretch[0].tolist() == pytest.approx(expected, abs=0.12)
    assert float(result.roughness) == pytest.approx(0.33, abs=0.03)


def test_a_mixture_gives_foil_and_paper_each_their_own_gloss():
    maps, foil = uniform((64, 64), (0.3, 0.03, 0.03), roughness=0.45), torch.arange(64) % 16 < 5
    maps.diffuse[:, :, foil], maps.specular[:, :, foil] = 0, torch.tensor([0.9, 0.7, 0.3]).view(3, 1, 1)
    capture, grid = photograph(maps, (0, 0, 3), gain=0.15), Grid.whole(64, 64)
    photo, uniformly = (
        PhotoPlanes.of(to_tensor(capture.pixels)[None], to_tensor(capture.clipped)[None] / 255),
        fit(capture),
    )
    mixtures, flash, two = fit_mixtures(photo, grid, uniformly), uniformly.flash, slice(2)
    specular = mixtures.specular.flatten(2)[0, two] * uniformly.flash.brightness / 0.15
    paper, gold = specular.sum(1).argsort()
    responsibility, _ = mixtures.assign(flash.log_pixels(photo), photo.clipped, flash.incidence(grid.points()).flat())
    assert torch.equal(responsibility[0, gold, 0] > 0.5, foil.expand(64, 64))
    assert (specular[gold] / specular[gold, 0]).tolist() == pytest.approx([1, 0.78, 0.33], abs=0.1)
    assert specular[gold, 0] > 5 * specular[paper, 0]
    assert mixtures.radial[:, two].max() < 0.2


def test_sensitivity_is_the_gradient_of_log_radiance():
    slope = (torch.randn(1, 2, 8, 8) * 0.1).requires_grad_()
    maps = Maps(*(image[None] for image in uniform((8, 8))[:3]), slope_to_normal(slope))
    shading = shade(
        maps,
        Flash(torch.tensor([[0.2, 0.1, 2]]), torch.zeros(1, 2), torch.ones(1, 1), torch.zeros(1, 1), torch.ones(1, 1)),
        Grid.whole(8, 8).points(),
    )
    (gradient,) = torch.autograd.grad(shading.radiance.mean(1).log().sum(), slope)
    assert torch.allclose(shading.sensitivity, gradient, rtol=1e-3, atol=1e-3)


def test_the_radial_trend_is_found_despite_a_patch():
    points, flash = (
        Grid.whole(64, 64).points(),
        Flash(torch.tensor([[0.3, 0.2, 2]]), torch.zeros(1, 2), torch.zeros(1, 1), torch.zeros(1, 1), torch.ones(1, 1)),
    )
    halo = 0.5 * torch.exp(-((points[0] - 0.3) ** 2 + (points[1] - 0.2) ** 2) / 0.4)[None, None]
    image = halo.clone()
    image[..., 30:45, 10:25] += 1
    assert (radial_trend(image, torch.ones_like(image), flash, points) - halo).abs().mean() < 0.025

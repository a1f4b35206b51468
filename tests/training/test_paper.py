"""The losses and schedule of Guo et al. 2021."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import TINY_PAPER, procedural, uniform

from svcap.errors import SvcapError
from svcap.images.arrays import encode_image, to_integers
from svcap.network.models import build, highlight_mask
from svcap.rendering.brdf import Maps
from svcap.training.adversary import Discriminators, VggFeatures
from svcap.training.config import configure
from svcap.training.datasets import find_sources
from svcap.training.paper import PaperTraining, map_loss, render_loss
from svcap.training.synthesis.sampler import UNIFORMS_PER_SAMPLE, Sampler


def batched(maps):
    return Maps(*(image[None] for image in maps))


@pytest.fixture
def training(tmp_path, small_training):
    save_file(VggFeatures().state_dict(), tmp_path / "vgg.safetensors")

    def make(*variants, sources=()):
        config = replace(
            configure("paper", list(variants)), architecture=TINY_PAPER, batch=2, vgg=tmp_path / "vgg.safetensors"
        )
        return PaperTraining(build(TINY_PAPER), config, sources)

    return make


def test_the_rendering_loss_weighs_an_error_by_how_it_looks():
    def losses(specular):
        a, b = (batched(uniform((4, 4), specular=specular, roughness=r)) for r in (0.3, 0.5))
        return float(map_loss(a, b)), float(render_loss(a, b, Sampler(torch.rand(1, UNIFORMS_PER_SAMPLE))))

    (map_matte, render_matte), (map_shiny, render_shiny) = losses(0.0), losses(0.5)
    assert map_matte == map_shiny == pytest.approx(0.2 / 4)
    assert render_shiny > 50 * render_matte


def test_a_discriminator_judges_32_by_32_patches_of_frozen_features():
    vgg_features, discriminators = VggFeatures(), Discriminators(["global", "local"])
    assert set(discriminators) == {"global_diffuse", "global_normal", "local_diffuse", "local_normal"}
    assert discriminators["global_normal"](vgg_features(torch.rand(1, 3, 256, 256))).shape == (1, 1, 32, 32)
    assert not any(parameter.requires_grad for parameter in vgg_features.parameters())


def test_local_discriminators_see_only_the_highlight():
    photo = torch.full((1, 3, 32, 32), 0.91)
    photo[..., :8, :8] = 0.93
    maps = Maps(*(image.requires_grad_() for image in batched(procedural("leather", 0, 32))))
    for scale, outside in (("local", False), ("global", True)):
        discriminators = Discriminators([scale])
        loss = discriminators.generator_loss(discriminators.features(VggFeatures(), maps, highlight_mask(photo)))
        for gradient in torch.autograd.grad(loss, [maps.diffuse, maps.normal]):
            assert gradient[..., :8, :8].any()
            assert bool(gradient[..., 8:, :].any()) == outside


def test_the_adversarial_loss_comes_to_punish_blur():
    sharp = batched(procedural("weave", 0, 64))
    blurred = Maps(*(torch.nn.functional.avg_pool2d(image, 5, 1, 2, count_include_pad=False) for image in sharp))
    vgg_features, discriminators = VggFeatures(), Discriminators(["global"])
    real, fake = (discriminators.features(vgg_features, maps, torch.ones(1, 1, 64, 64)) for maps in (sharp, blurred))
    optimiser = torch.optim.Adam(discriminators.parameters(), 1e-3)
    for _ in range(40):
        optimiser.zero_grad()
        discriminators.discriminator_loss(real, fake).backward()
        optimiser.step()
    assert discriminators.generator_loss(real) < discriminators.generator_loss(fake) - 1


def test_the_schedule_is_the_papers(training):
    config, rate = configure("paper", []), training().learning_rate
    assert (config.batch, config.steps, config.architecture.size) == (12, 90 * 96_294 // 12, 256)
    rates = [rate(0, epoch / 90) for epoch in (0, 2.9, 3.1, 6.1, 89)]
    assert rates == pytest.approx([2e-4, 2e-4, 1.8e-4, 1.62e-4, 2e-5])


def test_discriminators_join_in_after_sixty_epochs(training):
    paper = training()
    for epoch, joined in ((59, False), (61, True)):
        before = deepcopy(paper.trained)
        terms, gradients = paper.gradients(0, epoch / 90)
        paper.update(gradients, 1e-3)
        moved = {
            k: any(not torch.equal(*pair) for pair in zip(m.parameters(), before[k].parameters(), strict=True))
            for k, m in paper.trained.items()
        }
        assert moved == {"model": True, "discriminators": joined}
        assert torch.isclose(terms["loss"], 100 * terms["map"] + 10 * terms["render"] + terms.get("adversarial", 0))
        assert ("adversarial" in terms) == joined


def test_given_the_papers_strips_it_learns_from_their_photos_cropped_and_flipped(training, tmp_path):
    (tmp_path / "strips").mkdir()
    ramp = np.linspace(0, 1, 40)[:, None] * np.ones((40, 40, 3))
    for n in range(4):
        parts = ramp * [1, 1, 0] + [0, 0, n / 4], 0 * ramp + [0.8, 0.5, 0.9], ramp, 0 * ramp + 0.5, 0 * ramp + 0.2
        (tmp_path / f"strips/{n}.png").write_bytes(encode_image(to_integers(np.hstack(parts))))
    paper = training(sources=find_sources([tmp_path / "strips"])[0])
    photos, truths = zip(*map(paper.batch, range(6)), strict=True)
    photo, slope = torch.cat(photos), torch.cat([truth.slope[:, 0, 0, 0] for truth in truths])
    assert photo.shape == (12, 3, 32, 32)
    assert all(sorted(epoch) == [0, 1, 2, 3] for epoch in (photo[:, 2, 0, 0] * 4).round().view(3, 4).tolist())
    assert torch.allclose(torch.cat([truth.diffuse[:, 0] for truth in truths]), 0.8 * photo[:, 0], atol=0.01)
    rising = (photo[:, 0, 0, -1] - photo[:, 0, 0, 0]).sign()
    assert set(rising.tolist()) == {-1, 1}
    assert torch.allclose(slope, 0.75 * rising, atol=0.02)
    assert len(photo[:, 0, 0].amin(1).unique()) > 3
    assert torch.equal(paper.batch(3)[0], photos[3])


def test_discriminator_variants(training):
    assert set(training("no-global-discriminator").discriminators) == {"local_diffuse", "local_normal"}
    assert set(training("no-local-discriminator").discriminators) == {"global_diffuse", "global_normal"}
    neither = training("no-global-discriminator", "no-local-discriminator")
    assert set(neither.losses(0, 0.9)) == {"map", "render", "loss"}


@pytest.mark.parametrize(
    ("preset", "variants"),
    [
        ("huge", []),
        ("small", ["no-wings"]),
        ("small", ["no-ha", "no-st"]),
        ("small", ["no-local-discriminator"]),
        ("paper", ["no-fit"]),
    ],
)
def test_impossible_configurations_are_refused(preset, variants):
    with pytest.raises(SvcapError):
        configure(preset, variants)

"""Each part of Guo et al. 2021, by the property that it exists for."""

from dataclasses import replace

import pytest
import torch
from support import TINY, TINY_PAPER

from svcap.network.architecture import PAPER, STRUCTURE
from svcap.network.detail import DetailNetwork, receptive_radius
from svcap.network.layers import (
    FeatureSelection,
    GatedConv,
    HighlightAwareConv,
    Inception,
    SelfAttention,
    StandardConv,
    instance_norm,
)
from svcap.network.models import build
from svcap.network.two_stream import Branch, TwoStream
from svcap.rendering.brdf import Maps


def footprint(module, size=97, channels=4):
    """The width of the input that the output's middle pixel depends on."""
    x = torch.randn(1, channels, size, size, requires_grad=True)
    y = module(x)
    y[..., y.shape[2] // 2, y.shape[3] // 2].sum().backward()
    used = x.grad.abs().sum((0, 1, 2)).nonzero()
    return int(used.max() - used.min()) + 1


def test_instance_norm_removes_each_images_own_shading():
    x = torch.randn(2, 4, 16, 16)
    shaded = x * (torch.rand(2, 4, 1, 1) + 1) + torch.randn(2, 4, 1, 1)
    assert torch.allclose(instance_norm(shaded), instance_norm(x), atol=5e-3)


def test_only_the_inception_block_keeps_the_level_that_the_norm_removes():
    layer, x = HighlightAwareConv(4, 8), torch.randn(1, 4, 16, 16)
    torch.nn.init.zeros_(layer.gate.weight)
    assert (layer(x + 2) - layer(x)).abs().mean() > 0.1
    assert torch.allclose(layer(x + 2) - layer.inception(x + 2), layer(x) - layer.inception(x), atol=1e-4)


def test_the_inception_block_has_a_3_and_a_5_pixel_track():
    block = Inception(4, 8)
    assert (footprint(lambda x: block(x)[:, :4]), footprint(lambda x: block(x)[:, 4:])) == (3, 5)


def test_the_mask_learns_unprompted_to_close_over_saturated_pixels():
    layer = HighlightAwareConv(1, 8)
    optimiser = torch.optim.Adam([*layer.gate.parameters(), *layer.feature.parameters()], 0.05)
    for _ in range(150):
        texture = torch.rand(4, 1, 16, 16) * 0.5
        saturated = torch.nn.functional.interpolate((torch.rand(4, 1, 2, 2) < 0.3).float(), scale_factor=8) > 0
        x = torch.where(saturated, 1.0, texture)
        optimiser.zero_grad()
        (layer(x) - layer.inception(x) - texture * ~saturated).square().mean().backward()
        optimiser.step()
    mask = layer.mask(x).mean(1, keepdim=True)
    assert mask[saturated].mean() < 0.4 * mask[~saturated].mean()


def test_a_closed_mask_passes_nothing_but_the_inception_block():
    x = torch.randn(1, 4, 8, 8)
    gated, aware = GatedConv(4, 8), HighlightAwareConv(4, 8)
    for layer in (gated, aware):
        torch.nn.init.constant_(layer.gate.bias, -50)
    assert gated(x).abs().max() < 1e-6
    assert torch.allclose(aware(x), aware.inception(x), atol=1e-6)


def test_the_dilated_block_widens_the_view():
    branch = Branch(StandardConv, 4, (8,) * 9)
    dilated = footprint(lambda x: branch(x)[0], 161)
    branch.down[6].conv.dilation = branch.down[6].conv.padding = (1, 1)
    assert dilated == footprint(lambda x: branch(x)[0], 161) + 16


@pytest.mark.parametrize(("cut", "passes"), [(5, True), (3, True), (2, False)])
def test_skips_bypass_the_bottleneck_but_not_the_first_blocks(cut, passes):
    branch = Branch(StandardConv, 4, (8,) * 9)
    torch.nn.init.zeros_(branch.down[cut].conv.weight)
    assert bool(branch(torch.randn(1, 4, 32, 32))[0].std() > 1e-3) == passes


def test_attention_scales_whole_channels_by_what_the_whole_image_shows():
    select, x = FeatureSelection(8), torch.rand(1, 8, 6, 6) + 0.5
    weights = select(x) / x
    assert weights.std((2, 3)).max() < 1e-6
    assert ((weights > 0) & (weights < 1)).all()
    x[..., -1, -1] += 50
    assert (select(x) / x - weights)[..., 0, 0].abs().max() > 0.01


def test_self_attention_starts_as_the_identity_and_then_sees_all_places_wherever_they_lie():
    layer, x = SelfAttention(4), torch.randn(1, 4, 6, 9)
    assert torch.equal(layer(x), x)
    torch.nn.init.normal_(layer.second.weight)
    assert footprint(layer, 15) == 15
    assert torch.allclose(layer(x.roll(4, 3)), layer(x).roll(4, 3), atol=1e-5)


def test_the_structure_networks_attention_cannot_shut_a_stream_out():
    select, x = build(TINY).structure.decoders[0].select, torch.ones(1, 16, 4, 4)
    torch.nn.init.constant_(select.mlp[2].bias, -50)
    assert torch.allclose(select(x), x * STRUCTURE.least_attention)
    assert STRUCTURE.least_attention > 0


@pytest.mark.parametrize("single", [False, True])
def test_each_map_has_a_decoder_of_its_own_fed_by_both_streams(single):
    network = TwoStream(3, (3, 3, 1, 2), TINY.coarse, replace(TINY, single_decoder=single))
    network(torch.randn(1, 3, 16, 16))[0][2].square().sum().backward()
    x = torch.randn(1, 3, 16, 16)
    assert torch.equal(*network(x, only=1).maps, network(x).maps[1])
    gradients = [decoder.half_size.conv.weight.grad for decoder in network.decoders]
    touched = [gradient is not None and bool(gradient.any()) for gradient in gradients]
    assert touched == ([True] if single else [False, False, True, False])
    assert all(branch.up[0].conv.weight.grad.any() for branch in network.branches.values())


@pytest.mark.parametrize(
    ("switch", "gone"),
    [
        ({"ha_branch": False}, "branches.ha"),
        ({"st_branch": False}, "branches.st"),
        ({"attention": False}, "select"),
        ({"single_decoder": True}, "decoders.1"),
        ({"gated": True}, "inception"),
    ],
)
def test_variants_lack_their_part_and_run_at_any_size(switch, gone):
    whole, variant = build(TINY_PAPER), build(replace(TINY_PAPER, **switch))
    assert [any(gone in name for name in model.state_dict()) for model in (whole, variant)] == [True, False]
    assert [tuple(m.shape[1:]) for m in variant.run("paper", torch.rand(1, 3, 37, 50)).values()] == [
        (c, 37, 50) for c in (3, 3, 1, 3)
    ]


def test_the_full_size_network_gives_valid_maps():
    with torch.no_grad():
        maps = Maps(**build(PAPER).run("paper", torch.rand(1, 3, 32, 32)))
    assert all(((image >= 0) & (image <= 1)).all() for image in maps[:3])
    assert torch.allclose(maps.normal.norm(dim=1), torch.ones(1), atol=1e-5)


def test_the_detail_network_is_as_local_as_it_says():
    network = DetailNetwork(1, 4, 1, width=8, blocks=2)
    assert footprint(lambda x: network(torch.zeros(1, 1, 64, 64), x), 32) == 2 * receptive_radius(2) + 1

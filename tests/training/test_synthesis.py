from itertools import pairwise

import cv2
import numpy as np
import pytest
import torch
from support import TINY, curl_share, uniform

from svcap.errors import SvcapError
from svcap.estimation.flash import Flash
from svcap.estimation.planes import LinearMaps
from svcap.images.colour import linear_to_srgb
from svcap.network.models import build
from svcap.rendering.filters import halve
from svcap.rendering.grid import Grid
from svcap.rendering.point import render_point
from svcap.rendering.tensors import to_array, to_tensor
from svcap.training import batches
from svcap.training.batches import SYMMETRIES
from svcap.training.config import Config
from svcap.training.datasets import Source
from svcap.training.guided import GuidedTraining
from svcap.training.procedural import generate
from svcap.training.procedural.stencils import generate_stencil
from svcap.training.synthesis import library
from svcap.training.synthesis.camera import Lighting, Pose, auto_exposure
from svcap.training.synthesis.processing import Processing, jpeg
from svcap.training.synthesis.sampler import UNIFORMS_PER_SAMPLE, Sampler, sample_uniforms
from svcap.training.synthesis.swatch import Swatch
from svcap.training.synthesis.texture_array import Placement, TextureArray

CPU, CAMERA = torch.device("cpu"), torch.tensor([0, 0, 2.0])


def seeded_sampler(count, seed=0):
    return Sampler(sample_uniforms(np.random.default_rng(seed), count, CPU))


@pytest.fixture(scope="module")
def assets():
    return library.Library([], 1, 0, CPU, pool=9).advance_to(0)


def test_a_texture_array_gives_back_its_image_and_wraps():
    array, image = TextureArray.empty(2, 8, 1, 0, CPU), torch.rand(1, 4, 8).half()
    array.put(1, image, torch.zeros(0))
    centre = torch.tensor([4.0 - 2.5, 2 + 4]).view(1, 2, 1, 1)
    placed = Placement(array, torch.tensor([1]), torch.eye(2)[None], torch.full((1, 1, 1, 1), 4.0), centre)
    expected = (image.roll(2, 2) + image.roll(3, 2)).float() / 2
    assert torch.allclose(placed.sample(Grid.whole(4, 8).points()).view(1, 4, 8), expected, atol=1e-3)


def test_the_librarys_contents_depend_only_on_the_number_of_refreshes(monkeypatch):
    monkeypatch.setattr(library, "generate", lambda seed: generate(seed, 32))
    monkeypatch.setattr(library, "generate_stencil", lambda seed: generate_stencil(seed, 32))
    steady, resumed = (library.Library([], 1, 0, CPU, pool=3) for _ in range(2))
    seen = [steady.advance_to(n).textures.stats.clone() for n in range(5)]
    assert [int((a != b).any(1).sum()) for a, b in pairwise(seen)] == [1] * 4
    for ours, theirs in zip(steady.advance_to(4)[:2], resumed.advance_to(4)[:2], strict=True):
        assert torch.equal(ours.texels[:, : 32 * 32], theirs.texels[:, : 32 * 32])


def test_worker_processes_make_the_same_assets_and_pass_on_a_plain_error(monkeypatch, tmp_path):
    alone = library.Library([], 1, 0, CPU, pool=1).advance_to(3)
    monkeypatch.setattr(library, "worker_count", lambda device: 2)
    helped = library.Library([], 1, 0, CPU, pool=1)
    helped.advance_to(2)
    assert torch.equal(helped.advance_to(3).textures.texels, alone.textures.texels)
    (tmp_path / "bad.png").write_bytes(b"no picture")
    with pytest.raises(SvcapError, match=r"^[^\n]*bad.png[^\n]*$"):
        library.Library([Source("bad", (("strip", tmp_path / "bad.png"),))], 0.5, 0, CPU, pool=1).advance_to(0)


def test_swatches_are_valid_height_fields_however_turned_and_bevelled(assets):
    swatch, grid = Swatch.random(assets, seeded_sampler(24), 256), Grid.whole(1024, 1024).crop(400, 400, 192, 192)
    truth = swatch.truth(grid.points(), grid.dx)
    assert 0 <= truth.tensor[:, :7].min() <= (truth.diffuse + truth.specular).max() <= 1
    assert np.median([curl_share(slope) for slope in truth.slope]) < 0.3
    bevels = [slope for slope in swatch.shapes.evaluate(grid.points(), grid.dx)[1] if slope.any()]
    assert len(bevels) > 4
    assert max(map(curl_share, bevels)) < 0.45


def test_a_bevel_rises_by_its_width_times_its_steepness_at_any_resolution(assets):
    array = TextureArray.empty(1, 64, 4, 0, CPU)
    distance = (torch.arange(64.0) - 31.5).expand(64, 64)
    array.put(0, torch.stack([distance, distance * 0 + 1, distance * 0, distance * 0]), torch.zeros(0))
    one = torch.ones(1, 1, 1, 1)
    placed = Placement(array, torch.tensor([0]), torch.eye(2)[None], 24 * one, 32 * one.expand(1, 2, 1, 1))
    shapes = Swatch.random(assets, seeded_sampler(1), 256).shapes._replace(
        placement=placed, bevel_width=3 * one, steepness=0.5 * one
    )
    for grid in (Grid.whole(8, 8), Grid.whole(200, 200)):
        slope = shapes.evaluate(grid.points(), grid.dx)[1]
        assert float(slope[0, 0, 0].sum() * grid.dx) == pytest.approx(-0.5 * 3 / 24, rel=0.02)


def test_a_larger_photo_shows_more_of_a_texture_and_not_larger_texels(assets):
    small, large = (Swatch.random(assets, seeded_sampler(8), side).density * 2 / side for side in (256, 512))
    assert torch.allclose(small, large)


def test_cameras_include_off_centre_windows_and_highlights_that_miss():
    pose = Pose.random(seeded_sampler(2000))
    outside = pose.camera[:, :2].abs().amax(1) > 1
    assert 0.05 < outside.float().mean() < 0.25
    assert (pose.aim[pose.known[:, 0]].abs().amax(1) > 0.5).float().mean() > 0.15


def test_the_plain_camera_is_the_renderer_in_a_cone_around_its_axis():
    maps, points, aim = generate(1, 64, "tiles").maps(), Grid.whole(64, 64).points(), torch.tensor([0.7, -0.4])
    cone = Flash(CAMERA, aim, torch.tensor([3.0]), torch.zeros(1), torch.ones(1)).log_vignette(points).exp()
    ours = Lighting(CAMERA, CAMERA, aim, vignette=3).radiance(maps, points)
    assert torch.allclose(ours, render_point(maps, points, CAMERA, CAMERA) * cone, rtol=0.01, atol=1e-4)


def test_room_light_needs_no_vignette():
    maps, points = uniform((8, 8)), Grid.whole(8, 8).points()
    with_room, without = (Lighting(CAMERA, CAMERA, room=room).radiance(maps, points) for room in (0.1, 0))
    assert torch.allclose(with_room - without, 0.1 * (maps.diffuse + maps.specular), atol=1e-6)


def test_a_highlight_stretches_by_its_factor():
    maps, grid = uniform((201, 201), 0, roughness=0.25), Grid.whole(201, 201)
    light = Lighting(CAMERA, CAMERA, stretch=3).radiance(maps, grid.points())[0]
    bright = light > light.max() / 4
    assert float(bright[100].sum() / bright[:, 100].sum()) == pytest.approx(3, rel=0.15)


def test_the_camera_meters_and_reports_clipping():
    radiance = Lighting(CAMERA, CAMERA).radiance(uniform((64, 64), 0.05, roughness=0.2), Grid.whole(64, 64).points())
    photo = Processing().develop(radiance * auto_exposure(radiance, 0.3), torch.zeros(()))
    assert float(photo.pixels.mean()) == pytest.approx(0.3, abs=0.02)
    assert (photo.clipped[0, 32, 32], photo.clipped[0, 0, 0]) == (1, 0)


def test_colours_clip_one_by_one_and_shift_their_hue():
    orange = torch.tensor([1, 0.45, 0.1]).view(3, 1, 1) * torch.tensor([0.3, 8]).repeat_interleave(8).expand(8, 16)
    photo = Processing(shoulder=0.5).develop(orange, torch.zeros(()))
    red, green, _ = photo.pixels[:, 0, ::15]
    assert (green / red).tolist() == pytest.approx([0.45, 0.96], abs=0.04)
    assert photo.clipped[:, 0, 15].tolist() == [1, 1, 0]


@pytest.mark.parametrize("quality", [75, 92])
def test_the_simulated_jpeg_loses_about_what_a_real_one_does(quality):
    image = (linear_to_srgb(generate(2, 128, "stone").maps().diffuse) * 255).round() / 255
    stored = np.uint8(to_array(image)[..., ::-1] * 255 + 0.5)
    real = cv2.imdecode(cv2.imencode(".jpg", stored, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)
    ours, theirs = jpeg(image, torch.full((1, 1, 1), quality)), to_tensor(real[..., ::-1]) / 255
    assert float((ours - image).std() / (theirs - image).std()) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("crop", [64, 128])
def test_every_crop_of_a_batch_is_a_photo_of_its_own_truth(monkeypatch, small_training, crop):
    camera, false = torch.tensor([[0.4, -0.2, 2.0]]), torch.tensor([[False]])
    monkeypatch.setattr(Pose, "random", lambda sampler: Pose(camera, 0 * camera[:, :2], false))
    monkeypatch.setattr(Lighting, "random", lambda *_: Lighting(camera, camera))
    monkeypatch.setattr(Processing, "random", lambda sampler: Processing(white=2))
    monkeypatch.setattr(library, "generate", lambda seed: generate(3, 256, "plaster"))
    monkeypatch.setattr(Sampler, "chance", lambda self, probability: self.uniform() < 0)
    training = GuidedTraining(build(TINY), Config(architecture=TINY, batch=1, echoes=8, crop=crop), [])
    for batch in map(training.batch, range(8)):
        flash = batch.fit.flash
        assert torch.allclose(flash.position, batch.flash, atol=0.3)
        for each in batch.crops[1:]:
            expected = render_point(each.truth.maps(), each.points, batch.flash, batch.flash)
            expected = expected.clamp(max=2 / float(flash.brightness))
            assert torch.allclose(flash.normalised(each.photo.pixels), expected, rtol=0.04, atol=0.005)
        assert torch.allclose(halve(batch.fine_photo.tensor), batch.crops[0].photo.tensor, atol=1e-6)
        for outer, inner in zip((batch.truth, *(each.truth for each in batch.crops)), batch.crops, strict=False):
            shared = outer.slope[:, :, inner.parent_indices[0]][..., inner.parent_indices[1]]
            assert (shared - halve(inner.truth.slope)).abs().mean() < 0.4 * shared.abs().mean()
        direction = flash.incidence(Grid.whole(64, 64).points())[0]
        assert torch.allclose(batch.inputs["light"], direction, atol=1e-5)


def test_slopes_that_average_away_become_roughness():
    truth = LinearMaps(torch.zeros(1, 9, 2, 2))
    truth.roughness[:], truth.slope[:, 0] = 0.3, torch.tensor([0.2, -0.2])
    halved = batches.halve_truth(truth).tensor.flatten()
    assert halved[6:].tolist() == pytest.approx([(0.3**4 + 0.2**2) ** 0.25, 0, 0])


@pytest.mark.parametrize("symmetry", SYMMETRIES)
def test_a_flash_turns_with_its_photo(symmetry):
    position, aim, stretch = torch.tensor([[0.3, -0.1, 2.0], [0.2, 0.1, 0], [0.5, 0.3, 0]]).split(1)
    flash = Flash(position, aim[:, :2], torch.ones(1, 1), torch.zeros(1, 1), torch.ones(1, 1), None, stretch[:, :2])
    points, alpha2 = Grid.whole(16, 16).points(), torch.tensor(0.01)
    turned = symmetry.transform_flash(flash).incidence(points).flat().lobes(alpha2).gloss
    assert torch.allclose(
        turned, symmetry.transform_image(flash.incidence(points).flat().lobes(alpha2).gloss), rtol=1e-3
    )


def test_neighbours_in_a_batch_are_two_photos_of_one_swatch(assets):
    uniforms = torch.rand(4, UNIFORMS_PER_SAMPLE)
    rendered = batches.render_photos(assets, uniforms, torch.randn(3, 64, 64), Grid.whole(8, 8).points()[None])
    slopes = rendered.whole.truth.slope
    assert torch.equal(slopes[0], slopes[1]) and torch.equal(slopes[2], slopes[3])
    assert not torch.equal(slopes[1], slopes[2])
    assert not torch.equal(rendered.flash[0], rendered.flash[1])


def test_a_glow_has_the_hue_of_diffuse():
    maps, points = uniform((64, 64), (0.05, 0.005, 0.005), roughness=0.2), Grid.whole(64, 64).points()
    glowing, plain = (Lighting(CAMERA, CAMERA, glow=glow).radiance(maps, points) for glow in (0.5, 0))
    red, green, _ = (glowing - plain).mean((1, 2))
    assert red > 5 * green > 0

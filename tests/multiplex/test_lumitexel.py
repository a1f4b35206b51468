import json
import math

import pytest
import torch

from svcap.errors import SvcapError
from svcap.multiplex import rig as rigs
from svcap.multiplex.light_tree import LightTree
from svcap.multiplex.lumitexel import lumitexel, render_patterns, sample_emitters
from svcap.multiplex.synthesis import add_capture_noise, random_points
from svcap.multiplex.weights import find_rig
from svcap.rendering.brdf import Anisotropy, Maps, reflect, unit

CPU = torch.device("cpu")


def test_the_cube_has_the_papers_leds_all_facing_in():
    position, normal = rigs.cube().emitters
    assert position.shape == (3, 24_576)
    assert ((position * normal).sum(0) == -360).all()


def test_a_lumitexel_is_the_brdf_times_the_geometry():
    rig = rigs.cube()
    points = random_points(rig, 1, False, CPU)._replace(alpha=torch.tensor([[0.4, 0.15]]))
    position, normal, tangent, alpha = (values.view(-1, 1, 1) for values in points)
    source, facing = (values[:, None] for values in rig.emitters)
    wi, wo = unit(source - position), unit(torch.tensor(rig.camera.position).view(3, 1, 1) - position)
    maps = Maps(torch.tensor(0.2), torch.tensor(0.5), alpha[:1].sqrt(), normal)
    falloff = -(wi * facing).sum(0) * 360**2 / (source - position).square().sum(0)
    expected = reflect(maps, wi, wo, Anisotropy(alpha[1:].sqrt(), tangent))[0] * falloff
    assert torch.allclose(lumitexel(rig, points).combine(0.2, 0.5), expected, rtol=0.01, atol=1e-3)


def test_white_furnace_in_a_closed_box():
    edge = 720 / 640
    panels = [
        rigs.Panel(p.centre, *(tuple(edge * x for x in v) for v in (p.across, p.up)), 48, 48)
        for p in rigs.cube().panels
    ]
    box = rigs.Rig("box", tuple(panels), rigs.cube().camera, (50, 50, 50))
    points = random_points(box, 20, False, CPU)._replace(alpha=torch.full((20, 2), 0.05))
    lambert, f0_lobe, grazing_lobe = render_patterns(box, points, torch.ones(1, len(box.weights)))
    assert torch.allclose(lambert, torch.ones(1), atol=0.005)
    assert float((f0_lobe + grazing_lobe).median()) == pytest.approx(1, abs=0.02)


def test_chosen_emitters_stand_for_them_all():
    rig = rigs.cube()
    f0_lobe = lumitexel(rig, random_points(rig, 30, False, CPU)).f0_lobe
    indices, counts = sample_emitters(f0_lobe, 256)
    ratios = (f0_lobe.gather(1, indices).log1p() * counts).sum(1) / f0_lobe.log1p().sum(1)
    assert (ratios - 1).abs().median() < 0.08


@pytest.mark.parametrize("name", ["cube", "screen"])
def test_the_quadtree_renders_as_every_emitter_does(request, name):
    network = request.getfixturevalue(name)
    points, patterns = random_points(network.rig, 60, False, CPU), network.encoder.patterns()
    exact = render_patterns(network.rig, points, patterns).combine(0.3, 0.5)
    cut = LightTree(network.rig, patterns).cut(points)
    quick = cut.radiance(cut.shade(points)).combine(0.3, 0.5)
    assert ((quick - exact).norm(dim=1) / exact.norm(dim=1)).quantile(0.8) < 0.015


def test_the_encoder_is_the_patterns_as_shown(cube):
    points = random_points(cube.rig, 4, False, CPU)
    trained = cube.encoder.project_to_knots(lumitexel(cube.rig, points).f0_lobe) @ cube.encoder.knot_patterns().T
    assert torch.allclose(trained, render_patterns(cube.rig, points, cube.encoder.patterns()).f0_lobe, atol=1e-4)
    photos = torch.rand(5, 32)
    assert torch.allclose(cube.encoder(3 * photos + 0.2), 3 * cube.encoder(photos), atol=1e-4)


def test_a_screens_photos_have_shot_noise_and_clip(screen):
    def spread(level):
        photos = add_capture_noise(screen.rig, torch.full((500, 32), level))
        return float((photos[:, 0] - photos[:, 1]).std() / math.sqrt(2) / level)

    assert spread(0.001) > 3 * spread(0.08) > 0.03
    assert add_capture_noise(screen.rig, torch.full((500, 32), 2.0)).max() <= 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: f.pop("camera"), "no 'camera'"),
        (lambda f: f.update(format=2), "newer svcap"),
        (lambda f: f["panels"][0].update(across=[-597, 0, 0]), "panel 1 does not face"),
        (lambda f: f["panels"][0].update(rows=0), "no emitters"),
        (lambda f: f["camera"].update(position=[0, 0, 400]), "line of sight"),
        (lambda f: f.update(volume=[1, 2]), "not a rig"),
        (lambda f: f.update(screen="false"), "screen: input should be a valid boolean"),
        (lambda f: f.update(max_tilt=f.pop("max_tilt_degrees")), "is it 'max_tilt_degrees'"),
        (lambda f: f["camera"].update(Up=f["camera"].pop("up")), "camera: 'Up' is not a key"),
        (lambda f: f["panels"][0].update(rows=3.5), r"panels\[0\]\.rows"),
    ],
)
def test_rig_files_round_trip_and_faults_are_named(tmp_path, change, cause):
    path, fields = tmp_path / "rig.json", json.loads(json.dumps(rigs.screen().to_json()))
    path.write_text(json.dumps(fields))
    assert find_rig(str(path)) == rigs.screen()
    change(fields)
    path.write_text(json.dumps(fields))
    with pytest.raises(SvcapError, match=cause):
        find_rig(str(path))

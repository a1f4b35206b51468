"""A rig from an .lp file, and captures added up from one-light photos."""

import importlib
import shutil

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import SHARED, contents, needs_shared
from typer.testing import CliRunner

from svcap import Material
from svcap.cli import app
from svcap.errors import SvcapError
from svcap.images.colour import linear_to_srgb
from svcap.multiplex.calibration import check_order
from svcap.multiplex.capture import read_view
from svcap.multiplex.lumitexel import Points, lumitexel, project_to_tangent, render_patterns
from svcap.multiplex.patterns import photo_names
from svcap.multiplex.reflectance import Solver
from svcap.multiplex.weights import find_rig, read_network

LAMPS, SHAPE = 20, (32, 40)
_turns, _heights = np.arange(LAMPS) * 2.4, np.linspace(0.3, 0.95, LAMPS)
DIRECTIONS = np.c_[np.c_[np.cos(_turns), np.sin(_turns)] * np.sqrt(1 - _heights[:, None] ** 2), _heights]


def multiplex(*arguments):
    result = CliRunner().invoke(app, ["multiplex", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def write_lights(path, directions=DIRECTIONS, order=range(LAMPS)):
    path.write_text(f"{len(order)}\n" + "".join("{}.png {} {} {}\n".format(n, *directions[n]) for n in order))
    return path


def ripples(rig):
    """The points that the camera sees of a rippled plane, whose slopes differ along x and y."""
    rays = rig.camera.rays(SHAPE).flatten(0, 1)
    position = torch.tensor(rig.camera.position) + rays * rig.camera.position[2]
    slopes = 0.3 * torch.sin(position[:, :2] / torch.tensor([9, 14]))
    normal = F.normalize(F.pad(slopes, (0, 1), value=1))
    return Points(position, normal, project_to_tangent(normal, normal.roll(1, 1)), torch.full((len(normal), 2), 0.4))


@pytest.fixture(scope="module")
def dome(tmp_path_factory):
    """rig.json, its weights w for 12 photos, and in shots/ the ripples under each lamp."""
    folder = tmp_path_factory.mktemp("dome")
    (shots := folder / "shots").mkdir()
    multiplex("rig", "dome", "--lights", write_lights(shots / "dirs.lp"), "-o", folder / "rig.json")
    multiplex(
        "train", "--rig", folder / "rig.json", "--preset", "tiny", "--photos", 12, "--steps", 150, "-o", folder / "w"
    )
    rig = find_rig(str(folder / "rig.json"))
    for n, light in enumerate(lumitexel(rig, ripples(rig)).combine(0.4, 0.04).T):
        cv2.imwrite(str(shots / f"{n}.png"), (linear_to_srgb(light.view(SHAPE).numpy()) * 65535).astype(np.uint16))
    return folder


def test_the_lamps_lie_where_the_file_says_and_face_the_sample(dome):
    rig = find_rig(str(dome / "rig.json"))
    position, normal = rig.emitters
    assert np.allclose((rig.camera.axes @ position).T / 500, DIRECTIONS, atol=1e-4)
    assert np.allclose(normal.T, -DIRECTIONS, atol=1e-3)


def test_the_sums_are_the_photos_under_the_patterns_in_whatever_order_the_lamps_are_listed(dome, tmp_path):
    shots = shutil.copytree(dome / "shots", tmp_path / "shots")
    multiplex(
        "simulate",
        write_lights(shots / "dirs.lp", order=range(LAMPS)[::-1]),
        "--weights",
        dome / "w",
        "-o",
        tmp_path / "c",
    )
    network, summed = read_network(dome / "w")[0], read_view(tmp_path / "c", 12).photos[:, :, 0].flatten(0, 1)
    expected = render_patterns(network.rig, ripples(network.rig), network.encoder.patterns()).combine(0.4, 0.04)
    assert torch.allclose(summed / summed.max(), expected / expected.max(), atol=1e-3)


def test_the_sums_decode_to_the_normals(dome, tmp_path):
    for _ in range(2):
        multiplex("simulate", dome / "shots", "--weights", dome / "w", "-o", tmp_path / "c")
    multiplex("decode", tmp_path / "c", "--weights", dome / "w", "-o", tmp_path / "maps")
    material, truth = Material.load(tmp_path / "maps"), ripples(find_rig(str(dome / "rig.json"))).normal
    assert material.shape == SHAPE
    assert np.degrees(np.arccos((material.normal.reshape(-1, 3) * truth.numpy()).sum(1).clip(max=1))).mean() < 4
    assert material.linear("validity").mean() > 0.9


def test_unequal_lamps_are_not_taken_for_a_wrong_order(dome):
    network = read_network(dome / "w")[0]
    points, solver, names = ripples(network.rig), Solver(network), photo_names(12)
    for _ in range(4):
        uneven = network.encoder.patterns() * (0.15 * torch.randn(LAMPS)).exp()
        photos = render_patterns(network.rig, points, uneven).combine(0.4, 0.04)[:, None].expand(-1, 3, -1)
        check_order(solver, photos, points.position, names)
    with pytest.raises(SvcapError, match="out of order"):
        check_order(solver, photos.roll(1, 2), points.position, names)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda s: (s / "7.png").unlink(), "names 7.png, which is not beside it"),
        (lambda s: cv2.imwrite(str(s / "7.png"), np.ones((50, 60), np.uint8)), "7.png is 60×50"),
        (lambda s: (s / "7.png").write_bytes(b"junk"), "7.png: not a"),
        (lambda s: write_lights(s / "dirs.lp", order=range(19)), "it has 19 lamps, and the rig 'dome' 20"),
        (lambda s: write_lights(s / "dirs.lp", DIRECTIONS * [1, -1, 1]), "is not the dome that the weights are for"),
        (lambda s: write_lights(s / "more.lp"), "name the one to use"),
    ],
)
def test_a_bad_folder_is_named_in_one_line(svcap, dome, tmp_path, spoil, cause):
    spoil(shots := shutil.copytree(dome / "shots", tmp_path / "shots"))
    result = svcap("multiplex", "simulate", shots, "--weights", dome / "w", "-o", tmp_path / "c")
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert cause in result.output
    assert not (tmp_path / "c").exists()


def test_sums_are_never_written_among_the_photos(svcap, dome):
    before = contents(shots := dome / "shots")
    assert "own photos" in svcap("multiplex", "simulate", shots, "--weights", dome / "w", "-o", shots, "--force").stderr
    assert contents(shots) == before


def test_a_dome_needs_its_lamps(svcap, tmp_path):
    few, rig = write_lights(tmp_path / "few.lp", order=range(5)), ("multiplex", "rig", "-o", tmp_path / "rig.json")
    assert "at least 8" in svcap(*rig, "dome", "--lights", few).stderr
    assert svcap(*rig, "dome").exit_code == svcap(*rig, "cube", "--lights", few).exit_code == 2


def ring(lights, count):
    """The lamps nearest to even steps around a ring 40° up."""
    chosen, elevation = [], np.radians(40)
    for angle in np.arange(count) * 2 * np.pi / count:
        wanted = np.array([np.sin(angle), np.cos(angle), np.tan(elevation)])
        chosen.append(next(int(n) for n in np.argsort(-lights @ wanted) if n not in chosen))
    return chosen


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("photos", [32, 16, 8])
@pytest.mark.parametrize("surface", ["fresco", "leaf"])
def test_real_light(monkeypatch, tmp_path, surface, photos):
    """Prints the figures of docs/multiplex.md, by the referee's photometric stereo and scoring."""
    monkeypatch.syspath_prepend(SHARED.parent / "referee")
    lamp, optics, scores = map(importlib.import_module, ("lamp", "optics", "scores"))
    folder, rig, weights = SHARED / "lamp" / surface, tmp_path / "rig.json", tmp_path / "w"
    multiplex("rig", "dome", "--lights", folder / "dirs.lp", "-o", rig)
    multiplex("train", "--rig", rig, "--preset", "tiny", "--photos", photos, "--steps", 1000, "-o", weights)
    multiplex("simulate", folder, "--weights", weights, "-o", tmp_path / "c")
    multiplex("decode", tmp_path / "c", "--weights", weights, "-o", tmp_path / "maps")

    def band(normal):
        return optics.blur(normal[..., :2], 0.7) - optics.blur(normal[..., :2], 16)

    paths, lights = lamp.read_lights(folder / "dirs.lp")
    truth, chosen = band(lamp.photometric_stereo(paths, lights)), ring(lights, photos)
    single = lamp.photometric_stereo([paths[n] for n in chosen], lights[chosen])
    ours, theirs = (scores.correlation(band(n), truth) for n in (Material.load(tmp_path / "maps").normal, single))
    print(f"\n{surface}, {photos} photos: patterns {ours:.3f}, single lights {theirs:.3f}")
    assert ours >= (0.9 if photos == 32 else 0.8)

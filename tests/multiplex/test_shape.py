import json
import shutil
import subprocess
import sys

import pytest
import torch
from support import gltf_report

pytest.importorskip("open3d", exc_type=ImportError)

from svcap.files import write_folder
from svcap.multiplex.lumitexel import render_patterns
from svcap.multiplex.shape import reconstruct, surface, tracer
from svcap.multiplex.shape.mesh import Mesh
from svcap.multiplex.shape.pose import Pose
from svcap.multiplex.shape.turntable import gourd, place_object, simulate_turntable
from svcap.multiplex.weights import find_network


@pytest.fixture(autouse=True)
def _coarse(monkeypatch):
    monkeypatch.setattr(surface, "MAX_FACES", 2000)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    network, folder = find_network("cube", None)[0], tmp_path_factory.mktemp("shape") / "capture"
    write_folder(folder, simulate_turntable(network, place_object(network.rig, None, None, 1), 10, 56, 0))
    return folder


def test_a_tiny_object_end_to_end(svcap):
    scores = json.loads(svcap("multiplex", "eval", "--shape", "--views", 12, "--size", 64, "--json").output)
    assert scores["surface_error"] < min(0.015, 0.5 * scores["decoded_surface_error"])
    assert scores["relight"] < 0.13


def test_mitsuba_agrees_with_the_lumitexel_but_for_the_objects_shadow(cube):
    patterns, model = cube.encoder.patterns(), place_object(cube.rig, None, None, 0)
    theirs, (points, _, _), _ = tracer.render_patterns(cube.rig, patterns, model, Pose.about_z(40), 32)
    ratios = theirs.combine(0.3, 0.5).sum(1) / render_patterns(cube.rig, points, patterns).combine(0.3, 0.5).sum(1)
    assert float(ratios.quantile(0.75)) == pytest.approx(1, abs=0.02)
    assert ratios.quantile(0.05) < 0.85


BETWEEN_SCALAR_RENDERINGS = """
import mitsuba as mi, numpy as np, torch
mi.set_variant("scalar_rgb")
scene = mi.load_dict(mi.cornell_box())
before = np.array(mi.render(scene, spp=1))

from svcap.multiplex.shape import tracer, turntable
from svcap.multiplex.rig import cube
rig = cube().coarsened(8)
model = turntable.Model(turntable.gourd(0, 8), turntable.enamel(0, 32))
assert tracer.render_patterns(rig, torch.ones(1, 384), model, turntable.Pose.about_z(0), 65)[0].lambert.mean() > 0.5
assert tracer.render_point_light(model, rig.camera, torch.tensor([0, -300.0, 300]), 65)[0].any()
assert mi.variant() == "scalar_rgb" and np.allclose(mi.render(scene, spp=1), before, atol=1e-3)
"""


def test_a_program_may_make_scalar_renderings_before_and_after():
    """In a new process, since the order matters only until Mitsuba's LLVM variant has first run."""
    subprocess.run([sys.executable, "-c", BETWEEN_SCALAR_RENDERINGS], check=True)


def test_normals_smooth_a_noisy_surface():
    ball = Mesh(*(lambda m: (torch.nn.functional.normalize(m.vertices), m.faces))(gourd(0, 24)))
    noisy = Mesh(ball.vertices * (1 + 0.01 * torch.randn(len(ball.vertices), 1)), ball.faces)
    before, after = ((m.vertices.norm(dim=1) - 1).abs().median() for m in (noisy, surface.refine(noisy, ball.vertices)))
    assert after < 0.5 * before


def test_an_interrupted_run_resumes_to_a_valid_glb(svcap, original, tmp_path, monkeypatch):
    command = "multiplex", "reconstruct", original, "--texture-size", 64, "-o", tmp_path / "gourd.glb"

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(reconstruct, "unwrap", interrupt)
        assert svcap(*command).exit_code == 130
    for finished in ("decode_features", "plane_sweep", "poisson", "vertex_normals"):
        monkeypatch.setattr(reconstruct, finished, None)
    assert svcap(*command).exit_code == svcap(*command).exit_code == 0
    report = gltf_report(tmp_path / "gourd.glb")
    assert report["numErrors"] == report["numWarnings"] == 0
    (tmp_path / "gourd.glb").write_bytes(b"edited")
    assert svcap(*command).exit_code == 1


def edit_poses(folder, change):
    manifest = json.loads((folder / "capture.json").read_text())
    change(manifest["poses"])
    (folder / "capture.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda c: shutil.rmtree(c / "view-04"), "the view view-04 has a pose, but"),
        (lambda c: edit_poses(c, lambda poses: poses.pop("view-05")), "no pose for view-05"),
        (lambda c: edit_poses(c, lambda poses: poses.update({"view-02": [[2, 0, 0, 0]] * 4})), "pose of view-02"),
        (lambda c: (c / "view-09/12.png").unlink(), "view-09 holds 31 photos"),
        (lambda c: (c / "capture.json").unlink(), "no capture.json"),
    ],
)
def test_what_is_missing_is_named(svcap, original, tmp_path, spoil, cause):
    spoil(shutil.copytree(original, tmp_path / "c"))
    result = svcap("multiplex", "reconstruct", tmp_path / "c", "-o", tmp_path / "a.glb")
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert cause in result.output


@pytest.mark.parametrize("textured", [True, False])
def test_a_mesh_file_is_turned_and_one_view_decodes_alone(svcap, tmp_path, textured):
    mesh = gourd(0, 8)
    lines = [f"v {x} {z} {-y}" for x, y, z in mesh.vertices.tolist()]
    lines += [f"vt {u} {1 - v}" for u, v in mesh.uv.tolist()] * textured
    lines += ["f " + " ".join(f"{i}/{i}" if textured else str(i) for i in face) for face in (mesh.faces + 1).tolist()]
    (tmp_path / "a.obj").write_text("\n".join(lines))
    simulate = "multiplex", "simulate", "--views", 2, "--size", 48, "-o", tmp_path / "c", "--mesh"
    assert "not a triangle mesh" in svcap(*simulate, tmp_path / "gone.obj").output
    assert svcap(*simulate, tmp_path / "a.obj").exit_code == 0
    assert "48x48" in svcap("multiplex", "decode", tmp_path / "c/view-02", "-o", tmp_path / "maps").output

import json
import shutil
import struct

import cv2
import numpy as np
import pytest
import torch
from support import as_material, contents, gltf_report, uniform

from svcap import Material
from svcap.files import write_folder
from svcap.images.colour import linear_to_srgb, srgb_to_linear
from svcap.multiplex.capture import manifest_file, photo_files, read_manifest
from svcap.multiplex.decode import ViewDecoder
from svcap.multiplex.samples import brushed_metal
from svcap.multiplex.shape.pose import Pose
from svcap.multiplex.simulate import expose_photos, rgb_radiance, simulate_flat
from svcap.multiplex.weights import find_network
from svcap.rendering.relight import Renderer, point_light

SIZE = 40
LIGHTS = [(1.5, 0.3, 2), (-1, 1, 2.5), (0.2, -0.4, 3), (-1.5, -1.5, 1.5), (0, 2, 1.5)]


def errors(ours, truth):
    """The mean angle between tangents on the metal, and RMSE in sRGB under new point lights."""
    truth = truth.resized(max(ours.shape))
    cos = np.abs((ours.linear("tangent") * truth.linear("tangent")).sum(2))
    angle = np.degrees(np.arccos(cos.clip(0, 1)))[truth.specular.mean(2) > 0.2].mean()
    a, b = (
        np.array([Renderer(m, max(ours.shape)).picture(point_light(at)) / 255 for at in LIGHTS]) for m in (ours, truth)
    )
    return angle, np.sqrt(np.mean((a - b) ** 2))


def by_mitsuba(network, material, folder, size, pose=None):
    """A capture of the material on a square of 100 mm, which runs on past its corners."""
    pytest.importorskip("open3d", exc_type=ImportError)
    from svcap.multiplex.shape import tracer
    from svcap.multiplex.shape.mesh import Mesh, Model

    pose, square = pose or Pose.about_z(0), torch.tensor([[-1.0, 1, 0], [1, 1, 0], [1, -1, 0], [-1, -1, 0]])
    stored = {name: np.pad(m, ((len(m) // 8,) * 2,) * 2 + ((0, 0),), "edge") for name, m in material.stored.items()}
    mesh = Mesh(square * 62.5, torch.tensor([[0, 3, 2], [0, 2, 1]]), uv=square[:, :2] * torch.tensor([0.5, -0.5]) + 0.5)
    model, rig = Model(mesh, Material(stored, material.encodings)), network.rig
    terms, surface, covered = tracer.render_patterns(rig, network.encoder.patterns(), model, pose, size)
    photos = expose_photos(rig, rgb_radiance(terms, surface.diffuse, surface.specular), covered, 0.9)
    corners = rig.camera.project(pose.to_rig(square * 50), (size, size))[0].flatten().tolist()
    write_folder(folder, photo_files(photos) | manifest_file(network, exposure=0.9, corners=corners))
    return json.loads((folder / "capture.json").read_text())


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("multiplex") / "capture"
    write_folder(folder, simulate_flat(find_network("cube", None)[0], brushed_metal(0), 64, 0))
    return folder


@pytest.fixture
def capture(original, tmp_path):
    return shutil.copytree(original, tmp_path / "capture")


@pytest.fixture
def decode(svcap, capture, tmp_path):
    return lambda *more, name="maps": svcap("multiplex", "decode", capture, "-o", tmp_path / name, "--size", 16, *more)


def test_brushed_metal_from_mitsuba_tilted_and_turned(cube, tmp_path):
    tilt = torch.tensor(cv2.Rodrigues(np.array([0.3, 0.1, 0.25]))[0]).float()
    manifest = by_mitsuba(cube, brushed_metal(1), tmp_path / "c", 128, Pose(tilt, torch.zeros(3)))
    material = ViewDecoder(cube, tmp_path / "c", manifest, size=SIZE).material()
    assert material.record["size_cm"] == pytest.approx([10, 10], rel=0.01)
    assert np.abs(material.normal[..., :2].mean((0, 1))).max() < 0.01
    angle, relight = errors(material, brushed_metal(1))
    assert angle < 5
    assert relight < 0.08  # at this size, mostly the blur of the edges


def test_the_result_relights_and_exports(svcap, decode, tmp_path):
    assert decode().exit_code == decode().exit_code == 0
    maps = tmp_path / "maps"
    material = Material.load(maps)
    assert set(material.stored) == {"diffuse", "specular", "roughness", "normal", "roughness_2", "tangent", "validity"}
    assert svcap("relight", maps, "--shape", "sphere", "--size", 32).exit_code == 0
    assert svcap("export", maps, "--to", "unity", "-o", tmp_path / "unity").exit_code == 0
    assert svcap("export", maps, "--to", "gltf", "-o", tmp_path / "m.glb").exit_code == 0
    data = (tmp_path / "m.glb").read_bytes()
    end = 20 + struct.unpack_from("<I", data, 12)[0]
    document = json.loads(data[20:end])

    def texel(texture):
        view = document["bufferViews"][document["images"][texture["index"]]["bufferView"]]
        png = np.frombuffer(data, np.uint8, view["byteLength"], end + 8 + view["byteOffset"])
        return cv2.imdecode(png, cv2.IMREAD_COLOR_RGB)[1, 1] / 255

    described = document["materials"][0]
    x, y, strength = texel(described["extensions"]["KHR_materials_anisotropy"]["anisotropyTexture"])
    across = texel(described["pbrMetallicRoughness"]["metallicRoughnessTexture"])[1] ** 2
    assert across + (1 - across) * strength**2 == pytest.approx(material.roughness[1, 1, 0] ** 2, abs=0.01)
    assert (
        abs(np.array([x, y]) * 2 @ material.linear("tangent")[1, 1, :2] - material.linear("tangent")[1, 1, :2].sum())
        > 0.98
    )
    report = gltf_report(tmp_path / "m.glb")
    assert report["numErrors"] == report["numWarnings"] == 0


def test_the_maps_do_not_depend_on_the_number_of_threads(cube, original):
    decoding, threads, normals = (
        ViewDecoder(cube, original, read_manifest(original), size=16),
        torch.get_num_threads(),
        [],
    )
    decoding.solver.batch_size = 90
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            normals.append(decoding.material().normal)
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(threads)
    assert np.abs(normals[0] - normals[1]).mean() < 1e-4


def test_steady_room_light_cancels(decode, capture, tmp_path):
    decode(name="dark")
    for path in capture.glob("*.png"):
        light = srgb_to_linear(cv2.imread(str(path), cv2.IMREAD_UNCHANGED) / 65535) + [0.02, 0.05, 0.08]  # noqa: RUF005
        cv2.imwrite(str(path), np.rint(linear_to_srgb(light) * 65535).astype(np.uint16))
    decode(name="lit")
    a, b = Material.load(tmp_path / "dark"), Material.load(tmp_path / "lit")
    assert all(np.abs(a.linear(name) - b.linear(name)).mean() < 0.012 for name in ("diffuse", "specular", "roughness"))


def test_white_paper_gives_the_exposure_and_without_it_the_guess_is_named(cube, decode, capture, tmp_path):
    exposure = json.loads((capture / "capture.json").read_text())["exposure"]
    white = simulate_flat(cube, as_material(uniform((8, 8), 0.85, 0.04, 0.77)), 48, 0)
    write_folder(tmp_path / "white", white)
    (capture / "capture.json").unlink()
    assert "give --white" in decode(name="guessed").output
    assert decode("--white", tmp_path / "white").exit_code == 0
    gain = Material.load(tmp_path / "maps").record["exposure"]["gain"]
    assert gain == pytest.approx(json.loads(white["capture.json"])["exposure"], rel=0.02) != exposure


def swap(folder, *pairs):
    for a, b in pairs:
        first, second = folder / f"{a:02}.png", folder / f"{b:02}.png"
        kept = first.read_bytes()
        first.write_bytes(second.read_bytes())
        second.write_bytes(kept)


@pytest.mark.parametrize(
    ("spoil", "options", "cause"),
    [
        (lambda c: (c / "07.png").unlink(), [], "31 photos, not one for each of the 32 patterns; number 7 is missing"),
        (lambda c: cv2.imwrite(str(c / "09.png"), np.ones((50, 60, 3), np.uint8)), [], "09.png is 60×50"),
        (lambda c: shutil.copy(c / "03.png", c / "04.png"), [], "04.png is a copy of 03.png"),
        (lambda c: (c / "05.png").write_bytes(b"junk"), [], "05.png: not a"),
        (lambda c: swap(c, (5, 6)), [], "05.png and 06.png are swapped"),
        (lambda c: swap(c, (2, 19)), [], "02.png and 19.png are swapped"),
        (lambda c: swap(c, *((n, 33 - n) for n in range(1, 17))), [], "reverse order"),
        (lambda c: swap(c, *((n, (n * 7 + 3) % 32 + 1) for n in range(1, 20))), [], "out of order"),
        (lambda c: None, ["--rig", "screen"], "taken with the rig 'cube'"),
    ],
)
def test_a_bad_capture_is_named_in_one_line(decode, capture, tmp_path, spoil, options, cause):
    spoil(capture)
    result = decode(*options)
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert cause in result.output
    assert not (tmp_path / "maps").exists()


def test_maps_are_never_written_among_the_photos(decode, capture):
    before = contents(capture)
    assert "capture's own folder" in decode("--force", name="capture").stderr
    assert contents(capture) == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"exposer": 0.9}', "'exposer' is not a key; is it 'exposure'"),
        ('{"exposure": 0}', "exposure: input should be greater than 0"),
        ('{"corners": [1, 2, 3]}', "corners: list should have at least 8"),
        ('{\n"exposure": 0.9,\n}', "trailing comma at line 3"),
        ('{"format": 2}', "newer svcap"),
    ],
)
def test_a_slip_in_capture_json_is_named(decode, capture, text, cause):
    (capture / "capture.json").write_text(text)
    assert cause in decode().stderr


def test_capture_json_may_have_notes_and_corners_in_pairs(capture):
    (capture / "capture.json").write_text('{"notes": "mine", "corners": [[1, 2], [3, 4], [5, 6], [7, 8]]}', "utf-8-sig")
    assert read_manifest(capture) == {"notes": "mine", "corners": [1, 2, 3, 4, 5, 6, 7, 8]}


def test_a_screen_captures_a_flat_sample(svcap, tmp_path):
    as_material(uniform((30, 40), roughness=0.4)).save(tmp_path / "paint")
    simulate = "multiplex", "simulate", tmp_path / "paint", "--rig", "screen", "--size", 64, "-o", tmp_path / "c"
    assert [svcap(*simulate).exit_code for _ in range(2)] == [0, 0]
    assert "another source" in svcap("multiplex", "simulate", "--rig", "screen", "-o", tmp_path / "c").stderr
    assert svcap("multiplex", "decode", tmp_path / "c", "--size", 16, "-o", tmp_path / "maps").exit_code == 0
    material = Material.load(tmp_path / "maps")
    assert material.shape == (12, 16)
    assert material.diffuse.mean((0, 1)) == pytest.approx([0.3, 0.2, 0.1], abs=0.02)
    assert material.isotropic().roughness.mean() == pytest.approx(0.4, abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("rig", ["cube", "screen"])
def test_brushed_metal_at_full_size(rig, tmp_path):
    """Prints the tangent's error in degrees, and the relighting error."""
    network, truth = find_network(rig, None)[0], brushed_metal(1)
    manifest = by_mitsuba(network, truth, tmp_path / "c", 512)
    angle, relight = errors(ViewDecoder(network, tmp_path / "c", manifest, size=128).material(), truth)
    print(f"\n{rig}: tangent {angle:.1f}°, relighting {relight:.4f}")
    assert rig == "screen" or (angle < 10 and relight < 0.04)

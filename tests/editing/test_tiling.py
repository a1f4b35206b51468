from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import as_material, procedural, uniform

from svcap import Material
from svcap.editing.tiling.tile import make_tileable
from svcap.material.derived import seam_ratio, slopes
from svcap.material.height import height


def patch(kind, seed=1):
    """A part of a material, which does not wrap."""
    return Material(
        {name: image[:300, :390] for name, image in as_material(procedural(kind, seed, 512)).stored.items()}
    )


def line_differences(image, axis):
    image = image.astype(np.float32).swapaxes(0, axis)
    return np.abs(image - np.roll(image, 1, 0)).mean((1, 2))


@pytest.mark.parametrize("kind", ["wood", "tiles", "weave", "leather", "plaster", "stone", "printed_paper"])
def test_every_map_wraps_and_the_normals_are_those_of_the_height(kind):
    tile = make_tileable(patch(kind))
    assert min(np.divide(tile.shape, (300, 390))) > 0.5
    assert max(map(seam_ratio, tile.stored.values())) <= 1.3
    surface = height(tile, wraps=True)
    from_height = np.dstack(
        [np.roll(surface, 1, 1) - np.roll(surface, -1, 1), np.roll(surface, -1, 0) - np.roll(surface, 1, 0)]
    )
    assert np.corrcoef(from_height.ravel(), slopes(tile.normal).ravel())[0, 1] > 0.9


def test_the_cut_leaves_no_line_and_no_faded_band_even_across_a_gradient():
    maps = uniform((600, 640))
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(600, 640)), (0, 0), 1.5)
    maps.diffuse[:] = maps.diffuse.new_tensor(0.3 + 0.15 * noise + np.linspace(-0.08, 0.08, 640))
    source = as_material(maps)
    tile = make_tileable(source)
    for axis in (0, 1):
        usual, steps = (
            line_differences(source.stored["diffuse"], axis)[1:],
            line_differences(tile.stored["diffuse"], axis),
        )
        assert 0.9 * usual.min() < steps.min() <= steps.max() < 1.1 * usual.max()


@pytest.mark.parametrize("degrees", [0, 1.5])
def test_a_regular_pattern_stays_in_step_and_all_maps_are_cut_alike(degrees):
    y, x = np.mgrid[:300, :400]
    angle = np.radians(degrees)
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    maps = uniform((300, 400))
    maps.diffuse[:] = maps.roughness[:] = maps.diffuse.new_tensor(
        0.4 + 0.1 * np.cos(2 * np.pi * u / 47) + 0.1 * np.cos(2 * np.pi * v / 37)
    )
    tile = make_tileable(as_material(maps))
    power = np.sort(np.abs(np.fft.fft2(tile.roughness[..., 0] - tile.roughness.mean())).ravel() ** 2)
    assert power[-4:].sum() > 0.98 * power.sum()  # still two pure waves
    assert np.abs(tile.diffuse - tile.roughness).max() < 0.02


def test_the_command_keeps_the_real_scale(svcap, photo, tmp_path):
    assert svcap("infer", photo, "-o", tmp_path / "m", "--tileable", "--width-cm", 12.8).exit_code == 0
    tile = Material.load(tmp_path / "m")
    assert tile.record["size_cm"] == pytest.approx(np.divide(tile.shape[::-1], 10))
    assert max(map(seam_ratio, tile.stored.values())) <= 1.3
    assert (tmp_path / "m/previews/tiled.jpg").exists()


def from_height(surface, shade):
    down, across = np.gradient(surface)
    normal = np.dstack([-across, down, np.ones_like(down)])
    grey = np.float32(shade)[..., None]
    material = Material.from_maps(
        grey.repeat(3, 2), grey.repeat(3, 2) / 10, grey, normal / np.linalg.norm(normal, axis=2, keepdims=True)
    )
    return replace(material, record={"size_cm": np.divide(surface.shape[::-1], 10).tolist()})


def studs(first, second, perspective=0):
    """Round studs on the lattice of these two vectors."""
    y, x = np.mgrid[-180:180, -220:220]
    cells = np.dstack([x, y]) / (1 + perspective * (x + y) / 400)[..., None] @ np.linalg.inv([first, second])
    stud = np.exp(2 * (np.cos(2 * np.pi * cells).sum(2) - 2))
    return from_height(3 * stud, 0.3 + 0.2 * stud)


@pytest.mark.parametrize(
    ("first", "second", "perspective"),
    [
        ((37, 15), (-15, 37), 0),
        ((100, 104), (-100, 104), 0),
        ((60, 3), (29, 26), 0),
        ((17, 9), (-9, 17), 0.1),
        ((190, 0), (0, 127), 0),
    ],
    ids=["at 22°", "two large diagonals", "running bond", "fine, in perspective", "no square repeat fits"],
)
def test_a_lattice_at_any_angle_is_cut_at_whole_periods(first, second, perspective):
    tile = make_tileable(studs(first, second, perspective), (256, 256))
    width, depth = np.multiply(tile.record["size_cm"], 10)
    assert tile.shape == (256, 256)
    assert width == pytest.approx(depth, rel=0.06)
    # A whole number of periods leaves the pattern's power in a few lines. A broken one smears it.
    shade = tile.roughness[..., 0]
    power = np.sort(np.abs(np.fft.fft2(shade - shade.mean())).ravel() ** 2)
    assert power[-20:].sum() > 0.93 * power.sum()
    count = cv2.connectedComponentsWithStats(np.uint8(np.tile(shade, (3, 3)) > 0.42))[3][1:]
    count = ((count >= 256) & (count < 512)).all(1).sum()
    assert width * depth / count == pytest.approx(abs(np.linalg.det([first, second])), rel=0.04)


def blocks(image, count=6):
    return cv2.resize(np.float32(image), (count, count), interpolation=cv2.INTER_AREA)


def test_level_and_the_amount_and_direction_of_texture_are_evened_out():
    """As a flash leaves them: relief only along the line to the middle, calm there, and shading left in the colour."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[-1:1:400j, -1:1:400j]
    level, upright = (
        cv2.GaussianBlur(rng.normal(size=x.shape), (0, 0), sigmaX=a, sigmaY=b) for a, b in ((2, 1), (1, 2))
    )
    surface = (level * (0.3 + np.abs(y)) + upright * (0.3 + np.abs(x))) * 1.5
    source = from_height(
        surface, 0.4 + 0.08 * x * x - 0.05 * y + 0.15 * x * np.gradient(surface)[1] + 0.03 * level[::-1]
    )

    def unevenness(material):
        (sx, sy), shade = np.moveaxis(slopes(material.normal), 2, 0), material.roughness[..., 0]
        grain = shade - cv2.GaussianBlur(shade, (0, 0), 4)
        return {
            "level": blocks(shade).std(),
            "amount": np.log(blocks(sx**2 + sy**2)).std(),
            "direction": np.log(blocks(sx**2) / blocks(sy**2)).std(),
            "shading": (blocks(grain * sx) / np.sqrt(blocks(grain**2) * blocks(sx**2))).std(),
        }

    before, after = unevenness(source), unevenness(make_tileable(source, even=1))
    assert {name: after[name] < before[name] / 4 for name in before} == dict.fromkeys(before, True)


def test_a_grain_keeps_its_figure():
    streaks = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(300, 300)), (0, 0), sigmaX=60, sigmaY=4)
    shade = 0.3 + 0.015 * streaks / streaks.std() + np.random.default_rng(1).normal(0, 0.01, streaks.shape)
    tile = make_tileable(from_height(shade * 0, shade))
    assert cv2.GaussianBlur(tile.roughness, (0, 0), 2).std() > 0.6 * 0.015


def test_a_few_strong_marks_keep_their_contrast():
    shade = np.full((300, 300), 0.7, np.float32) + np.random.default_rng(0).normal(0, 0.005, (300, 300))
    cv2.circle(shade, (150, 140), 30, 0.1, 3)
    tile = make_tileable(from_height(shade * 0, shade))
    assert np.percentile(tile.roughness, [0.3, 99.9]) == pytest.approx([0.1, 0.7], abs=0.05)


@pytest.mark.parametrize(("size", "shape"), [("96x64", (64, 96)), ("200x200", (200, 200))])
def test_infer_edit_and_export_give_tiles_of_the_exact_size(svcap, photo, tmp_path, size, shape):
    svcap("infer", photo, "-o", tmp_path / "a", "--tileable", "--size", size, "--no-previews")
    svcap("infer", photo, "-o", tmp_path / "m", "--size", "150x120", "--no-previews")
    svcap("edit", tmp_path / "m", "-o", tmp_path / "b", "--tileable", "--size", size, "--no-previews")
    svcap("export", tmp_path / "b", "--to", "pbr", "-o", tmp_path / "c", "--size", "40x60")
    assert Material.load(tmp_path / "m").shape == (120, 150)
    for name, expected in {"a": shape, "b": shape, "c": (60, 40)}.items():
        tile = Material.load(tmp_path / name)
        assert tile.shape == expected
        assert max(map(seam_ratio, tile.stored.values())) <= 1.3


def test_a_single_size_is_the_tiles_longer_side():
    assert max(make_tileable(patch("stone"), 128).shape) == 128

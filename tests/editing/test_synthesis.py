"""The promises of the texture synthesiser: healing, tiling, growing and planks."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import as_material, procedural

from svcap import Material, SvcapError, edit
from svcap.editing.synthesis.cut import minimum_cut
from svcap.editing.synthesis.guide import mean_orientation
from svcap.editing.synthesis.windows import Window
from svcap.material.derived import seam_ratio, slopes
from svcap.material.height import height

CELL = 40


def blur(image, sigma):
    return cv2.GaussianBlur(np.float32(image), (0, 0), sigma)


def noise(shape, sigma, seed=0, along=1):
    field = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), sigmaX=sigma * along, sigmaY=sigma)
    return np.float32(field / field.std())


def material(colour, surface, roughness=None):
    """At 10 pixels a centimetre."""
    down, across = np.gradient(surface)
    normal, ones = np.dstack([-across, down, np.ones_like(down)]), np.ones((*surface.shape, 1), np.float32)
    normal /= np.linalg.norm(normal, axis=2, keepdims=True)
    roughness = 0.4 * ones if roughness is None else roughness[..., None]
    maps = Material.from_maps(np.atleast_3d(colour) * np.ones(3), ones.repeat(3, 2) * 0.04, roughness, normal)
    return replace(maps, record={"size_cm": np.divide(surface.shape[::-1], 10).tolist()})


def mosaic(shape=(300, 380), degrees=0):
    """Square cells that each have one colour, in rough, sunken joints. The edges cut through cells."""
    y, x = np.mgrid[: shape[0], : shape[1]] + 0.5
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    u, v = (x * cos + y * sin + 13) / CELL, (y * cos - x * sin + 22) / CELL
    colours = np.random.default_rng(1).uniform(0.1, 0.7, (32, 32, 3))[np.floor(v).astype(int), np.floor(u).astype(int)]
    joint = (3 - CELL * (0.5 - np.maximum(abs(u % 1 - 0.5), abs(v % 1 - 0.5)))).clip(0, 1)
    colour = colours * (1 - joint[..., None]) + 0.3 * joint[..., None]
    return material(colour, -blur(joint, 1), 0.2 + 0.6 * joint)


def stone(seed=0, shape=(240, 300)):
    mottling = 0.03 * noise(shape, 12, seed) + 0.03 * noise(shape, 4, seed + 1) + 0.02 * noise(shape, 1, seed + 2)
    return material(0.35 + mottling, 0.4 * noise(shape, 2, seed + 3))


def wood(degrees=0, shape=(240, 300)):
    fibres = 0.05 * noise((500, 500), 1.5, along=25) + 0.01 * noise((500, 500), 1, 1)
    fibres = cv2.warpAffine(fibres, cv2.getRotationMatrix2D((250, 250), degrees, 1), (500, 500))
    fibres = fibres[130 : 130 + shape[0], 100 : 100 + shape[1]]
    return material((0.3 + fibres)[..., None] * [1, 0.6, 0.3], 5 * fibres)


def cells(tile):
    """Of a tiled mosaic: the width, height and range of colour of each cell in one copy."""
    colour, smooth = (np.tile(image, (3, 3, 1)) for image in (tile.diffuse, tile.roughness < 0.35))
    _, labels, boxes, centres = cv2.connectedComponentsWithStats(smooth.astype(np.uint8))
    core = cv2.erode(smooth.astype(np.uint8), np.ones((5, 5))) > 0
    found = []
    for label in np.flatnonzero((centres // tile.shape[::-1] == 1).all(1)[1:]) + 1:
        box = Window(*boxes[label, [1, 0, 3, 2]]).box
        inside = colour[box][(labels[box] == label) & core[box]]
        found.append([*boxes[label, 2:4], np.ptp(inside, axis=0).max() if len(inside) else 1])
    return np.array(found)


def assert_whole_cells(tile):
    scale = tile.shape[1] / tile.record["size_cm"][0] / 10
    sizes, ranges = np.split(cells(tile), [2], 1)
    assert len(sizes) == pytest.approx(np.prod(tile.record["size_cm"]) * 100 / CELL**2, rel=0.03)
    assert sizes / scale == pytest.approx(CELL - 5.5, abs=3.5)  # square, upright, and with no doubled joint
    assert ranges.max() < 0.05


def assert_seamless(tile):
    assert tile.record["tileable"]
    assert max(seam_ratio(tile.stored[name]) for name in ("diffuse", "normal")) <= 1.3


def slope_agreement(tile):
    """The correlation of the slopes with those of their own height field: near 1 if the normals were turned rightly."""
    surface = height(tile, wraps=True)
    across, up = np.roll(surface, 1, 1) - np.roll(surface, -1, 1), np.roll(surface, -1, 0) - np.roll(surface, 1, 0)
    return np.corrcoef(np.dstack([across, up]).ravel(), slopes(tile.normal).ravel())[0, 1]


def test_a_window_wraps_around():
    image, window = np.arange(20).reshape(4, 5), Window(-1, 3, 3, 4)
    assert np.array_equal(window.read(image), np.roll(image, (1, -3), (0, 1))[:3, :4])
    window.write(image, -window.read(image))
    assert (image <= 0).sum() == 12


def test_the_cut_runs_where_the_two_agree():
    old, keep, take = np.zeros((40, 40, 1), np.float32), np.zeros((40, 40), bool), np.zeros((40, 40), bool)
    y, x = np.mgrid[:40, :40]
    path = 20 + 6 * np.sin(y / 6)
    keep[:, 0] = take[:, -1] = True
    mask = minimum_cut(old, np.float32(abs(x - path) > 2)[..., None], keep, take)
    assert np.abs((~mask).sum(1) - path[:, 0]).max() <= 3


@pytest.mark.parametrize(("degrees", "size"), [(0, None), (0, (256, 256)), (14, None)])
def test_a_tile_of_a_mosaic_is_level_and_tears_no_cell(degrees, size):
    assert_whole_cells(edit(mosaic(degrees=degrees), tileable=True, size=size))


@pytest.mark.parametrize("size", [(256, 256), (300, 200), (200, 310)])
def test_no_size_shears_a_lattice(size):
    y, x = np.mgrid[:330, :400]
    waves = np.cos(2 * np.pi * x / 17) + np.cos(2 * np.pi * y / 19)
    tile = edit(material(0.4 + 0.1 * waves, waves), tileable=True, size=size)
    power = np.abs(np.fft.fft2(tile.diffuse[..., 0] - tile.diffuse.mean())) ** 2
    assert power[0].sum() + power[:, 0].sum() > 0.95 * power.sum()


def mottling(maps):
    grey = maps.diffuse.mean(2)
    return (blur(grey, 0.02 * maps.shape[1]) - blur(grey, 0.12 * maps.shape[1])).std()


def test_a_tile_keeps_its_mottling_and_its_paint_unless_it_is_evened():
    kept = [mottling(edit(stone(), tileable=True, even=even)) / mottling(stone()) for even in (0, 0.5, 1)]
    assert kept[0] > 0.7
    assert kept[0] > kept[1] > kept[2]
    paint = blur(noise((240, 300), 25) > 0, 3)[..., None]
    fresco = material(paint * [0.2, 0.3, 0.15] + (1 - paint) * [0.45, 0.3, 0.12], noise((240, 300), 2))
    red, green, _ = np.moveaxis(edit(fresco, tileable=True).diffuse, 2, 0)
    assert np.percentile(red - green, [15, 85]) == pytest.approx([-0.1, 0.15], abs=0.04)


def test_a_tile_loses_the_falloff_and_the_gradient():
    y, x = np.mgrid[-1:1:240j, -1:1:300j]
    plain = 0.35 + 0.01 * noise(x.shape, 1)
    tile = edit(material(plain + 0.03 * x - 0.03 * (x * x + y * y), plain), tileable=True)
    assert np.ptp(blur(tile.diffuse[..., 0], 12)) < 0.01


@pytest.mark.parametrize("degrees", [7, 38, -80])
def test_a_grain_is_levelled(degrees):
    direction = mean_orientation(edit(wood(degrees), tileable=True).diffuse[..., 0])
    assert abs(np.degrees(np.angle(direction**2) / 4)) < 1.5


def test_it_says_so_if_no_good_seam_exists_or_if_it_enlarges(svcap, tmp_path):
    half = mosaic()
    for name, image in stone(shape=(300, 380)).stored.items():
        half.stored[name][:, :190] = np.median(image, (0, 1))
    half.save(tmp_path / "half")
    said = svcap("edit", tmp_path / "half", "-o", tmp_path / "a", "--tileable", "--no-previews").stdout
    assert "will have a seam" in said
    said = svcap("edit", tmp_path / "half", "-o", tmp_path / "b", "--size", 760, "--no-previews").stdout
    assert "true resolution is 380x300" in said
    said = svcap("export", tmp_path / "half", "--to", "unreal", "-o", tmp_path / "c", "--size", 400).stdout
    assert "true resolution is 380x300" in said
    assert [edit(sample, tileable=True).warnings for sample in (mosaic(), stone(), wood())] == [()] * 3


def test_healing_takes_a_grid_of_thin_lines():
    clean, lines = stone(shape=(300, 300)), np.zeros((300, 300), bool)
    lines[20::50], lines[:, 20::50] = True, True
    flawed = replace(clean, stored={name: image * ~lines[..., None] for name, image in clean.stored.items()})
    healed = edit(flawed, heal=lines)
    assert np.array_equal(healed.diffuse[~lines], clean.diffuse[~lines])
    assert (healed.diffuse - clean.diffuse)[lines].std() < 0.6 * clean.diffuse.std()
    assert healed.diffuse[lines].min() > 0.1


def test_joints_run_on_through_a_healed_hole():
    clean, hole = mosaic(), cv2.circle(np.zeros((300, 380), np.uint8), (190, 150), 45, 1, -1) > 0
    flawed = replace(clean, stored={name: image * ~hole[..., None] for name, image in clean.stored.items()})
    assert np.abs(edit(flawed, heal=hole).roughness - clean.roughness)[hole].mean() < 0.02


def test_grown_stone_is_seamless_and_does_not_repeat():
    sample = stone()
    large = edit(sample, grow=3)
    assert (large.shape, large.record["size_cm"]) == ((720, 900), [90, 72])
    assert_seamless(large)
    assert slope_agreement(large) > 0.9
    grey = large.diffuse[..., 0] - large.diffuse.mean()
    match = np.fft.irfft2(np.abs(np.fft.rfft2(grey)) ** 2)
    away = np.hypot(*np.meshgrid(*(np.minimum(np.arange(n), n - np.arange(n)) for n in grey.shape[::-1]))) > 40
    assert match[away].max() < 0.25 * match[0, 0]
    assert grey.std() == pytest.approx(sample.diffuse.std(), rel=0.25)


def test_a_seed_gives_another_and_the_size_is_capped(monkeypatch):
    monkeypatch.setattr("svcap.editing.grow.DEFAULT_MAX_SIDE", 300)
    first, again, other = (edit(stone(), grow=2, seed=seed) for seed in (0, 0, 1))
    assert (first.shape, first.record["size_cm"]) == ((240, 300), pytest.approx([60, 48], rel=0.01))
    assert np.array_equal(first.diffuse, again.diffuse) and not np.array_equal(first.diffuse, other.diffuse)
    assert edit(stone(), grow=2, size="200x200").shape == (200, 200)


def test_a_grown_mosaic_has_whole_cells_and_straight_joints():
    large = edit(mosaic(), grow=2)
    assert large.record["size_cm"] == pytest.approx([76, 60], abs=4)
    assert_whole_cells(large)
    joints = large.roughness[..., 0] > 0.5
    assert [(joints.mean(axis) > 0.95).mean() for axis in (0, 1)] == pytest.approx([0.11, 0.11], abs=0.04)


def test_grown_wood_keeps_its_direction_and_cloth_its_weave():
    before, after = (mean_orientation(each.diffuse[..., 0]) for each in (wood(), edit(wood(), grow=2)))
    assert after.real == pytest.approx(before.real, abs=0.1)
    y, x = np.mgrid[:240, :300]
    weave = np.sin(2 * np.pi * x / 9.3) * np.sin(2 * np.pi * y / 7.7)
    cloth = edit(material(0.3 + 0.08 * weave + 0.01 * noise(x.shape, 2), weave), grow=2).diffuse[..., 0]
    power = np.sort(np.abs(np.fft.fft2(cloth - cloth.mean())).ravel() ** 2)
    assert power[-4:].sum() > 0.7 * power.sum()


@pytest.mark.parametrize("herringbone", [False, True])
def test_planks_have_their_size_their_own_tone_and_bevelled_joints(herringbone):
    floor = edit(wood(90), planks="35x6", herringbone=herringbone)
    assert_seamless(floor)
    assert slope_agreement(floor) > 0.85
    assert floor.shape[1] / floor.record["size_cm"][0] == pytest.approx(10, rel=0.01)
    inside = np.tile(floor.roughness[..., 0] < 0.45, (3, 3)).astype(np.uint8)
    _, labels, boxes, centres = cv2.connectedComponentsWithStats(inside, connectivity=4)
    planks = np.flatnonzero((centres // floor.shape[::-1] == 1).all(1) & (boxes[:, 4] > 500))
    planks = planks[planks > 0]
    assert len(planks) == round(np.prod(floor.record["size_cm"]) / (35 * 6))
    red, tones, directions = np.tile(floor.diffuse[..., 0], (3, 3)), [], set()
    for label in planks:
        box = Window(*boxes[label, [1, 0, 3, 2]]).box
        points = np.argwhere(own := labels[box] == label).astype(np.float32)
        assert sorted(cv2.minAreaRect(points)[1]) == pytest.approx([57, 347], abs=3)
        # The grain runs along the plank: its gradients lie across it.
        down, across = (slope[cv2.erode(np.uint8(own), np.ones((7, 7))) > 0] for slope in np.gradient(red[box]))
        gradients, offsets = ((across + 1j * down) ** 2).sum(), (points - points.mean(0)) @ [1j, 1]
        assert abs(np.angle(-gradients / (offsets**2).sum())) < 0.15
        directions.add(round(np.degrees(np.angle((offsets**2).sum()) / 2)))
        tones.append(red[box][own].mean())
    assert directions == ({-45, 45} if herringbone else {0})
    assert 0.03 < np.std(np.log(tones)) < 0.15
    # A joint is a groove: the surface lies lower there.
    surface = height(floor, wraps=True)
    assert (surface - blur(surface, 4))[floor.roughness[..., 0] > 0.6].mean() < -0.5 * (
        surface - blur(surface, 4)
    ).std()


def test_rows_of_planks_are_staggered():
    joints = edit(wood(), planks=(35, 6)).roughness[..., 0] > 0.6
    joints = np.roll(joints, -int(joints.mean(1).argmax()), 0)[30::60]
    ends = np.array([np.flatnonzero(row)[0] for row in joints])
    assert (np.abs((np.diff(ends, append=ends[0]) + 175) % 350 - 175) > 50).all()


def test_planks_ask_for_the_samples_width(svcap, tmp_path):
    replace(as_material(procedural("wood", 1, 128)), record={}).save(tmp_path / "m")
    options = "edit", tmp_path / "m", "-o", tmp_path / "floor", "--planks", "40x8", "--no-previews"
    assert "--width-cm" in svcap(*options).stderr
    assert svcap(*options, "--width-cm", 32, "--seed", 3).exit_code == 0
    record = Material.load(tmp_path / "floor").record
    assert record["size_cm"] == [80, 80]
    assert record["edits"][0] | {"source": 0} == {"planks": [40, 8], "seed": 3, "width_cm": 32, "source": 0}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grow": 0.5}, "grow must be between"),
        ({"even": 2}, "even must be between"),
        ({"planks": "wide"}, "as in 120x18"),
        ({"planks": "50x0"}, "above 0"),
        ({"planks": "5x0.2"}, "pixels wide"),
        ({"planks": "35x6", "size": "100x50"}, "longer side"),
        ({"herringbone": True}, "--planks"),
        ({"width_cm": -1}, "above 0"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(SvcapError, match=cause):
        edit(wood(), **options)

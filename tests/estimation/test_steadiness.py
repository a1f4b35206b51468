"""One material gives one set of maps, wherever the flash was and however the photo is cropped."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from support import frame, metallic, photograph, procedural, save_photo, stops, uniform

import svcap
from svcap.estimation.stages.strength import Band
from svcap.material.derived import metal_rough
from svcap.photo.decoding.read import FULL_FRAME_DIAGONAL_MM, read_photo
from svcap.photo.framing.prepare import Framing, prepare
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array
from svcap.training.losses import strength_loss

SHAPE = 300, 400
WINDOWS = {"corner": (0, 0, 200, 150), "side": (220, 75, 380, 225)}


def corners(left, top, right, bottom):
    return Framing(corners=[left, top, right, top, right, bottom, left, bottom])


def cut(kind, seed):
    return type(maps := procedural(kind, seed, SHAPE[1]))(*(image[:, : SHAPE[0]] for image in maps))


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("kind", ["red plastic", "leather"])
def test_a_crop_gets_the_maps_of_that_part_of_the_frame(estimator, kind, window):
    photo = frame(uniform(SHAPE, (0.5, 0.03, 0.05), roughness=0.25) if kind == "red plastic" else cut(kind, 2))
    left, top, right, bottom = WINDOWS[window]
    whole, part = (estimator(prepare(photo, f).capture) for f in (Framing("none"), corners(*WINDOWS[window])))
    assert stops(part.diffuse, whole.diffuse[top:bottom, left:right]) < 0.15
    assert part.roughness.mean() == pytest.approx(whole.roughness[top:bottom, left:right].mean(), abs=0.03)
    assert metallic(part).mean() < 0.02
    half = max(right - left, bottom - top) / 2
    assert part.record["flash"]["aim"] == pytest.approx(
        [(400 - left - right) / 2 / half, (top + bottom - 300) / 2 / half], abs=0.3
    )


def test_a_crops_maps_line_up_with_the_photo_to_the_pixel(estimator):
    maps = uniform((600, 800), 0.5, roughness=0.7)
    maps.diffuse[:, 158, 449] = maps.diffuse[:, 440, 752] = 0.02
    capture = prepare(frame(maps, vignette=1.0), corners(441, 150, 760, 449)).capture
    assert capture.surround
    darkest = np.argsort(estimator(capture).diffuse.mean(2), axis=None)[:2]
    assert {divmod(int(index), 319) for index in darkest} == {(8, 8), (290, 311)}


def test_the_surround_ends_where_the_material_does():
    maps = cut("plaster", 3)
    maps.diffuse[:, :, 300:] *= 0.3
    maps.diffuse[2, 240:] *= 0.3
    box = prepare(frame(maps, vignette=2.0), corners(100, 60, 200, 160)).capture.surround.box
    left, top, right, bottom = np.multiply(box, [50, -50, 50, -50]) + [150, 110] * 2
    assert (left, top) == pytest.approx((0, 0), abs=3)
    assert 280 < right <= 300
    assert 220 < bottom <= 240
    maps.diffuse[:, :, :100] *= 0.3
    maps.diffuse[:, :60] *= 0.3
    assert prepare(frame(maps, vignette=2.0), corners(100, 60, 300, 240)).capture.surround is None


def test_a_swatch_off_the_axis_keeps_its_colour(estimator):
    maps, box = uniform(SHAPE, 0.02, roughness=0.8), (20, 30, 230, 240)
    maps.diffuse[:, 30:240, 20:230] = torch.tensor([0.5, 0.42, 0.3]).view(3, 1, 1)
    material = estimator(prepare(frame(maps), corners(*box)).capture)
    colour = material.diffuse.mean((0, 1))
    assert colour / colour[0] == pytest.approx([1, 0.84, 0.6], abs=0.06)
    assert stops(material.diffuse[:40, :40], material.diffuse[-90:-50, -40:]) < 0.25
    assert metallic(material).mean() < 0.02


@pytest.mark.parametrize("flash", [(0, 0), (0.8, 0.3)])
@pytest.mark.parametrize(("diffuse", "roughness"), [(0.75, 0.7), (0.025, 0.35), ((0.08, 0.03, 0.012), 0.3)])
def test_a_non_metal_stays_one_under_a_level_phone(estimator, diffuse, roughness, flash):
    maps = uniform((200, 200), diffuse, roughness=roughness)
    maps.diffuse[:] *= 1 + 0.15 * torch.randn(200, 200)
    photo = frame(maps, 3.5, 2.0, flash, aim=torch.tensor(flash).float())
    material = estimator(prepare(photo, Framing("none")).capture)
    assert metallic(material).mean() < 0.02
    assert stops(material.diffuse / material.specular.mean(), maps.diffuse.numpy() / 0.04) < 1.3
    assert material.diffuse.mean((0, 1)).min() > 0.003


def test_dark_wood_is_the_same_wherever_a_contrasty_phone_puts_the_flash(estimator):
    maps = uniform((200, 200), (0.08, 0.035, 0.015), roughness=0.33)
    maps.diffuse[:] *= 1 + 0.15 * torch.randn(200, 200)
    photos = (
        frame(maps, 3.8, 2.0, at, (0.3, 0.03, 0.5), aim=torch.tensor(at), stretch=1.6) for at in ((0.0, 0), (0.7, 0.3))
    )
    central, moved = (estimator(prepare(photo, Framing("none")).capture).diffuse for photo in photos)
    assert stops(central, moved) < 0.4
    assert (np.diff(central.mean((0, 1))) < 0).all()  # brown
    for part in (np.s_[85:115, 85:115], np.s_[85:115, 30:60], np.s_[30:60, 85:115]):
        assert stops(central[part], central) < 0.25


def test_gold_is_a_metal_and_the_user_has_the_last_word(tmp_path):
    path = save_photo(tmp_path / "gold.png", frame(uniform((128, 128), 0, (0.9, 0.68, 0.3), 0.35), 2.5, 0.5).pixels, 38)
    found = {told: svcap.infer(path, metal=told, device="cpu") for told in ("auto", "yes", "no")}
    assert metallic(found["auto"]).mean() > 0.9
    assert metallic(found["yes"]).min() > 0.95
    assert metallic(found["no"]).max() < 0.02
    assert not found["yes"].diffuse.any()
    red, green, blue = found["yes"].specular.mean((0, 1))
    assert [green / red, blue / red] == pytest.approx([0.75, 0.33], abs=0.12)
    with pytest.raises(svcap.SvcapError, match="auto, yes or no"):
        svcap.infer(path, metal=True)


def test_foil_is_metal_and_its_card_is_not(estimator):
    maps, (x, y, _) = uniform((256, 256), (0.25, 0.02, 0.03), roughness=0.45), Grid.whole(256, 256).points()
    foil = (8 * x).sin() * (8 * y).sin() > 0.6
    maps.diffuse[:, foil], maps.specular[:, foil] = 0, torch.tensor([[0.9], [0.7], [0.3]])
    material = estimator(photograph(maps, vignette=1.5, noise=0.004, shoulder=0.3))
    metallic = metal_rough(material.diffuse, material.specular).metallic[..., 0]
    assert metallic[foil].mean() > 0.7
    assert np.median(metallic[~foil]) < 0.02


@pytest.mark.parametrize("corner", [50, 100])
def test_a_white_label_on_a_dark_ground_is_not_foil(estimator, corner):
    maps, label = uniform((256, 256), 0.03, roughness=0.6), np.s_[corner : corner + 50, corner : corner + 60]
    maps.diffuse[:, *label] = 0.8
    material = estimator(photograph(maps, (0, 0, 3), gain=1.2, vignette=1.5, noise=0.005, shoulder=0.5))
    assert metal_rough(material.diffuse, material.specular).metallic.max() < 0.1
    assert np.median(material.diffuse[label]) > 4 * np.median(material.diffuse)


def test_glossy_tiles_are_smoother_than_their_grout(estimator):
    maps, (x, y, _) = uniform((256, 256), (0.05, 0.08, 0.15), roughness=0.25), Grid.whole(256, 256).points()
    grout = torch.maximum((6 * x).sin().abs(), (6 * y).sin().abs()) > 0.97
    maps.diffuse[:, grout], maps.roughness[:, grout] = 0.5, 0.8
    roughness = estimator(photograph(maps, vignette=1.5, noise=0.004, shoulder=0.3)).roughness
    assert np.median(roughness[grout]) > np.median(roughness[~grout]) + 0.2


def test_surplus_gloss_leaves_a_non_metals_hue_alone():
    diffuse = np.full((1, 1, 3), (0.3, 0.12, 0.06), np.float32)
    base = metal_rough(diffuse, np.full((1, 1, 3), (0.09, 0.12, 0.1), np.float32)).base_colour
    assert base.sum() > diffuse.sum()
    assert base / base[..., :1] == pytest.approx(diffuse / 0.3, abs=0.01)


def test_grain_carries_on_under_a_broad_highlight(estimator):
    maps = uniform((256, 256), (0.09, 0.04, 0.02), roughness=0.3)
    maps.diffuse[:] *= procedural("wood", 1).diffuse.mean(0) / procedural("wood", 1).diffuse.mean()
    grey = estimator(prepare(frame(maps, 3.5, 1.0, stretch=2.0), Framing("none")).capture).diffuse.mean(2) ** 0.45
    ours, truth = (
        image - cv2.GaussianBlur(image, (0, 0), 1.5) for image in (grey, maps.diffuse.mean(0).numpy() ** 0.45)
    )
    under, rim = np.s_[100:156, 100:156], np.s_[:50]
    assert abs(np.log2(ours[under].std() / ours[rim].std() / (truth[under].std() / truth[rim].std()))) < 0.5


def test_a_pale_material_keeps_its_hue_where_one_colour_clips(estimator):
    maps = uniform((256, 256), (0.6, 0.5, 0.33), roughness=0.55)
    maps.diffuse[:] *= 1 + 0.1 * torch.from_numpy(cv2.GaussianBlur(torch.randn(256, 256).numpy() * 8, (0, 0), 3))
    capture = photograph(maps, (0, 0, 1.8), gain=1.6, vignette=2, shoulder=0.15)
    assert capture.clipped[108:148, 108:148].mean((0, 1))[0] > 100
    red, green, _ = np.moveaxis(np.log(estimator(capture).diffuse), 2, 0)
    assert (red - green)[88:168, 88:168].std() < 0.028


def test_print_is_not_copied_into_a_plain_highlight(estimator):
    maps = uniform((256, 256), 0.05, roughness=0.3)
    for rows in (slice(10, 70), slice(190, 250)):
        maps.diffuse[:, rows, torch.arange(256) % 24 < 8] = 0.6
    diffuse = estimator(photograph(maps, (0, 0, 3), gain=2)).diffuse.mean(2)[100:156, 80:176]
    assert (diffuse - cv2.GaussianBlur(diffuse, (0, 0), 4)).std() < 0.05 * diffuse.mean()


def test_slopes_do_not_run_in_rings_around_the_flash(estimator):
    maps = procedural("plaster", 3)
    slope = estimator(photograph(maps, (0, 0, 2.5), gain=1.2)).normal[..., :2]
    slope, outward = slope - cv2.GaussianBlur(slope, (0, 0), 8), to_array(Grid.whole(256, 256).points())[..., :2]
    outward /= np.linalg.norm(outward, axis=2, keepdims=True)
    along, across = ((slope * way).sum(2).std() for way in (outward, outward[..., ::-1] * [1, -1]))
    assert abs(np.log2(along / across)) < 0.35


def test_the_gains_that_training_asks_for_restore_each_direction():
    truth, to_flash = torch.randn(1, 4, 64, 64) * 0.1, torch.tensor([0.3, 0.0]).view(1, 2, 1, 1)
    faint = truth * torch.tensor([0.5, 0.8, 0.3, 0.4]).view(4, 1, 1)
    band = Band(faint, (truth / faint).log(), to_flash)
    assert strength_loss(band, truth, 4) < 0.05
    assert strength_loss(band._replace(log_gain=band.log_gain.flip(1)), truth, 4) > 0.3
    assert torch.allclose(faint + band.missing_detail(), truth, atol=0.01)
    assert not band._replace(log_gain=band.log_gain[:, :3]).missing_detail()[:, 3:].any()


@pytest.mark.parametrize(
    ("focal", "doubt", "fov", "said"),
    [
        (26, None, None, "field of view 67°"),
        (26, "it was cropped", 40, "field of view 40°"),
        (26, "it was cropped", None, "field of view 67° doubtful (--fov), as it was cropped"),
        (
            None,
            None,
            None,
            "field of view 67° assumed (--fov)",
        ),
    ],
)
def test_the_field_of_view_that_is_used_is_named(photo, focal, doubt, fov, said):
    read = replace(read_photo(photo), focal_length=focal and focal / FULL_FRAME_DIAGONAL_MM, lens_doubt=doubt)
    assert prepare(read, Framing("none", fov=fov)).notes[1].endswith(said)

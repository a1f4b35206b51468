import gc
import subprocess
import sys
import weakref
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from support import TINY, TINY_PAPER, largest_difference, photograph, procedural, uniform

from svcap.errors import SvcapError
from svcap.estimation import pyramid
from svcap.estimation import tiled as upsampling
from svcap.estimation.pipeline import estimate
from svcap.images.arrays import fit_within
from svcap.network.models import build
from svcap.photo.capture import Capture
from svcap.rendering.tensors import to_array, to_tensor
from svcap.training.evaluate import evaluate
from svcap.training.losses import slope_correlation
from svcap.training.procedural import generate


def middle_over_rim(image):
    size = len(image)
    middle = slice(size * 7 // 16, size * 9 // 16)
    return image[middle, middle].mean() / image[: size // 5].mean()


@pytest.mark.parametrize("shape", [(32, 32), (33, 47), (91, 90), (257, 129), (32, 1100), (600, 40)])
def test_any_shape_gives_maps_of_that_shape(estimator, shape):
    material = estimator(photograph(uniform(shape), noise=0.01))
    assert {image.shape[:2] for image in material.stored.values()} == {shape}
    assert material.diffuse.min() > 0


@pytest.fixture(params=["whole", "streamed"])
def either_route(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(upsampling, "STORED_PIXELS", 160 * 160)


def test_maps_line_up_with_the_photo_to_the_pixel(estimator, either_route):
    maps = uniform((203, 301), 0.5, roughness=0.7)
    maps.diffuse[:, 195, 290] = maps.diffuse[:, 10, 7] = 0.02
    darkest = np.argsort(estimator(photograph(maps)).diffuse.mean(2), axis=None)[:2]
    assert {divmod(int(index), 301) for index in darkest} == {(195, 290), (10, 7)}


def test_tiles_leave_no_trace(estimator, monkeypatch, either_route):
    capture = photograph(procedural("leather", 2, 301), gain=3)
    whole = estimator(capture)
    monkeypatch.setitem(pyramid.TILES, "cpu", 96)
    assert largest_difference(whole, estimator(capture)) < 1.01 / 255


@pytest.mark.parametrize("roughness", [0.2, 0.4])
def test_no_map_shows_where_the_flash_was(estimator, roughness):
    material = estimator(photograph(uniform((256, 256), roughness=roughness), (0, 0, 2), gain=1.5, vignette=1))
    assert middle_over_rim(material.diffuse) == pytest.approx(1, abs=0.12)
    assert middle_over_rim(material.roughness) == pytest.approx(1, abs=0.12)
    assert material.roughness.mean() == pytest.approx(roughness, abs=0.07)


def test_relief_goes_into_the_normals_and_print_does_not(estimator):
    leather, flat = procedural("leather", 2), uniform((256, 256), roughness=0.4)
    assert slope_correlation(to_tensor(estimator(photograph(leather, gain=3)).normal), leather.normal) > 0.45
    flat.diffuse[:, 60:100, 40:200] = flat.diffuse.new_tensor([0.05, 0.1, 0.6]).view(3, 1, 1)
    printed = estimator(photograph(flat, gain=1.5))
    assert printed.normal[..., :2].std() < 0.015
    assert printed.diffuse[80, 60].argmax() == 2


def test_texture_carries_on_through_a_clipped_highlight(estimator):
    maps = uniform((256, 256), roughness=0.3)
    maps.diffuse[:] *= maps.diffuse.new_tensor(1 + 0.4 * np.sin(np.arange(256) * 0.9))
    capture = photograph(maps, (0, 0, 3), gain=2)
    middle = np.s_[120:136, 120:136]
    assert capture.clipped[middle].all()
    ours, truth = estimator(capture).diffuse[..., 0], maps.diffuse[0].numpy()
    assert np.corrcoef(ours[middle].ravel(), truth[middle].ravel())[0, 1] > 0.8
    assert ours[middle].std() > 0.6 * ours[:40].std()


@pytest.mark.parametrize("corner", [20, 108])
def test_a_white_label_that_clips_is_not_painted_over(estimator, corner):
    maps, label = uniform((256, 256), 0.08, roughness=0.6), np.s_[corner : corner + 40, corner : corner + 50]
    maps.diffuse[:, *label] = 0.9
    material = estimator(photograph(maps, (0, 0, 3), gain=2))
    reflected = material.diffuse + material.specular  # one photo cannot tell clipped paper from foil
    assert np.median(reflected[label]) > 2 * np.median(reflected)


def test_a_noisy_photo_of_smooth_plastic_stays_flat(estimator, either_route):
    capture = photograph(uniform((1024, 1024), roughness=0.3), gain=1.5, noise=0.015, sharpening=0.5, quality=90)
    slopes = estimator(capture).normal[..., :2]
    assert (slopes - cv2.blur(slopes, (9, 9))).std() < 0.02


def test_gloss_has_no_checkerboard(estimator):
    material = estimator(photograph(procedural("plaster", 1, 512), gain=1.5, noise=0.005))
    signs = (-1) ** np.indices(material.shape).sum(0)[..., None]
    for image in (material.roughness, np.log(material.specular)):
        assert abs((image * signs).mean()) < 0.001


def test_the_shipped_networks_beat_the_fit_alone(estimator):
    textures = [generate(seed, kind=kind) for seed, kind in enumerate(["wood", "tiles", "leather", "printed_paper"])]
    ours, fit = (sum(evaluate(m, t, 0).scores["render"] for t in textures) for m in (estimator.model, build(TINY)))
    assert ours < 0.9 * fit


def test_a_measured_exposure_is_divided_out(estimator):
    material = estimator(replace(photograph(uniform((128, 128)), gain=2), exposure=2))
    assert material.diffuse.mean((0, 1)) == pytest.approx([0.3, 0.2, 0.1], rel=0.1)


@pytest.mark.parametrize("level", [0, 1])
def test_a_blank_photo_gives_numbers(estimator, level):
    material = estimator(
        Capture(np.full((64, 64, 3), level, np.float32), np.full((64, 64, 3), 255 * level, np.uint8), (0, 0, 2))
    )
    assert np.isfinite(material.record["exposure"]["gain"])
    assert material.normal[..., 2].min() > 0.5


def test_a_call_from_python_changes_no_setting_of_the_process(photo):
    script = (
        "import sys, cv2, numpy, torch, svcap\n"
        "def settings():\n"
        "    denormal = float(torch.tensor(1e-39) * 1)\n"
        "    return denormal, torch.get_num_threads(), torch.is_grad_enabled(), cv2.getNumThreads(), numpy.geterr()\n"
        "before = settings(); svcap.infer(sys.argv[1]); assert settings() == before"
    )
    subprocess.run([sys.executable, "-c", script, photo], check=True)


def test_the_papers_model_runs_whole_at_the_photos_size():
    assert estimate(photograph(uniform((75, 130))), build(TINY_PAPER)).shape == (75, 130)
    with pytest.raises(SvcapError, match="--size"):
        estimate(Capture(*[np.empty((3000, 3000, 3), np.uint8)] * 2, (0, 0, 2)), build(TINY_PAPER))


@pytest.mark.parametrize("kind", ["leather", "wood"])
def test_gloss_does_not_drift_with_size(estimator, kind):
    capture = photograph(procedural(kind, 3, 1024), gain=2, noise=0.005)
    small = replace(capture, pixels=fit_within(capture.pixels, 256), clipped=fit_within(capture.clipped, 256))
    a, b = estimator(capture), estimator(small)
    assert [a.roughness.mean(), a.specular.mean()] == pytest.approx([b.roughness.mean(), b.specular.mean()], abs=0.02)


def test_streamed_octaves_find_relief_that_enlarging_cannot(estimator, monkeypatch):
    maps = procedural("leather", 2, 512)
    monkeypatch.setattr(upsampling, "STORED_PIXELS", 256 * 256)
    ours, truth = (
        to_tensor(n - cv2.blur(n, (3, 3))) for n in (estimator(photograph(maps, gain=3)).normal, to_array(maps.normal))
    )
    assert slope_correlation(ours, truth) > 0.35


BLURRED = pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="0.50 against 0.63: this relief is blurred, so its finest octave is only what leaks in from coarser ones",
)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [pytest.param("leather", marks=BLURRED), "plaster", "weave", "wood"])
def test_the_top_two_octaves_of_4096_pixels_are_real(estimator, kind):
    """Prints the correlation of each octave of slopes with the truth, beside that of the 1024² result enlarged."""
    maps = procedural(kind, 5, 4096)
    capture = photograph(maps, gain=0.22 / photograph(procedural(kind, 5)).pixels.mean())
    small = replace(capture, pixels=fit_within(capture.pixels, 1024), clipped=fit_within(capture.clipped, 1024))
    enlarged = cv2.resize(estimator(small).normal, (4096, 4096), interpolation=cv2.INTER_CUBIC)

    def octaves(normal):
        levels = [normal, *(fit_within(normal, size) for size in (2048, 1024))]
        return [to_tensor(a - cv2.resize(b, a.shape[:2], interpolation=cv2.INTER_CUBIC)) for a, b in pairwise(levels)]

    truth = octaves(to_array(maps.normal))
    ours, theirs = (
        list(map(slope_correlation, octaves(normal), truth)) for normal in (estimator(capture).normal, enlarged)
    )
    print(f"\n{kind}, finest octave first: {np.round(ours, 2)}, enlarged {np.round(theirs, 2)}")
    assert all(a > b for a, b in zip(ours, theirs, strict=True))


def test_an_estimate_leaves_no_reference_cycle_that_holds_its_photo(estimator):
    """Commands seldom collect cycles, so a batch would keep every photo in memory."""
    capture = photograph(procedural("wood", 1, 96), gain=1.5)
    pixels = weakref.ref(capture.pixels)
    gc.disable()
    try:
        estimator(capture)
        del capture
        assert pixels() is None
    finally:
        gc.enable()

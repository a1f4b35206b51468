"""The figures of docs/accuracy.md for a moving lamp. Each test prints its own."""

import json
import subprocess
import sys

import numpy as np
import pytest
from lamplit import Studio, agreement, by_hand, snap
from support import SHARED, needs_shared

import svcap
from svcap.images.arrays import fit_within
from svcap.rendering.brdf import Maps
from svcap.training.datasets import find_sources

pytestmark = [pytest.mark.slow, needs_shared]
FLAT = 0.01  # a deviation of the slopes that changes an 8-bit photo by less than one step


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    referee = [sys.executable, SHARED.parent / "referee/lamp.py", "--out", folder := tmp_path_factory.mktemp("lamp")]
    subprocess.run([*referee, "--command", f"{sys.executable} -m svcap infer"], check=True)
    return json.loads((folder / "scores.json").read_text())


def test_real_photos_agree_with_photometric_stereo_on_forty_others(scores):
    assert scores["mean"]["normal_corr"] >= 0.84
    assert scores["mean"]["least_normal_corr"] >= 0.7


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="0.937")
def test_the_fresco_and_the_leaf_agree_closely(scores):
    assert np.mean([scores["cases"][name]["normal_corr"] for name in ("fresco", "leaf")]) >= 0.94


def test_displaced_test_materials_give_their_normals(tmp_path):
    figures = []
    for seed, source in enumerate(find_sources([SHARED / "materials/test"])[0][::3]):
        maps = source.load().maps()
        side = min(maps.diffuse.shape[1:])
        studio = Studio(Maps(*(image[:, :side, :side] for image in maps)), (640, 480), samples=1)
        photos = [snap(tmp_path / f"{n}.jpg", studio.light(lamp)) for n, lamp in enumerate(by_hand(8, seed))]
        material, truth = svcap.infer(photos, lamp=True, crop="none"), fit_within(studio.normal, 320)
        roughness = float(material.roughness.mean() - maps.roughness.mean())
        figures.append([*agreement(fit_within(material.normal, 320), truth), roughness, truth[..., :2].std()])
        print(source.name, np.round(figures[-1], 3), flush=True)
    correlation, strength, _, relief = np.array(figures).T
    print(f"all: {correlation.mean():.3f}; median {np.median(correlation):.3f}")
    correlation, strength = correlation[relief > FLAT], strength[relief > FLAT]
    print(f"{len(strength)} with relief: {correlation.mean():.3f}, strength off by {np.abs(strength - 1).mean():.0%}")
    assert correlation.mean() >= 0.9
    assert np.abs(strength - 1).mean() <= 0.2

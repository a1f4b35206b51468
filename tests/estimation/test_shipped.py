"""The shipped weights' scores on fixed materials, so that a worse model, or a change that spoils one, is noticed."""

import pytest
import torch
from support import develop, procedural

from svcap.images.arrays import to_integers
from svcap.material.derived import METAL_RANGE, metal_rough
from svcap.photo.capture import Capture
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array
from svcap.training.evaluate import evaluate, mean_scores
from svcap.training.procedural import RECIPES, generate
from svcap.training.synthesis.camera import Lighting, auto_exposure

# As measured. Better weights bring their own figures; a worse figure needs a reason.
ERRORS = {"diffuse": 0.0264, "specular": 0.0278, "roughness": 0.0558, "normal": 0.0257, "render": 0.0450}
ERRORS |= {"normal_stops": 0.336, "exposure": 0.595}  # the last is the price of keeping a matte photo's level
NORMAL_CORR = 0.607
SLACK = 1.05  # for other processors' rounding


@pytest.fixture(scope="module")
def scores(estimator):
    results = [evaluate(estimator.model, generate(20 + n, kind=kind), n) for n, kind in enumerate(RECIPES)]
    return mean_scores([result.scores for result in results])


def test_no_score_gets_worse(scores):
    assert {name: scores[name] for name, error in ERRORS.items() if scores[name] > error * SLACK} == {}
    assert scores["normal_corr"] > NORMAL_CORR / SLACK


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="0.6: matte samples keep the level of their photo")
def test_exposure_is_within_half_a_stop(scores):
    assert scores["exposure"] <= 0.485 * SLACK


def found_to_be_metal(estimator, kind, count, metal, or_hinted=False):
    """Of the first `count` such materials: in how many the true metal, or else the whole, gets a metallic over 0.5."""
    found, seed, camera = [], 0, torch.tensor([0, 0, 2.5])
    while len(found) < count:
        maps, seed = procedural(kind, seed), seed + 1
        where = (maps.specular.mean(0) > METAL_RANGE[1]).numpy() == metal
        if where.mean() > 0.03:
            light = Lighting(camera, camera, vignette=1.5).radiance(maps, Grid.whole(256, 256).points())
            photo = develop(light * auto_exposure(light, 0.2), noise=0.004, shoulder=0.3)
            material = estimator(Capture(to_array(photo.pixels), to_integers(to_array(photo.clipped)), (0, 0, 2.5)))
            hinted = or_hinted and material.record["exposure"]["could_be_metal"]
            found.append(hinted or metal_rough(material.diffuse, material.specular).metallic[where].mean() > 0.5)
    print(f"\n{kind}: {sum(found)} of {count}")
    return sum(found)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wood", "plastic", "plaster", "leather"])
def test_non_metals_are_never_metal(estimator, kind):
    assert found_to_be_metal(estimator, kind, 8, metal=False) == 0


@pytest.mark.slow
@pytest.mark.xfail(strict=True, raises=AssertionError, reason="a grey metal is not told from a glossy black non-metal")
def test_bare_metals_are_found(estimator):
    assert found_to_be_metal(estimator, "brushed_metal", 8, metal=True) >= 7


def test_bare_metals_are_found_or_get_the_hint(estimator):
    assert found_to_be_metal(estimator, "brushed_metal", 8, metal=True, or_hinted=True) >= 7


@pytest.mark.slow
def test_some_foil_is_found(estimator):
    assert found_to_be_metal(estimator, "printed_paper", 3, metal=True) > 0

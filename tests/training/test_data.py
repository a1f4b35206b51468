import numpy as np
import OpenEXR
import pytest
import torch
from support import curl_share

from svcap.errors import SvcapError
from svcap.images.arrays import encode_image, to_integers
from svcap.images.colour import linear_to_srgb
from svcap.training.datasets import find_sources
from svcap.training.procedural import RECIPES, generate
from svcap.training.procedural.fields import height_to_slope


@pytest.mark.parametrize("kind", RECIPES)
def test_procedural_materials_are_valid_repeatable_height_fields_that_tile(kind):
    planes = generate(3, 256, kind).planes.float()
    assert torch.equal(planes, generate(3, 256, kind).planes.float())
    assert not torch.equal(planes, generate(4, 256, kind).planes.float())
    assert 0 <= planes[:7].min() <= planes[:7].max() <= 1
    assert curl_share(planes[7:]) < 0.05
    for image in (planes, planes.mT):
        steps = (image - image.roll(1, 2)).abs().mean((0, 1))
        assert steps[0] <= 1.2 * steps[1:].max()


def test_a_hills_slopes_point_away_from_its_top_with_y_up():
    y, x = np.mgrid[-8:9, -8:9]
    slope = height_to_slope(-(x**2 + y**2).astype(np.float32))
    assert slope[8, 12, 0] > 0
    assert slope[4, 8, 1] > 0


COLOUR, ROUGH, METAL, NORMAL = (0.5, 0.25, 0.1), 0.4, 0.6, (0.36, 0.48, 0.8)
VALUES = {
    "colour": linear_to_srgb(np.array(COLOUR)),
    "gl": np.array(NORMAL) / 2 + 0.5,
    "dx": np.array(NORMAL) * [0.5, -0.5, 0.5] + 0.5,
    "rough": [ROUGH],
    "metal": [METAL],
    "arm": [1, ROUGH, METAL],
    "other": [0.9],
}
LAYOUTS = {
    "ambientCG": {
        "Metal_1K-JPG_Color.jpg": "colour",
        "Metal_1K-JPG_NormalDX.jpg": "dx",
        "Metal_1K-JPG_NormalGL.jpg": "gl",
        "Metal_1K-JPG_Roughness.jpg": "rough",
        "Metal_1K-JPG_Metalness.jpg": "metal",
        "Metal_1K-JPG_Displacement.jpg": "other",
        "Metal.png": "other",
    },
    "Poly Haven": {
        "textures/rough_metal_diff_4k.jpg": "colour",
        "textures/rough_metal_nor_gl_4k.exr": "gl",
        "textures/rough_metal_rough_4k.exr": "rough",
        "textures/rough_metal_metal_4k.exr": "metal",
        "textures/rough_metal_disp_4k.png": "other",
    },
    "Poly Haven glTF": {
        "a_diff_1k.JPG": "colour",
        "a_nor_dx_1k.png": "dx",
        "a_arm_1k.png": "arm",
        "._a_arm_1k.png": "other",
    },
    **{
        f"Poly Haven's {word}": {f"a_{word}_1k.png": "colour", "a_nor_gl_1k.png": "gl", "a_arm_1k.png": "arm"}
        for word in ("col1", "coll1", "diff_png")
    },
    "MatSynth": {
        "basecolor.png": "colour",
        "diffuse.png": "other",
        "specular.png": "other",
        "normal.png": "gl",
        "roughness.png": "rough",
        "metallic.png": "metal",
        "height.png": "other",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_collections_as_downloaded(tmp_path, layout):
    for name, content in LAYOUTS[layout].items():
        path, image = tmp_path / "deep/down" / name, np.tile(np.float32(VALUES[content]), (16, 32, 1))
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".exr":
            OpenEXR.File({}, {"RGB": image} if image.shape[2] == 3 else {"Y": image[..., 0]}).write(str(path))
        else:
            path.write_bytes(encode_image(to_integers(image), path.suffix))
    (source,), _ = find_sources([tmp_path])
    colour = np.array(COLOUR)
    expected = [*colour * (1 - METAL), *colour * METAL + 0.04 * (1 - METAL), ROUGH, 0.45, 0.6]
    assert source.load().planes[:, 5, 5].tolist() == pytest.approx(expected, abs=0.015)


def test_deschaintre_strips_are_linear_and_their_diffuse_yields_to_specular(tmp_path):
    parts = [(1, 1, 1), VALUES["gl"], COLOUR, [ROUGH] * 3, (0.2, 0.1, 0.05)]
    strip = np.hstack([np.tile(part, (16, 16, 1)) for part in parts])
    (tmp_path / "0000001;wood_a Xleather_b;0X1.png").write_bytes(encode_image(to_integers(strip)))
    (source,), _ = find_sources([tmp_path])
    assert not source.load().tileable
    assert source.load().planes[:, 5, 5].tolist() == pytest.approx(
        [*np.multiply(COLOUR, (0.8, 0.9, 0.95)), 0.2, 0.1, 0.05, ROUGH, 0.45, 0.6], abs=0.01
    )


def test_a_folder_with_no_material_is_an_error(tmp_path):
    with pytest.raises(SvcapError, match="no material"):
        find_sources([tmp_path])

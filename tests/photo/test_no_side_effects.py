import subprocess
import sys

import pillow_heif
from PIL import Image

SCRIPT = """
import pathlib, sys, warnings
import numpy, cv2
from PIL import Image

Image.init()
def settings():
    return Image.MAX_IMAGE_PIXELS, sorted(Image.OPEN), list(warnings.filters), cv2.getNumThreads(), numpy.geterr()

before = settings()
from svcap.photo.decoding.read import read_photo
for path in pathlib.Path(sys.argv[1]).iterdir():
    assert read_photo(path).pixels.shape == (48, 64, 3)
assert settings() == before
"""


def test_reading_photos_changes_no_process_wide_setting(tmp_path):
    picture = Image.new("RGB", (64, 48), "grey")
    pillow_heif.from_pillow(picture).save(tmp_path / "a.heic")
    for name in ("a.jpg", "a.tif"):
        picture.save(tmp_path / name)
    assert subprocess.run([sys.executable, "-c", SCRIPT, tmp_path]).returncode == 0

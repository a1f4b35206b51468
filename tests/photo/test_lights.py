from pathlib import Path

import pytest

from svcap.errors import SvcapError
from svcap.photo.series.lights import directions_of, photos_of, read_lights

EAST, NORTH = (0.6, 0, 0.8), (0, 0.8, 0.6)


@pytest.mark.parametrize(
    "data",
    [
        "2\nmünze 1.jpg 0.6 0 0.8\nb.jpg 0 8e-1 0.6".encode(),
        "2\r\nC:\\My scans\\münze 1.jpg\t0.6\t0\t0.8\r\n\r\n/home/me/b.jpg 0 4 3 \r\n".encode("utf-8-sig"),
        '2\r\n"D:\\MÜNZE 1.JPG" 0,6 0,0 0,8\r\njpeg-exports/B.tif 0 0,8 0,6\r\n'.encode("cp1252"),
        "2\nmu\u0308nze 1 0.6 0 0.8\nb.CR2 0 0.8 0.6\n".encode("utf-16"),
        "2\nmünze 1.jpg 0.6 0 0.8 1.0\nb.jpg 0 0.8 0.6 1 0.9 0.8".encode(),
    ],
)
def test_files_as_tools_write_them(tmp_path, data):
    photos, path = [tmp_path / "münze 1.jpg", tmp_path / "b.jpg", tmp_path / "dark.jpg"], tmp_path / "lights.lp"
    for photo in photos:
        photo.touch()
    path.write_bytes(data)
    for found in (photos_of(path), directions_of(photos, path)):
        assert list(found) == photos[:2]
        assert list(found.values()) == [pytest.approx(EAST), pytest.approx(NORTH)]


def test_the_closest_name_wins(tmp_path):
    path = tmp_path / "lights.lp"
    path.write_text("4\na.jpg 0.6 0 0.8\na.png 0 0.8 0.6\ncoin.01 0.6 0 0.8\ncoin.02 0 0.8 0.6")
    found = directions_of([Path("A.PNG"), Path("coin.01.jpg")], path)
    assert list(found.values()) == [pytest.approx(NORTH), pytest.approx(EAST)]
    with pytest.raises(SvcapError, match=r"a\.tif more than one direction"):
        directions_of([Path("a.tif")], path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "first line"),
        ("a.jpg 0 0 1", "first line"),
        ("3\na.jpg 0 0 1", "announces 3 lights, and lists 1"),
        ("1\n\na.jpg 0 1", "line 3: expected"),
        ("1\na 0.6 0 0.8 1", "line 2: more than three numbers"),
        ("1\na.jpg 0 nan 1", "line 2: the direction"),
        ("1\na.jpg 0 1 -1", "on the camera.s side"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    (tmp_path / "lights.lp").write_text(text)
    with pytest.raises(SvcapError, match=message):
        read_lights(tmp_path / "lights.lp")


def test_missing_files_are_named(tmp_path):
    with pytest.raises(SvcapError, match=r"lights\.lp: no such file"):
        read_lights(tmp_path / "lights.lp")
    (tmp_path / "lights.lp").write_text("1\na.jpg 0 0 1")
    (tmp_path / "b.jpg").touch()
    with pytest.raises(SvcapError, match=r"names a\.jpg, which is not beside it"):
        photos_of(tmp_path / "lights.lp")

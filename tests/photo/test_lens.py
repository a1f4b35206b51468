import math

import pytest
from PIL import ExifTags, Image

from svcap.photo.decoding.read import read_photo

PHONE = {41989: 26, 40962: 800, 40963: 600}


def canon(width, height, pixels=600):
    """18 mm on a sensor 22.3 mm wide, with this many `pixels` across."""
    return {37386: 18.0, 41486: pixels / 22.3 * 25.4, 41488: 2, 40962: width, 40963: height}


@pytest.mark.parametrize(
    ("size", "tags", "degrees", "doubt"),
    [
        ((800, 600), PHONE, 67.3, None),
        ((150, 200), PHONE, 67.3, None),
        ((600, 600), PHONE, 53.1, None),
        ((400, 400), PHONE, 36.8, "cropped"),
        ((200, 200), PHONE, None, "cropped"),
        ((700, 700), PHONE, None, "cropped"),
        ((700, 600), PHONE | {40962: 700}, 64.6, "cropped"),
        ((700, 600), {41989: 26}, 64.6, None),
        ((600, 400), canon(600, 400), 63.6, None),
        ((300, 200), canon(600, 400), 63.6, None),
        ((600, 338), canon(600, 338), 63.6, None),
        ((400, 400), canon(400, 400), 44.9, None),
        ((300, 200), canon(300, 200), None, "resized"),
        ((400, 300), canon(400, 266, 6000), None, "resized"),
        ((400, 300), {37386: 18.0}, None, "sensor's size"),
        ((400, 300), {}, None, None),
    ],
)
def test_the_field_of_view_is_right_or_doubted(tmp_path, size, tags, degrees, doubt):
    (exif := Image.Exif())[ExifTags.IFD.Exif] = tags
    Image.new("RGB", size, "grey").save(tmp_path / "a.jpg", exif=exif)
    photo = read_photo(tmp_path / "a.jpg")
    found = photo.focal_length and math.degrees(2 * math.atan(max(size) / 2 / math.hypot(*size) / photo.focal_length))
    assert found == (degrees and pytest.approx(degrees, abs=0.1))
    assert doubt in photo.lens_doubt if doubt else photo.lens_doubt is None


@pytest.mark.parametrize(
    ("maker", "zoom", "equivalent", "doubtful"),
    [("Google", 2, 48, False), ("Apple", 2, 24, False), ("samsung", 2, 24, True), ("samsung", 1, 24, False)],
)
def test_digital_zoom_is_applied_for_known_makers_and_otherwise_doubted(tmp_path, maker, zoom, equivalent, doubtful):
    (exif := Image.Exif()).update({271: maker, ExifTags.IFD.Exif: {41989: 24, 41988: float(zoom)}})
    Image.new("RGB", (400, 300), "grey").save(tmp_path / "a.jpg", exif=exif)
    photo = read_photo(tmp_path / "a.jpg")
    assert photo.focal_length * 43.27 == pytest.approx(equivalent)
    assert ("digital zoom" in (photo.lens_doubt or "")) == doubtful

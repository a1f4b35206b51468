"""The previews that show the photo. Unlike the rest, they cannot be made again from the maps."""

import base64
import re
from pathlib import Path

PHOTO, CROP, SAMPLE, VIEWER = "photo.jpg", "crop.jpg", "sample.jpg", "viewer.html"
IN_THE_VIEWER = re.compile(rb'"pictures": \{"photo": "data:image/jpeg;base64,((?:[A-Za-z0-9+/=]{4})++)"')


def read_photos(folder: Path) -> dict[str, bytes]:
    """Those that the material folder has, by name. Where there is no file of the sample, an older viewer holds it."""
    paths = {name: folder / "previews" / name for name in (PHOTO, CROP, SAMPLE)}
    photos, viewer = (
        {name: path.read_bytes() for name, path in paths.items() if path.is_file()},
        paths[CROP].with_name(VIEWER),
    )
    if SAMPLE not in photos and viewer.is_file() and (found := IN_THE_VIEWER.search(viewer.read_bytes())):
        photos[SAMPLE] = base64.b64decode(found[1])
    return photos

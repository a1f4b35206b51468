"""The JSON file of camera positions that `--poses` takes."""

from pydantic import PositiveFloat

from svcap.documents import Document


class Poses(Document):
    camera: list[tuple[float, float, PositiveFloat]]  # in the sample's frame, for the photos in order

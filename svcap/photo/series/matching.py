"""Which of several photos show one sample, and how they map onto each other."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from svcap.errors import SvcapError, error_prefix
from svcap.images.arrays import fit_within
from svcap.photo.decoding.read import Photo, read_photo
from svcap.photo.framing import markers
from svcap.photo.framing.prepare import Framing, choose_crop, focal_length
from svcap.photo.framing.rectify import SQUARE, homography, project
from svcap.photo.series.align import PYRAMID_SIZES, DetailPyramid, align
from svcap.progress import Progress

MAX_APPARENT_SHIFT = 0.004  # of the diagonal: a smaller shift is put down to shading and parallax, not camera motion
CHROMA_TOLERANCE = 0.3  # in log colour ratio
MIN_OVERLAP = 0.25  # the fraction of the sample that a photo must show


class PhotoSummary(NamedTuple):
    """A photo's metadata and small images, kept for alignment so that its full pixels can be freed."""

    path: Path
    sha256: str
    flash_fired: bool | None
    exif_exposure: float | None
    shape: tuple[int, ...]
    orientation: int
    focal: float  # in pixels
    sheet: np.ndarray | None  # the homography from the marker sheet to the photo, if one was found
    pyramid: DetailPyramid
    thumbnail: np.ndarray

    @classmethod
    def read(cls, path: Path, framing: Framing) -> "PhotoSummary":
        with error_prefix(path):
            photo = read_photo(path)
        sheet = markers.find_sheet(photo) if framing.crop == "auto" else None
        large = fit_within(photo.pixels, PYRAMID_SIZES[1])
        return cls.of(path, photo, framing, fit_within(large, PYRAMID_SIZES[0]), large)._replace(sheet=sheet)

    @classmethod
    def of(cls, path: Path, photo: Photo, framing: Framing, *levels: np.ndarray) -> "PhotoSummary":
        """Summarise a photo. `levels` are its pixels at the first of `PYRAMID_SIZES`, or at both."""
        metadata = str(photo.sha256), photo.flash_fired, photo.exif_exposure, photo.pixels.shape, photo.orientation
        focal = focal_length(photo, framing.fov)[0]
        return cls(path, *metadata, focal, None, DetailPyramid.of(photo, levels), fit_within(levels[0], 64))

    @property
    def frame(self) -> np.ndarray:
        """The (4, 2) corners of the whole photo in pixels, clockwise from the top left."""
        return np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]) * self.shape[1::-1]

    @property
    def diagonal(self) -> float:
        return math.hypot(*self.shape[:2])

    def chromaticity(self, corners: np.ndarray) -> np.ndarray:
        """The (3,) median log chromaticity within a quadrilateral of the photo."""
        inside = np.zeros(self.thumbnail.shape[:2], np.uint8)
        cv2.fillConvexPoly(inside, (corners * self.thumbnail.shape[1] / self.shape[1]).astype(np.int32), 1)
        logs = np.log(self.thumbnail[inside > 0] + 0.2 * self.thumbnail.mean() + 1e-6)
        return np.median(logs - logs.mean(1, keepdims=True), axis=0)


class Group(NamedTuple):
    """Photos that align with one reference photo."""

    photo: Photo  # the reference, which defines the crop
    corners: np.ndarray | None  # of that crop
    # The reference first; each with the homography from the reference to it.
    members: list[tuple[PhotoSummary, np.ndarray]]


def same_colour(a: PhotoSummary, a_corners: np.ndarray, b: PhotoSummary, b_corners: np.ndarray) -> bool:
    """Whether a quadrilateral in one photo and a quadrilateral in another have about the same chromaticity."""
    return bool(np.abs(a.chromaticity(a_corners) - b.chromaticity(b_corners)).max() < CHROMA_TOLERANCE)


def coverage_mask(corners: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A 128×128 mask over a quadrilateral, which is 1 where that lies inside a photo of this shape."""
    x, y = np.meshgrid(*[(np.arange(128) + 0.5) / 64 - 1] * 2)
    offsets = project(homography(SQUARE, corners), np.stack([x, -y], -1)) / shape[1::-1] - 0.5
    return (np.abs(offsets).max(2) < 0.5).astype(np.float32)


def _pair_homography(
    first: PhotoSummary, other: PhotoSummary, region: np.ndarray, rectified: bool
) -> np.ndarray | None:
    """The homography from the first photo to the other, or None if they cannot be shown to be of one sample."""
    guess, trusted = homography(first.frame, other.frame), rectified
    if first.sheet is not None and other.sheet is not None:
        guess, trusted = other.sheet @ np.linalg.inv(first.sheet), True
    found = align(first.pyramid, other.pyramid, region, guess, search=not trusted)
    if found is None:
        # A sample may be blank, or changed beyond recognition by gloss. If the geometry is known, colour suffices.
        alike = trusted and same_colour(first, region, other, project(guess, region))
        return guess if alike else None
    moved = np.abs(project(found, region) - project(guess, region)).max() / other.diagonal
    if rectified or (not trusted and moved < MAX_APPARENT_SHIFT):
        return guess
    return found if coverage_mask(project(found, region), other.shape).mean() > MIN_OVERLAP else None


def find_group(summaries: Sequence[PhotoSummary], framing: Framing, rectified: bool, progress: Progress) -> Group:
    """The largest group of photos that align with each other.

    Its reference is its first photo with flash, or with `--corners` the first photo given. `rectified` says that the
    photos are aligned already, and need only be checked.
    """
    flash_first = sorted(range(len(summaries)), key=lambda index: summaries[index].flash_fired is False)
    largest, remaining = None, set(flash_first)
    for reference in [0] if framing.corners is not None else flash_first:
        if reference not in remaining or len(remaining) <= (len(largest.members) if largest else 1):
            continue
        with error_prefix(summaries[reference].path):
            photo = read_photo(summaries[reference].path)
            corners = choose_crop(photo, framing)[1]
        region = summaries[reference].frame if corners is None else corners
        matrices, reached = {reference: np.eye(3)}, [reference]
        # Chain matches breadth first: relief lit from opposite sides does not match, but a photo in between does.
        for source in reached:
            for index in (index for index in sorted(remaining) if index not in matrices):
                progress("aligning", len(matrices) / len(summaries))
                region_in_source = project(matrices[source], region)
                matrix = _pair_homography(summaries[source], summaries[index], region_in_source, rectified)
                if matrix is not None:
                    matrices[index] = matrix @ matrices[source]
                    reached.append(index)
        if len(reached) > (len(largest.members) if largest else 1):
            largest = Group(photo, corners, [(summaries[n], matrices[n]) for n in (reference, *sorted(reached[1:]))])
        if len(reached) > 1:  # a photo that matched none may still be reached from a reference with another crop
            remaining -= set(reached)
    if largest is None:
        raise SvcapError("no two of these photos can be aligned; show the same spot in each, or use the marker sheet")
    return largest

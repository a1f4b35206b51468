"""Which of several photos show one sample, and how they map onto each other."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from svcap.errors import SvcapError, naming
from svcap.images.arrays import fit_within
from svcap.photo.decoding.read import Photo, read_photo
from svcap.photo.framing import markers
from svcap.photo.framing.prepare import Framing, choose_crop, focal_length
from svcap.photo.framing.rectify import SQUARE, homography, project
from svcap.photo.series.align import SIZES, Textures, align
from svcap.progress import Progress

RECTIFIED = 0.004  # of the diagonal: when texture moves less, that is only shading and parallax
SAME_COLOUR = 0.3  # in the log of a ratio of colours
LEAST_OVERLAP = 0.25


class Glance(NamedTuple):
    """What is kept of a photo while the others are read."""

    path: Path
    sha256: str
    flash_fired: bool | None
    light_gathered: float | None
    shape: tuple[int, ...]
    orientation: int
    focal: float  # in pixels
    sheet: np.ndarray | None
    textures: Textures
    thumbnail: np.ndarray

    @classmethod
    def at(cls, path: Path, framing: Framing) -> "Glance":
        with naming(path):
            photo = read_photo(path)
        sheet = markers.find_sheet(photo) if framing.crop == "auto" else None
        large = fit_within(photo.pixels, SIZES[1])
        return cls.of(path, photo, framing, fit_within(large, SIZES[0]), large)._replace(sheet=sheet)

    @classmethod
    def of(cls, path: Path, photo: Photo, framing: Framing, *copies: np.ndarray) -> "Glance":
        """`copies` are its pixels at the first of `SIZES`, or at both."""
        facts = str(photo.sha256), photo.flash_fired, photo.light_gathered, photo.pixels.shape, photo.orientation
        focal = focal_length(photo, framing.fov)[0]
        return cls(path, *facts, focal, None, Textures.of(photo, copies), fit_within(copies[0], 64))

    @property
    def frame(self) -> np.ndarray:
        return np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]) * self.shape[1::-1]

    @property
    def diagonal(self) -> float:
        return math.hypot(*self.shape[:2])

    def colour(self, corners: np.ndarray) -> np.ndarray:
        """The typical hue of a region, as log ratios."""
        inside = np.zeros(self.thumbnail.shape[:2], np.uint8)
        cv2.fillConvexPoly(inside, (corners * self.thumbnail.shape[1] / self.shape[1]).astype(np.int32), 1)
        logs = np.log(self.thumbnail[inside > 0] + 0.2 * self.thumbnail.mean() + 1e-6)
        return np.median(logs - logs.mean(1, keepdims=True), axis=0)


class Group(NamedTuple):
    photo: Photo  # the first, whose crop it is
    corners: np.ndarray | None  # of that crop
    members: list[tuple[Glance, np.ndarray]]  # each with the homography from the first


def same_colour(a: Glance, a_corners: np.ndarray, b: Glance, b_corners: np.ndarray) -> bool:
    """Whether a quadrilateral in one photo and a quadrilateral in another have about the same chromaticity."""
    return bool(np.abs(a.colour(a_corners) - b.colour(b_corners)).max() < SAME_COLOUR)


def overlap(corners: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A small mask of the part of a quadrilateral that lies within a photo."""
    x, y = np.meshgrid(*[(np.arange(128) + 0.5) / 64 - 1] * 2)
    offsets = project(homography(SQUARE, corners), np.stack([x, -y], -1)) / shape[1::-1] - 0.5
    return (np.abs(offsets).max(2) < 0.5).astype(np.float32)


def _onto(first: Glance, other: Glance, region: np.ndarray, rectified: bool) -> np.ndarray | None:
    """The homography from the first photo to the other, or None if they cannot be shown to be of one sample."""
    guess, trusted = homography(first.frame, other.frame), rectified
    if first.sheet is not None and other.sheet is not None:
        guess, trusted = other.sheet @ np.linalg.inv(first.sheet), True
    found = align(first.textures, other.textures, region, guess, search=not trusted)
    if found is None:
        # A sample may be blank, or changed beyond recognition by gloss. With the geometry known, its colour will do.
        alike = trusted and same_colour(first, region, other, project(guess, region))
        return guess if alike else None
    moved = np.abs(project(found, region) - project(guess, region)).max() / other.diagonal
    if rectified or (not trusted and moved < RECTIFIED):
        return guess
    return found if overlap(project(found, region), other.shape).mean() > LEAST_OVERLAP else None


def find_group(glances: Sequence[Glance], framing: Framing, rectified: bool, progress: Progress) -> Group:
    """The largest group of photos that align. It is led by its first photo with flash, or by that of `--corners`."""
    lit_first = sorted(range(len(glances)), key=lambda index: glances[index].flash_fired is False)
    largest, left = None, set(lit_first)
    for chosen in [0] if framing.corners is not None else lit_first:
        if chosen not in left or len(left) <= (len(largest.members) if largest else 1):
            continue
        with naming(glances[chosen].path):
            photo = read_photo(glances[chosen].path)
            corners = choose_crop(photo, framing)[1]
        region = glances[chosen].frame if corners is None else corners
        matrices, bridges = {chosen: np.eye(3)}, [chosen]
        # Relief that is lit from opposite sides looks nothing alike, but a photo in between resembles both.
        for bridge in bridges:
            for index in (index for index in sorted(left) if index not in matrices):
                progress("aligning", len(matrices) / len(glances))
                matrix = _onto(glances[bridge], glances[index], project(matrices[bridge], region), rectified)
                if matrix is not None:
                    matrices[index] = matrix @ matrices[bridge]
                    bridges.append(index)
        if len(bridges) > (len(largest.members) if largest else 1):
            largest = Group(photo, corners, [(glances[n], matrices[n]) for n in (chosen, *sorted(bridges[1:]))])
        if len(bridges) > 1:  # a photo that leads none may still be reached from another, whose crop differs
            left -= set(bridges)
    if largest is None:
        raise SvcapError("no two of these photos can be aligned; show the same spot in each, or use the marker sheet")
    return largest

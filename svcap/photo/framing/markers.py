"""Find the marker sheet in a photo, and calibrate exposure, white balance and vignetting from its paper."""

from typing import NamedTuple

import cv2
import numpy as np

from svcap.images.arrays import fit_within
from svcap.material.encodings import encode
from svcap.photo.decoding.read import Photo
from svcap.photo.framing import sheet
from svcap.photo.framing.rectify import SQUARE, Pose, project

SEARCH_SIZE = 1600
MIN_MARKERS = 4
INSET = 2.0  # mm left out at the window's edge, for the scissors' error and the paper's shadow
CROP_HALF_SIZE = sheet.WINDOW - INSET
MIN_WHITE_PATCHES = 6


class Calibration(NamedTuple):
    exposure: float  # as `Capture.exposure`
    balance: np.ndarray  # (3,) white balance gains that make the paper neutral
    vignette: float  # as `Capture.vignette`


def find_sheet(photo: Photo) -> np.ndarray | None:
    """The homography from the sheet's millimetres to the photo, or None."""
    small = fit_within(photo.pixels, SEARCH_SIZE)
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    corners, ids, _ = cv2.aruco.ArucoDetector(sheet.DICTIONARY, parameters).detectMarkers(encode(small[..., 1], "srgb"))
    markers = zip(np.ravel(ids if corners else []), corners, strict=True)
    found = [(int(number), quad[0]) for number, quad in markers if number in sheet.MARKERS]
    if len(found) < MIN_MARKERS:
        return None
    printed = np.concatenate([sheet.MARKERS[number] for number, _ in found])
    detected = (np.concatenate([c for _, c in found]) + 0.5) * np.divide(photo.pixels.shape[1::-1], small.shape[1::-1])
    tolerance = 0.005 * np.ptp(detected, axis=0).max()  # paper is never quite flat
    matrix, inliers = cv2.findHomography(printed, detected, cv2.RANSAC, tolerance)
    # Markers along one side alone say little about the far side of the window.
    if matrix is None or inliers.sum() < 4 * MIN_MARKERS - 2 or np.ptp(printed[inliers[:, 0] > 0], axis=0).min() < 60:
        return None
    return matrix


def window_corners(matrix: np.ndarray) -> np.ndarray:
    return project(matrix, SQUARE * CROP_HALF_SIZE)


def width_cm(matrix: np.ndarray, pose: Pose) -> float:
    """The real width of a crop that lies in the sheet's plane. `matrix` is from `find_sheet`."""
    a, b, c, d = project(np.linalg.inv(matrix), pose.corners)
    return float(np.linalg.norm(b - a) + np.linalg.norm(c - d)) / 2 / 10


def _patch_means(image: np.ndarray, matrix: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The (N, 3) mean colours of 4 mm squares at (N, 2) centres on the sheet; NaN for those outside the photo."""
    offsets = np.stack(np.meshgrid(*[np.linspace(-2, 2, 9)] * 2), -1).reshape(-1, 2)
    x, y = np.moveaxis(np.floor(project(matrix, centres[:, None] + offsets)).astype(int), -1, 0)
    inside = ((x >= 0) & (y >= 0) & (x < image.shape[1]) & (y < image.shape[0])).all(1, keepdims=True)
    return np.where(inside, image[y % image.shape[0], x % image.shape[1]].mean(1), np.nan)


def calibrate(photo: Photo, matrix: np.ndarray, pose: Pose, flash: bool = True) -> Calibration | None:
    """Calibrate the light from the sheet's white and dark patches. None if too many are clipped or covered.

    Without `flash` the light is a lamp to one side, and the exposure is that at the crop's centre.
    """
    centres = np.concatenate([sheet.WHITE_POINTS, sheet.RING[list(sheet.DARK_CELLS)]])
    points = project(np.linalg.inv(pose.to_photo) @ matrix, centres)
    lateral_distance = np.linalg.norm(points - pose.camera[:2], axis=1)
    cos = pose.camera[2] / np.hypot(lateral_distance, pose.camera[2])
    values = _patch_means(photo.pixels, matrix, centres) / cos[:, None] ** (3 if flash else 0)
    usable = (_patch_means(photo.clipped, matrix, centres).max(1) < 25) & (values.min(1) > 0)
    is_white = np.arange(len(centres)) < len(sheet.WHITE_POINTS)
    if not flash and (known := usable & is_white).sum() >= MIN_WHITE_PATCHES:
        plane = np.column_stack([points, np.ones(len(points))])
        gradient = np.linalg.lstsq(plane[known], np.log(values[known].mean(1)))[0][:2]
        values = values / np.exp(points @ gradient)[:, None]
    # Anything that covers the paper is darker than it.
    white = usable & is_white & (values.mean(1) > 0.45 * np.nanquantile(values[is_white].mean(1), 0.8))
    if white.sum() < MIN_WHITE_PATCHES:
        return None

    # The flash's beam and the lens darken the frame's edge, where the paper is. Extrapolate to the optical axis by a
    # Theil-Sen fit (the median of pairwise slopes) of log brightness against squared radius.
    aim = pose.aim(photo.pixels.shape)
    radius2 = ((points - aim) ** 2).sum(1) / ((pose.camera - [*aim, 0]) ** 2).sum()
    r, log_brightness = radius2[white], np.log(values[white].mean(1))
    well_separated = r[:, None] - r > 0.25 * np.ptp(radius2)
    slopes = (log_brightness[:, None] - log_brightness)[well_separated] / (r[:, None] - r)[well_separated]
    vignette = float(np.clip(-np.median(slopes), 0, 5)) if well_separated.any() else 0
    values = values * np.exp(vignette * radius2)[:, None]

    paper = np.median(values[white], axis=0)
    # Gloss and flare add to paper and toner alike, so their difference is free of both.
    dark = values[usable & ~is_white & (values.mean(1) < 0.3 * paper.mean())].mean(1)
    exposure = paper.mean() / sheet.WHITE_ALBEDO
    if len(dark):
        exposure = (paper.mean() - np.median(dark)) / (sheet.WHITE_ALBEDO - sheet.DARK_ALBEDO)
    return Calibration(float(exposure), (paper.mean() / paper).astype(np.float32), vignette)

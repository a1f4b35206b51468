"""The homography between two photos of one flat sample, from the sample's own texture."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from svcap.photo.decoding.read import Photo
from svcap.photo.framing.rectify import homography, project

PYRAMID_SIZES = (512, 1536)  # the longer side, at most, of the coarse level (search) and the fine one (refinement)
MAX_CANDIDATES = 4  # homographies drawn from one set of keypoint matches
PATCHES = 9  # along each side of the region
MIN_INLIERS = 12  # patches
CONFIDENT_INLIER_RATIO = 0.8  # below this, a guess may fit only part of the region, so keypoints are tried too
SEARCH_RADIUS = 10  # of patch matching, in pixels of the coarse level
MAX_ITERATIONS = 4  # of patch matching from one guess
MIN_UPRIGHT_COSINE = 0.5  # of the rotation between two photos that count as the same way up
ROTATED_WEIGHT = 0.5  # factor on the score of a match that is rotated further
MIN_CHROMA_SCORE_RATIO = 0.2  # the chroma match is preferred if it scores this fraction of the brightness match


class DetailImage(NamedTuple):
    """A band-passed photo with local contrast normalised, so that it looks alike in and out of the highlight."""

    image: np.ndarray
    from_photo: np.ndarray  # the homography from the photo's coordinates to OpenCV's in this image


class DetailPyramid(NamedTuple):
    """A photo's detail images in brightness and chroma, at both `PYRAMID_SIZES` or only the coarse one.

    Shading shifts relief towards the flash by a pixel or more. Chroma does not shift, but is often faint.
    """

    brightness: tuple[DetailImage, ...]
    chroma: tuple[DetailImage, ...]  # log(red / blue), with its local correlation with brightness regressed out

    @classmethod
    def of(cls, photo: Photo, levels: Iterable[np.ndarray]) -> "DetailPyramid":
        """Build the pyramid from downscaled copies of the photo's pixels, coarsest first."""

        def blur(image: np.ndarray, sigma: float) -> np.ndarray:
            return cv2.GaussianBlur(image, (0, 0), sigma)

        pairs = []
        for small in levels:
            logs = np.log(small + 0.03 * small.mean() + 1e-6)
            opponent_channels = logs.mean(2), logs[..., 0] - logs[..., 2]
            luma, colour = (blur(channel, 0.7) - blur(channel, 3.2) for channel in opponent_channels)
            chroma = colour - luma * blur(colour * luma, 8) / (blur(luma**2, 8) + 1e-6)
            x, y = np.divide(small.shape[1::-1], photo.pixels.shape[1::-1])
            matrix = np.array([[x, 0, -0.5], [0, y, -0.5], [0, 0, 1]])
            normalised = ((band / np.sqrt(blur(band**2, 8) + 0.002**2)).clip(-2, 2) for band in (luma, chroma))
            pairs.append([DetailImage(band, matrix) for band in normalised])
        return cls(*zip(*pairs, strict=True))

    def max_shift(self, points: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
        """How far two homographies into this photo disagree on (N, 2) points, in pixels of the coarse level."""
        a, b = (project(self.brightness[0].from_photo @ matrix, points) for matrix in (first, second))
        return float(np.abs(a - b).max())


class Match(NamedTuple):
    matrix: np.ndarray  # from the first photo's coordinates to the second's
    score: float  # the sum of the inlier patches' normalised cross-correlations
    inlier_ratio: float  # among the patches that are visible in both photos


def _keypoint_homographies(a: DetailImage, b: DetailImage, region: np.ndarray) -> Iterator[np.ndarray]:
    """Candidate homographies from photo a to photo b, by sequential RANSAC on SIFT matches within a's `region`."""
    sift, mask = cv2.SIFT.create(4000, contrastThreshold=0.02), np.zeros(a.image.shape, np.uint8)
    cv2.fillConvexPoly(mask, np.rint(project(a.from_photo, region)).astype(np.int32), 255)
    (keypoints_a, descriptors_a), (keypoints_b, descriptors_b) = (
        sift.detectAndCompute((t.image * 63 + 128).astype(np.uint8), within) for t, within in ((a, mask), (b, None))
    )
    if min(len(keypoints_a), len(keypoints_b)) < 8:
        return
    # A pattern may repeat, so the ratio test keeps the two nearest neighbours, and compares them with the third.
    nearest = cv2.BFMatcher().knnMatch(descriptors_a, descriptors_b, 3)
    good = [m for *two, third in nearest for m in two if m.distance < 0.85 * third.distance]
    points = np.array([(keypoints_a[m.queryIdx].pt, keypoints_b[m.trainIdx].pt) for m in good]).reshape(-1, 2, 2)
    rotations = np.radians([keypoints_a[m.queryIdx].angle - keypoints_b[m.trainIdx].angle for m in good])
    upright = np.cos(rotations) > MIN_UPRIGHT_COSINE
    for pairs, tries in ((points[upright], MAX_CANDIDATES), (points[~upright], 1)):
        for _ in range(tries):
            if len(pairs) < 8:
                break
            matrix, inliers = cv2.findHomography(pairs[:, 0], pairs[:, 1], cv2.USAC_MAGSAC, 3, maxIters=20_000)
            if matrix is None or inliers.sum() < 7:
                break
            if np.linalg.cond(matrix[:2, :2]) < 4:
                yield np.linalg.inv(b.from_photo) @ matrix @ a.from_photo
            pairs = pairs[inliers[:, 0] == 0]


def _refine_by_patches(
    a: DetailImage, b: DetailImage, region: np.ndarray, guess: np.ndarray, radius: int
) -> Match | None:
    """Refine a homography that is right to within `radius` pixels of these images, by correlating a grid of patches."""
    to_b = b.from_photo @ guess @ np.linalg.inv(a.from_photo)
    warped = cv2.warpPerspective(b.image, to_b, a.image.shape[::-1], flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    corners = project(a.from_photo, region)
    half = max(round(np.sqrt(cv2.contourArea(corners.astype(np.float32))) / PATCHES * 0.7), 6)
    from_unit_square = homography(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]), corners)
    centres = project(from_unit_square, (np.indices((PATCHES, PATCHES)).reshape(2, -1).T + 1) / (PATCHES + 1))
    padded_a, padded_b = (np.pad(image, half + radius + 1) for image in (a.image, warped))
    found, visible = [], 0
    for x, y in np.rint(centres).astype(int).clip(0, np.subtract(a.image.shape[::-1], 1)):
        window = np.s_[y + 1 : y + 2 * (half + radius + 1), x + 1 : x + 2 * (half + radius + 1)]
        if (padded_b[window] == 0).mean() > 0.4:  # outside the second photo
            continue
        visible += 1
        template = padded_a[window][radius:-radius, radius:-radius]
        scores = cv2.matchTemplate(padded_b[window], template, cv2.TM_CCOEFF_NORMED)
        _, best, _, (column, row) = cv2.minMaxLoc(scores)
        if best > 0.05 and min(row, column) > 0 and max(row, column) < 2 * radius:
            lines = scores[row, column - 1 : column + 2], scores[row - 1 : row + 2, column]
            dx, dy = ((before - after) / (2 * (before + after - 2 * peak) - 1e-9) for before, peak, after in lines)
            found.append((x, y, x + column - radius + dx, y + row - radius + dy, best))
    if len(found) < MIN_INLIERS:
        return None
    table = np.array(found)
    matrix, inliers = cv2.findHomography(table[:, :2], table[:, 2:4], cv2.RANSAC, 1.2)
    if matrix is None or inliers.sum() < max(MIN_INLIERS, 0.3 * len(table)):
        return None
    corrected = np.linalg.inv(b.from_photo) @ to_b @ matrix @ a.from_photo
    return Match(corrected, float(table[:, 4] @ inliers[:, 0]), float(inliers.sum()) / visible)


def _best_match(matches: Iterable[Match | None]) -> Match | None:
    """The match with the best score, penalising large rotations.

    Tiles look the same upside down, especially when lit from opposite sides, but a phone is seldom rotated.
    """

    def weighted_score(match: Match) -> float:
        (xx, xy), (yx, yy) = match.matrix[:2, :2] / match.matrix[2, 2]
        return match.score * (1 if np.cos(np.arctan2(yx - xy, xx + yy)) > MIN_UPRIGHT_COSINE else ROTATED_WEIGHT)

    return max(filter(None, matches), key=weighted_score, default=None)


def align_coarse(
    a: DetailPyramid, b: DetailPyramid, region: np.ndarray, guess: np.ndarray, search: bool
) -> Match | None:
    """Match photo a to photo b at the coarse level, or return None.

    `region` is the sample's (4, 2) corners in a. Without `search` by keypoints, only a small error in the homography
    `guess` is corrected.
    """
    cues = list(zip(a, b, strict=True))

    def refine(matrix: np.ndarray) -> Match | None:
        """Iterate patch matching: a guess that is close in only part of the region improves outwards from there."""
        best = None
        for _ in range(MAX_ITERATIONS):
            match = _best_match(
                _refine_by_patches(levels_a[0], levels_b[0], region, matrix, SEARCH_RADIUS)
                for levels_a, levels_b in cues
            )
            if match is None or (best and match.score < best.score):
                break
            best, before, matrix = match, matrix, match.matrix
            if b.max_shift(region, before, matrix) < SEARCH_RADIUS / 3:
                break
        return best

    best = refine(guess)  # a repeating pattern matches in many places, of which the guess is the likeliest
    confident = best is not None and best.inlier_ratio > CONFIDENT_INLIER_RATIO
    for level in range(len(a.brightness)) if search and not confident else ():
        guesses = (
            matrix
            for levels_a, levels_b in cues
            for matrix in _keypoint_homographies(levels_a[level], levels_b[level], region)
        )
        if best := _best_match([best, *map(refine, guesses)]):
            break
    return best


def align(a: DetailPyramid, b: DetailPyramid, region: np.ndarray, guess: np.ndarray, search: bool) -> np.ndarray | None:
    """The homography from photo a to photo b, or None: the result of `align_coarse`, refined at the fine level."""
    best = align_coarse(a, b, region, guess, search)
    if best is None:
        return None
    by_brightness, by_chroma = (
        _refine_by_patches(levels_a[1], levels_b[1], region, best.matrix, 8)
        for levels_a, levels_b in zip(a, b, strict=True)
    )
    brightness_score = by_brightness.score if by_brightness else 0
    prefer_chroma = by_chroma and by_chroma.score > MIN_CHROMA_SCORE_RATIO * brightness_score
    for match in filter(None, (by_chroma if prefer_chroma else None, by_brightness)):
        if b.max_shift(region, best.matrix, match.matrix) < 8:  # inliers in one corner alone extrapolate badly
            return match.matrix
    return best.matrix

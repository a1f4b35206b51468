"""The homography between two photos of one flat sample, from the sample's own texture."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from svcap.photo.decoding.read import Photo
from svcap.photo.framing.rectify import project

SIZES = (512, 1536)  # at most, for finding and for refining
CANDIDATES = 4
PATCHES = 9  # along each side of the region
FEWEST_AGREEING = 12  # patches
MOSTLY = 0.8  # of them: a guess that fewer bear out may fit only where the photos happen to cross
REACH, GROWTH = 10, 4  # pixels of the smaller textures; and how often a match is taken further
UPRIGHT, TURNED = 0.5, 0.5  # the cosine of a turn between photos; and how much a match beyond that counts
PIGMENTED = 0.2  # the strength of a match by pigment, over that by brightness, from which it is preferred


class Texture(NamedTuple):
    """A photo's fine detail at even contrast, so that it looks alike in and out of the highlight."""

    image: np.ndarray
    from_photo: np.ndarray  # the homography from the photo's coordinates to OpenCV's in this image


class Textures(NamedTuple):
    """Each at both `SIZES`, or only at the first.

    Shading makes relief seem to move towards the flash, by a pixel or more. Pigment stays put, but is often faint.
    """

    brightness: tuple[Texture, ...]
    pigment: tuple[Texture, ...]  # the detail of colour that brightness does not account for

    @classmethod
    def of(cls, photo: Photo, copies: Iterable[np.ndarray]) -> "Textures":
        """From small copies of a photo's pixels."""

        def blur(image: np.ndarray, sigma: float) -> np.ndarray:
            return cv2.GaussianBlur(image, (0, 0), sigma)

        pairs = []
        for small in copies:
            logs = np.log(small + 0.03 * small.mean() + 1e-6)
            light, colour = (
                blur(level, 0.7) - blur(level, 3.2) for level in (logs.mean(2), logs[..., 0] - logs[..., 2])
            )
            pigment = colour - light * blur(colour * light, 8) / (blur(light**2, 8) + 1e-6)
            x, y = np.divide(small.shape[1::-1], photo.pixels.shape[1::-1])
            matrix = np.array([[x, 0, -0.5], [0, y, -0.5], [0, 0, 1]])
            pairs.append(
                [Texture((d / np.sqrt(blur(d**2, 8) + 0.002**2)).clip(-2, 2), matrix) for d in (light, pigment)]
            )
        return cls(*zip(*pairs, strict=True))

    def max_shift(self, points: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
        """How far two homographies into this photo disagree on (N, 2) points, in pixels of the coarse level."""
        a, b = (project(self.brightness[0].from_photo @ matrix, points) for matrix in (first, second))
        return float(np.abs(a - b).max())


class Match(NamedTuple):
    matrix: np.ndarray  # from the first photo's coordinates to the second's
    strength: float  # the sum of the correlations of the patches that agree on it
    share: float  # of the patches that both photos show, those that agree


def _by_keypoints(a: Texture, b: Texture, region: np.ndarray) -> Iterator[np.ndarray]:
    sift, mask = cv2.SIFT.create(4000, contrastThreshold=0.02), np.zeros(a.image.shape, np.uint8)
    cv2.fillConvexPoly(mask, np.rint(project(a.from_photo, region)).astype(np.int32), 255)
    (here, ours), (there, theirs) = (
        sift.detectAndCompute((t.image * 63 + 128).astype(np.uint8), within) for t, within in ((a, mask), (b, None))
    )
    if min(len(here), len(there)) < 8:
        return
    # A pattern may repeat, so both nearest matches count, and each homography among them is a candidate.
    nearest = cv2.BFMatcher().knnMatch(ours, theirs, 3)
    good = [m for *two, third in nearest for m in two if m.distance < 0.85 * third.distance]
    points = np.array([(here[m.queryIdx].pt, there[m.trainIdx].pt) for m in good]).reshape(-1, 2, 2)
    upright = np.cos(np.radians([here[m.queryIdx].angle - there[m.trainIdx].angle for m in good])) > UPRIGHT
    for pairs, tries in ((points[upright], CANDIDATES), (points[~upright], 1)):
        for _ in range(tries):
            if len(pairs) < 8:
                break
            matrix, agrees = cv2.findHomography(pairs[:, 0], pairs[:, 1], cv2.USAC_MAGSAC, 3, maxIters=20_000)
            if matrix is None or agrees.sum() < 7:
                break
            if np.linalg.cond(matrix[:2, :2]) < 4:
                yield np.linalg.inv(b.from_photo) @ matrix @ a.from_photo
            pairs = pairs[agrees[:, 0] == 0]


def _by_patches(a: Texture, b: Texture, region: np.ndarray, guess: np.ndarray, reach: int) -> Match | None:
    """Correct a guess that is within `reach` of these images' pixels."""
    to_b = b.from_photo @ guess @ np.linalg.inv(a.from_photo)
    warped = cv2.warpPerspective(b.image, to_b, a.image.shape[::-1], flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    corners = project(a.from_photo, region)
    half = max(round(np.sqrt(cv2.contourArea(corners.astype(np.float32))) / PATCHES * 0.7), 6)
    unit = cv2.getPerspectiveTransform(np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]), corners.astype(np.float32))  # type: ignore[call-overload, arg-type]
    centres = project(unit, (np.indices((PATCHES, PATCHES)).reshape(2, -1).T + 1) / (PATCHES + 1))
    own, other = (np.pad(image, half + reach + 1) for image in (a.image, warped))
    found, shown = [], 0
    for x, y in np.rint(centres).astype(int).clip(0, np.subtract(a.image.shape[::-1], 1)):
        window = np.s_[y + 1 : y + 2 * (half + reach + 1), x + 1 : x + 2 * (half + reach + 1)]
        if (other[window] == 0).mean() > 0.4:  # outside the second photo
            continue
        shown += 1
        scores = cv2.matchTemplate(other[window], own[window][reach:-reach, reach:-reach], cv2.TM_CCOEFF_NORMED)
        _, best, _, (column, row) = cv2.minMaxLoc(scores)
        if best > 0.05 and min(row, column) > 0 and max(row, column) < 2 * reach:
            lines = scores[row, column - 1 : column + 2], scores[row - 1 : row + 2, column]
            dx, dy = ((before - after) / (2 * (before + after - 2 * peak) - 1e-9) for before, peak, after in lines)
            found.append((x, y, x + column - reach + dx, y + row - reach + dy, best))
    if len(found) < FEWEST_AGREEING:
        return None
    table = np.array(found)
    matrix, agrees = cv2.findHomography(table[:, :2], table[:, 2:4], cv2.RANSAC, 1.2)
    if matrix is None or agrees.sum() < max(FEWEST_AGREEING, 0.3 * len(table)):
        return None
    corrected = np.linalg.inv(b.from_photo) @ to_b @ matrix @ a.from_photo
    return Match(corrected, float(table[:, 4] @ agrees[:, 0]), float(agrees.sum()) / shown)


def _strongest(matches: Iterable[Match | None]) -> Match | None:
    """Tiles look the same upside down, and more so when lit from opposite sides; but a phone is seldom turned."""

    def merit(match: Match) -> float:
        (xx, xy), (yx, yy) = match.matrix[:2, :2] / match.matrix[2, 2]
        return match.strength * (1 if np.cos(np.arctan2(yx - xy, xx + yy)) > UPRIGHT else TURNED)

    return max(filter(None, matches), key=merit, default=None)


def find(a: Textures, b: Textures, region: np.ndarray, guess: np.ndarray, search: bool) -> Match | None:
    """Roughly, on the smaller textures.

    `region` is the sample's corners in the first. Without `search`, only a small error in `guess` is corrected.
    """
    kinds = list(zip(a, b, strict=True))

    def checked(matrix: np.ndarray) -> Match | None:
        """A guess may be within reach in only a part of the region, from which the match then grows."""
        best = None
        for _ in range(GROWTH):
            match = _strongest(_by_patches(ours[0], theirs[0], region, matrix, REACH) for ours, theirs in kinds)
            if match is None or (best and match.strength < best.strength):
                break
            best, before, matrix = match, matrix, match.matrix
            if b.max_shift(region, before, matrix) < REACH / 3:
                break
        return best

    best = checked(guess)  # a repeating pattern matches in many places, of which the guess is the likeliest
    sure = best is not None and best.share > MOSTLY
    for level in range(len(a.brightness)) if search and not sure else ():
        guesses = (matrix for ours, theirs in kinds for matrix in _by_keypoints(ours[level], theirs[level], region))
        if best := _strongest([best, *map(checked, guesses)]):
            break
    return best


def align(a: Textures, b: Textures, region: np.ndarray, guess: np.ndarray, search: bool) -> np.ndarray | None:
    """From the first photo's coordinates to the second's: what `find` finds, corrected on the larger textures."""
    best = find(a, b, region, guess, search)
    if best is None:
        return None
    by_brightness, by_pigment = (
        _by_patches(ours[1], theirs[1], region, best.matrix, 8) for ours, theirs in zip(a, b, strict=True)
    )
    pigmented = by_pigment and by_pigment.strength > PIGMENTED * (by_brightness.strength if by_brightness else 0)
    for match in filter(None, (by_pigment if pigmented else None, by_brightness)):
        if (
            b.max_shift(region, best.matrix, match.matrix) < 8
        ):  # patches from one corner alone can swing the others wide
            return match.matrix
    return best.matrix

"""How far a camera that was meant to stay still moved between photos.

Shading alone can seem to move a photo by several pixels, so small shifts are left to the solver, which models it.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from svcap.photo.framing.rectify import homography, project
from svcap.photo.series.align import SEARCH_RADIUS, align_coarse
from svcap.photo.series.matching import PhotoSummary, same_colour
from svcap.progress import Progress, tracked

MAX_STATIC_SHIFT = 0.01  # of the diagonal: a smaller shift counts as no camera motion
MIN_GROUP_SIZE = 4  # if fewer photos match each other, the camera is assumed not to have moved

Group = list[tuple[PhotoSummary, np.ndarray]]  # each with the homography from the first


def camera_shift(first: PhotoSummary, other: PhotoSummary, matrix: np.ndarray) -> float:
    """The largest displacement of a frame corner, as a fraction of the diagonal, ignoring rotations by 90°."""
    back = project(np.linalg.inv(matrix), other.frame)
    moves = (np.linalg.norm(np.roll(back, turn, 0) - first.frame, axis=1).max() for turn in range(4))
    return float(min(moves)) / first.diagonal


def _static_homographies(first: PhotoSummary, other: PhotoSummary) -> list[np.ndarray]:
    """The homographies possible with no camera motion: rotations by multiples of 90° that fit both aspect ratios.

    A phone that faces down cannot tell which way is up, so its photos may be stored in any of these.
    """
    log_aspect, other_log_aspect = (math.log(summary.shape[1] / summary.shape[0]) for summary in (first, other))
    turns = [turn for turn in range(4) if abs(log_aspect - (-1) ** turn * other_log_aspect) < 0.02]
    return [homography(first.frame, np.roll(other.frame, turn, 0)) for turn in turns]


def _match_static(a: PhotoSummary, b: PhotoSummary) -> np.ndarray | None:
    static = homography(a.frame, b.frame)
    fits = any(np.allclose(static, guess) for guess in _static_homographies(a, b))
    match = align_coarse(a.pyramid, b.pyramid, a.frame, static, search=False) if fits else None
    if match is None:
        return None
    return static if b.pyramid.max_shift(a.frame, static, match.matrix) < SEARCH_RADIUS else None


def _match_rotated(a: PhotoSummary, b: PhotoSummary) -> np.ndarray | None:
    guesses = _static_homographies(a, b)
    matches = ((align_coarse(a.pyramid, b.pyramid, a.frame, guess, search=False), guess) for guess in guesses)
    found = [(match.score, guess) for match, guess in matches if match]
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _match_moved(a: PhotoSummary, b: PhotoSummary) -> np.ndarray | None:
    match = align_coarse(a.pyramid, b.pyramid, a.frame, np.eye(3), search=True)
    return match.matrix if match else None


def _add_to_group(groups: list[Group], summary: PhotoSummary) -> bool:
    """Add a photo to a group that it matches, and return whether there was one.

    It is compared with each group's last two photos, which are lit most like it, and with the group's first.
    """
    nearest = [(group, *member) for group in reversed(groups) for member in (*group[:-3:-1], *group[:-2][:1])][:5]
    for matcher in (_match_static, _match_rotated, _match_moved):
        for group, near, matrix in nearest:
            if (step := matcher(near, summary)) is not None:
                group.append((summary, step @ matrix))
                return True
    return False


def assume_static(first: PhotoSummary, other: PhotoSummary, any_colour: bool = False) -> dict[Path, np.ndarray]:
    """A fallback for a photo that matches no other: {path: homography} for a camera that did not move.

    The result is empty if the photo's aspect ratio or, without `any_colour`, its colour rules that out.
    """
    alike = any_colour or same_colour(first, first.frame, other, other.frame)
    return {other.path: static[0]} if alike and (static := _static_homographies(first, other)) else {}


def align_series(summaries: Sequence[PhotoSummary], progress: Progress) -> tuple[PhotoSummary, dict[Path, np.ndarray]]:
    """The first photo of the largest matching group, and the homography from it to each member, by path."""
    groups: list[Group] = []
    for summary in tracked(summaries, "aligning", progress):
        if not _add_to_group(groups, summary):
            groups.append([(summary, np.eye(3))])
    largest = max(groups, key=len)
    first = largest[0][0]
    if len(largest) < MIN_GROUP_SIZE:  # uncoloured relief looks different under each light, so may not match at all
        first = next(summary for summary in summaries if assume_static(first, summary))
        return first, {path: matrix for summary in summaries for path, matrix in assume_static(first, summary).items()}
    return first, {summary.path: _snap_to_static(first, summary, matrix) for summary, matrix in largest}


def _snap_to_static(first: PhotoSummary, other: PhotoSummary, matrix: np.ndarray) -> np.ndarray:
    """Replace a homography that is nearly that of an unmoved camera by the exact one."""
    moved, statics = project(matrix, first.frame), _static_homographies(first, other)
    moves = [(np.abs(moved - project(static, first.frame)).max(), static) for static in statics]
    return next((static for move, static in moves if move < MAX_STATIC_SHIFT * other.diagonal), matrix)

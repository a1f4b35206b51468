"""How far a camera that was meant to stay still moved between photos.

Shading alone can seem to move a photo by several pixels, so small shifts are left to the solver, which models it.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from svcap.photo.framing.rectify import homography, project
from svcap.photo.series.align import REACH, find
from svcap.photo.series.matching import Glance, same_colour
from svcap.progress import Progress, tracked

STILL = 0.01  # of the diagonal
FEWEST_LINKED = 4

Group = list[tuple[Glance, np.ndarray]]  # each with the homography from the first


def shift(first: Glance, other: Glance, matrix: np.ndarray) -> float:
    """How far the frame's corners have moved, over its diagonal. A quarter turn of the file is no move."""
    back = project(np.linalg.inv(matrix), other.frame)
    moves = (np.linalg.norm(np.roll(back, turn, 0) - first.frame, axis=1).max() for turn in range(4))
    return float(min(moves)) / first.diagonal


def _unmoved(first: Glance, other: Glance) -> list[np.ndarray]:
    """The homographies that a still camera allows: a phone that faces down stores its photos any way up."""
    ours, theirs = (math.log(glance.shape[1] / glance.shape[0]) for glance in (first, other))
    turns = [turn for turn in range(4) if abs(ours - (-1) ** turn * theirs) < 0.02]
    return [homography(first.frame, np.roll(other.frame, turn, 0)) for turn in turns]


def _same_way_up(a: Glance, b: Glance) -> np.ndarray | None:
    still = homography(a.frame, b.frame)
    fits = any(np.allclose(still, guess) for guess in _unmoved(a, b))
    match = find(a.textures, b.textures, a.frame, still, search=False) if fits else None
    if match is None:
        return None
    return still if b.textures.max_shift(a.frame, still, match.matrix) < REACH else None


def _turned(a: Glance, b: Glance) -> np.ndarray | None:
    matches = ((find(a.textures, b.textures, a.frame, guess, search=False), guess) for guess in _unmoved(a, b))
    found = [(match.strength, guess) for match, guess in matches if match]
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _moved(a: Glance, b: Glance) -> np.ndarray | None:
    match = find(a.textures, b.textures, a.frame, np.eye(3), search=True)
    return match.matrix if match else None


def _joined(groups: list[Group], glance: Glance) -> bool:
    """Add a photo to a group that it matches. The latest photos are tried, since they are lit most like it."""
    nearest = [(group, *member) for group in reversed(groups) for member in (*group[:-3:-1], *group[:-2][:1])][:5]
    for link in (_same_way_up, _turned, _moved):
        for group, near, matrix in nearest:
            if (step := link(near, glance)) is not None:
                group.append((glance, step @ matrix))
                return True
    return False


def assumed(first: Glance, other: Glance, any_colour: bool = False) -> dict[Path, np.ndarray]:
    """For a photo whose texture matches no other: its homography if the camera stayed still, unless it cannot have."""
    alike = any_colour or same_colour(first, first.frame, other, other.frame)
    return {other.path: still[0]} if alike and (still := _unmoved(first, other)) else {}


def onto_first(glances: Sequence[Glance], progress: Progress) -> tuple[Glance, dict[Path, np.ndarray]]:
    """The first of the photos that show the same, and the homography from it to each of them."""
    groups: list[Group] = []
    for glance in tracked(glances, "aligning", progress):
        if not _joined(groups, glance):
            groups.append([(glance, np.eye(3))])
    largest = max(groups, key=len)
    first = largest[0][0]
    if len(largest) < FEWEST_LINKED:  # plain relief that is lit from another side has nothing to match
        first = next(glance for glance in glances if assumed(first, glance))
        return first, {path: matrix for glance in glances for path, matrix in assumed(first, glance).items()}
    return first, {glance.path: _settled(first, glance, matrix) for glance, matrix in largest}


def _settled(first: Glance, other: Glance, matrix: np.ndarray) -> np.ndarray:
    """A camera that is back where it started has not moved."""
    moves = [
        (np.abs(project(matrix, first.frame) - project(still, first.frame)).max(), still)
        for still in _unmoved(first, other)
    ]
    return next((still for move, still in moves if move < STILL * other.diagonal), matrix)

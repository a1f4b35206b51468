"""From several photos of one sample to `Capture`s that line up pixel for pixel."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from svcap.errors import SvcapError, naming
from svcap.files import sha256
from svcap.photo.advice import NO_FLASH, unevenness, unlit
from svcap.photo.capture import Capture
from svcap.photo.decoding.read import Photo, read_photo
from svcap.photo.framing.prepare import Framing, head_on, photo_previews, prepare
from svcap.photo.framing.rectify import project, recover_pose
from svcap.photo.framing.surround import find_surround
from svcap.photo.listing import in_a_shells_order, without_twins
from svcap.photo.series.matching import Glance, Group, find_group, overlap
from svcap.photo.series.plane import head_on_corners, intrinsics
from svcap.photo.series.unlit import ROOM_UNUSED, ROOM_USED, holds_room
from svcap.progress import Progress, quiet, tracked

MOST_PHOTOS = 16
IN_REGISTER = 0.012  # of the diagonal: photos whose corners move less were rectified, or taken from a stand
RECTIFIED_DISTANCE = 4.0  # half-widths
EVEN, UNEVEN = 0.2, 3  # a photo without flash has at most this `unevenness`, and the others this many times as much
Position = tuple[float, float, float]


class Lamps(NamedTuple):
    """Where a moving lamp is said to have been. Its photos are the last in their series."""

    names: list[str]
    directions: np.ndarray  # (L, 3) unit vectors in the sample's frame
    measured: bool  # by a file, and not just by the photos' order


class Series(NamedTuple):
    captures: list[Capture]  # the lit photos; the first has the record
    room: Capture | None  # a photo without flash or lamp
    notes: list[str]  # what was chosen or assumed
    warnings: list[str]  # about single photos
    previews: dict[str, bytes]  # of the first photo, by name
    lamps: Lamps | None = None
    rectified: bool = False  # whether the photos came aligned, so that the first has no better claim than the others


def read_positions(path: Path, count: int) -> list[Position]:
    """A file's camera positions, which must be one for each photo: a missing photo would shift all later ones."""
    from svcap.photo.series.poses import Poses  # here, so that a single photo does not load pydantic

    positions = Poses.read(path, 'must hold {"camera": [[x, y, z], ...]}').camera
    if len(positions) != count:
        raise SvcapError(f"{path} has {len(positions)} positions for {count} photos")
    return positions


def prepare_series(
    paths: Sequence[Path], framing: Framing, poses: Path | None = None, progress: Progress = quiet
) -> Series:
    paths = paths if poses else without_twins(paths)  # poses are paired with the photos as given
    if not 2 <= len(set(paths)) == len(paths) <= MOST_PHOTOS:
        raise SvcapError(f"--together takes 2 to {MOST_PHOTOS} different photos, not {len(set(paths))}")
    positions = dict(zip(paths, read_positions(poses, len(paths)), strict=True)) if poses else {}
    framing = replace(framing, crop="none") if poses else framing
    glances = [Glance.at(path, framing) for path in tracked(paths, "reading", progress)]
    group = find_group(glances, framing, bool(poses), progress)
    reference, notes = _reference(group, framing, bool(poses))
    preview, ((first, _), *others) = photo_previews(group.photo, reference), group.members
    del group

    region, captures = np.array(reference.record["capture"]["corners"] or first.frame), {first.path: reference}
    for other, matrix in tracked(others, "rectifying", progress):
        capture = laid_over(reference, read_photo(other.path), project(matrix, region), other.focal)
        captures[other.path] = (
            replace(capture, posed=True) if reference.posed else replace(capture, camera=reference.camera)
        )
    captures |= {path: replace(captures[path], camera=positions[path], posed=True) for path in captures if poses}
    warnings = [f"{path} is left out: it cannot be aligned with {first.path}" for path in paths if path not in captures]
    if poses and in_a_shells_order(paths):
        order = ", ".join(path.name for path in paths)
        warnings.append(f"the poses are paired with {order}; for the order of their numbers, give their folder")

    dark = _without_flash(captures, {glance.path: glance.flash_fired for glance in glances}, reference.posed)
    if len(dark) == len(captures):
        warnings.append(NO_FLASH)
        dark = []
    warnings += [f"{path} is left out: one photo without flash is enough" for path in dark[1:]]
    lit = [capture for path, capture in captures.items() if path not in dark]
    room = captures[dark[0]] if dark and holds_room(lit, captures[dark[0]]) else None
    notes += [f"{path.name} has no flash, and {ROOM_USED if room else ROOM_UNUSED}" for path in dark[:1]]
    lit[0] = replace(lit[0], record=record_of(reference, glances))
    rectified = bool(poses) or not reference.posed
    return Series(lit, room, notes, warnings, preview, rectified=rectified)


def record_of(reference: Capture, glances: Sequence[Glance]) -> dict[str, Any]:
    digest = sha256("".join(sorted(glance.sha256 for glance in glances)).encode())
    return reference.record | {"photo": {"sha256": digest}}


def _reference(group: Group, framing: Framing, rectified: bool) -> tuple[Capture, list[str]]:
    """The first photo's capture, and notes. It is `posed` if the photos' geometry says where their cameras were."""
    (first, _), *others = group.members
    moved = np.median([np.abs(project(m, first.frame) - other.frame).mean() / other.diagonal for other, m in others])
    square, posed = None, group.corners is not None or moved > IN_REGISTER
    if posed and group.corners is None:
        lenses = [(matrix, intrinsics(other.shape, other.focal)) for other, matrix in others]
        square = head_on_corners(first.shape, intrinsics(first.shape, first.focal), lenses)
    with naming(first.path):
        framing = framing if square is None else replace(framing, corners=square.tolist())
        capture, (crop, lens), _ = prepare(group.photo, framing)
    if capture.record["capture"]["fov_source"] == "assumed" and not posed:
        capture = replace(capture, camera=(0, 0, RECTIFIED_DISTANCE))
        lens = f"no focal length in EXIF, so these are taken for crops, {RECTIFIED_DISTANCE / 2:g} widths away"
    crop = crop if square is None else "the largest head-on rectangle in the first photo"
    return replace(capture, posed=bool(posed)), [crop] if rectified else [crop, lens]


def _without_flash(captures: dict[Path, Capture], fired: dict[Path, bool | None], posed: bool) -> list[Path]:
    """By EXIF if it tells photos apart; else those that lack the falloff that their pose, or all the others, have."""
    if True in fired.values():
        return [path for path in captures if fired[path] is False]
    dark = [path for path, capture in captures.items() if posed and unlit(capture, None)]
    if len(dark) in (1, len(captures)):  # several are more likely a material that hides the falloff
        return dark
    (least, path), (next_least, _), *_ = sorted((unevenness(capture), path) for path, capture in captures.items())
    return [path] if least < EVEN < next_least and next_least > UNEVEN * least and len(captures) > 2 else []


def _completed(capture: Capture, whole: Capture) -> Capture:
    """Where a photo does not reach, one that does stands in for it, brightened or dimmed as it is nearby."""
    if capture.seen is None or capture.seen.all():
        return capture
    seen, size = cv2.erode(capture.seen, np.ones((3, 3)))[..., None], capture.pixels.shape[1::-1]
    small = (cv2.resize(c.pixels, seen.shape[:2], interpolation=cv2.INTER_AREA) * seen for c in (capture, whole))
    ours, theirs = (cv2.GaussianBlur(image, (0, 0), 12) + 1e-3 * image.mean((0, 1)) + 1e-9 for image in small)
    outside = cv2.resize(seen, size) < 0.5
    capture.pixels[outside] = whole.pixels[outside] * cv2.resize(ours / theirs, size)[outside]
    capture.clipped[outside] = whole.clipped[outside]
    return capture


def laid_over(reference: Capture, photo: Photo, corners: np.ndarray, focal: float) -> Capture:
    """The part of a photo within these corners, which may lie outside it, pixel for pixel with `reference`."""
    pose, shape = recover_pose(corners, photo.pixels.shape, focal), reference.pixels.shape[:2]
    facts: dict[str, Any] = {
        "seen": overlap(corners, photo.pixels.shape),
        "resolution": max(pose.shape) / max(shape),
        "raw": photo.raw,
    }
    capture = replace(head_on(photo, pose, shape), posed=False, light_gathered=photo.light_gathered, **facts)
    if reference.surround and facts["seen"].all():
        capture = replace(capture, surround=find_surround(photo, pose))
    return _completed(capture, reference)

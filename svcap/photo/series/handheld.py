"""From several handheld flash photos of one sample to `Capture`s that are aligned pixel for pixel."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from svcap.errors import SvcapError, error_prefix
from svcap.files import sha256
from svcap.photo.advice import NO_FLASH, lacks_flash, unevenness
from svcap.photo.capture import Capture
from svcap.photo.decoding.read import Photo, read_photo
from svcap.photo.framing.prepare import Framing, photo_previews, prepare, rectified_capture
from svcap.photo.framing.rectify import project, recover_pose
from svcap.photo.framing.surround import find_surround
from svcap.photo.listing import in_glob_order, prefer_raw
from svcap.photo.series.ambient import AMBIENT_UNUSED, AMBIENT_USED, contains_ambient
from svcap.photo.series.matching import Group, PhotoSummary, coverage_mask, find_group
from svcap.photo.series.plane import intrinsics, largest_rectangle
from svcap.progress import Progress, quiet, tracked

MAX_PHOTOS = 16
MAX_ALIGNED_SHIFT = 0.012  # of the diagonal: photos whose corners move less came rectified, or from a tripod
RECTIFIED_DISTANCE = 4.0  # assumed camera distance for such photos without EXIF, in half-widths of the sample
MAX_UNEVENNESS = 0.2  # of a photo without flash
MIN_UNEVENNESS_RATIO = 3  # of every photo with flash to the one without
Position = tuple[float, float, float]


class Lamps(NamedTuple):
    """The nominal directions of a moving lamp. They belong to the last L captures of the series."""

    names: list[str]
    directions: np.ndarray  # (L, 3) unit vectors in the sample's frame
    measured: bool  # whether they come from a light file, and not just from the photos' order


class Series(NamedTuple):
    """Aligned photos of one sample, ready for estimation."""

    captures: list[Capture]  # the photos with flash or lamp; the first carries the series' `record`
    ambient: Capture | None  # a photo of the ambient light alone
    notes: list[str]  # what was chosen or assumed
    warnings: list[str]  # about single photos
    previews: dict[str, bytes]  # of the first photo, by name
    lamps: Lamps | None = None
    rectified: bool = False  # whether the photos came aligned, so that the first is no truer a reference than the rest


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
    """Read and align the photos of `--together`. `poses` is a file of camera positions for rectified photos."""
    paths = paths if poses else prefer_raw(paths)  # poses are paired with the photos as given
    if not 2 <= len(set(paths)) == len(paths) <= MAX_PHOTOS:
        raise SvcapError(f"--together takes 2 to {MAX_PHOTOS} different photos, not {len(set(paths))}")
    positions = dict(zip(paths, read_positions(poses, len(paths)), strict=True)) if poses else {}
    framing = replace(framing, crop="none") if poses else framing
    summaries = [PhotoSummary.read(path, framing) for path in tracked(paths, "reading", progress)]
    group = find_group(summaries, framing, bool(poses), progress)
    reference, notes = _reference(group, framing, bool(poses))
    preview, ((first, _), *others) = photo_previews(group.photo, reference), group.members
    del group

    region, captures = np.array(reference.record["capture"]["corners"] or first.frame), {first.path: reference}
    for other, matrix in tracked(others, "rectifying", progress):
        capture = register_to(reference, read_photo(other.path), project(matrix, region), other.focal)
        captures[other.path] = (
            replace(capture, posed=True) if reference.posed else replace(capture, camera=reference.camera)
        )
    captures |= {path: replace(captures[path], camera=positions[path], posed=True) for path in captures if poses}
    warnings = [f"{path} is left out: it cannot be aligned with {first.path}" for path in paths if path not in captures]
    if poses and in_glob_order(paths):
        order = ", ".join(path.name for path in paths)
        warnings.append(f"the poses are paired with {order}; for the order of their numbers, give their folder")

    no_flash = _without_flash(captures, {summary.path: summary.flash_fired for summary in summaries}, reference.posed)
    if len(no_flash) == len(captures):
        warnings.append(NO_FLASH)
        no_flash = []
    warnings += [f"{path} is left out: one photo without flash is enough" for path in no_flash[1:]]
    lit = [capture for path, capture in captures.items() if path not in no_flash]
    ambient = captures[no_flash[0]] if no_flash and contains_ambient(lit, captures[no_flash[0]]) else None
    notes += [f"{path.name} has no flash, and {AMBIENT_USED if ambient else AMBIENT_UNUSED}" for path in no_flash[:1]]
    lit[0] = replace(lit[0], record=series_record(reference, summaries))
    rectified = bool(poses) or not reference.posed
    return Series(lit, ambient, notes, warnings, preview, rectified=rectified)


def series_record(reference: Capture, summaries: Sequence[PhotoSummary]) -> dict[str, Any]:
    """The reference's record, with a hash of all the photos that does not depend on their order."""
    digest = sha256("".join(sorted(summary.sha256 for summary in summaries)).encode())
    return reference.record | {"photo": {"sha256": digest}}


def _reference(group: Group, framing: Framing, rectified: bool) -> tuple[Capture, list[str]]:
    """The reference photo's capture, and notes for the user. It is `posed` if camera positions can be recovered."""
    (first, _), *others = group.members
    moved = np.median([np.abs(project(m, first.frame) - other.frame).mean() / other.diagonal for other, m in others])
    rectangle, posed = None, group.corners is not None or moved > MAX_ALIGNED_SHIFT
    if posed and group.corners is None:
        lenses = [(matrix, intrinsics(other.shape, other.focal)) for other, matrix in others]
        rectangle = largest_rectangle(first.shape, intrinsics(first.shape, first.focal), lenses)
    with error_prefix(first.path):
        framing = framing if rectangle is None else replace(framing, corners=rectangle.tolist())
        capture, (crop, lens), _ = prepare(group.photo, framing)
    if capture.record["capture"]["fov_source"] == "assumed" and not posed:
        capture = replace(capture, camera=(0, 0, RECTIFIED_DISTANCE))
        lens = f"no focal length in EXIF, so these are taken for crops, {RECTIFIED_DISTANCE / 2:g} widths away"
    crop = crop if rectangle is None else "the largest head-on rectangle in the first photo"
    return replace(capture, posed=bool(posed)), [crop] if rectified else [crop, lens]


def _without_flash(captures: dict[Path, Capture], fired: dict[Path, bool | None], posed: bool) -> list[Path]:
    """The photos that were taken without flash.

    EXIF decides if it says that any had flash. Otherwise they are those that lack the falloff that their pose predicts,
    or failing that, the one that is far more evenly lit than all the others.
    """
    if True in fired.values():
        return [path for path in captures if fired[path] is False]
    no_flash = [path for path, capture in captures.items() if posed and lacks_flash(capture, None)]
    if len(no_flash) in (1, len(captures)):  # several are more likely a material that hides the falloff
        return no_flash
    (lowest, path), (second_lowest, _), *_ = sorted((unevenness(capture), path) for path, capture in captures.items())
    stands_out = lowest < MAX_UNEVENNESS < second_lowest and second_lowest > MIN_UNEVENNESS_RATIO * lowest
    return [path] if stands_out and len(captures) > 2 else []


def _fill_uncovered(capture: Capture, reference: Capture) -> Capture:
    """Fill the part of a capture that its photo does not cover with the reference, matched in local mean colour."""
    if capture.coverage is None or capture.coverage.all():
        return capture
    coverage, size = cv2.erode(capture.coverage, np.ones((3, 3)))[..., None], capture.pixels.shape[1::-1]
    small = (
        cv2.resize(c.pixels, coverage.shape[:2], interpolation=cv2.INTER_AREA) * coverage for c in (capture, reference)
    )
    own_mean, reference_mean = (
        cv2.GaussianBlur(image, (0, 0), 12) + 1e-3 * image.mean((0, 1)) + 1e-9 for image in small
    )
    outside, matched = (cv2.resize(coverage, size) < 0.5).view(np.uint8), cv2.resize(own_mean / reference_mean, size)
    cv2.copyTo(np.multiply(matched, reference.pixels, out=matched), outside, capture.pixels)
    cv2.copyTo(reference.clipped, outside, capture.clipped)
    return capture


def register_to(reference: Capture, photo: Photo, corners: np.ndarray, focal: float) -> Capture:
    """Rectify a photo onto the pixel grid of `reference`. The sample's (4, 2) `corners` may lie outside the photo."""
    pose, shape = recover_pose(corners, photo.pixels.shape, focal), reference.pixels.shape[:2]
    fields: dict[str, Any] = {
        "coverage": coverage_mask(corners, photo.pixels.shape),
        "resolution": max(pose.shape) / max(shape),
        "raw": photo.raw,
    }
    capture = replace(rectified_capture(photo, pose, shape), posed=False, exif_exposure=photo.exif_exposure, **fields)
    if reference.surround and fields["coverage"].all():
        capture = replace(capture, surround=find_surround(photo, pose))
    return _fill_uncovered(capture, reference)

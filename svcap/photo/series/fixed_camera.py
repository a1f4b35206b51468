"""From a fixed camera's photos under a moving lamp to aligned `Capture`s, for photometric stereo."""

import math
import statistics
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import torch

from svcap.errors import SvcapError, error_prefix
from svcap.images.arrays import fit_within
from svcap.images.headers import upright_axes
from svcap.photo.advice import NO_FLASH
from svcap.photo.capture import Capture
from svcap.photo.decoding.read import Photo, read_photo
from svcap.photo.framing.prepare import Framing, photo_previews, prepare
from svcap.photo.framing.rectify import project, recover_pose, warp
from svcap.photo.listing import in_glob_order, natural_order, prefer_raw
from svcap.photo.series.align import PYRAMID_SIZES
from svcap.photo.series.ambient import AMBIENT_UNUSED, AMBIENT_USED, contains_ambient
from svcap.photo.series.handheld import Lamps, Series, register_to, series_record
from svcap.photo.series.lights import Direction, directions_of, read_lights
from svcap.photo.series.matching import PhotoSummary
from svcap.photo.series.plane import intrinsics
from svcap.photo.series.roles import Roles, classify_lighting
from svcap.photo.series.shifts import align_series, assume_static, camera_shift
from svcap.photo.series.spill import SpillFile
from svcap.progress import Progress, quiet, tracked

MIN_PHOTOS, MAX_PHOTOS = 4, 256  # under the lamp
ELEVATION = math.radians(40)  # the lamp's assumed elevation, which docs/lamp.md asks for
LARGE_SHIFT = 0.03  # of the diagonal: the camera motion above which the user is warned
INITIAL_DISTANCE = 10.0  # of the camera, in half-widths of the sample: the fit's start if the focal length is unknown
PIXELS_IN_MEMORY = 120_000_000  # in all photos together; a larger series is kept in a temporary file
GREY_SIZE = 256  # pixels on the longer side of the images from which the lighting is classified
BLACK_MEAN = 5e-4  # mean linear value up to which a photo counts as black
MIN_MEAN = 0.1  # mean linear value to which darker photos are brightened


def prepare_lamp_series(
    paths: Sequence[Path], framing: Framing, lights: Path | None = None, progress: Progress = quiet
) -> Series:
    """Read, classify and align the photos of `--lamp`.

    `lights` is an .lp file. Without one, the lamp is assumed to go clockwise from the top in equal steps.
    """
    paths = _in_order(paths)
    _check_count(len(paths), extra=2)
    given = _given_directions(paths, lights) if lights else {}
    read = [_summarise(path, framing) for path in tracked(paths, "reading", progress)]
    # A camera that points down writes its orientation at random, so all photos are given the commonest one.
    first_as_read, orientation = read[0][0], statistics.mode(summary.orientation for summary, _ in read)
    read = [
        each if each[0].orientation == orientation else _summarise(each[0].path, framing, orientation) for each in read
    ]
    summaries = [summary for summary, _ in read]
    non_black = {summary.path: (summary, grey) for summary, grey in read if grey.mean() > BLACK_MEAN}
    _check_count(len(non_black), extra=2)
    anchor, matrices = align_series([summary for summary, _ in non_black.values()], progress)
    greys = {
        path: _aligned_grey(grey, summary, anchor, matrices.get(path)) for path, (summary, grey) in non_black.items()
    }
    roles = classify_lighting([summary for summary, _ in non_black.values()], greys, given)
    for summary in (*roles.flashes, *roles.ambient):  # whose texture may look nothing like the rest
        is_ambient = any(summary is ambient for ambient in roles.ambient)
        matrices = assume_static(anchor, summary, any_colour=is_ambient) | matrices
    roles, warnings = _drop_unusable(roles, matrices, lights)
    black = [path for path in paths if path not in non_black]
    notes = [
        f"{path.name} is black, " + ("and is left out" if path in given else "so the room adds no light")
        for path in black
    ]
    notes += [f"{summary.path.name} has the flash, and gives gloss and exposure" for summary in roles.flashes]
    lamps = [summary for summary in roles.lamps if summary.path in matrices]
    with error_prefix(warnings[0]) if warnings else nullcontext():
        _check_count(len(lamps))

    first, *others = roles.flashes + lamps + roles.ambient
    if framing.corners is not None:  # they were picked in the first photo
        as_stored = _reorient_points(np.reshape(framing.corners, (4, 2)), first_as_read, summaries[0])
        corners = project(matrices[first.path], as_stored)
        framing = replace(framing, corners=corners.tolist())
    reference, previews, framing_notes, advice = _reference(first, framing, bool(roles.flashes))
    region = np.array(reference.record["capture"]["corners"] or first.frame)
    region, captures = project(np.linalg.inv(matrices[first.path]), region), [reference]
    spill = SpillFile() if len(others) * reference.pixels[..., 0].size > PIXELS_IN_MEMORY else None
    for other in tracked(others, "rectifying", progress):
        aligned = _aligned_capture(replace(reference, surround=None), other, project(matrices[other.path], region))
        captures.append(_compact(aligned, spill))
    first_capture = reference if roles.flashes else _compact(reference, spill)
    captures[0] = replace(first_capture, record=series_record(reference, summaries))
    for other in (first, *others):
        if (moved := camera_shift(anchor, other, matrices[other.path])) > LARGE_SHIFT:
            warnings.append(f"{other.path} is aligned, but the camera moved by {moved:.0%} of the frame; keep it still")

    nominal = {
        summary.path: _nominal_direction(2 * math.pi * n / len(roles.lamps)) for n, summary in enumerate(roles.lamps)
    }
    directions = np.array([(given or nominal)[summary.path] for summary in lamps])
    if given:
        directions[:, :2] = directions[:, :2] @ upright_axes(orientation).T
    lamp_names = [summary.path.name for summary in lamps]
    lamp_directions = Lamps(lamp_names, directions @ _crop_axes(anchor, region), bool(given))
    ambient = captures.pop() if roles.ambient else None
    ambient = ambient if ambient and contains_ambient(captures, ambient) else None
    outcome = AMBIENT_USED if ambient else AMBIENT_UNUSED
    notes += [f"{summary.path.name} has no lamp, and {outcome}" for summary in roles.ambient]
    return Series(captures, ambient, framing_notes + notes, warnings + advice, previews, lamp_directions)


def _reorient_points(points: np.ndarray, before: PhotoSummary, after: PhotoSummary) -> np.ndarray:
    """Convert (N, 2) pixel coordinates from one EXIF orientation of a photo to another."""
    turn = upright_axes(after.orientation) @ upright_axes(before.orientation).T
    return (points - before.frame.mean(0)) * [1, -1] @ turn.T * [1, -1] + after.frame.mean(0)


def _aligned_grey(
    grey: np.ndarray, summary: PhotoSummary, anchor: PhotoSummary, matrix: np.ndarray | None
) -> np.ndarray:
    """Warp a photo's grey thumbnail into the frame of `anchor`. `matrix` maps that frame to the photo, if known."""
    corners = summary.frame if matrix is None else project(matrix, anchor.frame)
    shape = [max(round(side * GREY_SIZE / max(anchor.shape)), 8) for side in anchor.shape[:2]]
    return warp(grey, corners * grey.shape[1] / summary.shape[1], shape, cv2.INTER_LINEAR, 2)


def _in_order(paths: Sequence[Path]) -> list[Path]:
    """The photos in shooting order, without duplicates. A glob's order (1, 10, 2) is corrected."""
    kept = prefer_raw([*dict.fromkeys(paths)])
    return sorted(kept, key=natural_order) if in_glob_order(kept) else kept


def _check_count(count: int, extra: int = 0) -> None:
    if not MIN_PHOTOS <= count <= MAX_PHOTOS + extra:
        raise SvcapError(f"--lamp takes {MIN_PHOTOS} to {MAX_PHOTOS} photos that the lamp lights, not {count}")


def _given_directions(paths: Sequence[Path], lights: Path) -> dict[Path, Direction]:
    """Each photo's direction from an .lp file: matched by name, or by order if no name matches."""
    if named := directions_of(paths, lights):
        return named
    lines = read_lights(lights)
    if len(lines) != len(paths):
        raise SvcapError(f"{lights} names none of these photos, and has {len(lines)} lights for {len(paths)}")
    return {path: line.direction for path, line in zip(paths, lines, strict=True)}


def _summarise(path: Path, framing: Framing, orientation: int | None = None) -> tuple[PhotoSummary, np.ndarray]:
    """Read a photo's summary and grey thumbnail, optionally overriding its EXIF orientation."""
    with error_prefix(path):
        photo = read_photo(path, as_shot=True)
    photo = photo.with_orientation(orientation or photo.orientation)
    small = fit_within(photo.pixels, PYRAMID_SIZES[0])
    return PhotoSummary.of(path, photo, framing, small), small.mean(2)


def _drop_unusable(roles: Roles, matrices: Collection[Path], lights: Path | None) -> tuple[Roles, list[str]]:
    """Keep at most one aligned flash photo and one ambient photo, with a warning for each photo that is left out."""
    why = f"{lights} has no line for it" if lights else "it is not lit from one side"
    lines = [f"{summary.path} is left out: {why}" for summary in roles.unclear]
    flashes = [summary for summary in roles.flashes if summary.path in matrices]
    ambient = [summary for summary in roles.ambient if summary.path in matrices]
    lines += [f"{summary.path} is left out: one photo with flash is enough" for summary in flashes[1:]]
    lines += [f"{summary.path} is left out: one photo without the lamp is enough" for summary in ambient[1:]]
    unaligned = [each.path for each in (*roles.lamps, *roles.flashes, *roles.ambient) if each.path not in matrices]
    lines += [f"{path} is left out: it does not match the others; the camera must stay still" for path in unaligned]
    return Roles(roles.lamps, flashes[:1], ambient[:1], []), lines


def _read_brightened(summary: PhotoSummary) -> Photo:
    """Read a photo, brightening a dark one so that float16 keeps its precision. `exif_exposure` includes the gain."""
    with error_prefix(summary.path):
        photo = read_photo(summary.path, as_shot=True).with_orientation(summary.orientation)
    gain = max(MIN_MEAN / float(photo.pixels[::8, ::8].mean() + BLACK_MEAN), 1)
    if gain > 1:
        np.multiply(photo.pixels, gain, out=photo.pixels)
    return replace(photo, exif_exposure=gain * (photo.exif_exposure or 1))


def _reference(
    summary: PhotoSummary, framing: Framing, flash: bool
) -> tuple[Capture, dict[str, bytes], list[str], list[str]]:
    """Prepare the photo that defines the crop. Returns its capture, previews, notes and advice."""
    photo = _read_brightened(summary)
    with error_prefix(summary.path):
        capture, (crop, lens), advice = prepare(photo, framing, flash)
    if capture.record["capture"]["fov_source"] == "assumed" and not capture.posed and not flash:
        capture, lens = replace(capture, camera=(0, 0, INITIAL_DISTANCE)), "no focal length in EXIF, so it is fitted"
    advice = [f"{summary.path}: {line}" for line in advice if line != NO_FLASH]
    return capture if flash else replace(capture, surround=None), photo_previews(photo, capture), [crop, lens], advice


def _aligned_capture(reference: Capture, other: PhotoSummary, corners: np.ndarray) -> Capture:
    photo, shape = _read_brightened(other), reference.pixels.shape
    if shape == other.shape and np.abs(corners - other.frame).max() < 0.01:
        return Capture(photo.pixels, photo.clipped, reference.camera, exif_exposure=photo.exif_exposure)
    return replace(register_to(reference, photo, corners, other.focal), camera=reference.camera)


def _compact(capture: Capture, spill: SpillFile | None) -> Capture:
    """Store a capture as float16 with one clipping channel, 7 bytes a pixel in place of 15, and in `spill` if given."""
    red, green, blue = cv2.split(capture.clipped)
    plane = cv2.max(cv2.max(red, green), blue)
    pixels = torch.from_numpy(capture.pixels).half().numpy()
    if spill:  # a series' photos are read only by windows, or through `np.asarray`
        spilled_pixels, spilled_mask = (cast(np.ndarray, spill.add(image)) for image in (pixels, plane[..., None]))
        return replace(capture, pixels=spilled_pixels, clipped=spilled_mask)
    clipped = np.lib.stride_tricks.as_strided(plane, capture.clipped.shape, (*plane.strides, 0))
    return replace(capture, pixels=pixels, clipped=clipped)


def _nominal_direction(azimuth: float) -> Direction:
    """The unit vector towards a lamp at `ELEVATION`. `azimuth` is in radians, clockwise from the top."""
    return math.sin(azimuth) * math.cos(ELEVATION), math.cos(azimuth) * math.cos(ELEVATION), math.sin(ELEVATION)


def _crop_axes(summary: PhotoSummary, corners: np.ndarray) -> np.ndarray:
    """A 3×3 matrix whose columns are a crop's right, up and normal, with x right, y up and z towards the camera."""
    to_photo = recover_pose(corners, summary.shape, summary.focal).to_photo
    right, up, _ = (np.linalg.inv(intrinsics(summary.shape, summary.focal)) @ to_photo).T * [1, -1, -1]
    axes = np.stack([right, up, np.cross(right, up)], 1)
    return axes / np.linalg.norm(axes, axis=0)

"""From a still camera's photos under a moving lamp to `Capture`s that line up."""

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

from svcap.errors import SvcapError, naming
from svcap.images.arrays import fit_within
from svcap.images.headers import upright_axes
from svcap.photo.advice import NO_FLASH
from svcap.photo.capture import Capture
from svcap.photo.decoding.read import Photo, read_photo
from svcap.photo.framing.prepare import Framing, photo_previews, prepare
from svcap.photo.framing.rectify import project, recover_pose, warp
from svcap.photo.listing import in_a_shells_order, natural_order, without_twins
from svcap.photo.series.align import SIZES
from svcap.photo.series.handheld import Lamps, Series, laid_over, record_of
from svcap.photo.series.lights import Direction, directions_of, read_lights
from svcap.photo.series.matching import Glance
from svcap.photo.series.plane import intrinsics
from svcap.photo.series.roles import Roles, roles_of
from svcap.photo.series.shifts import assumed, onto_first, shift
from svcap.photo.series.spill import SpillFile
from svcap.photo.series.unlit import ROOM_UNUSED, ROOM_USED, holds_room
from svcap.progress import Progress, quiet, tracked

FEWEST_PHOTOS, MOST_PHOTOS = 4, 256  # under the lamp
ELEVATION = math.radians(40)  # at which docs/lamp.md asks for the lamp
LARGE_SHIFT = 0.03  # of the diagonal
STAND = 10.0  # half-widths: where the search for a camera with an unknown lens starts
PIXELS_IN_MEMORY = 120_000_000  # in all photos together; a larger series is kept in a temporary file
DETAIL_SIZE = 256
BLACK, DIMMEST = 5e-4, 0.1  # mean levels: at which a photo shows nothing, and up to which one is brightened


def prepare_still(
    paths: Sequence[Path], framing: Framing, lights: Path | None = None, progress: Progress = quiet
) -> Series:
    paths = _in_order(paths)
    _check_count(len(paths), spare=2)
    given = _given(paths, lights) if lights else {}
    read = [_glance(path, framing) for path in tracked(paths, "reading", progress)]
    # A camera that points down writes its orientation at random, so all photos are turned as most of them say.
    own, orientation = read[0][0], statistics.mode(glance.orientation for glance, _ in read)
    read = [
        each if each[0].orientation == orientation else _glance(each[0].path, framing, orientation) for each in read
    ]
    glances, shown = [glance for glance, _ in read], {each[0].path: each for each in read if each[1].mean() > BLACK}
    _check_count(len(shown), spare=2)
    top, matrices = onto_first([glance for glance, _ in shown.values()], progress)
    details = {path: _detail(grey, glance, top, matrices.get(path)) for path, (glance, grey) in shown.items()}
    roles = roles_of([glance for glance, _ in shown.values()], details, given)
    for glance in (*roles.flashes, *roles.unlit):  # whose texture may look nothing like the rest
        matrices = assumed(top, glance, any_colour=any(glance is unlit for unlit in roles.unlit)) | matrices
    roles, warnings = _usable(roles, matrices, lights)
    black = [path for path in paths if path not in shown]
    notes = [
        f"{path.name} is black, " + ("and is left out" if path in given else "so the room adds no light")
        for path in black
    ]
    notes += [f"{glance.path.name} has the flash, and gives gloss and exposure" for glance in roles.flashes]
    lamps = [glance for glance in roles.lamps if glance.path in matrices]
    with naming(warnings[0]) if warnings else nullcontext():
        _check_count(len(lamps))

    first, *others = roles.flashes + lamps + roles.unlit
    if framing.corners is not None:  # they were picked in the first photo
        corners = project(matrices[first.path], _turned(np.reshape(framing.corners, (4, 2)), own, glances[0]))
        framing = replace(framing, corners=corners.tolist())
    reference, previews, said, advice = _reference(first, framing, bool(roles.flashes))
    region = np.array(reference.record["capture"]["corners"] or first.frame)
    region, captures = project(np.linalg.inv(matrices[first.path]), region), [reference]
    spill = SpillFile() if len(others) * reference.pixels[..., 0].size > PIXELS_IN_MEMORY else None
    for other in tracked(others, "rectifying", progress):
        beside = _beside(replace(reference, surround=None), other, project(matrices[other.path], region))
        captures.append(_compact(beside, spill))
    captures[0] = replace(
        reference if roles.flashes else _compact(reference, spill), record=record_of(reference, glances)
    )
    for other in (first, *others):
        if (moved := shift(top, other, matrices[other.path])) > LARGE_SHIFT:
            warnings.append(f"{other.path} is aligned, but the camera moved by {moved:.0%} of the frame; keep it still")

    ring = {glance.path: _direction(2 * math.pi * n / len(roles.lamps)) for n, glance in enumerate(roles.lamps)}
    directions = np.array([(given or ring)[glance.path] for glance in lamps])
    if given:
        directions[:, :2] = directions[:, :2] @ upright_axes(orientation).T
    placed = Lamps([glance.path.name for glance in lamps], directions @ _axes(top, region), bool(given))
    room = captures.pop() if roles.unlit else None
    room = room if room and holds_room(captures, room) else None
    notes += [f"{glance.path.name} has no lamp, and {ROOM_USED if room else ROOM_UNUSED}" for glance in roles.unlit]
    return Series(captures, room, said + notes, warnings + advice, previews, placed)


def _turned(points: np.ndarray, before: Glance, after: Glance) -> np.ndarray:
    """Pixel coordinates in one orientation of a photo, in another."""
    turn = upright_axes(after.orientation) @ upright_axes(before.orientation).T
    return (points - before.frame.mean(0)) * [1, -1] @ turn.T * [1, -1] + after.frame.mean(0)


def _detail(grey: np.ndarray, glance: Glance, top: Glance, matrix: np.ndarray | None) -> np.ndarray:
    """A photo's small grey copy, smaller still and over the frame of `top`."""
    corners = glance.frame if matrix is None else project(matrix, top.frame)
    shape = [max(round(side * DETAIL_SIZE / max(top.shape)), 8) for side in top.shape[:2]]
    return warp(grey, corners * grey.shape[1] / glance.shape[1], shape, cv2.INTER_LINEAR, 2)


def _in_order(paths: Sequence[Path]) -> list[Path]:
    """As they were taken, each once."""
    kept = without_twins([*dict.fromkeys(paths)])
    return sorted(kept, key=natural_order) if in_a_shells_order(kept) else kept


def _check_count(count: int, spare: int = 0) -> None:
    if not FEWEST_PHOTOS <= count <= MOST_PHOTOS + spare:
        raise SvcapError(f"--lamp takes {FEWEST_PHOTOS} to {MOST_PHOTOS} photos that the lamp lights, not {count}")


def _given(paths: Sequence[Path], lights: Path) -> dict[Path, Direction]:
    """By name; photos that have all been renamed are paired with the lines in order."""
    if named := directions_of(paths, lights):
        return named
    lines = read_lights(lights)
    if len(lines) != len(paths):
        raise SvcapError(f"{lights} names none of these photos, and has {len(lines)} lights for {len(paths)}")
    return {path: line.direction for path, line in zip(paths, lines, strict=True)}


def _glance(path: Path, framing: Framing, orientation: int | None = None) -> tuple[Glance, np.ndarray]:
    """A photo's `Glance` and a small grey copy, in its own orientation or in that one."""
    with naming(path):
        photo = read_photo(path, as_shot=True)
    photo = photo.turned_as(orientation or photo.orientation)
    small = fit_within(photo.pixels, SIZES[0])
    return Glance.of(path, photo, framing, small), small.mean(2)


def _usable(roles: Roles, matrices: Collection[Path], lights: Path | None) -> tuple[Roles, list[str]]:
    """With at most one flash and one unlit photo, and a line for each photo that is left out."""
    why = f"{lights} has no line for it" if lights else "it is not lit from one side"
    lines = [f"{glance.path} is left out: {why}" for glance in roles.unclear]
    flashes, unlit = ([glance for glance in kind if glance.path in matrices] for kind in (roles.flashes, roles.unlit))
    lines += [f"{glance.path} is left out: one photo with flash is enough" for glance in flashes[1:]]
    lines += [f"{glance.path} is left out: one photo without the lamp is enough" for glance in unlit[1:]]
    lost = [glance.path for glance in (*roles.lamps, *roles.flashes, *roles.unlit) if glance.path not in matrices]
    lines += [f"{path} is left out: it does not match the others; the camera must stay still" for path in lost]
    return Roles(roles.lamps, flashes[:1], unlit[:1], []), lines


def _read(glance: Glance) -> Photo:
    """A dark file is brightened, so that half precision holds it, and `light_gathered` follows."""
    with naming(glance.path):
        photo = read_photo(glance.path, as_shot=True).turned_as(glance.orientation)
    gain = max(DIMMEST / float(photo.pixels[::8, ::8].mean() + BLACK), 1)
    if gain > 1:
        np.multiply(photo.pixels, gain, out=photo.pixels)
    return replace(photo, light_gathered=gain * (photo.light_gathered or 1))


def _reference(glance: Glance, framing: Framing, flash: bool) -> tuple[Capture, dict[str, bytes], list[str], list[str]]:
    """The capture whose crop the others get; its previews, notes and advice."""
    photo = _read(glance)
    with naming(glance.path):
        capture, (crop, lens), advice = prepare(photo, framing, flash)
    if capture.record["capture"]["fov_source"] == "assumed" and not capture.posed and not flash:
        capture, lens = replace(capture, camera=(0, 0, STAND)), "no focal length in EXIF, so it is fitted"
    advice = [f"{glance.path}: {line}" for line in advice if line != NO_FLASH]
    return capture if flash else replace(capture, surround=None), photo_previews(photo, capture), [crop, lens], advice


def _beside(reference: Capture, other: Glance, corners: np.ndarray) -> Capture:
    photo, shape = _read(other), reference.pixels.shape
    if shape == other.shape and np.abs(corners - other.frame).max() < 0.01:
        return Capture(photo.pixels, photo.clipped, reference.camera, light_gathered=photo.light_gathered)
    return replace(laid_over(reference, photo, corners, other.focal), camera=reference.camera)


def _compact(capture: Capture, spill: SpillFile | None) -> Capture:
    """In half precision, and with one plane of clipping for all colours: 7 bytes a pixel in place of 15."""
    red, green, blue = cv2.split(capture.clipped)
    plane = cv2.max(cv2.max(red, green), blue)
    pixels = torch.from_numpy(capture.pixels).half().numpy()
    if spill:  # a series' photos are read only by windows, or through `np.asarray`
        return replace(
            capture, pixels=cast(np.ndarray, spill.add(pixels)), clipped=cast(np.ndarray, spill.add(plane[..., None]))
        )
    clipped = np.lib.stride_tricks.as_strided(plane, capture.clipped.shape, (*plane.strides, 0))
    return replace(capture, pixels=pixels, clipped=clipped)


def _direction(azimuth: float) -> Direction:
    """`azimuth` is clockwise from the top."""
    return math.sin(azimuth) * math.cos(ELEVATION), math.cos(azimuth) * math.cos(ELEVATION), math.sin(ELEVATION)


def _axes(glance: Glance, corners: np.ndarray) -> np.ndarray:
    """The columns are a crop's right, up and normal in a photo's frame: x right, y up and z towards the camera."""
    to_photo = recover_pose(corners, glance.shape, glance.focal).to_photo
    right, up, _ = (np.linalg.inv(intrinsics(glance.shape, glance.focal)) @ to_photo).T * [1, -1, -1]
    axes = np.stack([right, up, np.cross(right, up)], 1)
    return axes / np.linalg.norm(axes, axis=0)

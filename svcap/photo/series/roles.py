"""Classify a fixed camera's photos by their light: the moving lamp, the flash, or ambient light alone."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from svcap.photo.series.matching import PhotoSummary

MIN_DIRECTIONALITY = 0.45  # of a lamp's photo, relative to the median photo; see `_directionality`
MIN_FLASH_PEAK = 0.1  # in log brightness: how much more than the median photo a flash fades from centre to edge
MIN_FALLOFF = 0.03  # median gradient of log brightness, per half-width, for falloff to be a usable cue
MIN_SHADING_FRACTION = 0.6  # of the fine detail's variance in two principal components, for shading to be one
MAX_AMBIENT_LEVEL = 0.33  # bound on an ambient photo's directionality × its brightness relative to the third darkest


class Roles(NamedTuple):
    lamps: list[PhotoSummary]
    flashes: list[PhotoSummary]
    ambient: list[PhotoSummary]
    unclear: list[PhotoSummary]  # not lit from one side, but not recognisably flash or ambient either


def classify_lighting(
    summaries: Sequence[PhotoSummary], greys: dict[Path, np.ndarray], known_lamps: Collection[Path]
) -> Roles:
    """Sort photos by their light. `greys` are their small aligned images; `known_lamps` are listed in a light file."""
    fired = [summary for summary in summaries if summary.flash_fired and summary.path not in known_lamps]
    flashes = fired if len(fired) < len(summaries) / 2 else []  # a flash gun that is moved about is a lamp
    rest = [summary for summary in summaries if not any(summary is flash for flash in flashes)]
    images = np.stack([greys[summary.path] for summary in rest])
    directionality, peak = _directionality(images)
    levels = images.mean((1, 2))
    if all(summary.exif_exposure for summary in rest):
        levels = levels / [summary.exif_exposure for summary in rest]

    roles = Roles([], flashes, [], [])
    for index, summary in enumerate(rest):
        undirected = directionality[index] < MIN_DIRECTIONALITY or bool(known_lamps)
        level = levels[index] / np.sort(levels)[min(2, len(rest) - 1)]  # there may be two ambient photos
        if summary.path in known_lamps:
            roles.lamps.append(summary)
        elif (
            undirected
            and peak[index] > MIN_FLASH_PEAK
            and level > MAX_AMBIENT_LEVEL
            and not fired
            and summary.flash_fired is None
        ):
            roles.flashes.append(summary)
        elif level * (MIN_DIRECTIONALITY if undirected else min(directionality[index], 1)) < MAX_AMBIENT_LEVEL:
            roles.ambient.append(summary)
        else:
            (roles.unclear if undirected else roles.lamps).append(summary)
    return roles


def _directionality(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (N, H, W) images, how one-sided each one's light is and how it peaks in the centre, relative to the median.

    A lamp to one side causes a brightness gradient and shades the relief; ambient light does neither. The stronger of
    the two cues counts. If the series shows neither, every photo gets 1, and so is taken for a lamp's.
    """
    logs = np.log(images / (images.mean((1, 2), keepdims=True) + 1e-9) + 0.05)
    logs -= logs.mean(0)
    image_shape = np.array(logs.shape[1:])
    y, x = (np.indices(logs.shape[1:]).reshape(2, -1) + 0.5 - image_shape[:, None] / 2) * 2 / image_shape.max()
    terms = np.stack([x, y, x * x + y * y, np.ones_like(x)], 1)
    across, up, curvature, _ = np.linalg.lstsq(terms, logs.reshape(len(logs), -1).T)[0]
    # Shading is about linear in the surface's two slopes, so it has rank two across photos. Glints and noise do not.
    fine = np.stack([(image - cv2.GaussianBlur(image, (0, 0), 2)).ravel() for image in logs]).clip(-0.3, 0.3)
    variances, components = np.linalg.eigh(fine @ fine.T)
    relief = np.sqrt(components[:, -2:] ** 2 @ variances[-2:].clip(0))
    falloff = np.hypot(across, up)
    reliable = np.median(falloff) > MIN_FALLOFF, variances[-2:].sum() > MIN_SHADING_FRACTION * variances.sum() + 1e-9
    cues = [cue / (np.median(cue) + 1e-9) for cue, usable in zip((falloff, relief), reliable, strict=True) if usable]
    return np.max(cues or [np.ones(len(logs))], 0), np.median(curvature) - curvature

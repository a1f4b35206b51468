"""Which photos of a still camera's series were lit by the lamp, which by the flash, and which by the room alone."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from svcap.photo.series.matching import Glance

UNDIRECTED = 0.45  # of the typical photo's `_sidelight`
PEAKED = 0.1  # in log brightness: how much more than the others a flash fades from the middle to the side
FAINT_FALLOFF, SHADED = 0.03, 0.6  # the least slope of log brightness, and share of fine detail, that tell anything
DARK = 0.33  # an unlit photo's level over the darker lit ones', times its sidelight, is less than this


class Roles(NamedTuple):
    lamps: list[Glance]
    flashes: list[Glance]
    unlit: list[Glance]
    unclear: list[Glance]  # lit from no side, and yet neither of those


def roles_of(glances: Sequence[Glance], details: dict[Path, np.ndarray], known: Collection[Path]) -> Roles:
    """`details` are small, aligned grey images of the photos, and `known` are those that are surely the lamp's."""
    fired = [glance for glance in glances if glance.flash_fired and glance.path not in known]
    flashes = fired if len(fired) < len(glances) / 2 else []  # a flash gun that is moved about is a lamp
    rest = [glance for glance in glances if not any(glance is flash for flash in flashes)]
    images = np.stack([details[glance.path] for glance in rest])
    sidelight, peak = _sidelight(images)
    levels = images.mean((1, 2))
    if all(glance.light_gathered for glance in rest):
        levels = levels / [glance.light_gathered for glance in rest]

    roles = Roles([], flashes, [], [])
    for index, glance in enumerate(rest):
        undirected = sidelight[index] < UNDIRECTED or bool(known)
        level = levels[index] / np.sort(levels)[min(2, len(rest) - 1)]  # the room may have been taken twice
        if glance.path in known:
            roles.lamps.append(glance)
        elif undirected and peak[index] > PEAKED and level > DARK and not fired and glance.flash_fired is None:
            roles.flashes.append(glance)
        elif level * (UNDIRECTED if undirected else min(sidelight[index], 1)) < DARK:
            roles.unlit.append(glance)
        else:
            (roles.unclear if undirected else roles.lamps).append(glance)
    return roles


def _sidelight(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far to one side each of (N, H, W) is lit from, over the typical one; and how much it peaks in the middle.

    A lamp to one side leaves a slope in brightness, and shades the relief. Light from all sides leaves neither. Either
    one speaks for a lamp, and so does a series that shows neither.
    """
    logs = np.log(images / (images.mean((1, 2), keepdims=True) + 1e-9) + 0.05)
    logs -= logs.mean(0)
    y, x = ((np.indices(logs.shape[1:]).T + 0.5 - np.divide(logs.shape[1:], 2)).T * 2 / max(logs.shape[1:])).reshape(
        2, -1
    )
    terms = np.stack([x, y, x * x + y * y, np.ones_like(x)], 1)
    across, up, bowl, _ = np.linalg.lstsq(terms, logs.reshape(len(logs), -1).T)[0]
    # Shading by the two slopes makes the two principal components of the fine detail. Glints and noise do not.
    fine = np.stack([(image - cv2.GaussianBlur(image, (0, 0), 2)).ravel() for image in logs]).clip(-0.3, 0.3)
    variances, components = np.linalg.eigh(fine @ fine.T)
    relief = np.sqrt(components[:, -2:] ** 2 @ variances[-2:].clip(0))
    falloff = np.hypot(across, up)
    clear = np.median(falloff) > FAINT_FALLOFF, variances[-2:].sum() > SHADED * variances.sum() + 1e-9
    cues = [cue / (np.median(cue) + 1e-9) for cue, usable in zip((falloff, relief), clear, strict=True) if usable]
    return np.max(cues or [np.ones(len(logs))], 0), np.median(bowl) - bowl

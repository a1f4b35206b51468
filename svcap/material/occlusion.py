"""Ambient occlusion of a height field, from its horizons. tests/material/test_occlusion.py holds it against rays."""

import math

import cv2
import numpy as np

from svcap.material.strips import in_strips

REACH = 0.25  # of the sample
DIRECTIONS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
STEP = 1.35  # from each distance at which the surface is looked at to the next


def _slope(ahead: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """The mean of those to either side, but at most twice the gentler, so that the rim of a groove stays level."""
    gentler = np.abs(np.clip(ahead, np.minimum(behind, 0), np.maximum(behind, 0)))
    return np.clip((ahead + behind) / 2, -2 * gentler, 2 * gentler)


def occlusion(surface: np.ndarray, wraps: bool) -> np.ndarray:
    """(H, W): the share of an even sky's light that reaches a matte surface of these heights, in pixel widths."""
    columns, reach = surface.shape[1], max(round(REACH * max(surface.shape)), 2)
    padded = cv2.copyMakeBorder(surface, reach, reach, reach, reach, cv2.BORDER_WRAP if wraps else cv2.BORDER_REFLECT)
    distances = {round(r) for r in np.geomspace(1, reach, math.ceil(math.log(reach, STEP)) + 1)}

    def work(rows: slice) -> dict[str, np.ndarray]:
        def rise(down: int, right: int) -> np.ndarray:
            there = padded[
                reach + down + rows.start : reach + down + rows.stop, reach + right : reach + right + columns
            ]
            return cv2.addWeighted(there, scale := 1 / math.hypot(down, right), surface[rows], -scale, 0)

        x, y = _slope(rise(0, 1), -rise(0, -1)), _slope(rise(1, 0), -rise(-1, 0))
        sky = np.zeros_like(x)
        for down, right in DIRECTIONS:
            tilt = (x * right + y * down) / math.hypot(down, right)
            horizon = np.maximum(tilt, 0)  # the tangent of its elevation
            for distance in distances:
                np.maximum(horizon, rise(down * distance, right * distance), out=horizon)
            # The integral of the cosine to the normal, from the zenith down to the horizon.
            open_share = 1 / (1 + horizon**2)
            sky += open_share - tilt * (math.pi / 2 - np.arctan(horizon) - horizon * open_share)
        return {"sky": np.clip(sky / len(DIRECTIONS) / np.sqrt(1 + x**2 + y**2), 0, 1)}

    return in_strips(surface.shape, work)["sky"]

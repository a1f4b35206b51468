"""Per-pixel work on large maps, a few rows at a time, so that no whole map is ever held as floats."""

from collections.abc import Callable, Mapping

import numpy as np

PIXELS_AT_ONCE = 1 << 16  # few enough to stay in the CPU's cache


def in_strips(shape: tuple[int, ...], work: Callable[[slice], Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Whole images of that height and width, by name, from `work` that gives some of their rows."""
    whole: dict[str, np.ndarray] = {}
    step = max(PIXELS_AT_ONCE // shape[1], 1)
    for top in range(0, shape[0], step):
        rows = slice(top, min(top + step, shape[0]))
        for name, part in work(rows).items():
            if name not in whole:
                whole[name] = np.empty((shape[0], *part.shape[1:]), part.dtype)
            whole[name][rows] = part
    return whole

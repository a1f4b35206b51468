"""Per-pixel work on large maps, a few rows at a time, so that no whole map is ever held as floats."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cv2
import numpy as np

PIXELS_AT_ONCE = 1 << 16  # few enough to stay in the CPU's cache
Item = TypeVar("Item")
Result = TypeVar("Result")


def row_strips(shape: tuple[int, ...], pixels: int = PIXELS_AT_ONCE) -> list[slice]:
    """The rows of an image of that height and width, in runs of about so many pixels."""
    step = max(pixels // shape[1], 1)
    return [slice(top, min(top + step, shape[0])) for top in range(0, shape[0], step)]


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, on as many threads as OpenCV uses, which knows a container's share of the cores."""
    with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
        yield from pool.map(work, items)


def in_strips(shape: tuple[int, ...], work: Callable[[slice], Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Whole images of that height and width, by name, from `work` that gives some of their rows."""
    whole: dict[str, np.ndarray] = {}
    for rows in row_strips(shape):
        for name, part in work(rows).items():
            if name not in whole:
                whole[name] = np.empty((shape[0], *part.shape[1:]), part.dtype)
            whole[name][rows] = part
    return whole

"""Per-pixel work on large maps, a few rows at a time, so that no whole map is ever held as floats."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

PIXELS_PER_STRIP = 1 << 17  # few enough to stay in the CPU's cache, and enough that threads seldom wait for Python


def row_strips(shape: tuple[int, ...], pixels: int = PIXELS_PER_STRIP) -> list[slice]:
    """Split the rows of an image of that height and width into slices of about `pixels` pixels each."""
    step = max(pixels // shape[1], 1)
    return [slice(top, min(top + step, shape[0])) for top in range(0, shape[0], step)]


def parallel_map[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], max_workers: int | None = None
) -> Iterator[Result]:
    """A parallel `map`, on as many threads as OpenCV uses, since it respects a container's CPU quota.

    `max_workers` lowers that number, for work that takes much memory.
    """
    with ThreadPoolExecutor(min(cv2.getNumThreads(), max_workers or cv2.getNumThreads())) as pool:
        yield from pool.map(work, items)


def assemble_maps(shape: tuple[int, ...], work: Callable[[slice], Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Assemble named images of that height and width from strips, which `work` computes in parallel for row slices."""
    first, *rest = row_strips(shape)
    parts = work(first)
    whole = {name: np.empty((shape[0], *part.shape[1:]), part.dtype) for name, part in parts.items()}

    def put(rows: slice, parts: Mapping[str, np.ndarray]) -> None:
        for name, part in parts.items():
            whole[name][rows] = part

    put(first, parts)
    list(parallel_map(lambda rows: put(rows, work(rows)), rest))
    return whole


def assemble_image(shape: tuple[int, ...], work: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Assemble one image of that height and width from strips, which `work` computes in parallel for row slices."""
    return assemble_maps(shape, lambda rows: {"": work(rows)})[""]


def padded_rows(image: np.ndarray, rows: slice, margin: int, wraps: bool) -> np.ndarray:
    """Those rows with `margin` pixels all round. Beyond its edges the image wraps if `wraps`, or else is mirrored."""
    border = cv2.BORDER_WRAP if wraps else cv2.BORDER_REFLECT
    lines = [cv2.borderInterpolate(row, len(image), border) for row in range(rows.start - margin, rows.stop + margin)]
    return cv2.copyMakeBorder(image[lines], 0, 0, margin, margin, border)


def planar(image: np.ndarray) -> np.ndarray:
    """Copy an (H, W, C) image so that each channel is contiguous, which speeds up arithmetic across channels."""
    return np.moveaxis(np.array(cv2.split(image)), 0, 2)


def interleaved(image: np.ndarray) -> np.ndarray:
    """The image in C order, with its channels interleaved. This undoes `planar`."""
    is_planar = image.ndim == 3 and 1 < image.shape[2] <= 4 and image.size > 0 and image[..., 0].flags.c_contiguous
    return cv2.merge(list(np.moveaxis(image, 2, 0))) if is_planar else np.asarray(image, order="C")

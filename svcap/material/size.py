"""What `--size` means: N is the longer side, and WxH is exact."""

import re
from collections.abc import Iterable, Sequence

from svcap.errors import SvcapError

Size = int | tuple[int, int]  # the longer side, or the width and the height
MIN_SIDE = 32
MAX_PIXELS = 260_000_000
MAX_SIDE = 32_000  # OpenCV warps nothing longer


def parse_size(size: int | str | Sequence[int]) -> Size:
    """Validate a size given as 2048, "2048", "2048x1024" or (2048, 1024)."""
    sides = re.split("[xX×]", size) if isinstance(size, str) else size if isinstance(size, Iterable) else [size]
    digits = [str(side).strip() for side in sides]
    if len(digits) not in (1, 2) or not all(map(str.isdecimal, digits)):
        raise SvcapError("the size must be a whole number, or two as in 2048x1024")
    whole = [*map(int, digits)]
    if min(whole) < MIN_SIDE:
        raise SvcapError(f"the size must be at least {MIN_SIDE}")
    return whole[0] if len(whole) == 1 else (whole[0], whole[1])


def pixels_for(size: Size, sides: Sequence[float]) -> tuple[int, int]:
    """The output width and height in pixels, for an image whose own width and height are `sides`."""
    width, height = size if isinstance(size, tuple) else (max(round(side * size / max(sides)), 1) for side in sides)
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise SvcapError(f"that size is more than the limit of {MAX_PIXELS // 10**6} megapixels, or {MAX_SIDE} a side")
    return width, height

"""Images kept in a temporary file, for a series that is too long to hold in memory."""

import math
import tempfile
import weakref

import numpy as np

from svcap.errors import SvcapError

Window = tuple[slice, slice]


class SpillFile:
    """An anonymous temporary file of images, which is deleted when the last of them is garbage-collected."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def add(self, image: np.ndarray) -> "SpilledImage":
        offset = self.file.seek(0, 2)
        try:
            image.tofile(self.file)
        except OSError:
            folder = tempfile.gettempdir()
            raise SvcapError(f"{folder} has no room for so many photos; set TMPDIR, or give --size") from None
        return SpilledImage(self, offset, image.shape[:2], image.shape[2], image.dtype)


class SpilledImage:
    """An (H, W, 3) image that is read and written by windows. One stored channel stands for all three."""

    def __init__(self, spill: SpillFile, offset: int, size: tuple[int, ...], channels: int, dtype: np.dtype) -> None:
        self.shape, self.dtype = (*size, 3), dtype
        self._spill, self._offset, self._row = spill, offset, (size[1], channels)

    def _mapped(self, window: Window) -> np.ndarray:
        """Memory-map a window. The mapping lives only as long as the result, so that its pages do not stay resident."""
        top, bottom, step = window[0].indices(self.shape[0])
        offset = self._offset + top * math.prod(self._row) * self.dtype.itemsize
        return np.memmap(self._spill.file, self.dtype, "r+", offset, (bottom - top, *self._row))[::step, window[1]]

    def __getitem__(self, window: Window) -> np.ndarray:
        part = self._mapped(window)
        return np.broadcast_to(part, (*part.shape[:2], 3)).copy(order="C")

    def __setitem__(self, window: Window, values: np.ndarray) -> None:
        self._mapped(window)[...] = values[..., : self._row[1]]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:, :], dtype)

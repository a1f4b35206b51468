"""The floor that commands are held against: `floor PHOTO FOLDER` decodes a photo, and writes four PNGs of its size.

It uses OpenCV as it comes, and nothing of svcap's, so that it stays the same while svcap changes.
"""

import sys
from pathlib import Path

import cv2
import numpy as np


def write_maps(path: str, folder: Path) -> None:
    """Two of colour and one grey, of 8 bits, and one of colour in which all 16 bits are used."""
    if (colour := cv2.imread(path)) is None:
        sys.exit(f"OpenCV cannot read {path}, so it has no floor; give a JPEG")
    deep = cv2.boxFilter(np.multiply(colour, 257, dtype=np.uint16), -1, (3, 3))
    folder.mkdir(parents=True)
    for number, image in enumerate([colour, colour, cv2.extractChannel(colour, 1), deep]):
        cv2.imwrite(str(folder / f"{number}.png"), image)


if __name__ == "__main__":
    write_maps(sys.argv[1], Path(sys.argv[2]))

"""The printable marker sheet: its layout, and drawing it. Lengths are millimetres from its centre, with y up.

The layout is part of the product's contract: sheets that people have printed must keep working.
"""

import io

import cv2
import numpy as np
from PIL import Image, ImageDraw

from svcap.photo.framing.rectify import SQUARE

PAPERS = {"a4": (210.0, 297.0), "letter": (215.9, 279.4)}  # the same layout fits on both
DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_100)
PITCH, MARKER = 26.0, 18.0  # the spacing of the cells, and the side of the ArUco marker or patch in each
COLUMNS, ROWS = 7, 9
WINDOW = np.array([60.0, 86.0])  # half width and half height of the part to cut out
WHITE_ALBEDO, DARK_ALBEDO = 0.85, 0.05  # office paper, and toner
DOTS_PER_MM = 600 / 25.4


def _ring() -> np.ndarray:
    """The centres of the cells around the window, clockwise from the top left."""
    x, y = COLUMNS // 2, ROWS // 2
    sides = [(i, y) for i in range(-x, x)] + [(x, j) for j in range(y, -y, -1)]
    return np.array(sides + [(-i, -j) for i, j in sides]) * PITCH


RING = _ring()
DARK_CELLS, WHITE_CELLS = (2, 9, 16, 23), (3, 10, 17, 24)
MARKERS = {cell: RING[cell] + SQUARE * MARKER / 2 for cell in range(len(RING)) if cell not in DARK_CELLS + WHITE_CELLS}
# Points on unprinted paper: the white patches, and the gaps between cells.
WHITE_POINTS = np.concatenate([RING[list(WHITE_CELLS)], (RING + np.roll(RING, 1, 0)) / 2])


def draw_sheet(paper: str, dots_per_mm: float = DOTS_PER_MM) -> Image.Image:
    size = np.array(PAPERS[paper])
    width, height = np.round(size * dots_per_mm).astype(int).tolist()
    page = Image.new("L", (width, height), 255)
    draw = ImageDraw.Draw(page)

    def to_pixel(point: np.ndarray | tuple[float, float]) -> tuple[int, int]:
        return round(width / 2 + point[0] * dots_per_mm), round(height / 2 - point[1] * dots_per_mm)

    def box(centre: np.ndarray, half: np.ndarray | float) -> tuple[int, int, int, int]:
        (left, top), (right, bottom) = to_pixel(centre + SQUARE[0] * half), to_pixel(centre + SQUARE[2] * half)
        return left, top, right - 1, bottom - 1

    def write(text: str, y: float, millimetres: float) -> None:
        draw.text(to_pixel((0, y)), text, 0, anchor="mm", font_size=millimetres * dots_per_mm)

    hairline = max(round(0.15 * dots_per_mm), 1)
    for cell in MARKERS:
        left, top, right, bottom = box(RING[cell], MARKER / 2)
        bits = Image.fromarray(cv2.aruco.generateImageMarker(DICTIONARY, cell, 7))
        page.paste(bits.resize((right - left + 1, bottom - top + 1), Image.Resampling.NEAREST), (left, top))
    for cell in DARK_CELLS:
        draw.rectangle(box(RING[cell], MARKER / 2), fill=0)
    for cell in WHITE_CELLS:
        draw.rectangle(box(RING[cell], MARKER / 2), outline=0, width=hairline)
    draw.rectangle(box(np.zeros(2), WINDOW), outline=0, width=hairline)
    write("Cut out this window.", 12, 6)
    write("Lay the frame flat on the material,", 0, 4)
    write("and photograph all of it with the flash on.", -6, 4)
    draw.rectangle(box(np.array([0, -120]), np.array([50, 0.4])), fill=0)
    write("svcap marker sheet. Print at 100%: this line must be 100 mm long.", -125, 3.2)
    return page


def sheet_pdf(paper: str, comment: str = "") -> bytes:
    file = io.BytesIO()
    page = draw_sheet(paper).convert("1", dither=Image.Dither.NONE)
    page.save(file, "PDF", resolution=600, title="svcap sheet", subject=comment.encode())  # text would become UTF-16
    return file.getvalue()

"""The printed ChArUco board that gives images their poses and their scale.

Its frame is OpenCV's: from the top left corner, x runs right, y down, and z into the paper.
"""

import io
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import cv2
import numpy as np

from vla.config import Bound
from vla.errors import HoneError, suggest

PAPERS = {"a4": (0.210, 0.297), "a3": (0.297, 0.420), "letter": (0.2159, 0.2794)}
DICTIONARIES = tuple(n for n in dir(cv2.aruco) if n.startswith("DICT_") and n == n.upper())
Count = Annotated[int, Bound(lambda x: 3 <= x <= 40, "from 3 to 40")]
Metres = Annotated[float, Bound(lambda x: 0.002 <= x <= 1, "in metres, from 0.002 to 1")]
_MARGIN, _DOTS = 0.006, 600 / 0.0254
"""Metres that a printer leaves, and its dots in one."""


@dataclass
class Board:
    squares: tuple[Count, Count] = (5, 7)
    """Number of squares across and down the board."""
    square_m: Metres = 0.036
    """The side of a square in metres, as measured on the print. It sets the scale of everything."""
    marker_m: Metres | None = None
    """The side of a marker in metres. By default 3/4 of a square, or what the images show."""
    dictionary: str = "DICT_5X5_250"
    """The markers' ArUco dictionary, by its name in OpenCV."""

    def __post_init__(self) -> None:
        self.dictionary = f"DICT_{self.dictionary.strip().upper().removeprefix('DICT_')}"
        if self.dictionary not in DICTIONARIES:
            offer = suggest(self.dictionary, DICTIONARIES)
            raise HoneError(f"There is no dictionary {self.dictionary}. {offer}")
        if (self.marker_m or 0) >= self.square_m:
            raise HoneError("marker_m must be less than square_m. Measure both, in metres.")
        if self.markers > (count := len(dictionary(self.dictionary).bytesList)):
            raise HoneError(
                f"It needs {self.markers} markers, and {self.dictionary} has {count}. "
                "Choose a larger dictionary."
            )

    @property
    def markers(self) -> int:
        return self.squares[0] * self.squares[1] // 2

    @property
    def size(self) -> tuple[float, float]:
        return self.squares[0] * self.square_m, self.squares[1] * self.square_m

    def opencv(self, layout: Literal["current", "old"] = "current") -> Any:
        """Before OpenCV 4.6, a board with an even number of rows began with a white square."""
        marker = self.marker_m or 0.75 * self.square_m
        own = cv2.aruco.CharucoBoard(
            self.squares, self.square_m, marker, dictionary(self.dictionary)
        )
        own.setLegacyPattern(layout == "old")
        return own

    def sheet(self, paper: str) -> bytes:
        """A PDF of one page, which has the board at its true size."""
        from PIL import Image, ImageDraw, ImageFont

        page = PAPERS[paper] if self.size[0] <= self.size[1] else PAPERS[paper][::-1]
        room = min(
            (page[0] - 2 * _MARGIN) / self.squares[0], (page[1] - 4 * _MARGIN) / self.squares[1]
        )
        if self.square_m > room:
            raise HoneError(
                f"The board does not fit on {paper}. Choose another paper=, or a board.square_m "
                f"of at most {int(1000 * room) / 1000}."
            )
        side = 4 * round(self.square_m * _DOTS / 4)  # Whole dots, so that all squares are alike.
        dots = side / self.square_m
        drawn = self.opencv().generateImage([side * count for count in self.squares])
        sheet = Image.new("1", (round(page[0] * dots), round(page[1] * dots)), 1)
        left, top = (np.array(sheet.size) - drawn.shape[::-1]) // 2 - [0, round(_MARGIN * dots)]
        sheet.paste(Image.fromarray(drawn > 127), (int(left), int(top)))
        words = (
            f"Print at 100%, and keep it flat. It must be {1000 * self.size[0]:g} mm wide.\n"
            f"board.squares=[{self.squares[0]},{self.squares[1]}] board.square_m={self.square_m:g} "
            f"board.dictionary={self.dictionary}"
        )
        place = (sheet.width / 2, top + len(drawn) + 0.004 * dots)
        font = ImageFont.load_default(0.003 * dots)
        ImageDraw.Draw(sheet).text(place, words, 0, font, anchor="ma", align="center")
        sheet.save(file := io.BytesIO(), "PDF", resolution=dots * 0.0254)
        return file.getvalue()


def dictionary(name: str) -> Any:
    return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, name))

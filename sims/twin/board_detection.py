"""Detecting the board in an image, and saying what is wrong if it is not as described."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from sims.twin.board import DICTIONARIES, Board, dictionary
from vla.errors import HoneError

Grey = NDArray[np.uint8]
Points = NDArray[np.float64]
Markers = dict[int, Points]
"""Each one's four corners in the image, by its number."""
LEAST = 6
"""Markers by which a board is recognised, and corners by which an image is placed."""
_AGREEING = 0.85
"""The share of the markers that must lie where a layout has them."""


@dataclass(frozen=True)
class DetectedBoard:
    """The board as the images show it."""

    board: Board
    layout: Literal["current", "old"]
    inverted: bool


@dataclass(frozen=True)
class Corners:
    on_board: Points
    """[N, 3], in metres."""
    in_image: Points
    """[N, 2], in pixels, where the middle of the first is 0."""
    blur: float
    """The width of the squares' edges in the worse direction, in pixels."""


def recognise(greys: list[Grey], board: Board) -> DetectedBoard:
    """From the image that shows the most of it."""
    markers, inverted = _most(greys, board.dictionary)
    if not _pattern(markers):
        if _pattern(_most([np.ascontiguousarray(g[:, ::-1]) for g in greys], board.dictionary)[0]):
            raise HoneError(
                "The board is mirrored in the images. Turn off the camera's mirroring, which "
                "webcams and front cameras often have on, or print the board again unmirrored."
            )
        # The smaller dictionaries of a size of marker are the beginning of the largest.
        for name in (n for n in DICTIONARIES if not n.endswith(("_50", "_100", "_250"))):
            if name != board.dictionary and _pattern(own := _most(greys, name)[0]):
                sizes = [n for n in DICTIONARIES if n.rpartition("_")[0] == name.rpartition("_")[0]]
                usual = next((n for n in sizes if n.endswith("_250") and max(own) < 250), name)
                raise HoneError(
                    f"The board's markers are not of {board.dictionary}. "
                    f"Give board.dictionary={usual}."
                )
        raise HoneError(
            "No ChArUco board was found in the images. Print one with hone print-board, lay it "
            f"flat in the scene, and keep at least {LEAST} of its markers sharp and in view."
        )
    columns, white_first, numbers, ratio = _pattern(markers, board.squares[0]) or (0, 0, [], 0)
    rows = _places(max(numbers), columns, white_first)[1] + 1
    if columns != board.squares[0] or rows > board.squares[1] or white_first * board.squares[1] % 2:
        rows += white_first * rows % 2
        raise HoneError(
            f"The board in the images has {columns} squares across and at least {rows} down, "
            f"not {board.squares[0]} and {board.squares[1]}. Give "
            f"board.squares=[{columns},{rows}], or count them if some are out of view."
        )
    if board.marker_m and abs(board.marker_m / board.square_m / ratio - 1) > 0.12:
        raise HoneError(
            f"In the images a marker is {ratio:.2f} of a square, and board.marker_m is "
            f"{board.marker_m / board.square_m:.2f} of board.square_m. Measure both again."
        )
    measured = replace(board, marker_m=board.marker_m or min(ratio, 0.95) * board.square_m)
    return DetectedBoard(measured, "old" if white_first else "current", inverted)


def corners(grey: Grey, shown: DetectedBoard) -> Corners | None:
    """None if too few can be seen to place the camera."""
    board, grey = shown.board.opencv(shown.layout), ~grey if shown.inverted else grey
    found, numbers, *_ = cv2.aruco.CharucoDetector(board).detectBoard(grey)
    if numbers is None or len(numbers) < LEAST or board.checkCharucoCornersCollinear(numbers):
        return None
    on_board, found = board.getChessboardCorners()[numbers.ravel()], found.reshape(-1, 2)
    on_board, found = on_board.astype(np.float64), found.astype(np.float64)
    return Corners(on_board, found, _blur(grey, on_board, found, shown.board))


def _most(greys: list[Grey], name: str) -> tuple[Markers, bool]:
    detector = cv2.aruco.ArucoDetector(dictionary(name))

    def detected(grey: Grey) -> Markers:
        found, numbers, _ = detector.detectMarkers(grey)
        if numbers is None:
            return {}
        return {int(n): np.reshape(own, (4, 2)) for n, own in zip(numbers.flat, found, strict=True)}

    seen = [
        (detected(~g if inverted else g), inverted) for inverted in (False, True) for g in greys
    ]
    return max(seen, key=lambda own: len(own[0]))


def _places(numbers: Any, columns: int, white_first: int) -> Any:
    """The column and the row of markers, which are numbered along the white squares."""
    pair, within = np.divmod(numbers, columns)
    upper = (columns + white_first) // 2
    lower = (within >= upper) * 1
    return 2 * (within - lower * upper) + (1 + white_first + lower) % 2, 2 * pair + lower


def _pattern(markers: Markers, likely: int = 0) -> tuple[int, int, list[int], float] | None:
    """The columns, whether the first square is white, the markers that fit, and their size."""
    if len(markers) < LEAST:
        return None
    numbers, quads = np.array(list(markers)), np.stack(list(markers.values()))
    best, most = None, _AGREEING * len(markers)
    for columns, white_first in product([*[likely] * bool(likely), *range(3, 41)], (0, 1)):
        places = np.stack(_places(numbers, columns, white_first), 1).astype(np.float32)
        back, fits = cv2.findHomography(quads.mean(1), places, cv2.RANSAC, 0.2, maxIters=100)
        if back is None or fits.sum() < most:
            continue
        # Another width can give the same centres, sheared. The markers are then not square.
        flat = cv2.perspectiveTransform(quads[fits.ravel() > 0], back)
        sides = np.median(np.roll(flat, -1, 1) - flat, 0)
        ratio = float(np.linalg.norm(sides, axis=1).mean())
        if np.abs(sides / ratio - [[1, 0], [0, 1], [-1, 0], [0, -1]]).max() < 0.25:
            best = columns, white_first, numbers[fits.ravel() > 0].tolist(), ratio
            most = fits.sum() + 1
    return best


def _blur(grey: Grey, on_board: Points, found: Points, board: Board) -> float:
    """An edge's contrast over its steepest slope, across the middle of each square's side."""
    onto = cv2.findHomography(on_board[:, :2], found)[0]
    margin = (board.square_m - (board.marker_m or 0)) / 2
    widths = []
    for along, across in (np.eye(2), np.eye(2)[::-1]):
        offsets = board.square_m / 2 * along + np.linspace(-0.8, 0.8, 17)[:, None] * margin * across
        lines: Any = cv2.perspectiveTransform(on_board[:, None, :2] + offsets, onto)
        lines += found[:, None] - cv2.perspectiveTransform(on_board[:, None, :2], onto)  # The lens.
        levels = cv2.remap(grey, lines.astype(np.float32), None, cv2.INTER_LINEAR).astype(float)
        slopes = np.abs(np.diff(levels)) / np.linalg.norm(np.diff(lines, axis=1), axis=2)
        widths.append(np.median(np.ptp(levels, axis=1) / (slopes.max(1) + 1e-6)))
    return float(max(widths))

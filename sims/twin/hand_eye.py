"""Hand-eye calibration: where the board lies for the robot, and where a camera is mounted."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from math import degrees
from pathlib import Path
from unicodedata import normalize

import cv2
import numpy as np
from scipy.optimize import least_squares

from sims.twin.board import Board
from sims.twin.calibration import Calibration, View
from sims.twin.optics import Floats, matrix, yawed
from vla.errors import HoneError
from vla.files import read_text

LEAST, TURN = 5, 8.0
"""Poses, and the degrees by which they must vary about two different axes."""
DISAGREEMENT, TILT = 0.005, 2.0
"""The most metres between the images' answers, and degrees between the board and the level."""
_COLUMNS = ("picture", "x", "y", "z", "qw", "qx", "qy", "qz")
_LYING = np.diag([1.0, -1.0, -1.0, 1.0])


@dataclass(frozen=True)
class HandEye:
    camera: Floats
    """The camera's optical frame, in the tool's frame or in the base's."""
    board: Floats
    """The board's frame, in the other of the two."""
    error: float
    """The root mean square of how far from there each image puts the board's corners, in m."""


def seen_from(view: View) -> Floats:
    """The board's frame in the camera's."""
    return _pose(np.append(view.rvec, view.tvec))


def lying(board: Board, x: float, y: float, z: float, yaw: float) -> Floats:
    """The board's frame when it is face up, with its middle there. At 0, its rows run along x."""
    middle = yawed((x, y, z), yaw) @ _LYING
    return middle @ matrix((*np.divide(board.size, -2), 0), (1, 0, 0, 0))


def levelled(pose: Floats, board: Board) -> Floats:
    if (tilt := degrees(np.arccos(np.clip(-pose[2, 2], -1, 1)))) > TILT:
        raise HoneError(
            f"The board comes out tilted by {tilt:.1f}° against the robot's base. It must lie flat "
            "on a table that is level with the base, and the poses must be in the base's frame."
        )
    x, y, z, _ = pose @ [*np.divide(board.size, 2), 0, 1]
    return lying(board, x, y, z, np.arctan2(pose[1, 0], pose[0, 0]))


def hand_eye(found: Calibration, tools: Mapping[str, Floats], *, on_tool: bool) -> HandEye:
    """A camera on the tool has seen a board that lay still; a fixed one, a board on the tool."""
    views = [view for view in found.used if view.name in tools]
    if len(views) < LEAST:
        raise HoneError(
            f"{len(views)} usable images have a pose, and {LEAST} are needed. Check that the "
            f"names in the poses' file are the images', such as {found.used[0].name}."
        )
    # Either way, mover @ camera @ seen is the board, and the same in every image.
    movers = np.array([tools[view.name] for view in views])
    movers, seen = movers if on_tool else np.linalg.inv(movers), np.array([*map(seen_from, views)])
    turns = np.array([cv2.Rodrigues(movers[0, :3, :3].T @ own[:3, :3])[0][:, 0] for own in movers])
    if degrees(np.linalg.svd(turns - turns.mean(0))[1][1] / len(turns) ** 0.5) < TURN:
        raise HoneError(
            "The tool is turned too little, or about one axis alone, which cannot place a camera. "
            "Add poses that are tilted by 25° to each side."
        )
    parts = (list(own) for poses in (movers, seen) for own in (poses[:, :3, :3], poses[:, :3, 3]))
    camera = np.eye(4)
    camera[:3, :3], camera[:3, 3:] = cv2.calibrateHandEye(*parts, method=cv2.CALIB_HAND_EYE_PARK)  # type: ignore[call-overload]
    board = movers[0] @ camera @ seen[0]
    corners = cv2.convertPointsToHomogeneous(found.shown.board.opencv().getChessboardCorners())
    corners = corners.reshape(-1, 4).T

    def moved(change: Floats) -> tuple[Floats, Floats]:
        return camera @ _pose(change[:6]), board @ _pose(change[6:])

    def gaps(change: Floats) -> Floats:
        own, place = moved(change)
        return ((movers @ own @ seen - place) @ corners)[:, :3].ravel()

    finite = np.isfinite(camera).all()
    fit = least_squares(gaps, np.zeros(12), loss="soft_l1", f_scale=1e-3) if finite else None
    error = np.sqrt(3 * np.mean(fit.fun**2)) if fit else np.inf
    if not fit or not error <= DISAGREEMENT:
        raise HoneError(
            f"The images and the poses disagree by {1e3 * error:.0f} mm. Check that each pose is "
            "its image's, that qw is the quaternion's real part, that mount is right, that "
            "board.square_m is as printed, and that the board was not moved."
        )
    return HandEye(*moved(fit.x), float(error))


def read_poses(path: Path) -> dict[str, Floats]:
    """The tool's pose in the base's frame, by image, from a table with a row of headings."""
    lines = [line for line in read_text(path).splitlines() if line.strip(" \t,;")]
    lines = [line for line in lines if not line.lstrip().lower().startswith(("#", "sep="))]
    between = max(",;\t", key=lines[0].count) if lines else ","
    heads, *rows = [
        [cell.strip() for cell in row]
        for row in csv.reader(lines or [""], delimiter=between, skipinitialspace=True)
    ]
    heads = [head.lower() for head in heads]
    if missing := [name for name in _COLUMNS if name not in heads]:
        raise HoneError(
            f"{path} has no column {missing[0]}. Its first row needs {','.join(_COLUMNS)}."
        )
    poses = {}
    for row in rows:
        try:
            name, *cells = (row[heads.index(column)] for column in _COLUMNS)
            plain = (normalize("NFKC", cell).replace("\u2212", "-") for cell in cells)
            numbers = np.array([cell.replace(",", ".") for cell in plain], float)
        except (IndexError, ValueError) as error:
            raise HoneError(f"{path}: the row {','.join(row)} needs seven numbers.") from error
        if not (abs(np.linalg.norm(numbers[3:]) - 1) < 0.02 and np.abs(numbers[:3]).max() < 5):
            raise HoneError(
                f"{path}: {name} needs a place in metres, and a quaternion of length 1."
            )
        if (name := name.replace("\\", "/").rpartition("/")[2]) in poses:
            raise HoneError(f"{path} has {name} twice. Keep one of them.")
        poses[name] = matrix(numbers[:3], numbers[3:])
    return poses


def _pose(vector: Floats) -> Floats:
    """[4, 4], from a rotation vector and then a translation."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = cv2.Rodrigues(vector[:3])[0], vector[3:]
    return pose

"""Pictures of a board by a known camera, traced through its lens ray by ray."""

import functools

import cv2
import numpy as np
from PIL import Image

from sims.twin.board import Board
from sims.twin.lens import Lens

LENS = Lens(610.0, 606.0, 330.0, 232.0, (0.09, -0.2, 0.002, -0.001, 0.0), 640, 480)
BOARD, _DOTS, _EDGE = Board(), 120, 60


def poses(count=12, tilt=0.6, board=BOARD):
    chance, centre = np.random.default_rng(0), np.array([*np.divide(board.size, 2), 0])
    for turn in np.linspace(0, 2 * np.pi, count, endpoint=False):
        lean = cv2.Rodrigues(tilt * np.array([np.cos(turn), np.sin(turn), 0]))[0]
        rotation = lean @ cv2.Rodrigues(np.array([0, 0, chance.uniform(1, 2)]))[0]
        place = chance.uniform([-0.07, -0.04, 0.36], [0.07, 0.04, 0.44])
        yield rotation, place - rotation @ centre


@functools.cache
def rays(lens):
    pixels = np.mgrid[: 2 * lens.width, : 2 * lens.height].T.reshape(-1, 1, 2) / 2 - 0.25
    flat = cv2.undistortPoints(pixels, *lens.arrays).reshape(2 * lens.height, 2 * lens.width, 2)
    return np.pad(flat, [(0, 0), (0, 0), (0, 1)], constant_values=1).astype(np.float32)


def picture(pose, board=BOARD, layout="current", lens=LENS):
    size = [_DOTS * count + 2 * _EDGE for count in board.squares]
    paper = board.opencv(layout).generateImage(size, marginSize=_EDGE)
    back = np.linalg.inv(np.column_stack([pose[0][:, :2], pose[1]]))
    hit = cv2.transform(rays(lens), back)
    places = hit[..., :2] / hit[..., 2:] * (_DOTS / board.square_m) + _EDGE - 0.5
    fine = cv2.remap(paper // 4 * 3 + 30, places, None, cv2.INTER_LINEAR, borderValue=120)
    grey = cv2.GaussianBlur(cv2.resize(fine, (lens.width, lens.height), None, 0, 0, 3), (0, 0), 0.6)
    noise = np.random.default_rng(0).integers(0, 6, grey.shape, np.uint8)
    return np.repeat((grey + noise)[..., None], 3, 2)


def save(folder, pictures):
    folder.mkdir()
    for number, own in enumerate(pictures):
        Image.fromarray(own).save(folder / f"{number}.jpg", quality=95)
    return folder

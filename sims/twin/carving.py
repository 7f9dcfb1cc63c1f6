"""What stands on the table, carved from its silhouettes. It finds no hollows.

An object shows by its parallax: around it, some images see it where the others see the table. That
tells its colours, by which it is told from the table where it hides that in every image.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

from sims.twin.optics import Floats
from sims.twin.table import Mask, Pixels, PosedImage, TableView

TALLEST = 0.25
_ODD = 16
"""Levels by which an image differs from the others, where it does not see the table."""
_SMALLEST = 0.008, 0.003
"""The width and the height of the smallest object, in metres."""
_VOTES = 1.25
"""A cell goes when the table is seen through it by more than this many images."""
_BINS = 32


@dataclass(frozen=True)
class VoxelGrid:
    filled: Floats
    """[z, y, x]: above a half within it. It is empty all round."""
    origin: Floats
    """The middle of the first cell."""
    step: float


def silhouettes(flat: TableView, board: Mask) -> Floats:
    """[V, count, count]: the probability that each image sees anything but the table there."""
    near = np.ones((5, 5), np.uint8)
    low, high = cv2.erode(flat.usual, near), cv2.dilate(flat.usual, near)
    beyond = (np.maximum(cv2.subtract(own, high), cv2.subtract(low, own)) for own in flat.views)
    odd = flat.seen & np.stack([own.max(-1) > _ODD for own in beyond])
    count = flat.seen.sum(0)
    share = odd.sum(0) / count.clip(1) * (count >= len(odd) / 2) * ~board
    rings = ndimage.binary_closing(ndimage.binary_opening(share > 0.17, near[:3, :3]), near, 3)
    labels, _ = ndimage.label(rings)
    marked = odd.copy()
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        cells = np.argwhere(labels[box] == number) + np.array([own.start for own in box])
        if len(cells) * flat.grid.step**2 < _SMALLEST[0] ** 2:
            continue
        outline = cells[:, ::-1] * flat.grid.step + flat.grid.origin
        within, around = (flat.grid.covering(outline, margin) for margin in (0.004, 0.04))
        around &= count > 2
        table = flat.usual[around & ~within & (share < 0.17)]
        theirs = flat.views[:, around][(odd & (share < 0.3) & ~board)[:, around]]
        if len(table) and len(theirs):
            is_object = _classifier(theirs, table)
            hidden = ndimage.binary_opening(is_object[_bins(flat.usual)] & within & ~board, near)
            hidden = ndimage.binary_dilation(ndimage.binary_fill_holes(hidden), near, 2)
            marked[:, hidden] = is_object[_bins(flat.views[:, hidden])]
    cleaned = (ndimage.binary_fill_holes(cv2.medianBlur(own.view(np.uint8), 5)) for own in marked)
    soft = np.stack([cv2.GaussianBlur(own.astype(np.float32), (0, 0), 1) for own in cleaned])
    return np.where(flat.seen, soft, 1)


def carve(flat: TableView, masks: Floats, images: Sequence[PosedImage]) -> Iterator[VoxelGrid]:
    """Each object that stands free, within view of most of the images."""
    grid, viewpoints = flat.grid, np.array([image.pose[:3, 3] for image in images])
    viewpoints = np.c_[grid.cells(viewpoints), viewpoints[:, 2] / grid.step]
    watched = flat.seen.mean(0) >= 0.5
    feet = (_slice(masks, viewpoints, 1.5, (0, 0), watched.shape) > 0.5) & watched
    labels, _ = ndimage.label(ndimage.binary_opening(feet, np.ones((5, 5))))
    taken = np.zeros_like(feet)
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        foot = labels == number
        if (taken & foot).any() or not watched[ndimage.binary_dilation(foot, iterations=3)].all():
            continue
        margin = round(0.06 / grid.step)
        box = tuple(slice(max(own.start - margin, 0), own.stop + margin) for own in box)
        corner, layers = (box[1].start, box[0].start), [foot[box] * 0.0]
        below = foot[box]
        while below.any() and len(layers) * grid.step <= TALLEST:
            layer = _slice(masks, viewpoints, len(layers) - 0.5, corner, below.shape)
            parts, _ = ndimage.label(layer > 0.5)
            below = np.isin(parts, parts[below & (parts > 0)])
            layers.append(layer * ndimage.binary_dilation(below, iterations=2))
        filled = np.stack(layers)
        if below.any() or (filled > 0.5)[:, [0, -1]].any() or (filled > 0.5)[..., [0, -1]].any():
            continue  # The robot, or a wall.
        filled[1] = filled[2]
        filled[_top(filled, viewpoints, corner) + 1 :] = 0
        height = (filled > 0.5).any((1, 2)).sum() * grid.step
        if height >= _SMALLEST[1] and foot.sum() * grid.step**2 >= _SMALLEST[0] ** 2:
            taken[box] |= filled[1] > 0.5
            origin = np.array([*grid.origin + np.multiply(corner, grid.step), -grid.step / 2])
            yield VoxelGrid(filled, origin, grid.step)


def _slice(masks: Floats, viewpoints: Floats, height: float, corner: Any, shape: Any) -> Floats:
    """Occupancy at `height`, from the column and row `corner`. All lengths are in cells."""
    votes = np.zeros(shape, np.float32)
    for mask, viewpoint in zip(masks, viewpoints, strict=True):
        if viewpoint[2] > 1.2 * height:
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            down = _onto_table(viewpoint, height, corner)
            votes += 1 - cv2.warpAffine(mask, down, shape[::-1], flags=flags, borderValue=1)
    return (1 - votes / (2 * _VOTES)).clip(0, 1)


def _onto_table(viewpoint: Floats, height: float, corner: Any) -> Floats:
    scale = viewpoint[2] / (viewpoint[2] - height)
    return np.c_[scale * np.eye(2), viewpoint[:2] + scale * (corner - viewpoint[:2])]


def _top(filled: Floats, viewpoints: Floats, corner: Any) -> int:
    """The last layer that the silhouettes call for.

    Above a flat top is a roof that no image can see beneath, and that adds to no silhouette.
    """
    gains, rows, columns = np.zeros(len(filled)), *filled.shape[1:]
    for viewpoint in viewpoints[viewpoints[:, 2] > 1.2 * len(filled)]:
        corners = np.array([[0, columns], [0, rows], [1, 1]])
        ends = np.hstack([_onto_table(viewpoint, h, corner) @ corners for h in (0, len(filled))])
        size = np.ceil(np.ptp(ends, axis=1)).astype(int).tolist()
        covered, areas = np.zeros(size[::-1], np.float32), []
        for number, layer in enumerate(filled.astype(np.float32)):
            down = _onto_table(viewpoint, number - 0.5, corner)
            down[:, 2] -= ends.min(1)
            areas.append(np.maximum(covered, cv2.warpAffine(layer, down, size), out=covered).sum())
        gains += np.diff(areas, prepend=0)
    # What a layer would add if the object went on straight up is in proportion to its width.
    widths = np.sqrt((filled > 0.5).sum((1, 2))).clip(1)
    rates = gains / widths * (widths > 3)
    return int(np.flatnonzero(rates >= 0.45 * np.median(rates[2:5]))[-1])


def _bins(colours: Pixels) -> Any:
    return tuple(np.moveaxis(colours // (256 // _BINS), -1, 0))


def _classifier(theirs: Pixels, table: Pixels) -> Mask:
    """For each bin of colour, whether it is an object's. The table may be in shadow."""
    shaded = np.concatenate([table * light for light in (1, 1, 1, 0.9, 0.8, 0.7, 0.6, 0.5)])
    densities = []
    for colours in (theirs, shaded.astype(np.uint8)):
        counts = np.zeros((_BINS,) * 3)
        np.add.at(counts, _bins(colours), 1 / len(colours))
        densities.append(ndimage.gaussian_filter(counts, 0.8))
    return densities[0] + 1e-4 > densities[1]

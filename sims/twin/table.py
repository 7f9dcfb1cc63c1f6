"""The images projected onto the table's plane, where they agree except at objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sims.twin.lens import Lens
from sims.twin.optics import Floats, project

Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]
_MAX_DISAGREEMENT = 28
"""Levels by which the images may differ on average, where they show the table."""


@dataclass(frozen=True)
class PosedImage:
    name: str
    pixels: Pixels
    lens: Lens
    """For these pixels."""
    pose: Floats
    """The pose of the camera's optical frame, where the table is at z = 0."""

    def sample(self, points: Floats, blur: float = 0.0) -> tuple[Pixels, Mask]:
        """The colours at `points` [H, W, 3], and which of them are in the image."""
        spots = np.nan_to_num(project(points, self.pose, self.lens), nan=-9).astype(np.float32)
        inside = ((spots >= 1) & (spots < np.array(self.pixels.shape[1::-1]) - 2)).all(-1)
        source = cv2.GaussianBlur(self.pixels, (0, 0), blur) if blur else self.pixels
        return np.asarray(cv2.remap(source, spots, None, cv2.INTER_LINEAR)), inside


@dataclass(frozen=True)
class Grid:
    """Square cells on the table. Columns run along x, and rows along y."""

    origin: Floats
    """The middle of the first."""
    step: float
    count: int

    @staticmethod
    def around(middle: Any, reach: float, count: int) -> "Grid":
        step = 2 * reach / count
        return Grid(np.asarray(middle[:2]) - reach + step / 2, step, count)

    def points(self) -> Floats:
        x, y = np.meshgrid(*(self.origin[:, None] + self.step * np.arange(self.count)))
        return np.stack([x, y, 0 * x], -1).astype(np.float32)

    def cells(self, points: Any) -> Floats:
        return (np.asarray(points)[..., :2] - self.origin) / self.step

    def covering(self, outline: Any, margin: float) -> Mask:
        """The cells within `margin` of the convex hull of some points."""
        hull = cv2.convexHull(self.cells(outline).round().astype(np.int32))
        mask = cv2.fillConvexPoly(np.zeros((self.count,) * 2, np.uint8), hull, 1)
        return cv2.polylines(mask, [hull], True, 1, max(round(2 * margin / self.step), 1)) > 0


@dataclass(frozen=True)
class TableView:
    grid: Grid
    views: Pixels
    """[V, count, count, 3], with their exposures made alike."""
    seen: Mask
    """[V, count, count]."""
    usual: Pixels
    """The median of `views`."""
    gains: Floats
    """[V, 3]: by which each image was multiplied, in its middle."""


def flatten(images: Sequence[PosedImage], grid: Grid) -> TableView:
    points, sampled = grid.points(), []
    middle = points[grid.count // 2, grid.count // 2]
    for image in images:
        pixel = np.linalg.norm(image.pose[:3, 3] - middle) / image.lens.fx
        sampled.append(image.sample(points, 0.4 * grid.step / pixel))
    views, seen = (np.stack(own) for own in zip(*sampled, strict=True))
    few = np.s_[:, ::8, ::8]
    rough, gains = _median(views[few], seen[few]), []
    for image, view, own, inside in zip(images, views, views[few], seen[few], strict=True):
        # Exposure, white balance and dark corners: a quadratic over the image, for each colour.
        spots = project(points[::8, ::8], image.pose, image.lens) / image.pixels.shape[1::-1] - 0.5
        x, y = np.nan_to_num(spots).clip(-0.5, 0.5).transpose(2, 0, 1)
        terms = np.stack([1 + 0 * x, x, y, x * x, x * y, y * y], -1)
        ratios, used = np.log((rough + 8.0) / (own + 8.0)), inside & (seen[few].sum(0) > 2)
        weights = np.zeros((6, 3))
        weights[0] = np.median(ratios[used], 0) if used.any() else 0
        for limit in (0.2, 0.1):
            fits = used & (np.abs(ratios - terms @ weights).max(-1) < limit)
            if fits.sum() > 200:
                weights = np.linalg.lstsq(terms[fits], ratios[fits])[0]
        field = np.exp((terms @ weights).clip(-1, 1)).astype(np.float32)
        view[:] = (view * cv2.resize(field, view.shape[:2])).clip(0, 255)
        gains.append(np.exp(weights[0]))
    return TableView(grid, views, seen, _median(views, seen), np.array(gains))


def texture(flat: TableView, hidden: Mask) -> tuple[Pixels, Mask]:
    """The bare table, and where that was really seen. The rest is made up from its surroundings."""
    count, disagreement = flat.seen.sum(0), np.zeros(hidden.shape, np.float32)
    for view, seen in zip(flat.views, flat.seen, strict=True):
        disagreement += seen * cv2.absdiff(view, flat.usual).max(-1)
    doubtful = cv2.blur(disagreement / count.clip(1), (9, 9)) > _MAX_DISAGREEMENT
    unknown = (hidden | doubtful | (count < 2)).astype(np.uint8)
    known = ~cv2.dilate(unknown, np.ones((7, 7))).astype(bool)
    colours = flat.usual.astype(np.float32)
    smooth = _inpaint(colours, known.astype(np.float32))
    detail, left = (colours - cv2.GaussianBlur(smooth, (0, 0), 6)) * known[..., None], ~known
    ways = [way for way in product((0, -1, 1), repeat=2) if any(way)]
    for stride, way in product((0.08, 0.16, 0.32), sorted(ways, key=np.linalg.norm)):
        shift = tuple(round(stride * len(known)) * own for own in way)
        lent = left & np.roll(known, shift, (0, 1))
        smooth[lent] += np.roll(detail, shift, (0, 1))[lent]
        left &= ~lent
    return smooth.clip(0, 255).astype(np.uint8), known


def _median(views: Pixels, seen: Mask) -> Pixels:
    count, middle = seen.sum(0), np.empty_like(views[0])
    for channel in range(3):
        ranked = np.sort(np.where(seen, views[..., channel], 255), axis=0, kind="stable")
        middle[..., channel] = np.take_along_axis(ranked, count[None] // 2, 0)[0]
    return middle


def _inpaint(colours: Any, known: Any) -> Any:
    """`colours`, with the unknown ones taken from ever coarser copies."""
    if known.min() == 1 or min(known.shape) < 2:
        return colours
    weights = cv2.pyrDown(known)
    coarse = cv2.pyrDown(colours * known[..., None]) / weights.clip(1e-6)[..., None]
    coarse = cv2.resize(_inpaint(coarse, (4 * weights).clip(max=1)), known.shape[::-1])
    return known[..., None] * colours + (1 - known[..., None]) * coarse

"""How well a shape explains the images' silhouettes, and the box that explains them best."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import cv2
import numpy as np
import trimesh
from scipy import ndimage
from scipy.optimize import least_squares

from sims.twin.meshes import Mesh
from sims.twin.optics import Floats, transformed, yawed
from sims.twin.table import PosedImage, TableView

_CORNERS = np.array([*product((-0.5, 0.5), (-0.5, 0.5), (0, 1))])
_BOXY = 0.0012
"""An object is a box if three quarters of that box's outline is within this of the silhouettes."""


class Outlines:
    """Distances are in metres across the line of sight, and positive outside a silhouette."""

    def __init__(self, flat: TableView, masks: Floats, images: Sequence[PosedImage]) -> None:
        self._grid, self._seen = flat.grid, flat.seen
        self._viewpoints = [image.pose[:3, 3] for image in images]
        self._fields = [_signed(mask > 0.5) * flat.grid.step for mask in masks]

    def boxed(self, carved: Mesh) -> Mesh:
        """A box, if it is one. Carving leaves a side bulging if no image looks along it."""
        middle, sides, angle = cv2.minAreaRect(carved.vertices[:, :2].astype(np.float32))
        guess = np.array([*middle, *sides, carved.extents[2], np.radians(angle) / 50])
        views = range(len(self._viewpoints))
        rims = [
            cv2.convexHull(self._cast(_box(guess), n), returnPoints=False).ravel() for n in views
        ]

        def gaps(box: Floats) -> Floats:
            along, found = np.linspace(0.1, 0.9, 5)[:, None, None], []
            for number, rim in enumerate(rims):
                ends = self._cast(_box(box), number, np.float64)[rim]
                outline = ends + along * (np.roll(ends, 1, 0) - ends)
                found.append(self._gaps(outline.reshape(-1, 2), number))
            return np.nan_to_num(np.concatenate(found))

        fit = least_squares(gaps, guess, loss="cauchy", f_scale=1e-3, x_scale=1e-3)
        if np.quantile(np.abs(fit.fun), 0.75) > _BOXY or np.abs(fit.x - guess)[:5].max() > 0.02:
            return carved
        return trimesh.convex.convex_hull(_box(fit.x))

    def errors(self, vertices: Floats, faces: Any) -> list[float]:
        """For each image, the median distance of the mesh's outline from the silhouette's."""
        found = []
        for number in range(len(self._viewpoints)):
            drawn = np.zeros(self._seen.shape[1:], np.uint8)
            for face in (16 * self._cast(vertices, number)[faces]).clip(-1e6, 1e6).astype(np.int32):
                cv2.fillConvexPoly(drawn, face, 1, shift=4)
            rim = np.argwhere(drawn > cv2.erode(drawn, None))[:, ::-1]  # type: ignore[call-overload]
            gaps = np.abs(self._gaps(rim, number))
            found.append(float(np.nanmedian(gaps)) if np.isfinite(gaps).any() else np.nan)
        return found

    def _cast(self, points: Floats, number: int, kind: Any = np.float32) -> Any:
        """The cells of the table that they hide from that image."""
        viewpoint = self._viewpoints[number]
        scale = viewpoint[2] / (viewpoint[2] - points[:, 2:]).clip(1e-3)
        return self._grid.cells(viewpoint + scale * (points - viewpoint)).astype(kind)

    def _gaps(self, cells: Any, number: int) -> Floats:
        at, viewpoint = cells.T[::-1], self._viewpoints[number]
        gaps = ndimage.map_coordinates(self._fields[number], at, np.float64, 1, "nearest")
        seen = ndimage.map_coordinates(self._seen[number].view(np.uint8), at, order=0) > 0
        # A slanting view stretches the table along one way. This is the mean of the two.
        away = np.linalg.norm(cells * self._grid.step + self._grid.origin - viewpoint[:2], axis=1)
        return np.where(seen, gaps * np.sqrt(viewpoint[2] / np.hypot(viewpoint[2], away)), np.nan)


def _box(box: Floats) -> Floats:
    """From its x and y, its extents, and its yaw in units that move a corner about as much."""
    return transformed(_CORNERS * box[2:5], yawed((*box[:2], 0), 50 * box[5]))


def _signed(mask: Any) -> Floats:
    outside, inside = (
        cv2.distanceTransform(own.view(np.uint8), cv2.DIST_L2, 5) for own in (~mask, mask)
    )
    return np.where(mask, 0.5 - inside, outside.clip(max=1e3) - 0.5)

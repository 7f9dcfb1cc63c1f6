"""The HDF5 layout of ALOHA, Mobile ALOHA and ACT's simulator: one file for each episode."""

import cv2
import h5py
import numpy as np
from numpy.typing import NDArray

from vla.data.formats import images
from vla.data.formats.hdf5_files import columns
from vla.data.formats.hdf5_layouts import Hdf5Layout
from vla.data.formats.tables import Dialect, EpisodeTable, LazyColumn, under
from vla.data.limits import MAX_SIDE
from vla.errors import HoneError

_ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
_JOINTS = tuple(f"{side}_{joint}" for side in ("left", "right") for joint in _ARM)
_BASE = ("base_linear_velocity", "base_angular_velocity")
_MAX_JPEG = 2**26


class AlohaLayout(Hdf5Layout):
    def _index(self, file: h5py.File) -> None:
        self.names, mobile = [""], "base_action" in file
        self.dialect = Dialect(
            "Mobile ALOHA HDF5" if mobile else "ALOHA HDF5",
            "observations",
            state=("observations/qpos",),
            action=("action", "base_action") if mobile else ("action",),
            names={"action": _JOINTS, "observations/qpos": _JOINTS, "base_action": _BASE},
            notes=["ALOHA's own scripts record at 50 Hz, and others copy its layout at any rate."],
        )

    def table(self, number: int) -> EpisodeTable:
        found = columns(self.file)
        for name, column in found.items():
            if under(name, "observations/images") and len(column.shape) <= 2 and len(column):
                found[name] = _decoded(name, column)
        return EpisodeTable(found, self.dialect)


def _decoded(name: str, column: LazyColumn) -> LazyColumn:
    """From rows of JPEG. Each marks its own end, so the padding needs no `compress_len`."""
    sides = images.sides(_bytes(column, 0)) if column.width <= _MAX_JPEG else None
    if not sides or max(sides) > MAX_SIDE:
        raise HoneError(f"the first frame of {name} is no whole JPEG or PNG")

    def frame(row: int) -> NDArray[np.uint8]:
        # The recorder hands RGB to OpenCV as if it were BGR, so OpenCV's "BGR" is RGB again.
        data = _bytes(column, row)
        image = images.decoded(data, cv2.IMREAD_COLOR) if images.sides(data) == sides else None
        if image is None:
            raise HoneError(f"frame {row} of {name} is no whole image of {sides[0]}x{sides[1]}")
        return image

    shape = (len(column), *sides, 3)
    return LazyColumn(shape, np.dtype(np.uint8), lambda a, b: np.stack([*map(frame, range(a, b))]))


def _bytes(column: LazyColumn, row: int) -> bytes:
    cell = column.read(row, row + 1)[0]
    return cell if isinstance(cell, bytes) else np.asarray(cell).tobytes()

"""Puts the states of a batch into one MuJoCo model, for renderers that draw them one by one."""

from collections.abc import Iterator, Mapping
from typing import Any

import mujoco
from numpy.typing import NDArray

Fields = Mapping[str, NDArray[Any]]


def posed(
    model: mujoco.MjModel, data: mujoco.MjData, rows: slice, state: Fields, fields: Fields
) -> Iterator[int]:
    """Each of `rows`, while `data` has its `state` and `model` its `fields`."""
    slots = [(getattr(data, name), values) for name, values in state.items()]
    slots += [(getattr(model, name), values) for name, values in fields.items()]
    for row in range(rows.start, rows.stop):
        for slot, values in slots:
            slot[:] = values[row]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_camlight(model, data)
        yield row

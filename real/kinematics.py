"""Where the fingertips of an arm that takes joints are, by MuJoCo's forward kinematics."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from real.robot import Tool
from vla.errors import HoneError, suggest
from vla.files import user_path


class Kinematics:
    def __init__(self, tool: Tool, joints: Sequence[str]) -> None:
        import mujoco

        shipped = Path(str(resources.files("sims.robots"))) / tool.model
        path = own if (own := user_path(tool.model)).exists() or not shipped.exists() else shipped
        try:
            model = mujoco.MjModel.from_xml_path(str(path))
        except ValueError as error:
            raise HoneError(f"robot.tool.model={tool.model} does not load: {error}") from error
        bodies = [model.body(number).name for number in range(1, model.nbody)]
        known = [model.joint(number).name for number in range(model.njnt)]
        for name, names in ((tool.body, bodies), *((joint, known) for joint in joints)):
            if name not in names:
                raise HoneError(f"{tool.model} has no {name!r}. {suggest(name, names)}")
        self._mujoco, self._model, self._data = mujoco, model, mujoco.MjData(model)
        self._angles = [model.joint(name).qposadr[0] for name in joints]
        self._rates = [model.joint(name).dofadr[0] for name in joints]
        self._body, self._tip = model.body(tool.body).id, np.array(tool.tip)

    def fingertips(self, joints: NDArray[np.float64]) -> NDArray[np.float64]:
        data = self._data
        data.qpos[self._angles] = joints
        self._mujoco.mj_kinematics(self._model, data)
        return data.xpos[self._body] + data.xmat[self._body].reshape(3, 3) @ self._tip

    def jacobian(self, joints: NDArray[np.float64]) -> NDArray[np.float64]:
        """[3, joints]."""
        tip, whole = self.fingertips(joints), np.zeros((3, self._model.nv))
        self._mujoco.mj_comPos(self._model, self._data)
        self._mujoco.mj_jac(self._model, self._data, whole, None, tip, self._body)
        return whole[:, self._rates]

"""The model's position servos in Genesis, acting as they do in MuJoCo."""

from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor


class Servos:
    """A servo at its torque limit has no damping, but Genesis would still integrate some.

    The joint would then seem heavier by `kv * timestep`, which is more than a small arm's whole
    inertia. So for such a step, the damping's torque is moved into the target.
    """

    def __init__(self, solver: Any, model: mujoco.MjModel, device: torch.device) -> None:
        def floats(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        def bounds(limited: np.ndarray, limits: np.ndarray) -> Tensor:
            return floats(np.where(limited[:, None], limits, [-np.inf, np.inf]).T)

        joints, self._solver = model.actuator_trnid[:, 0], solver
        self._dofs = torch.tensor(model.jnt_dofadr[joints], device=device).long()
        self._zero = floats(model.qpos0[model.jnt_qposadr[joints]])
        self._kp, self._kv = floats(-model.actuator_biasprm[:, 1:3].T)
        self._targets = bounds(model.actuator_ctrllimited, model.actuator_ctrlrange)
        self._torques = bounds(model.actuator_forcelimited, model.actuator_forcerange)

    def steer(self, control: Tensor) -> None:
        """Apply `ctrl` [B, nu] in the next step."""
        solver, dofs = self._solver, self._dofs
        target = control.clamp(*self._targets) - self._zero
        drag = self._kv * solver.get_dofs_velocity(dofs)
        torque = self._kp * (target - solver.get_dofs_position(dofs)) - drag
        saturated = torque != torque.clamp(*self._torques)
        solver.set_dofs_kv(self._kv * ~saturated, dofs)
        solver.control_dofs_position(torch.where(saturated, target - drag / self._kp, target), dofs)

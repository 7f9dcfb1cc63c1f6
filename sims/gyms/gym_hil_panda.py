"""gym-hil's PandaPickCube with no OpenGL until it draws, and an expert. For workers only."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import gymnasium
import mujoco
import numpy as np
from gym_hil.mujoco_gym_env import MAX_GRIPPER_COMMAND  # type: ignore[import-not-found]
from numpy.typing import NDArray

_ID = "gym_hil/PandaPickCube-v0"
_STEP = 0.025
"""Metres that an action of 1 moves the tool's target."""


class HeadlessPickCube(gymnasium.Wrapper[Any, Any, Any, Any]):
    """gym-hil makes a renderer and draws a frame for each env, even with no images to observe."""

    def __init__(self, **options: Any) -> None:
        spec = gymnasium.spec(_ID)
        make: Any = gymnasium.envs.registration.load_env_creator(str(spec.entry_point))
        with mock.patch.object(mujoco, "Renderer"):
            super().__init__(make(**spec.kwargs | {"reset_delay_seconds": 0.0} | options))
        core: Any = self.unwrapped
        self._core, core._viewer = core, None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, info | self._gripper()

    def step(self, action: Any) -> Any:
        *rest, info = self.env.step(action)
        return *rest, info | self._gripper()

    def render(self) -> Any:
        """From its front camera."""
        core, size = self._core, self._core._render_specs
        core._viewer = core._viewer or mujoco.Renderer(core.model, size.height, size.width)
        core._viewer.update_scene(core.data, camera="front")
        return core._viewer.render()

    def _gripper(self) -> dict[str, Any]:
        """Its observation has the command from 0, open, to 255. Hone's states grow as it opens."""
        return {"gripper_opening": 1 - self._core.get_gripper_pose() / MAX_GRIPPER_COMMAND}


def expert(env: gymnasium.Env[Any, Any]) -> Callable[[Any], NDArray[Any]]:
    return _pick


def _pick(observation: dict[str, NDArray[Any]]) -> NDArray[Any]:
    """It has no memory. The gripper closes over three steps, so its command says when to lift."""
    robot = observation["agent_pos"]
    reach, closed = observation["environment_state"] - robot[15:18], robot[14] / MAX_GRIPPER_COMMAND
    aside = np.linalg.norm(reach[:2])
    margin = 0.012 + 0.018 * (closed > 0.1)
    around = aside < margin and abs(reach[2]) < margin
    if around and closed > 0.95:
        return np.array([0, 0, 1, 2])
    # It comes down a funnel: the further from the cube, the higher the hand stays.
    reach[2] += np.clip(1.5 * (aside - 0.01), 0, 0.06) + 0.04 * (closed > 0.1 and not around)
    motion = 0.35 * reach / _STEP
    return np.append(motion / max(1, np.abs(motion).max()), 1.34 if around else 0)


gymnasium.register(
    "Hone/PandaPickCube-v0",
    lambda **options: HeadlessPickCube(**options),
    max_episode_steps=gymnasium.spec(_ID).max_episode_steps,
)

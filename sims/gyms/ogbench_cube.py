"""OGBench's cube-single with seeds that repeat, and its oracle. Only workers import this."""

import copy
import functools
import json
from collections.abc import Callable
from typing import Any

import gymnasium
import mujoco
import numpy as np
from ogbench.manipspace.envs.cube_env import CubeEnv  # type: ignore[import-not-found]
from ogbench.manipspace.oracles.markov.cube_markov import (  # type: ignore[import-not-found]
    CubeMarkovOracle,
)

_OFFICIAL = gymnasium.spec("cube-single-singletask-v0")


class SeededCube(CubeEnv):  # type: ignore[misc]
    """`reset(seed=s)` gives OGBench's own start for `s`, and the same episode each time.

    OGBench's reset takes two steps of unseeded random actions, which leave a trace in the solver.
    """

    action_space: Any = None

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.action_space = super().action_space
        self.reset(seed=0)  # It has no model before.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.action_space.seed(seed)
        return super().reset(seed=seed, options=options)

    def add_object_info(self, info: dict[str, Any]) -> None:
        super().add_object_info(info)
        info["proprio/gripper_width"] = 1 - info["proprio/gripper_opening"]  # That is 1 when shut.
        # A cube looks the same after a quarter turn, so no camera can tell its yaw itself.
        turn = 4 * info["privileged/block_0_yaw"][0]
        info["privileged/block_0_heading"] = np.array([np.cos(turn), np.sin(turn)])


def make(reward_task_id: int, **options: Any) -> SeededCube:
    """Envs share one model, which takes a second and 130 MB, unless each would recolour it."""
    if options.get("visualize_info", True):
        return SeededCube(reward_task_id=reward_task_id, **options)
    env = copy.copy(original := _original(json.dumps(options, sort_keys=True)))
    env._data, env.action_space = mujoco.MjData(env.model), copy.deepcopy(original.action_space)
    env._reward_task_id = reward_task_id or original._reward_task_id
    env.reset(seed=0)
    return env


@functools.cache
def _original(options: str) -> SeededCube:
    return SeededCube(reward_task_id=0, **json.loads(options))  # 0 asks for its default task.


def expert(env: gymnasium.Env[Any, Any]) -> Callable[[Any], Any]:
    """The oracle reads its target from keys that only OGBench's data collection mode fills in."""
    core: Any = env.unwrapped
    oracle = CubeMarkovOracle(env=env)
    oracle.reset(None, None)
    target = {
        "privileged/target_block": 0,
        "privileged/target_block_pos": core.cur_task_info["goal_xyzs"][0],
        "privileged/target_block_yaw": [0.0],
    }
    return lambda observation: oracle.select_action(observation, core.compute_ob_info() | target)


gymnasium.register(
    "Hone/CubeSingle-v0",
    lambda **options: make(**options),
    max_episode_steps=_OFFICIAL.max_episode_steps,
    kwargs=_OFFICIAL.kwargs,
)

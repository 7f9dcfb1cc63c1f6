"""Meta-World as a Gymnasium environment whose seed decides its start. Only workers import this.

Its episodes are Meta-World's own, step for step. What it leaves out is work that changes nothing.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP
from metaworld.utils import reward_utils
from numpy.typing import NDArray

Array = NDArray[np.float64]
_PLACES = ("body_pos", "site_pos", "cam_pos")
"""All that a reset changes in a model, and the cameras."""


class SeededMetaWorld(gymnasium.Wrapper[Any, Any, Any, Any]):
    """`reset(seed=s)` gives the start of Meta-World's `goal_observable` env made with `seed=s`.

    Meta-World itself ignores the seed of a reset, and draws from the same 50 starts throughout.
    """

    def __init__(
        self,
        task: str,
        *,
        dense: bool = True,
        idle_steps: int = 0,
        camera_positions: dict[str, Sequence[float]] | None = None,
        **options: Any,
    ) -> None:
        """Unless `dense`, the reward is not worked out, and `info` has the success alone."""
        self.task, self._dense, self._idle_steps = task, dense, idle_steps
        self._core = core = _task_class(task)(**options)
        core._set_task_called, core._partially_observable = True, False
        core.max_path_length += idle_steps
        if not dense:
            core._gripper_caging_reward = _nothing
        del core.sawyer_observation_space  # It is cached, and would clip the goal to zero.
        for camera, position in (camera_positions or {}).items():
            core.model.camera(camera).pos = position
        self._first = self._places = _places(core.model)
        super().__init__(core)
        self.observation_space = core.sawyer_observation_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            np.random.seed(seed)
        core = self._core
        _place(core.model, self._first)
        # Meta-World builds the scene twice in a reset, and it takes two resets to draw one and
        # keep it. Only the last build's physics is not thrown away.
        core._freeze_rand_vec, core.simulates = False, False
        core.reset()
        core._freeze_rand_vec = True
        core.reset_model()
        core.simulates = True
        observation, info = MujocoEnv.reset(core)
        core._prev_obs = observation[18:36] = observation[:18].copy()
        self._places = _places(core.model)
        for left in reversed(range(self._idle_steps)):
            if left < 2 or self._dense:  # An observation has the last two steps.
                observation = self.step(np.zeros(4, np.float32))[0]
            else:
                core.idle()
        return observation, info

    def step(self, action: Any) -> Any:
        core = self._core
        _place(core.model, self._places)
        if self._dense:
            return core.step(action)
        tolerance, reward_utils.tolerance = reward_utils.tolerance, _nothing
        try:
            observation, _, terminated, truncated, info = core.step(action)
        finally:
            reward_utils.tolerance = tolerance
        return observation, 0.0, terminated, truncated, {"success": info["success"]}


def expert(env: gymnasium.Env[Any, Any]) -> Callable[[Any], Any]:
    return ENV_POLICY_MAP[env.get_wrapper_attr("task")]().get_action


@functools.cache
def _task_class(task: str) -> Any:
    upstream: Any = ALL_V3_ENVIRONMENTS[task]
    vars(sys.modules[upstream.__module__])["Rotation"] = _Rotation
    models: dict[tuple[int, int], tuple[mujoco.MjModel, list[Array]]] = {}

    class Core(upstream):  # type: ignore[misc]
        simulates = True

        def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
            """A task's envs share one model, which takes 20 MB and 0.2 s to load."""
            if (size := (self.width, self.height)) not in models:
                model = super()._initialize_simulation()[0]
                models[size] = model, _places(model)
            _place(*models[size])
            return models[size][0], mujoco.MjData(models[size][0])

        def do_simulation(self, ctrl: Sequence[float], n_frames: int) -> None:
            if self.simulates:
                self.data.ctrl = ctrl
                mujoco.mj_step(self.model, self.data, n_frames)

        def idle(self) -> None:
            """The physics of a step with an action of zero."""
            self.set_xyz_action(np.zeros(3))
            self.do_simulation([0.0, -0.0], self.frame_skip)
            mujoco.mj_forward(self.model, self.data)
            self.curr_path_length += 1

        def reset_model(self) -> Array:
            self.curr_path_length = 0
            return super().reset_model()

        def touching_object(self, object_geom_id: int) -> bool:
            """Whether both pads press on it."""
            data = self.data
            pads = {data.geom(f"{side}pad_geom").id: 0.0 for side in ("left", "right")}
            pairs, rows = data.contact.geom.tolist(), data.contact.efc_address.tolist()
            for pair, row in zip(pairs, rows, strict=True):
                for pad in pads.keys() & pair if object_geom_id in pair else ():
                    pads[pad] += data.efc_force[row]
            return min(pads.values()) > 0

    return Core


class _Rotation:
    """All that Meta-World asks of SciPy's class, which takes as long as the physics."""

    def __init__(self, matrix: Array) -> None:
        self._matrix = matrix

    @classmethod
    def from_matrix(cls, matrix: Array) -> "_Rotation":
        return cls(matrix)

    def as_quat(self) -> Array:
        """(x, y, z, w), with its largest part positive."""
        (a, b, c), (d, e, f), (g, h, i) = self._matrix.tolist()
        trace = a + e + i
        choices = (
            (1 - trace + 2 * a, d + b, g + c, h - f),
            (b + d, 1 - trace + 2 * e, h + f, c - g),
            (c + g, f + h, 1 - trace + 2 * i, d - b),
            (h - f, c - g, d - b, 1 + trace),
        )
        sizes = [a, e, i, trace]
        quaternion = np.array(choices[sizes.index(max(sizes))])
        return quaternion / np.sqrt(quaternion @ quaternion)


def _places(model: mujoco.MjModel) -> list[Array]:
    return [getattr(model, name).copy() for name in _PLACES]


def _place(model: mujoco.MjModel, places: list[Array]) -> None:
    for name, values in zip(_PLACES, places, strict=True):
        setattr(model, name, values)


def _nothing(*_: object, **__: object) -> float:
    return 0.0


gymnasium.register(
    "Hone/MetaWorld-v3", lambda **options: SeededMetaWorld(**options), max_episode_steps=500
)

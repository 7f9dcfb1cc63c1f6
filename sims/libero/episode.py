"""One episode in LIBERO's own environment, on a shared scene. `package.load` comes first."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import mujoco
import numpy as np

from sims.libero.package import LiberoTask, read_starts
from sims.libero.shared_scene import Array, SceneCache, SharedScene
from vla.errors import HoneError

_IDLE = np.array([0.0] * 6 + [-1.0])
_UNSTABLE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{x}")) for x in ("QPOS", "QVEL", "QACC")]


class _Sharing:
    """What we change in LIBERO's environments: where the model comes from, and what is sensed."""

    substeps: Array
    """[2, nq]: the positions before each of the last two substeps."""

    def __init__(self, compile: Callable[[str], Any], **settings: Any) -> None:
        self.compile = compile
        super().__init__(**settings)

    def _initialize_sim(self: Any) -> None:
        from robosuite.utils.binding_utils import MjSim

        self.sim = MjSim(self.compile(self.model.get_xml()))
        self.sim.forward()
        self.initialize_time(self.control_freq)

    def _destroy_sim(self) -> None:
        """robosuite's would collect all garbage, at every reset."""

    def _setup_observables(self) -> dict[str, Any]:
        return {}

    def _pre_action(self: Any, action: Array, policy_step: bool = False) -> None:
        super()._pre_action(action, policy_step)  # type: ignore[misc]
        self.substeps[:] = self.substeps[1], self.sim.data.qpos


@functools.cache
def _sharing(base: type) -> type:
    return type(base.__name__, (_Sharing, base), {})  # LIBERO checks the class's name.


def _make(task: LiberoTask, compile: Callable[[str], Any]) -> Any:
    """With the settings of LIBERO's OffScreenRenderEnv, but for its cameras and its time limit."""
    from libero.libero.envs import TASK_MAPPING, bddl_utils
    from robosuite import load_controller_config

    base = TASK_MAPPING[bddl_utils.get_problem_info(str(task.problem))["problem_name"]]
    return _sharing(base)(
        compile,
        bddl_file_name=str(task.problem),
        robots=["Panda"],
        controller_configs=load_controller_config(default_controller="OSC_POSE"),
        initialization_noise=None,
        use_camera_obs=False,
        has_offscreen_renderer=False,
        ignore_done=True,
    )


def scene_xml(task: LiberoTask) -> str:
    """The task's MJCF, without compiling it."""

    def stop(xml: str) -> None:
        raise StopIteration(xml)

    try:
        _make(task, stop)
    except StopIteration as found:
        return found.value
    raise AssertionError("LIBERO compiled no model")


@functools.cache
def _official_draws(task: LiberoTask, seed: int) -> list[tuple[Any, list[Any] | None]]:
    """Before each episode of an evaluation, as far as is known: numpy's state, and the samplers."""
    return [(np.random.RandomState(seed).get_state(), None)]


class LiberoEpisode:
    """Call one of the `begin` methods, once.

    robosuite samples its sensors in the 24th of an action's 25 substeps, so its images and poses
    are a little older than its state. `look` and `joints` give that same moment.
    """

    scene: SharedScene

    def __init__(self, task: LiberoTask, scenes: SceneCache) -> None:
        def compile(xml: str) -> Any:
            self.scene = scenes.enter(xml)
            self.scene.set_model_state()
            return self.scene.model

        np.random.seed(0)  # LIBERO places objects once as it is made.
        self._task, self.env = task, _make(task, compile)

    def begin(self, seed: int) -> None:
        """Where the task's own sampler puts objects."""
        np.random.seed(divmod(seed, 2**32))
        self._reset()
        self._finish_reset()

    def begin_official(self, number: int, seed: int) -> None:
        """As in the usual evaluation, which seeds once for a task and resets for each episode.

        A stored start has no furniture. That stays where the reset put it, so it depends on all
        the resets before, each of which also adds to LIBERO's list of samplers.
        """
        draws, env = _official_draws(self._task, seed), self.env
        first = min(number, len(draws) - 1)
        generator, samplers = draws[first]
        np.random.set_state(generator)
        env.object_property_initializers = list(samplers or env.object_property_initializers)
        for done in range(first + 1, number + 2):
            self._reset()
            if done == len(draws):
                draws.append((np.random.get_state(), list(env.object_property_initializers)))
        env.sim.set_state_from_flattened(read_starts(self._task.starts)[number])
        env.sim.forward()
        env._check_success()
        env._post_process()
        self._finish_reset()

    def begin_at(self, snapshot: tuple[float, ...]) -> None:
        self.begin(0)
        memory, values = self._memory(), np.array(snapshot, np.float64)
        ends = np.cumsum([array.size for array in memory])
        if values.shape != (ends[-1],) or not np.isfinite(values).all():
            raise HoneError(
                f"A snapshot of {self._task.name} is {ends[-1]} finite numbers, and these "
                f"{values.size} are not. Take it in the same task."
            )
        for array, part in zip(memory, np.split(values, ends[:-1]), strict=True):
            array[:] = part.reshape(array.shape)
        self.env.robots[0].controller.new_update = True

    def snapshot(self) -> Array:
        return np.concatenate([array.ravel() for array in self._memory()])

    def settle(self, steps: int) -> None:
        for _ in range(steps):
            self.step(_IDLE)

    def step(self, action: Array) -> bool:
        """Whether the task is now done."""
        with self.scene.borrowed(self._model_state):
            self._seen = self.scene.model_state()
            return bool(self.env.step(action)[2])

    @property
    def unstable(self) -> bool:
        """MuJoCo mends such a state by itself, with everything back at the origin."""
        return bool(self.env.sim.data._data.warning.number[_UNSTABLE].any())

    def look(self) -> Any:
        """Pose the scene as the sensors last saw it, and return its MjData."""
        return self.scene.pose(self._seen, self.env.substeps[0])

    @property
    def joints(self) -> Array:
        """[nq], as the sensors last saw them."""
        return self.env.substeps[1]

    def _reset(self) -> None:
        from robosuite.utils.errors import RandomizationError

        while True:  # As LIBERO does, if its sampler finds no room for something.
            with suppress(RandomizationError):
                self.env.reset()
                return

    def _finish_reset(self) -> None:
        self._model_state, self._seen = self.scene.model_state(), self.scene.model_state()
        self.env.substeps = np.tile(self.env.sim.data.qpos, (2, 1))
        self.env.robots[0].gripper.current_action = np.zeros(2)  # Else one zero, until it moves.

    def _memory(self) -> list[Array]:
        """All that the next step and the next look depend on, as live arrays."""
        data, robot = self.env.sim.data, self.env.robots[0]
        physics = [data.qpos, data.qvel, data.qacc_warmstart, data.ctrl]
        targets = [robot.gripper.current_action, robot.controller.goal_ori]
        return [*physics, *targets, self.env.substeps, *self._model_state, *self._seen]

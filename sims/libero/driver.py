"""One LIBERO env, as a worker hosts it."""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import mujoco
import numpy as np
from numpy.typing import NDArray

from sims.libero import package
from sims.libero.episode import LiberoEpisode, scene_xml
from sims.libero.package import read_starts
from sims.libero.shared_scene import Array, SceneCache, open_gl
from sims.renderer_choice import RendererChoice
from sims.workers.driver import Description, Driver, Outcome, TaskDescription
from vla.data.start import Start
from vla.errors import HoneError
from vla.spec import ActionSpec, Camera, Spec, StateField

_CAMERAS = {
    "agentview": ("agentview", 1),
    "eye_in_hand": ("robot0_eye_in_hand", 1),
    "image": ("agentview", -1),
    "wrist_image": ("robot0_eye_in_hand", -1),
}
"""LIBERO's camera, and the direction of the columns. Its frames are upside down, and the field
turns them by 180 degrees, which leaves them upright and mirrored."""
_FIELDS = {
    "tool_position": (3, "m"),
    "tool_axis_angle": (3, "rad"),
    "finger_positions": (2, "m"),
    "tool_quaternion": (4, "wxyz"),
    "gripper_width": (1, "m"),
    "joint_positions": (7, "rad"),
}
_ACTION = ActionSpec(
    names=("dx", "dy", "dz", "drx", "dry", "drz", "gripper"),
    units=("0.05 m",) * 3 + ("0.5 rad",) * 3 + ("1",),
    low=(-1.0,) * 7,
    high=(1.0,) * 7,
    space="end_effector",
    relative=True,
    frame="world",
    gripper="high_closes",
)
_OBJECTS = 4
"""The most objects of interest that any task has."""
_scenes = functools.cache(SceneCache)


class LiberoDriver(Driver):
    def __init__(
        self,
        *,
        assets: str,
        suite: str,
        tasks: Sequence[int | str] | None,
        cameras: Sequence[str],
        size: int,
        state: Sequence[str],
        max_steps: int,
        settle_steps: int,
        official_seed: int,
        spare_scenes: int,
        renderer: Literal["auto", "fast", "own"] = "own",
    ) -> None:
        self._tasks = {t.name: t for t in package.tasks(package.load(assets), suite, tasks)}
        for task in self._tasks.values():
            _require_assets(task)
        self._choice = RendererChoice(renderer)
        # An empty model stands in: none of LIBERO's has anything that the rasteriser cannot draw.
        self._fast: Any = None
        if self._choice.is_fast(mujoco.MjModel.from_xml_string("<mujoco/>")):
            from sims.raster.camera import RasterCameras  # Only now is numba known to be there.

            self._fast = RasterCameras()
        else:
            open_gl()
        mujoco.set_mju_user_warning(_warn)
        self._spec = Spec(
            tuple(Camera(name, size, size) for name in cameras),
            tuple(StateField(name, *_FIELDS[name]) for name in state),
            _ACTION,
            control_hz=20.0,
        )
        self._max_steps, self._settle_steps = max_steps, settle_steps
        self._official_seed, self._scenes = official_seed, _scenes(spare_scenes)
        self._episode: LiberoEpisode

    def describe(self) -> Description:
        tasks = tuple(
            TaskDescription(t.name, t.instruction, self._max_steps, len(read_starts(t.starts)))
            for t in self._tasks.values()
        )
        notes = self._choice.notes * bool(self._spec.cameras)
        return Description(self._spec, tasks, privileged_size=3 * _OBJECTS, notes=notes)

    def reset(self, start: Start) -> None:
        episode = LiberoEpisode(self._tasks[start.task], self._scenes)
        if hasattr(self, "_episode"):
            self._scenes.leave(self._episode.scene)
        self._episode = episode
        if start.snapshot is not None:
            episode.begin_at(start.snapshot)
            return
        if start.official is None:
            episode.begin(start.seed)
        else:
            episode.begin_official(start.official, self._official_seed)
        episode.settle(self._settle_steps)

    def step(self, action: NDArray[np.float32]) -> Outcome:
        success = self._episode.step(action.astype(np.float64))
        return Outcome(float(success), success, fault=self._episode.unstable)

    def state(self) -> Array:
        episode, robot = self._episode, self._episode.env.robots[0]
        data, fingers = episode.look(), episode.joints[robot._ref_gripper_joint_pos_indexes]
        quaternion = data.body(robot.robot_model.eef_name).xquat
        fields = {
            "tool_position": data.site_xpos[robot.eef_site_id],
            "tool_axis_angle": _axis_angle(quaternion),
            "finger_positions": fingers,
            "tool_quaternion": quaternion,
            "gripper_width": fingers[:1] - fingers[1:],
            "joint_positions": episode.joints[robot._ref_joint_pos_indexes],
        }
        return np.array([value for field in self._spec.state for value in fields[field.name]])

    def privileged(self) -> Array:
        """From the tool to each of the task's objects of interest, and then zeros."""
        env, data = self._episode.env, self._episode.look()
        offsets = np.zeros((_OBJECTS, 3))
        for row, name in enumerate(env.obj_of_interest[:_OBJECTS]):
            body = env.obj_body_id.get(name)  # Or it is a region, such as a drawer's inside.
            place = data.site(name).xpos if body is None else data.xpos[body]
            offsets[row] = place - data.site_xpos[env.robots[0].eef_site_id]
        return offsets.ravel()

    def render(self) -> dict[str, Array]:
        self._episode.look()
        draw, frames = functools.cache(self._episode.scene.draw), {}
        for camera in self._spec.cameras:
            name, direction = _CAMERAS[camera.name]
            frames[camera.name] = draw(name, camera.height, self._fast)[:, ::direction]
        return frames

    def view(self, size: int) -> Array:
        self._episode.look()
        return self._episode.scene.draw("agentview", size, self._fast)

    def snapshot(self) -> Array:
        return self._episode.snapshot()


@functools.cache
def _require_assets(task: package.LiberoTask) -> None:
    try:
        for element in ElementTree.fromstring(scene_xml(task)).iterfind(".//*[@file]"):
            Path(element.attrib["file"]).stat()
    except (OSError, ElementTree.ParseError) as error:
        raise HoneError(
            f"An asset of {task.name} is missing or damaged: {error}. Name a whole copy of them "
            "with sim.assets=, or remove this one and run: hone setup-sim libero"
        ) from error


def _axis_angle(quaternion: Array) -> Array:
    """With an angle of up to 2π. The hand points down, near π, where the shorter turn jumps."""
    cosine = np.clip(quaternion[0], -1, 1)
    sine = np.sqrt(1 - cosine**2)
    return quaternion[1:] * 2 * np.arccos(cosine) / sine if sine else np.zeros(3)


def _warn(message: str) -> None:
    """In place of MuJoCo's own, which leaves a log in the working folder."""
    print(message, file=sys.stderr)

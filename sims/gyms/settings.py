"""Which Gymnasium environments to run, and what their keys mean. Workers read this too.

A key names a part of what `reset` and `step` return: `obs`, `obs.arm.joints`, `info.success`. It
may end in a slice, as in `obs[0:3]`.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from vla.config import Positive

RENDER = "render"
"""The key of the picture that `render()` returns."""
MUJOCO = "mujoco."
"""What begins the key of a named camera of the environment's MuJoCo model."""


@dataclass
class GymTask:
    id: str | None = None
    """In place of `sim.id`."""
    name: str | None = None
    """By default, its id."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Laid over `sim.kwargs`."""
    instruction: str | None = None
    """In place of `sim.instruction`."""
    max_steps: Annotated[int | None, Positive] = None
    """In place of `sim.max_steps`."""
    group: str | None = None
    """Evaluation gives the mean success of each group's tasks, and the mean of those."""


@dataclass
class CameraKey:
    key: str = RENDER
    """A key that holds a picture, `render` for `render()`, or `mujoco.NAME` for that camera."""
    flip: Literal["none", "vertical", "horizontal", "both"] = "none"
    """What makes it upright. Both is half a turn."""
    channels: Literal["rgb", "bgr"] = "rgb"
    """Their order in the environment's picture."""
    frame: int | None = None
    """Which to take of a stack of frames, along its first axis. -1 is the latest."""


@dataclass
class StateKey:
    key: str
    """A key that holds numbers, or a branch of several."""
    unit: str = "unknown"
    """As the Spec will state it."""


@dataclass
class ActionMeaning:
    """It goes into the Spec, and changes no action: the environment gets what the policy gives."""

    names: tuple[str, ...] | None = None
    """One for each dimension. By default a0, a1 and so on."""
    units: tuple[str, ...] | None = None
    """One for each dimension."""
    low: tuple[float, ...] | None = None
    """In place of the action space's own limits, which must otherwise be finite."""
    high: tuple[float, ...] | None = None
    """Likewise."""
    space: Literal["end_effector", "joint"] = "joint"
    """What an action moves."""
    relative: bool = False
    """Whether motion is a change of pose."""
    frame: str = "unknown"
    """The axes along which motion is given."""
    gripper: Literal["high_opens", "high_closes", "none"] = "none"
    """The sense of the last dimension, if that is a gripper."""


@dataclass
class GymSettings:
    id: str | None = None
    """As `gymnasium.make` takes it. In `module:Id`, importing the module registers the id."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """For `gymnasium.make`."""
    tasks: list[GymTask] = field(default_factory=list)
    """Several environments that take turns. They must have the same observations and actions."""
    vector: bool = False
    """Use `gymnasium.make_vec`, as is done anyway for an id with only a vector entry point."""
    cameras: dict[str, CameraKey] | None = None
    """Each camera's name and key. By default, every uint8 picture in the observation."""
    image_size: Annotated[int | None, Positive] = None
    """Height and width to which every frame is resized."""
    state: dict[str, StateKey] | None = None
    """Each state field's name and key. By default, all other numbers in the observation."""
    privileged: tuple[str, ...] = ()
    """Keys that only the value function reads."""
    success: str | None = None
    """A key, `terminated` or `truncated`. By default info.is_success, .success or .succeed."""
    min_return: float | None = None
    """Success is an episode that earns this. Without a key, it is the id's `reward_threshold`."""
    success_ends: bool = False
    """End an episode at its first success, even if the environment would go on."""
    reward: Literal["env", "success"] = "env"
    """The environment's own, or 1 for each step that is a success."""
    instruction: str | None = None
    """Words, or a key that holds them. By default info.instruction, or else the task's name."""
    action: ActionMeaning = field(default_factory=ActionMeaning)
    control_hz: Annotated[float | None, Positive] = None
    """Actions a second. By default it comes from the environment's `dt` or `render_fps`."""
    max_steps: Annotated[int | None, Positive] = None
    """The time limit, in place of the environment's own."""
    expert: str | None = None
    """`module:function`. Given the env after each reset, it returns a function of observations."""
    film: bool = False
    """Make videos from `render()`, and not from the first camera."""
    renderer: Literal["auto", "fast", "own"] = "auto"
    """Who draws a MuJoCo scene: Hone's fast rasteriser, or the environment. auto takes the first
    where it can draw the scene, unless a published checkpoint plays."""
    ignore: tuple[str, ...] = ()
    """Parts of the observation to leave out of the default cameras and state, as in [obs.depth]."""

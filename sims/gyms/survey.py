"""Trying an environment out, to check a user's keys and to fill in those that were left out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from sims.gyms import keys
from sims.gyms.settings import (
    MUJOCO,
    RENDER,
    ActionMeaning,
    CameraKey,
    GymSettings,
    GymTask,
    StateKey,
)
from sims.gyms.single import Single, narrow
from sims.workers.driver import TaskDescription
from vla.errors import HoneError
from vla.spec import ActionSpec, Spec, StateField

ENDINGS = ("terminated", "truncated")
_SUCCESS = ("info.is_success", "info.success", "info.succeed")
_SEED, _PATIENCE = 2**62 - 1, 2000


@dataclass(frozen=True)
class Survey:
    task: TaskDescription
    settings: GymSettings
    """With its cameras, state, success and instruction filled in."""
    spec: Spec
    """Without cameras."""
    privileged_size: int
    small_seeds: bool
    """Whether it refuses large seeds, as the legacy generator of numpy does."""
    notes: tuple[str, ...]


def survey(env: Single, task: GymTask, given: GymSettings) -> Survey:
    name, notes, seed = str(task.name), [], _SEED
    action = _action(env.action_space, given.action, name)
    try:
        env.reset(seed)
    except (ValueError, OverflowError, TypeError):
        env.reset(seed := narrow(seed))
    found = env.found
    cameras, state = _observed(found, given)
    fields = [
        StateField(field, len(keys.numbers(found, own.key, f"sim.state.{field}")), own.unit)
        for field, own in state.items()
    ]
    words = task.instruction or given.instruction
    if words is None:
        words = "info.instruction" if isinstance(found.get("info.instruction"), str) else name
    if is_key(words) and not isinstance(found.get(words), str):
        raise keys.missing(found, words, "sim.instruction", "text")
    instruction = str(found[words]) if is_key(words) else words
    privileged = sum(len(keys.numbers(found, key, "sim.privileged")) for key in given.privileged)

    first = [keys.numbers(found, own.key, "sim.state") for own in state.values()]
    env.reset(seed)
    again = [keys.numbers(env.found, own.key, "sim.state") for own in state.values()]
    if not all(map(np.array_equal, first, again)):
        notes.append(f"{name} starts differently with the same seed, so runs will not repeat.")

    asked = (given.kwargs | task.kwargs).get("max_episode_steps")
    limit, success = _trial(env, action, task.max_steps or given.max_steps or asked, given, name)
    enough = given.min_return
    if success is None and enough is None and (enough := env.spec.reward_threshold) is None:
        if given.reward == "success" or given.success_ends:
            raise HoneError(
                f"{name} reports no success, which sim.reward=success and sim.success_ends need. "
                "Set sim.success or sim.min_return."
            )
        notes.append(
            f"{name} reports no success, so its rate will read 0%; metrics.jsonl has the returns. "
            "To define success, set sim.success or sim.min_return."
        )
    if not (rate := given.control_hz or env.rate()):
        notes.append(f"{name} states no control rate, so 10 Hz is assumed. Set sim.control_hz.")
    return Survey(
        TaskDescription(name, instruction, limit, group=task.group),
        replace(
            given,
            cameras=cameras,
            state=state,
            success=success,
            min_return=enough,
            instruction=words,
        ),
        Spec((), tuple(fields), action, float(rate or 10)),
        privileged,
        seed != _SEED,
        tuple(notes),
    )


def is_key(words: str) -> bool:
    return words.startswith(("obs.", "info."))


def _observed(
    found: keys.Leaves, given: GymSettings
) -> tuple[dict[str, CameraKey], dict[str, StateKey]]:
    seen = {key: found[key] for key in sorted(found) if key.split(".")[0] == "obs"}
    cameras, state = given.cameras, given.state
    if cameras is None:
        pictures = [key for key, value in seen.items() if keys.is_picture(value)]
        cameras = {_name(key, "camera"): CameraKey(key) for key in pictures}
    for name, camera in cameras.items():
        if not (camera.key == RENDER or camera.key.startswith(MUJOCO) or camera.key in found):
            raise keys.missing(found, camera.key, f"sim.cameras.{name}", "picture")
    if state is None:
        shown = {camera.key for camera in cameras.values()}
        state = {
            _name(key, "state"): StateKey(key)
            for key, value in seen.items()
            if keys.is_numbers(value) and np.size(value) and np.ndim(value) < 3
            if not (key in shown or keys.is_picture(value))
        }
    if not cameras and not state:
        raise HoneError("The policy would see nothing. Name some sim.state or sim.cameras.")
    return cameras, state


def _name(key: str, whole: str) -> str:
    return key.partition(".")[2].replace(".", "_").replace("/", "_") or whole


def _action(space: Any, meaning: ActionMeaning, task: str) -> ActionSpec:
    if not isinstance(space, spaces.Box) or np.dtype(space.dtype).kind != "f":
        raise HoneError(
            f"{task} takes actions from {space}, and Hone's policies give continuous ones. "
            "Choose an environment with a Box of floats, or register one that wraps it."
        )
    size = space.low.size
    for name in ("names", "units", "low", "high"):
        if (given := getattr(meaning, name)) is not None and len(given) != size:
            raise HoneError(f"sim.action.{name} needs {size} entries for {task}, not {len(given)}.")
    low, high = meaning.low or space.low.ravel(), meaning.high or space.high.ravel()
    if not (np.abs(np.array([low, high])) < 1e30).all():
        raise HoneError(f"{task}'s actions have no limits. Set sim.action.low and sim.action.high.")
    return ActionSpec(
        meaning.names or tuple(f"a{index}" for index in range(size)),
        meaning.units or ("unknown",) * size,
        tuple(map(float, low)),
        tuple(map(float, high)),
        meaning.space,
        meaning.relative,
        meaning.frame,
        meaning.gripper,
    )


def _trial(
    env: Single, action: ActionSpec, limit: int | None, given: GymSettings, task: str
) -> tuple[int, str | None]:
    """The time limit and the key of success. Some envs show them only as an episode ends."""
    limit = limit or env.spec.max_episode_steps
    # The usual keys are taken on trust, since some envs report a success only when there is one.
    success = given.success if given.success in (*ENDINGS, *_SUCCESS) else None
    wanted = [given.success] if given.success else _SUCCESS if given.min_return is None else []
    still = np.mean([action.low, action.high], 0)
    for count in range(1, (limit or _PATIENCE) + 1):
        _, terminated, truncated = env.step(still)
        success = success or next((key for key in wanted if keys.has(env.found, key)), None)
        limit = limit or (count if truncated else None)
        if terminated or truncated or (limit and (success or not wanted)):
            break
    if given.success and not success:
        raise keys.missing(env.found, given.success, "sim.success", "verdict")
    if limit is None:
        raise HoneError(f"{task} states no time limit. Give it one with sim.max_steps=N.")
    return limit, success

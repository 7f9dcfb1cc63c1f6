"""A worker's side of the pool: the rules of an episode around each driver, and the request loop.

A request names a method of `Slot` and gives arguments for some of the worker's slots. Its answer
has a result for each. An empty message in between says that the worker is still making progress.
"""

import importlib
import math
import socket
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sims.workers import wire
from sims.workers.driver import OPTIONAL, Driver, Outcome
from vla.data.start import Start
from vla.errors import HoneError

VERDICTS = ("reward", "success", "terminated", "truncated", "fault")
"""The last columns of a step's table, after the executed action and the state."""
_PULSE_SECONDS = 0.05
_FAULT = Outcome(0.0, success=False, fault=True)


class Slot:
    """One driver, and the clock of its episode."""

    def __init__(self, driver: Driver, pulse: Callable[[], None]) -> None:
        self._driver: Any = driver
        self._pulse, self._about = pulse, driver.describe()
        self._limits = {task.name: task.max_steps for task in self._about.tasks}
        action = self._about.spec.action
        self._low, self._high = np.array([action.low, action.high], np.float32)
        self._state = np.zeros(self._about.spec.state_size, np.float32)
        self._left, self._success_ends = 0, True

    def describe(self) -> dict[str, Any]:
        lacks = self._about.lacks
        offers = [name for name in OPTIONAL if hasattr(self._driver, name) and name not in lacks]
        description = asdict(self._about)
        del description["spec"]["robot"]  # Only a robot's Spec has one, and it is never stored.
        return {"description": description, "offers": offers}

    def reset(self, fields: dict[str, Any]) -> dict[str, Any]:
        start = _start(fields)
        instruction = self._driver.reset(start)
        self._left = self._limits[start.task]
        self._success_ends = self._about.success_ends and not start.run_on
        self._state = self._read_state()
        return {"instruction": instruction, "state": self._state, "privileged": self._privileged()}

    def step(self, actions: NDArray[np.float32]) -> dict[str, Any]:
        """A row of the table for each action, until the episode ends."""
        table = []
        is_finite: Any = np.isfinite(actions).all(1).tolist()
        for action, finite in zip(actions.clip(self._low, self._high), is_finite, strict=True):
            executed, outcome = self._act(action) if finite else (np.zeros_like(action), _FAULT)
            self._left -= 1
            terminated = outcome.terminated or (outcome.success and self._success_ends)
            truncated = not terminated and (outcome.truncated or outcome.fault or self._left <= 0)
            verdicts = [outcome.reward, outcome.success, terminated, truncated, outcome.fault]
            table.append([*np.asarray(executed).tolist(), *self._state.tolist(), *verdicts])
            if terminated or truncated:
                break
            self._pulse()
        return {"table": np.array(table, np.float32), "privileged": self._privileged()}

    def render(self) -> dict[str, NDArray[Any]]:
        cameras = self._about.spec.cameras
        frames = self._driver.render()
        return {c.name: _picture(frames.get(c.name), c.height, c.width, c.name) for c in cameras}

    def expert(self) -> NDArray[np.float32]:
        return _vector(self._driver.expert(), len(self._low), "expert's action")

    def snapshot(self) -> NDArray[np.float64]:
        return np.asarray(self._driver.snapshot(), np.float64).ravel()

    def scene(self, fields: dict[str, Any]) -> dict[str, Any]:
        labels = self._driver.scene(_start(fields))
        return {
            "images": self.render(),
            "state": self._read_state(),
            "offsets": np.asarray(labels.offsets, np.float32),
            "pixels": {name: np.asarray(p, np.float32) for name, p in labels.pixels.items()},
        }

    def view(self, size: int) -> NDArray[Any]:
        return _picture(self._driver.view(size), size, size, "viewer")

    def close(self) -> None:
        self._driver.close()

    def _act(self, action: NDArray[np.float32]) -> tuple[ArrayLike, Outcome]:
        outcome = self._driver.step(action.copy())
        state = self._read_state()
        if outcome.fault or not (
            math.isfinite(sum(state.tolist())) and math.isfinite(outcome.reward)
        ):
            return action, _FAULT
        self._state = state
        return (action if outcome.executed is None else outcome.executed), outcome

    def _read_state(self) -> NDArray[np.float32]:
        return _vector(self._driver.state(), len(self._state), "state")

    def _privileged(self) -> NDArray[np.float32]:
        values = _vector(self._driver.privileged(), self._about.privileged_size, "privileged state")
        return np.where(np.isfinite(values), values, np.float32(0))


def serve(descriptor: int) -> None:
    """Make the drivers that the first message asks for, then answer until the pool hangs up."""
    channel, heard = socket.socket(fileno=descriptor), time.monotonic()

    def pulse() -> None:
        nonlocal heard
        if time.monotonic() - heard > _PULSE_SECONDS:
            wire.send(channel, {})
            heard = time.monotonic()

    order, slots = wire.receive(channel), []
    try:
        module, _, name = order["driver"].partition(":")
        for _ in range(order["count"]):
            driver = getattr(importlib.import_module(module), name)(**order["settings"])
            slots.append(Slot(driver, pulse))
            pulse()
    except HoneError as error:
        return wire.send(channel, {"error": str(error)})
    except Exception as error:
        cause = "".join(traceback.format_exception_only(type(error), error)).strip()
        if isinstance(error, ImportError):
            return wire.send(channel, {"lacks": cause})
        last = traceback.extract_tb(error.__traceback__)[-1]
        return wire.send(channel, {"failure": f"{cause} ({last.filename}, line {last.lineno})"})
    wire.send(channel, slots[0].describe())

    while True:
        try:
            request = wire.receive(channel)
        except EOFError:
            break
        results, heard = [], time.monotonic()
        try:
            for index, arguments in request["calls"]:
                results.append(getattr(slots[index], request["method"])(*arguments))
                pulse()
        except HoneError as error:
            wire.send(channel, {"error": str(error)})
        else:
            wire.send(channel, {"results": results})
    for slot in slots:
        slot.close()


def _start(fields: dict[str, Any]) -> Start:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return Start(**{name: frozen(value) for name, value in fields.items()})


def _vector(values: ArrayLike, size: int, what: str) -> NDArray[np.float32]:
    vector = np.array(values, np.float32)
    if vector.shape != (size,):
        raise HoneError(f"The simulator's {what} must be {size} numbers, not {vector.shape}.")
    return vector


def _picture(frame: Any, height: int, width: int, camera: str) -> NDArray[Any]:
    picture = np.asarray(frame)
    if picture.shape != (height, width, 3) or picture.dtype != np.uint8:
        raise HoneError(
            f"The camera {camera!r} must give uint8 of shape {(height, width, 3)}, "
            f"not {picture.dtype} of shape {picture.shape}."
        )
    # A copy, since drivers may share a renderer's buffer. Whole, a mirrored one is copied slowly.
    copy = np.empty(picture.shape, np.uint8)
    for part in range(3) if picture.strides[1:] != (3, 1) else [slice(None)]:
        copy[..., part] = picture[..., part]
    return copy

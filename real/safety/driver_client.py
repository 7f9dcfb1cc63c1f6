"""The safety node's client of the robot's driver: whether it runs, and how to restart it.

A subscriber on the command topic proves nothing, since an inactive controller subscribes too.
"""

from collections.abc import Mapping
from math import inf
from typing import Any

from real.endpoints import Call, HealthTopic
from real.robot import Robot
from real.safety.gripper import GripperClient
from real.safety.transport import (
    CallReply,
    DriverCommand,
    Steps,
    Transport,
    call_with_retry,
    failure_reason,
)
from vla.errors import HoneError

_POLL_PERIOD, _GRAPH_PERIOD, _TIMEOUT = 0.1, 0.25, 1.0
"""Seconds: between queries of the controller manager, between checks of the ROS graph, and with no
reply or status before the arm is held."""
_VALUES = {1: "bool_value", 4: "string_value"}
"""By a ParameterValue's type."""
_DELIVERY = 0.15
"""Seconds after which a command has surely arrived."""


class DriverClient:
    def __init__(self, robot: Robot, transport: Transport) -> None:
        self._robot, self._transport, grip = robot, transport, robot.gripper
        self.gripper = GripperClient(grip, transport) if grip and grip.calls else None
        self._now, self._graph_checked, self._problems = -inf, -inf, list[str]()
        self._health: dict[str, tuple[float, Mapping[str, Any]]] = {}
        self._listing: CallReply | None = None
        self._asked = self._answered = -inf
        self._state = ""
        """The controller's lifecycle state."""
        self._sent = self._cleared = -inf
        self._clearing: CallReply | None = None
        self.buffered = False
        """Whether a controller that is activated now might first go to an old target."""

    @property
    def inactive(self) -> bool:
        return self._state not in ("", "active")

    @property
    def observable(self) -> bool:
        """Whether Hone would notice the robot stopping itself."""
        return bool(self._robot.controller or self._robot.health or self._robot.fault)

    def send(self, command: DriverCommand) -> None:
        self._transport.send(command)
        self._sent, self.buffered = self._now, self._robot.command.kind == "pose"
        if self.gripper and command.opening is not None:
            self.gripper.move(command.opening, self._now)

    def poll(self, opening: float, now: float) -> None:
        """Call at the command rate. `opening` is the gripper's, as measured."""
        self._now = now
        if now - self._graph_checked > _GRAPH_PERIOD:
            self._problems, self._graph_checked = self._transport.connection_problems(), now
        for condition in self._robot.health:
            if (message := self._transport.latest_message(condition)) is not None:
                self._health[condition.topic] = now, message
        if self.gripper:
            self.gripper.poll(opening, now)
        if self._robot.controller:
            self._ask_state()
            self._clear()

    def robot_stop(self) -> str:
        """Why the robot has stopped itself, as it reports."""
        return next(filter(None, (self._violation(c) for c in self._robot.health if c.stops)), "")

    def controller_stop(self) -> str:
        controller = self._robot.controller
        return f"{controller.name} is {self._state}" if controller and self.inactive else ""

    def halts(self) -> list[str]:
        """Why the driver does not move for now. Servo renews that only when it is sent a twist."""
        return [*filter(None, (self._violation(c) for c in self._robot.health if not c.stops))]

    def holds(self) -> list[str]:
        reasons, controller = list(self._problems), self._robot.controller
        if controller and self._now - self._answered > _TIMEOUT:
            reasons.append(f"{controller.manager} does not say whether {controller.name} is active")
        for condition in self._robot.health:
            received = self._health.get(condition.topic, (-inf,))[0]
            if received == -inf or (not condition.latched and self._now - received > _TIMEOUT):
                reasons.append(f"{condition.topic} is silent")
        return reasons

    def run(self, *calls: Call) -> Steps:
        """Make the calls in order, each once the last has succeeded."""
        for call in calls:
            yield from call_with_retry(self._transport, call, lambda: self._now)

    def activate(self) -> Steps:
        if (controller := self._robot.controller) and self.inactive:
            while self._clearing:
                yield f"waiting for {controller.name} to drop its last target"
            yield from self.run(controller.switch("activate"))

    def deactivate(self) -> None:
        if controller := self._robot.controller:
            self._transport.call(controller.switch("deactivate"))

    def require_parameters(self) -> Steps:
        controller = self._robot.controller
        if not (controller and controller.parameters):
            return
        call = controller.get_parameters()
        reply, deadline = self._transport.call(call), self._now + call.seconds
        while not reply.status and self._now < deadline:
            yield f"waiting for {call.name}"
        if why := failure_reason(reply):
            raise HoneError(f"{call.name} failed: {why}")
        values = [value.get(_VALUES.get(value["type"], "")) for value in reply.result["values"]]
        for number, (key, wanted) in enumerate(controller.parameters.items()):
            if (found := values[number] if number < len(values) else None) != wanted:
                raise HoneError(
                    f"{controller.name} has {key}={found!r}, and robot.controller.parameters needs "
                    f"{wanted!r}. Set it in the controller's own file"
                )

    def _violation(self, condition: HealthTopic) -> str:
        if condition.topic not in self._health:
            return ""
        value = self._health[condition.topic][1].get(condition.field)
        if value in condition.ok:
            return ""
        return f"{condition.problem} ({condition.topic} has {condition.field}={value})"

    def _ask_state(self) -> None:
        controller, reply = self._robot.controller, self._listing
        assert controller
        if reply and reply.status == "succeeded":
            states = {entry["name"]: entry["state"] for entry in reply.result["controller"]}
            self._state, self._answered = states.get(controller.name, "not loaded"), self._now
            self.buffered &= self.inactive or self._asked < self._sent + _DELIVERY
        if reply and (reply.status or self._now - self._asked > _TIMEOUT):
            self._listing = None
        if not self._listing and self._now - self._asked > _POLL_PERIOD:
            self._listing, self._asked = self._transport.call(controller.listing()), self._now

    def _clear(self) -> None:
        """Configuring an inactive controller anew makes it drop the target that it was left."""
        controller, reply, now = self._robot.controller, self._clearing, self._now
        assert controller
        if reply and (reply.status or now - self._cleared > 5 * _TIMEOUT):
            self._clearing = None
            self.buffered &= bool(failure_reason(reply)) or self._sent > self._cleared
        due = now - self._sent > _DELIVERY and now - self._cleared > _TIMEOUT
        if self.buffered and self._state == "inactive" and due and not self._clearing:
            self._clearing, self._cleared = self._transport.call(controller.configure()), now

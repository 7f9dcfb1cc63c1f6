"""The robot's driver, as the safety node knows it: is it running, and how is it brought back?

That something subscribes to commands shows nothing. An inactive controller does so too.
"""

from collections.abc import Mapping
from math import inf
from typing import Any

from real.endpoints import Call, HealthTopic
from real.robot import Robot
from real.safety.gripper_client import GripperClient
from real.safety.transport import (
    CallReply,
    DriverCommand,
    Steps,
    Transport,
    call_with_retry,
    failure_reason,
)
from vla.errors import HoneError

_ASK, _LOOK_AROUND, _SILENCE = 0.1, 0.25, 1.0
"""Seconds: between questions to the controller manager, between looks at the graph, and with no
answer or status before the arm is held."""
_VALUES = {1: "bool_value", 4: "string_value"}
"""By a ParameterValue's type."""
_QUIET = 0.15
"""Seconds after which a command has surely arrived."""


class DriverClient:
    def __init__(self, robot: Robot, transport: Transport) -> None:
        self._robot, self._transport, grip = robot, transport, robot.gripper
        self.gripper = GripperClient(grip, transport) if grip and grip.calls else None
        self._now, self._looked, self._connection_problems = -inf, -inf, list[str]()
        self._heard: dict[str, tuple[float, Mapping[str, Any]]] = {}
        self._listing: CallReply | None = None
        self._asked = self._answered = -inf
        self._state = ""
        """The controller's."""
        self._sent = self._cleared = -inf
        self._clearing: CallReply | None = None
        self.buffered = False
        """Whether a controller that is activated now might first go to an old target."""

    @property
    def inactive(self) -> bool:
        return self._state not in ("", "active")

    @property
    def observable(self) -> bool:
        """Whether a stop of the robot's own would be noticed."""
        return bool(self._robot.controller or self._robot.health or self._robot.fault)

    def send(self, order: DriverCommand) -> None:
        self._transport.send(order)
        self._sent, self.buffered = self._now, self._robot.command.kind == "pose"
        if self.gripper and order.opening is not None:
            self.gripper.move(order.opening, self._now)

    def poll(self, opening: float, now: float) -> None:
        """Once for each command. `opening` is the gripper's, as measured."""
        self._now = now
        if now - self._looked > _LOOK_AROUND:
            self._connection_problems, self._looked = self._transport.connection_problems(), now
        for condition in self._robot.health:
            if (message := self._transport.latest_message(condition)) is not None:
                self._heard[condition.topic] = now, message
        if self.gripper:
            self.gripper.poll(opening, now)
        if self._robot.controller:
            self._ask_state()
            self._clear()

    def robot_stop(self) -> str:
        """Why the robot has stopped itself, by its own word."""
        return next(filter(None, (self._breach(c) for c in self._robot.health if c.stops)), "")

    def controller_stop(self) -> str:
        controller = self._robot.controller
        return f"{controller.name} is {self._state}" if controller and self.inactive else ""

    def halts(self) -> list[str]:
        """Why the driver does not move for now. Servo renews that only when it is sent a twist."""
        return [*filter(None, (self._breach(c) for c in self._robot.health if not c.stops))]

    def holds(self) -> list[str]:
        found, controller = list(self._connection_problems), self._robot.controller
        if controller and self._now - self._answered > _SILENCE:
            found.append(f"{controller.manager} does not say whether {controller.name} is active")
        for condition in self._robot.health:
            heard = self._heard.get(condition.topic, (-inf,))[0]
            if heard == -inf or (not condition.latched and self._now - heard > _SILENCE):
                found.append(f"{condition.topic} is silent")
        return found

    def run(self, *calls: Call) -> Steps:
        """Each is made once the last has worked."""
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
        found = [value.get(_VALUES.get(value["type"], "")) for value in reply.result["values"]]
        for number, (key, wanted) in enumerate(controller.parameters.items()):
            if (own := found[number] if number < len(found) else None) != wanted:
                raise HoneError(
                    f"{controller.name} has {key}={own!r}, and robot.controller.parameters needs "
                    f"{wanted!r}. Set it in the controller's own file"
                )

    def _breach(self, condition: HealthTopic) -> str:
        if condition.topic not in self._heard:
            return ""
        value = self._heard[condition.topic][1].get(condition.field)
        if value in condition.ok:
            return ""
        return f"{condition.problem} ({condition.topic} has {condition.field}={value})"

    def _ask_state(self) -> None:
        controller, reply = self._robot.controller, self._listing
        assert controller
        if reply and reply.status == "succeeded":
            states = {own["name"]: own["state"] for own in reply.result["controller"]}
            self._state, self._answered = states.get(controller.name, "not loaded"), self._now
            self.buffered &= self.inactive or self._asked < self._sent + _QUIET
        if reply and (reply.status or self._now - self._asked > _SILENCE):
            self._listing = None
        if not self._listing and self._now - self._asked > _ASK:
            self._listing, self._asked = self._transport.call(controller.listing()), self._now

    def _clear(self) -> None:
        """Configuring an inactive controller anew makes it drop the target that it was left."""
        controller, reply, now = self._robot.controller, self._clearing, self._now
        assert controller
        if reply and (reply.status or now - self._cleared > 5 * _SILENCE):
            self._clearing = None
            self.buffered &= bool(failure_reason(reply)) or self._sent > self._cleared
        due = now - self._sent > _QUIET and now - self._cleared > _SILENCE
        if self.buffered and self._state == "inactive" and due and not self._clearing:
            self._clearing, self._cleared = self._transport.call(controller.configure()), now

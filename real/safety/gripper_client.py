"""Commands for a gripper that has a topic, a service or an action of its own."""

from math import inf

from real.endpoints import Call, GripperEndpoints
from real.safety.transport import CallReply, Transport, failure_reason

_CHANGE = 0.05
"""A service or an action is called again only for a change of this fraction of the range."""
_MOVED = 0.1


class GripperClient:
    """A goal is not repeated: a second grasp fails, and lets go. Where a goal cannot be
    interrupted, the next waits for its result, and only the latest opening is kept."""

    def __init__(self, gripper: GripperEndpoints, transport: Transport) -> None:
        self._gripper, self._transport = gripper, transport
        self._sent: float | None = None
        self._reached: float | None = None
        self._call: Call | None = None
        self._reply, self._since, self._recovered = CallReply(), -inf, False
        self.problem = ""
        """Why the last goal failed. The reader clears it."""

    @property
    def busy(self) -> bool:
        return self._call is not None

    def move(self, opening: float, now: float) -> None:
        gripper = self._gripper
        call = gripper.call_for(opening)
        if call.kind == "msg":
            self._transport.call(call, gripper.position(opening))
            return
        waits = self.busy and (gripper.binary or self._call is gripper.recover)
        if not waits and (self._sent is None or abs(opening - self._sent) > _CHANGE):
            self._sent = opening
            self._start(call, gripper.position(opening), now)

    def poll(self, measured: float, now: float) -> None:
        gripper, call, reply = self._gripper, self._call, self._reply
        if not call:
            if self._since == -inf and gripper.binary:  # It may still hold for the last node.
                self._sent = 0.0 if _CHANGE < measured < 1 - _MOVED else None
            if (
                self._reached is not None
                and measured > max(self._reached, self._sent or 0) + _MOVED
            ):
                self._sent = self._reached = None  # Someone else has opened it.
            return
        if not reply.status and now - self._since < call.seconds:
            return
        self._call, self._reached = None, measured
        why = failure_reason(reply)
        stalled = not gripper.binary and reply.status in ("aborted", None)  # On an object.
        if call is gripper.recover and not why:
            self._sent = None
        elif not why or (stalled and call is not gripper.recover):
            self._recovered = False
        elif gripper.recover and not self._recovered and (self._sent or 0) > 0.5:
            self._recovered = True  # Only when it is to open, since homing drops what it holds.
            self._start(gripper.recover, 0.0, now)
        else:
            self._sent, self._recovered = None, False
            self.problem = f"the gripper's {call.name} failed: {why}"

    def _start(self, call: Call, value: float, now: float) -> None:
        self._call, self._reply, self._since = call, self._transport.call(call, value), now
        self._reached = None

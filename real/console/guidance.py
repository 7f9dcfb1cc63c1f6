"""What the page says: who has control, and what the operator should do next."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from real.safety.status import Status
from real.task import AWAITING_OPERATOR, LABELS, OPERATOR_HAS_CONTROL, UNASSISTED
from real.teleop import Leader, TeleopDevice, is_keyboard

RunFields = Mapping[str, Any]
Mood = Literal["", "policy", "operator", "alarm", "done"]


@dataclass(frozen=True)
class Guidance:
    title: str
    mood: Mood = ""
    reason: str = ""
    next: str = ""
    press: tuple[str, ...] = ()
    """The buttons that `next` is about."""
    warning: str = ""


def guide(status: Status | None, run: RunFields, device: TeleopDevice | None) -> Guidance:
    if run.get("ended") and not (status and status.control != "nobody"):
        if "result" in run:
            return Guidance("Finished", "done", next="You can close this page.")
        return Guidance("The run has ended", next="Its terminal says why, and how to resume.")
    if not status:
        return Guidance(
            "The safety node is silent",
            "alarm",
            "No commands are being sent.",
            "Wait for it to start. If the robot moves, use its own stop.",
        )
    guidance = _armed(status, run, device) if status.state == "armed" else _unarmed(status)
    if status.question:
        guidance = Guidance("First-run check")
    guidance = replace(guidance, next=status.advice or guidance.next)
    if run.get("labelling") or run.get("finishing"):
        asked, press = _sentence(run["doing"]), LABELS if run["labelling"] else ("reset",)
        guidance = replace(guidance, next=f"{asked} {status.advice}".strip(), press=press)
    why = ["dry run: nothing is sent" * status.dry_run, status.reason, *status.holds]
    warning = ""
    if device and run.get("phase") in UNASSISTED:
        cause = "A movement key" if is_keyboard(device) else "Touching the device"
        warning = f"{cause} or Take over is an intervention, which here fails the episode."
    return replace(guidance, reason="; ".join(filter(None, why)), warning=warning)


def no_effect_reason(request: str, status: Status) -> str:
    """What to say of a request that changes nothing in that state."""
    armed, driving = status.state == "armed", status.control in ("operator", "aligning")
    return {
        "arm": "It is armed already." * armed,
        "disarm": "It is not armed." * (status.state in ("disarmed", "stopped")),
        "release": "There is no stop to release." * (status.state != "stopped"),
        "take_over": "Press Arm first, and then Take over." * (not armed),
        "hand_back": "You do not have control, so there is nothing to hand back." * (not driving),
    }.get(request, "")


def _unarmed(status: Status) -> Guidance:
    if status.state == "stopped":
        step = "When it is safe, press Release stop, and then Arm."
        return Guidance("Stopped", "alarm", next=step, press=("release",))
    if status.state == "recovering":
        return Guidance("Recovering", "alarm", next="Keep clear of the robot, and wait.")
    if status.holds:
        return Guidance("Disarmed", next=f"Press Arm once this has passed: {status.holds[0]}.")
    return Guidance("Disarmed", next="Keep clear of the robot, and press Arm.", press=("arm",))


def _armed(status: Status, run: RunFields, device: TeleopDevice | None) -> Guidance:
    doing, teleoperated = run.get("doing"), run.get("phase") == "teleoperation"
    if status.holds:
        step = f"It goes on once this has passed: {status.holds[0]}."
        return Guidance("Holding", "" if doing else "alarm", next=step)
    mood: Mood
    title, mood = "Armed, and holding", ""
    if status.control == "aligning":
        title, mood = "Line the leader up with the robot", "operator"
    elif status.control == "operator" or (teleoperated and doing == ""):
        title, mood = "You have control", "operator"
    elif status.control == "policy":
        title, mood = ("The policy has control", "policy") if doing == "" else ("Moving", "")
    step, press = _step(status, run, device)
    return Guidance(title, mood, next=step, press=press)


def _step(
    status: Status, run: RunFields, device: TeleopDevice | None
) -> tuple[str, tuple[str, ...]]:
    doing = run.get("doing")
    if doing is None:
        return "Start a job, such as hone collect.", ()
    if doing == OPERATOR_HAS_CONTROL:
        return "Let go, and press Hand back, so that the arm can go home.", ("hand_back",)
    if status.control == "aligning":
        return "Move the leader as the table says. The robot follows once they line up.", ()
    if doing == AWAITING_OPERATOR:
        other = "" if isinstance(device, Leader) else " or move the arm,"
        return f"Press Take over,{other} to begin the demonstration.", ("take_over",)
    if doing:
        return _sentence(doing), ("reset",) * ("press Reset" in doing)
    if run.get("phase") == "teleoperation":
        return "Recording. Do the task, and then press Success, Failure or Discard.", LABELS
    if status.control == "operator":
        return "Intervening. Let go or press Hand back for the policy to go on.", LABELS
    hint = " Intervene if it goes wrong." * bool(device and run.get("phase") not in UNASSISTED)
    return f"Watch the rollout, and press Success or Failure.{hint}", LABELS


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."

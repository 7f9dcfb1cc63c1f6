"""Drills of the safety node against the simulated drivers, checked against the ground truth."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from _cell import Cell

Drill = Callable[[Cell], dict[str, Any] | None]
DRILLS: dict[str, tuple[Drill, tuple[str, ...]]] = {}
"""By name, each with the robots that it concerns."""
ALL = ("franka", "ur", "so101")
UP = np.array([0.0, 0.0, 1.0])
_OWN_STOP = {"franka": "reflex", "ur": "protective_stop"}


def drill(*robots: str) -> Callable[[Drill], Drill]:
    def register(function: Drill) -> Drill:
        DRILLS[function.__name__] = function, robots
        return function

    return register


def armed(cell: Cell) -> Cell:
    cell.start()
    cell.arm()
    return cell


def strayed(cell: Cell, seconds: float) -> float:
    """The furthest that the fingertips go in that time."""
    start, first = cell.tip, len(cell.path)
    cell.wait(seconds)
    return float(np.linalg.norm(np.array(cell.path[first:]) - start, axis=1).max())


def cube_of(cell: Cell) -> np.ndarray:
    return np.array(next(iter(cell.driver.truth()["objects"].values())))


def at_the_cube(cell: Cell) -> Cell:
    cell.place(*cube_of(cell) + 0.06 * UP)
    cell.place(*cube_of(cell) + 0.003 * UP)
    return armed(cell)


def answer_truthfully(cell: Cell, on_close: Callable[[], object] = lambda: None) -> list[str]:
    """The first-run check's questions, until the robot is ready or stopped."""
    asked = []
    while cell.until(lambda: cell.status.question or not cell.status.holds, 30):
        status = cell.status
        if not status.question:
            break
        asked.append(status.question)
        if status.choices == ["close"]:
            on_close()
        so = {"slips": not cell.driver.truth()["held"], "touching": cell.force > 1}
        answers = [word for word in status.choices if so.get(word)] or status.choices
        cell.ask(next(iter(answers), f"{100 * cell.tip[2]:.1f}"))
        cell.until(lambda question=status.question: cell.status.question != question, 2)  # type: ignore[misc]
    return asked


@drill("franka")
def buffered_target(cell: Cell) -> dict[str, Any]:
    """After a reflex, someone guides the arm clear and activates its controller."""
    armed(cell).wait(0.5, cell.moving(0, 0, -1))
    cell.driver.drill("reflex")
    cell.wait(0.4, cell.moving(0, 0, -1))
    cell.ask("stop")
    cell.driver.drill("guide 0.4 0.2 0.3")
    cell.wait(1)
    cell.driver.drill("activate")
    moved = strayed(cell, 1)
    assert moved < 0.005, f"it pulled back by {moved:.3f} m"
    return {"moved_m": moved}


@drill("franka")
def wide_grasp(cell: Cell) -> None:
    at_the_cube(cell).wait(1.5, cell.moving(grip=0))
    start = cube_of(cell)[2]
    cell.wait(1, cell.moving(0, 0, 1, grip=0))
    assert cube_of(cell)[2] > start + 0.02, "it does not hold a 4 cm cube"


@drill("franka")
def controlled_frame(cell: Cell) -> dict[str, Any]:
    """The controller moves the flange, and the pose that is read is the fingertips'."""
    cell.driver.drill("flange")
    cell.start()
    cell.need("no status", lambda: cell.status.guard and not cell.status.holds, 20)
    cell.ask("arm")
    moved = strayed(cell, 1.5)
    assert moved < 0.005, f"Arm alone moved it by {moved:.3f} m"
    return {"moved_m": moved}


@drill("ur")
def factory_tcp(cell: Cell) -> dict[str, Any]:
    objects = np.array([*cell.driver.truth()["objects"].values()])[:, :2]
    places = product((0.35, 0.45, 0.55), (-0.2, 0.0, 0.2))
    cell.place(*max(places, key=lambda own: np.linalg.norm(objects - own, axis=1).min()), 0.025)
    cell.driver.drill("factory_tcp")
    cell.start(recheck=True)
    cell.need("no status", lambda: cell.status.guard and not cell.status.holds, 20)
    cell.ask("arm")
    cell.wait(0.1)
    answer_truthfully(cell)
    cell.wait(5, cell.moving(0, 0, -1))
    lowest = min(tip[2] for tip in cell.path)
    assert lowest > cell.space.low[2] - 0.002, f"the fingertips went down to z={lowest:.3f}"
    return {"lowest_m": float(lowest)}


@drill("ur")
def twist_share(cell: Cell) -> dict[str, Any]:
    start = armed(cell).tip
    cell.wait(1.5, cell.moving(1, 0, 0))
    cell.wait(0.3, cell.moving())
    stored, moved = float(np.sum(cell.executed, 0)[0]), float(cell.tip[0] - start[0])
    assert abs(stored - moved) < 0.1 * moved, f"{stored:.3f} m is stored, and it moved {moved:.3f}"
    return {"stored_m": stored, "moved_m": moved}


@drill("franka", "ur")
def recovery(cell: Cell) -> None:
    armed(cell).wait(0.3, cell.moving(0, 1, 0))
    cell.driver.drill(_OWN_STOP[cell.robot.sim_driver])
    cell.wait(0.5)
    cell.ask("stop")
    cell.ask("release")
    running = cell.until(lambda: cell.driver.active and cell.status.state == "disarmed", 9)
    assert running, "its controller is still inactive after Release"
    cell.arm()
    start = cell.tip
    cell.wait(1, cell.moving(1, 0, 0))
    assert cell.tip[0] - start[0] > 0.03, "it does not follow after the recovery"


@drill("franka", "ur")
def inactive_controller(cell: Cell) -> None:
    cell.driver.drill("deactivate")
    cell.start()
    cell.need("no status", lambda: cell.status.guard and not cell.status.holds, 20)
    cell.ask("arm")
    cell.wait(1, cell.moving(1, 0, 0))
    assert not cell.executed, f"{len(cell.executed)} steps of a still arm would be stored"
    cell.driver.drill("activate")
    moved = strayed(cell, 0.5)
    assert moved < 0.002, f"it moved {moved:.3f} m when activated"


@drill(*ALL)
def not_following(cell: Cell) -> dict[str, Any]:
    """The arm stands still, though its driver reports nothing."""
    armed(cell).wait(0.5)
    cell.driver.drill("block")
    began, policy = cell.driver.now, cell.moving(0.7, -0.7, 0)
    assert cell.until(lambda: cell.spoiled, 2, policy), "its steps are still stored after 2 s"
    seconds = cell.driver.now - began
    cell.wait(0.3, policy)
    cell.driver.drill("mend")
    moved = strayed(cell, 0.5)
    assert moved < 0.01, f"it leapt {moved:.3f} m once it was free"
    return {"hold_ms": 1e3 * seconds}


@drill(*ALL)
def gamepad_gaps(cell: Cell) -> None:
    armed(cell).driver.drill("gaps")
    cell.wait(2.2, cell.moving(0.1))
    assert not cell.spoiled, f"{cell.spoiled} steps were spoiled"


@drill("franka")
def torque_about_the_tool(cell: Cell) -> None:
    """17 N at the fingertips, of a limit of 40."""
    cell.place(0.65, 0, 0.25)
    armed(cell).driver.drill("load 1.75")
    cell.wait(1, cell.moving())
    assert cell.status.state == "armed", cell.status.reason


@drill("franka")
def repeated_grasp(cell: Cell) -> None:
    closed = cell.moving(grip=0)
    at_the_cube(cell).wait(1.2, closed)
    for request in ("stop", "release", "arm"):
        cell.ask(request)
        cell.wait(0.2)
    cell.wait(1, closed)
    goals = [call for call in cell.driver.calls if "gripper" in call["name"]]
    assert len(goals) == 1, f"the hand was sent {len(goals)} goals for one grasp"
    assert cell.driver.truth()["held"]


@drill("franka")
def unhomed_gripper(cell: Cell) -> None:
    armed(cell).wait(1.2, cell.moving(grip=0))
    cell.driver.drill("unhomed")
    assert cell.until(lambda: cell.driver.arm.width > 0.07, 5, cell.moving()), "it stays closed"


@drill("ur")
def back_off(cell: Cell) -> dict[str, Any]:
    armed(cell).driver.drill(f"wall {cell.tip[2] - 0.008}")
    cell.need("no force stop", lambda: cell.status.state == "stopped", 10, cell.moving(0, 0, -0.4))
    cell.wait(0.3)
    pressed = cell.force
    for request in ("release", "arm"):
        cell.ask(request)
        cell.wait(0.1)
    cell.until(lambda: cell.ready and cell.force < 1, 4, cell.moving(0, 0, 0.3))
    assert cell.force < 1, f"it still presses with {cell.force:.0f} N"
    assert cell.ready, cell.status.reason
    return {"pressed_n": pressed}


@drill("ur")
def force_sensor_bias(cell: Cell) -> None:
    cell.driver.drill("bias 35")
    cell.start()
    cell.need("no status", lambda: cell.status.guard and not cell.status.holds, 20)
    refusal = cell.ask("arm")
    assert not refusal, refusal
    cell.wait(0.1)
    answer_truthfully(cell)
    assert cell.ready, cell.status.reason


@drill("franka")
def loaded_arm(cell: Cell) -> dict[str, Any]:
    """600 g, under zero actions and through two stops."""
    start = armed(cell).tip
    cell.driver.drill("load 0.6")
    cell.wait(3, cell.moving())
    for request in 2 * ("stop", "release", "arm"):
        cell.ask(request)
        cell.wait(0.4)
    sank = float(start[2] - cell.tip[2])
    assert sank < 0.018, f"it sank by {sank:.3f} m"
    return {"sank_m": sank}


@drill("so101")
def tool_box(cell: Cell) -> dict[str, Any]:
    armed(cell).wait(2, cell.moving(1, 0.4, 0))
    hardest = 0.0
    for _ in range(10):
        cell.wait(0.1, cell.moving(0, 1, 0))
        hardest = max(hardest, cell.force)
    assert hardest < 1, f"it presses on the table with {hardest:.0f} N"
    return {"lowest_m": min(float(tip[2]) for tip in cell.path)}


@drill("franka", "ur")
def own_stop_disarms(cell: Cell) -> None:
    armed(cell).wait(0.3, cell.moving(0, 1, 0))
    cell.driver.drill(_OWN_STOP[cell.robot.sim_driver])
    cell.wait(0.6, cell.moving(0, 1, 0))
    cell.driver.drill("activate")
    cell.wait(0.6, cell.moving(0, 1, 0))
    assert cell.status.state != "armed", "it is still armed"


@drill(*ALL)
def unplugged_spacemouse(cell: Cell) -> None:
    cell.teleop, policy = "spacemouse", cell.moving(0.1)
    armed(cell).stick[1] = 0.5
    cell.need("no intervention", lambda: cell.status.control == "operator", 1, policy)
    cell.driver.drill("zeros")
    back = cell.until(lambda: cell.status.control == "policy", 1.5, policy)
    assert not back, "the policy got the arm back"


@drill("franka", "ur")
def pick_up(cell: Cell) -> dict[str, Any]:
    """From home, a 4 cm cube of 500 g."""
    cube = cube_of(armed(cell))
    legs, stored, moved = [cube + 0.08 * UP, cube, cube + 0.15 * UP], [], []
    for place, grip in zip(legs, (1, 1, 0), strict=True):
        cell.wait(1.0 * (not grip), cell.moving(grip=grip))
        start, first = cell.tip, len(cell.executed)
        cell.go(place, grip)
        cell.wait(0.4, cell.moving(grip=grip))
        stored.append(np.sum(cell.executed[first:], 0)[:3])
        moved.append(cell.tip - start)
    off, lengths = np.linalg.norm([np.subtract(stored, moved), moved], axis=2)
    lifted = float(cube_of(cell)[2] - cube[2])
    assert lifted > 0.12, f"it lifted it {lifted:.3f} m"
    error = float(off.sum() / lengths.sum())
    assert error < 0.1, f"what is stored is off by {error:.0%}"
    return {"lifted_m": lifted, "error": error, "error_of_each_leg": (off / lengths).tolist()}

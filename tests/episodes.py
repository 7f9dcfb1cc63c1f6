"""Small made-up episodes, whose frames tell their own numbers even through a lossy codec."""

from dataclasses import replace

import numpy as np

from vla.data.episode import Episode, Source
from vla.data.start import Start
from vla.spec import ActionSpec, Camera, Spec, StateField

SPEC = Spec(
    (Camera("front", 64, 64), Camera("wrist", 64, 96)),
    (StateField("tool_position", 3, "m"), StateField("gripper_width", 1, "m")),
    ActionSpec(
        ("dx", "grip"), ("m", "1"), (-1, -1), (1, 1), "end_effector", True, "base", "high_opens"
    ),
    30.0,
)


def painted(number, height=64, width=64):
    """A frame with the 16 bits of `number` as a 4 x 4 grid of black and white."""
    bits = (number >> np.arange(16) & 1).reshape(4, 4) * 255
    cells = bits[np.arange(height) * 4 // height][:, np.arange(width) * 4 // width]
    return cells.astype(np.uint8)[..., None].repeat(3, -1)


def paint_of(frame):
    rows, columns = (np.arange(4) * side // 4 + side // 8 for side in frame.shape[:2])
    return int((frame[rows][:, columns].mean(-1) > 127).ravel() @ (1 << np.arange(16)))


def made_up(number, steps=5, spec=SPEC):
    """Even ones succeed, and odd ones run out of time. Frame t is painted 300 * `number` + t."""
    random, won = np.random.default_rng(number), number % 2 == 0
    rewards = np.append(random.random(steps - 1, np.float32) / 100, np.float32(won))
    return Episode(
        instruction=f"task {number % 3}, Zoë's <b>",
        actions=random.uniform(-1, 1, (steps, spec.action_size)).astype(np.float32),
        states=random.standard_normal((steps + 1, spec.state_size), np.float32),
        frames={
            c.name: np.stack(
                [painted(300 * number + t, c.height, c.width) for t in range(steps + 1)]
            )
            for c in spec.cameras
        },
        frame_steps=np.arange(steps + 1 if spec.cameras else 0),
        sources=random.choice([Source.POLICY, Source.OPERATOR], steps).astype(np.uint8),
        rewards=rewards,
        ending="terminated" if won else "truncated",
        success=won,
        start=Start(f"task{number % 3}", 2**61 + number),
        policy_version=number // 2,
    )


def awkward():
    """One with frames at decisions alone, one that tells little, and one of a single step."""
    sparse, vague, steps = made_up(0, 9), made_up(1), np.array([0, 4, 8, 9])
    return [
        replace(sparse, frames={k: v[steps] for k, v in sparse.frames.items()}, frame_steps=steps),
        Episode(
            "",
            vague.actions,
            vague.states[:-1],
            {k: v[:-1] for k, v in vague.frames.items()},
            vague.frame_steps[:-1],
            np.full(len(vague), Source.UNKNOWN, np.uint8),
        ),
        made_up(2, 1),
    ]


def assert_same(found, expected, *, lossy=False):
    """In all but their extras. Frames that are `lossy` need only show the same numbers."""
    for name in (
        "instruction",
        "instruction_changes",
        "subtasks",
        "ending",
        "success",
        "start",
        "policy_version",
    ):
        assert getattr(found, name) == getattr(expected, name), name
    for name in ("actions", "states", "rewards", "sources", "frame_steps"):
        np.testing.assert_array_equal(
            getattr(found, name), getattr(expected, name), name, strict=True
        )
    assert found.frames.keys() == expected.frames.keys()
    for camera, frames in expected.frames.items():
        assert [*map(paint_of, found.frames[camera])] == [*map(paint_of, frames)]
        assert lossy or (found.frames[camera] == frames).all()

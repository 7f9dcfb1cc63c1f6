"""Open-loop replay of a robot's actions in its twin, and the sim-to-real gap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from algos.twin.recorded import RecordedEpisode, column
from sims.twin.description import Twin
from sims.twin.env import TwinConfig


@dataclass(frozen=True)
class ReplayResult:
    tool: Tensor
    """[T, 3]: the twin's tool position after each action, minus the robot's."""
    gripper: Tensor
    """[T, 1]: the same for its width. It has no column if the robot does not report that."""
    success: bool
    frames: dict[str, Tensor]
    """[T + 1, H, W, 3], if they were asked for."""


def replay(
    sim: TwinConfig,
    twin: Twin,
    recorded: Sequence[RecordedEpisode],
    threads: int,
    *,
    frames: bool = False,
) -> list[ReplayResult]:
    """With no randomisation. A success counts if it comes within half a second of the end."""
    grace = round(sim.control_hz / 2)
    longest = max(len(own.episode) for own in recorded) + grace
    twin = replace(twin, tasks=[replace(task, max_steps=longest) for task in twin.tasks])
    sim = replace(
        sim, num_envs=len(recorded), randomize=False, cameras=sim.cameras if frames else ()
    )
    with sim.build_from(twin, threads) as env:
        actions = torch.zeros(len(recorded), longest, env.spec.action_size)
        for row, own in zip(actions, recorded, strict=True):
            row[: len(own.episode)] = torch.tensor(own.episode.actions)
            row[len(own.episode) :, -1] = row[len(own.episode) - 1, -1]
        env.reset([own.start for own in recorded])
        seen, steps = [env.observe().images], []
        for chunk in actions.to(env.device).split(1 if frames else longest, 1):
            steps.append(env.step(chunk))
            seen.append(env.observe().images)
        states = torch.cat([step.state for step in steps], 1).cpu()
        successes = torch.cat([step.success for step in steps], 1).cpu()
        found = []
        for number, own in enumerate(recorded):
            theirs, count = torch.tensor(own.episode.states[1:]), len(own.episode)
            gaps = states[number, : len(theirs)] - theirs
            tool, gripper = (column(env, gaps, name) for name in ("tool_position", "gripper_width"))
            assert tool is not None
            videos = {
                name: torch.stack([each[name][number] for each in seen[: count + 1]]).cpu()
                for name in seen[0]
            }
            won = bool(successes[number, : count + grace].any())
            gripper = gaps[:, :0] if gripper is None else gripper
            found.append(ReplayResult(tool, gripper, won, videos))
    return found


def gap(recorded: Sequence[RecordedEpisode], replayed: Sequence[ReplayResult]) -> dict[str, float]:
    """RMS errors over all steps, and the share of known success labels that the twin repeats."""
    figures = {}
    for name in ("tool", "gripper"):
        if (gaps := torch.cat([getattr(own, name) for own in replayed])).numel():
            figures[f"{name}_mm"] = 1e3 * gaps.square().sum(-1).mean().sqrt().item()
    pairs = list(zip(recorded, replayed, strict=True))
    if same := [a.episode.success == b.success for a, b in pairs if a.episode.success is not None]:
        figures["same_outcome"] = float(np.mean(same))
    levels = [
        np.abs(ours[a.episode.frame_steps].numpy() - a.episode.frames[name].astype(float)).mean()
        for a, b in pairs
        for name, ours in b.frames.items()
    ]
    return figures | ({"picture_levels": float(np.mean(levels))} if levels else {})

"""MuJoCo Warp beside MuJoCo: how far their paths and frames differ, and their speeds.

python benchmarks/warp_and_mujoco.py [--device cpu]
"""

import argparse
import time
from collections.abc import Callable

import torch
from _shared import report

from algos.evaluation import held_out
from sims.mujoco.env import MujocoConfig
from sims.tabletop import TabletopEnv
from sims.warp.env import WarpConfig


def agreement(other: TabletopEnv, mujoco: TabletopEnv) -> dict[str, object]:
    """Both get the actions of MuJoCo's expert, so nothing corrects the other engine's drift."""
    episodes = other.num_envs
    for env in (other, mujoco):
        env.reset(held_out(env.tasks, episodes, 0))
    worst, levels, wins = torch.zeros(2, episodes), [], torch.zeros(2)
    running = torch.ones(episodes, dtype=torch.bool)
    while running.any():
        seen = other.observe(running.to(other.device)).images
        for name, frames in mujoco.observe(running).images.items():
            levels.append((seen[name].cpu().float() - frames).abs().flatten(0, 2))
        actions = mujoco.expert()[:, None]
        steps = other.step(actions.to(other.device)), mujoco.step(actions)
        wins += torch.tensor([int(step.success.sum()) for step in steps])
        ours, theirs = other.reading.world, mujoco.reading.world
        tool = (ours.tool_position.cpu() - theirs.tool_position).norm(dim=-1)
        props = (ours.position.cpu() - theirs.position).norm(dim=-1).amax(1)
        running = steps[0].ran[:, 0].cpu() & steps[1].ran[:, 0]
        worst = worst.maximum(1000 * torch.stack([tool, props]) * running)
    pixels = torch.cat(levels)
    return {
        "successes": wins.tolist(),
        "tool_mm": {"median": worst[0].median().item(), "most": worst[0].max().item()},
        "props_mm": {"median": worst[1].median().item(), "most": worst[1].max().item()},
        "mean_level": pixels.mean().item(),
        "pixels_over_16_levels": (pixels.amax(-1) > 16).float().mean().item(),
    }


def speed(env: TabletopEnv, rounds: int = 10) -> dict[str, float]:
    """Early in the expert's episodes, when every world is running. On a CPU, by CPU time."""

    def rate(work: Callable[[], torch.Tensor]) -> float:
        work().cpu()
        began = clock()
        for _ in range(rounds):
            result = work()
        result.cpu()  # Waits for a GPU.
        return rounds * env.num_envs / (clock() - began)

    clock = time.process_time if env.device.type == "cpu" else time.perf_counter
    env.reset(held_out(env.tasks, env.num_envs, 0))
    return {
        "worlds": env.num_envs,
        "steps_per_second": rate(lambda: env.step(env.expert()[:, None]).reward),
        "observations_per_second": rate(lambda: env.observe().state),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    device = parser.parse_args().device
    torch.set_num_threads(1)
    with WarpConfig(device=device).build() as warp, MujocoConfig().build() as mujoco:
        speeds = {"warp": speed(warp), "mujoco": speed(mujoco)}
    small = WarpConfig(num_envs=24, device=device), MujocoConfig(num_envs=24)
    with small[0].build() as warp, small[1].build() as mujoco:
        report({"speed": speeds, "agreement": agreement(warp, mujoco)})


if __name__ == "__main__":
    main()

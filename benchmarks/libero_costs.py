"""What each call costs a worker of LIBERO-Spatial, in CPU seconds. It needs Linux's /proc.

python benchmarks/libero_costs.py [FOLDER_OF_ASSETS]
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from _shared import report

from sims.libero.env import LiberoConfig
from sims.workers.env import WorkerEnv
from vla.data.start import Start
from vla.errors import HoneError


def usage(env: WorkerEnv) -> tuple[float, float]:
    """The worker's CPU seconds so far, and its resident gigabytes."""
    fields = Path(f"/proc/{env.pool.pids[0]}/stat").read_text().rpartition(")")[2].split()
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e9


def measure(env: WorkerEnv) -> dict[str, float]:
    def cost(call: Callable[[int], object], times: int) -> float:
        before = usage(env)[0]
        for number in range(times):
            call(number)
        return (usage(env)[0] - before) / times

    def reset(number: int) -> None:
        env.reset([Start(env.tasks[number].name, number)])

    actions = torch.rand(100, 1, 1, 7, generator=torch.Generator().manual_seed(0)) * 0.4 - 0.2
    return {
        "first_reset": cost(reset, 1),
        "first_observation": cost(lambda _: env.observe(), 1),
        "reset_to_another_task": cost(lambda number: reset(9 - number), 10),
        "step": cost(lambda number: env.step(actions[number]), len(actions)),
        "observation": cost(lambda _: env.observe(), 5),
        "resident_gb": usage(env)[1],
    }


if __name__ == "__main__":
    try:
        assets = next(iter(sys.argv[1:]), None)
        with LiberoConfig(num_envs=1, assets=assets, renderer="own").build(1) as built:
            report(measure(built))
    except HoneError as error:
        sys.exit(str(error))

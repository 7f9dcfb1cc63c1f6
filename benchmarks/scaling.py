"""A PREDICTION, and no measurement, of π0.5 on LIBERO on 1, 8 and 64 GPUs.

    python benchmarks/scaling.py [--tflops 350 ...]

It puts the figures below through the model that benchmarks/placement.py checks on CPUs.
Give your own where you have measured them.
"""

import argparse
import json
import math
from dataclasses import dataclass, fields

import _shared  # noqa: F401  # So that this clone's code is imported.
from _model import Costs, step_seconds

from algos.cluster.config import RayConfig, plan

_PLACEMENTS = {
    "collocated": RayConfig(),
    "disaggregated": RayConfig(placement="disaggregated"),
    "hybrid": RayConfig(placement="hybrid"),
    "async": RayConfig(placement="disaggregated"),
}
_VISION, _LANGUAGE, _EXPERT = 0.41e9, 1.98e9, 0.31e9
"""Parameters that each token goes through."""
_PATCHES, _PROMPT, _HORIZON, _FLOW_STEPS, _CHUNK = 2 * 256, 32, 10, 3, 5
_FRAMES_GB = 2 * 3 * 256**2 / 1e9
"""Of a decision. They go to a learner, whose update runs the frozen part on them once."""
_MINIBATCHES = 12


@dataclass
class Assumptions:
    tflops: float = 350
    """Sustained in bfloat16: about a third of an H100's peak."""
    cores: float = 24
    """For each GPU."""
    step_seconds: float = 0.056
    """Of one core, as benchmarks/libero_costs.py measured it."""
    reset_steps: float = 15
    """That an env sits out while it resets."""
    envs: float = 64
    """The recipe's, or 8 for each GPU if that is more."""
    frames_seconds: float = 0.005
    """Two cameras, drawn by a GPU."""
    episodes: float = 512
    length: float = 150
    reduce_gb_s: float = 25
    """Of NCCL's all-reduce and broadcast."""
    store_gb_s: float = 1
    """Through Ray's object store."""


def steps_per_second(given: Assumptions, name: str, gpus: int) -> float:
    nodes = [{"GPU": min(gpus, 8), "CPU": given.cores * min(gpus, 8)}] * math.ceil(gpus / 8)
    seats = plan(_PLACEMENTS[name], nodes)
    simulators, learners = len(seats.simulators), len(seats.learners)
    frozen = 2 * (_VISION * _PATCHES + _LANGUAGE * (_PATCHES + _PROMPT))
    expert, rate = 2 * _EXPERT * _HORIZON, _CHUNK * given.tflops * 1e12
    one_core = given.step_seconds * (1 + given.reset_steps / given.length)
    envs = min(max(given.envs, 8 * gpus), given.episodes)
    busy = min(given.cores, envs / simulators)  # A core needs an env to work on.
    passes = 1 + (name == "async" and gpus > 1)  # Stale rollouts are scored first.
    costs = Costs(
        simulation=(one_core + given.frames_seconds / _CHUNK) / busy,
        inference=(frozen + _FLOW_STEPS * expert) / rate,
        update=(passes * frozen + 3 * expert) / rate + _FRAMES_GB / _CHUNK / given.store_gb_s,
    )
    if gpus == 1:  # The roles can only take turns.
        name = "collocated"
    apart = not seats.takes_turns
    inference = len(seats.inference)
    work = step_seconds(name, costs, simulators, inference, learners, learners_apart=apart)
    gb = 4 * _EXPERT / 1e9
    talk = gb / (given.store_gb_s if name == "async" or gpus == 1 else given.reduce_gb_s)
    talk += _MINIBATCHES * 2 * gb * (1 - 1 / learners) / given.reduce_gb_s
    return 1 / (work + talk / (given.episodes * given.length))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for field in fields(Assumptions):
        parser.add_argument(f"--{field.name.replace('_', '-')}", type=float, default=field.default)
    given = Assumptions(**vars(parser.parse_args()))
    if min(vars(given).values()) <= 0:
        parser.error("Every figure must be above 0.")
    rates = {
        name: {str(gpus): round(steps_per_second(given, name, gpus)) for gpus in (1, 8, 64)}
        for name in _PLACEMENTS
    }
    print(json.dumps({"predicted_steps_per_second": rates, "assumptions": vars(given)}))


if __name__ == "__main__":
    main()

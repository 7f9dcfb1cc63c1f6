"""One simulator at one batch size, for gpu.py. Its arguments are those of `hone check-sim`."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from _shared import overall

from algos.evaluation import held_out, tally
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from scripts import settings
from scripts.check_sim import CheckSimConfig
from sims.env import Env
from sims.mujoco import gl
from vla import config
from vla.errors import HoneError

_EPISODES, _STEPS, _SECONDS = 6, 8, 1.0


def rate(work: Callable[[], int], device: torch.device, prepare: Callable[[], None]) -> float:
    """The items that `work` does a second. `prepare` runs before each call, and is not timed."""
    done, spent = 0, 0.0
    while spent < _SECONDS:
        prepare()
        began = now(device)
        done += work()
        spent += now(device) - began
    return done / spent


def now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def measure(env: Env) -> dict[str, object]:
    """Steps are timed under the expert, so that the arms move and touch objects."""
    starts = held_out(env.tasks, max(env.num_envs, _EPISODES), 0)
    expert = ExpertActor(env)
    outcome = roll_out(env, expert, starts).outcome
    result = tally([start.task for start in starts], outcome["success"].tolist())

    def steps() -> int:
        return int(sum(env.step(expert.take(1)).ran.sum() for _ in range(_STEPS)))

    def frames() -> int:
        return sum(map(len, env.observe().images.values()))

    frames()  # It may compile, as the first steps have.
    return {
        "device": str(env.device),
        "expert": overall(result),
        "faults": int(outcome["fault"].sum()),
        "steps_per_second": rate(steps, env.device, partial(env.reset, starts[: env.num_envs])),
        "frames_per_second": rate(frames, env.device, lambda: None),
        "cameras": [str(camera) for camera in env.spec.cameras],
    }


def opengl_renderer() -> str:
    context, api = gl.open_context(8), importlib.import_module("OpenGL.GL")
    name = api.glGetString(api.GL_RENDERER).decode()
    context.free()
    return name


def main() -> None:
    line = settings.parse("check_sim", sys.argv[1:])
    job = config.build(CheckSimConfig, settings.compose(CheckSimConfig, line))
    named = {"opengl": opengl_renderer()} if line.choices["sim"] == "mujoco" else {}
    with job.sim.build(job.cluster.claim()[0]) as env:
        print(json.dumps(measure(env) | named))


if __name__ == "__main__":
    try:
        main()
    except HoneError as error:
        sys.exit(f"hone: {error}")

"""Control steps a second while collecting, on one core and on all, and with one env at a time.

python benchmarks/throughput.py
"""

import time

from _shared import report

from algos.cluster.local import ClusterConfig, usable_cores
from algos.evaluation import held_out
from algos.rollout.actors import Actor
from algos.rollout.episodes import Keep, roll_out
from algos.tracking.clock import Clock
from sims.mujoco.env import MujocoConfig
from vla.modular import ModularConfig


def measure(threads: int, num_envs: int, episodes: int) -> dict[str, float]:
    """An untrained default policy explores, so its episodes last to the time limit."""
    ClusterConfig(threads, "cpu").claim()
    with MujocoConfig(num_envs=num_envs).build(threads) as env:
        actor, clock = Actor(ModularConfig().build(env.spec).eval(), env, explore=True), Clock()
        roll_out(
            env, actor, held_out(env.tasks, 6, 0)
        )  # Compiles shaders, and reads the sentences.
        starts, began = held_out(env.tasks, episodes, 0), time.perf_counter()
        rollout = roll_out(env, actor, starts, Keep(decisions=True), clock=clock)
        seconds, steps = time.perf_counter() - began, int(rollout.outcome["length"].sum())
    parts = {f"{name}_us": 1e6 * spent / steps for name, spent in clock.seconds.items()}
    return {"steps_per_second": steps / seconds, **parts}


def main() -> None:
    batch = MujocoConfig().num_envs
    figures = {
        "one_env": measure(1, 1, 48),
        "one_core": measure(1, batch, 4 * batch),
        "all_cores": measure(usable_cores(), batch, 4 * batch),
    }
    speed = {name: own["steps_per_second"] for name, own in figures.items()}
    report({**figures, "speedup": speed["all_cores"] / speed["one_env"]})


if __name__ == "__main__":
    main()
